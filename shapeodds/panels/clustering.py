"""The parts of the Clustering panel: where shapes and groups come from, and what the views show of a result."""

from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import ctk
import qt
from slicer.i18n import tr as _

from .. import clustering, files, inputs, scene
from ..errors import ShapeOddsError
from ..result import Result
from ..scene import Output
from ..tables import rows_of
from . import controls, views
from .panel import Panel
from .results import ResultView

MAX_SHAPES, MAX_STRUCTURES = 5, 3
"""The rows that leave the panel without a scroll bar."""


class ShapeSource:
    """Drives the widgets whose names are `prefix` and Source, Box, Nodes, Folder and Summary."""

    def __init__(self, panel: Panel, prefix: str) -> None:
        self._kind, self._box, self._list, self._folder, self._summary = (
            getattr(panel.ui, prefix + name) for name in ("Source", "Box", "Nodes", "Folder", "Summary")
        )
        self._folder.filters = ctk.ctkPathLineEdit.Dirs
        self.nodes = panel.addNodeList(self._list)
        controls.name_items(self._kind, ["nodes", "folder"])
        panel.settings.bind(self._kind, self._folder)
        self.count: int | None = None
        """How many shapes there are, where that is known without reading a file."""
        self.obstacle = ""
        self.structures: list[str] = []
        """The names in the nodes, or in a folder's first file. There are none where segments are the shapes."""
        self.options: dict[str, Any] = {}

    @property
    def shapes(self) -> Any:
        """The nodes or the folder."""
        return self._folder.currentPath if self._kind.currentData == "folder" else self.nodes.nodes

    def choose(self, nodes: list[Any]) -> None:
        self._kind.currentIndex = self._kind.findData("nodes")
        self.nodes.tick_nodes(nodes)

    def refresh(self, split: bool = True) -> None:
        """Follow the widgets. With `split`, the segments of a single node are shapes, and otherwise one shape."""
        from_folder = self._kind.currentData == "folder"
        self._folder.visible = from_folder
        self._box.visible = not from_folder
        self.count, self.obstacle, self.structures, self.options, summary = None, "", [], {}, ""
        try:
            summary = self._read_folder() if from_folder else self._read_nodes(split)
        except (ShapeOddsError, OSError) as error:
            self.obstacle = str(error)
        controls.say(self._summary, summary)

    def _read_folder(self) -> str:
        from ..files.commands.clustering import list_subjects

        if not (self.shapes and Path(self.shapes).is_dir()):
            raise ShapeOddsError(_("Choose a folder that holds one segmentation file for each subject."))
        paths = list_subjects(self.shapes)
        if len(paths) > 1:
            self.count, self.structures = len(paths), _segment_names(paths[0], paths[0].stat().st_mtime)
        return _("Files: {count}. They are not loaded into the scene.").format(count=len(paths))

    def _read_nodes(self, split: bool) -> str:
        nodes = self.shapes
        if not nodes:
            load = _("Load the subjects' segmentations, or choose a folder.")
            raise ShapeOddsError(
                _("Tick one node for each subject, or one whose segments are the shapes.") if self._list.count else load
            )
        if split and len(nodes) == 1 and (segments := len(scene.read_names(nodes[0]).segments)) > 1:
            self.count, self.options["segments_as_shapes"] = segments, True
            return _("Shapes: the {count} segments of {name}.").format(count=segments, name=nodes[0].GetName())
        self.count, self.options["segments_as_shapes"] = len(nodes), False
        names = [segment.name for node in nodes for segment in scene.read_names(node).segments]
        self.structures = list({inputs.name_key(name): name for name in names}.values())
        return _("Shapes: {count}, one for each node.").format(count=self.count)


@lru_cache(4)
def _segment_names(path: Path, _modified: float) -> list[str]:
    return [segment.name for segment in files.read_segmentation(path).segments]


class StructureChoice:
    """The list of a source's structures. It is hidden where there is nothing to choose."""

    def __init__(self, panel: Panel, source: ShapeSource) -> None:
        self._ui, self._settings, self._source = panel.ui, panel.settings, source
        self._list = controls.TickList(panel.ui.structures, buttons=False)
        self._list.max_rows = MAX_STRUCTURES
        panel.settings.bind(self._list)

    @property
    def names(self) -> list[str] | None:
        return (self._list.keys or None) if len(self._source.structures) > 1 else None

    def refresh(self) -> None:
        names = self._source.structures
        self._list.offer({name: name for name in names})
        self._ui.structureBox.visible = len(names) > 1
        self._ui.merge.enabled = len(self._list.keys) != 1
        # Format 1 kept one name, as it was typed.
        if names and (typed := self._settings.get("subjectStructure")):
            self._settings.set("subjectStructure", "")
            self._list.tick(
                name for name in names if inputs.name_key(name) in (inputs.name_key(typed), f"label {typed}")
            )

    def obstacle(self) -> str:
        """Name the nodes that lack a ticked structure. In a folder, that shows only once the files are read."""
        nodes = self._source.shapes if isinstance(self._source.shapes, list) else []
        for name in self.names or []:
            key = inputs.name_key(name)
            held = {node: [inputs.name_key(each.name) for each in scene.read_names(node).segments] for node in nodes}
            if lacking := [node.GetName() for node in nodes if key not in held[node]]:
                return _('There is no "{name}" in {nodes}. Untick those.').format(
                    name=name, nodes=inputs.quoted(lacking)
                )
        return ""


class GroupChoice:
    """The table of subjects, and which of its columns hold the groups and the covariates."""

    def __init__(self, panel: Panel) -> None:
        self._ui, self._settings = ui, settings = panel.ui, panel.settings
        ui.subjects.filters, ui.subjects.nameFilters = ctk.ctkPathLineEdit.Files, ["*.csv *.tsv *.txt"]
        self._covariates = controls.TickList(ui.covariates, buttons=False)
        settings.bind_options(clustering.Options, subjects=ui.subjects)
        settings.bind(self._covariates)
        for box in (ui.group, ui.referenceGroup):
            box.connect("activated(int)", partial(self._keep, box))
        self.obstacle = ""
        self.options: dict[str, Any] = {}

    def refresh(self) -> None:
        ui, path, table, self.obstacle = self._ui, self._ui.subjects.currentPath, {}, ""
        if path:
            from ..files.commands.clustering import read_subject_table

            try:
                table = read_subject_table(path)
            except ShapeOddsError as error:
                self.obstacle = str(error)
        sizes = {heading: clustering.group_sizes(cells) for heading, cells in table.items()}
        columns = {
            heading: heading for heading in table if len(sizes[heading]) > 1 and max(sizes[heading].values()) > 2
        }
        controls.offer(ui.group, {"": _("Choose a column")} | columns, self._settings.get("group", ""))
        groups = sizes.get(group := ui.group.currentData, {})
        references = {"": _("Every pair")} | {name: name for name in groups}
        controls.offer(ui.referenceGroup, references, self._settings.get("referenceGroup", ""))
        # A column of words that never repeat holds names.
        measured = [each for each in table if each in columns or any(name[0] in "-.0123456789" for name in sizes[each])]
        volume = ["volume"] * ("volume" not in map(inputs.name_key, table))
        self._covariates.offer({name: name for name in [*measured, *volume] if table and name != group})
        ui.group.enabled, ui.referenceGroup.enabled, ui.covariatesLabel.visible = bool(table), bool(group), bool(table)
        if table and not group:
            self.obstacle = _("Under Compare groups, choose the column of groups, or clear the table of subjects.")
        hint = _("Choose a CSV file with a row for each subject: its name, its group, and any covariates.")
        controls.say(ui.groupsSummary, ", ".join(f"{name}: {size}" for name, size in groups.items()) if table else hint)
        chosen = {"covariates": self._covariates.keys, "reference_group": ui.referenceGroup.currentData or None}
        self.options = {"subjects": path, "group": group} | chosen if group else {}

    def _keep(self, box: qt.QComboBox, *_index: int) -> None:
        self._settings.set(box.objectName, box.currentData)


class Explorer:
    """Turns the views between a clustering's shapes, its modes of variation and its group differences."""

    def __init__(self, ui: Any, view: ResultView) -> None:
        self._ui, self._view = ui, view
        self._output: Output | None = None
        self.members = ShapeTable(ui.members, view, self.show_shape)
        for box in (ui.shownStructure, ui.population, ui.mode, ui.comparison):
            box.connect("activated(int)", lambda: self.show())
        ui.topic.connect("activated(int)", lambda: self._turn())
        ui.significantOnly.connect("toggled(bool)", lambda: self.show())
        # A drag of the slider makes more steps than can be drawn.
        self._timer = qt.QTimer(ui.deviations)
        self._timer.setSingleShot(True)
        self._timer.connect("timeout()", self.show)
        ui.deviations.connect("valueChanged(double)", lambda: self._timer.start())

    def refresh(self) -> None:
        ui, output = self._ui, self._view.output
        result, is_new, self._output = output.result if output else Result("", ""), output != self._output, output
        differences, count = result.facts.get("differences", {}), result.facts.get("n_clusters", 1)
        rows = rows_of(next((table for table in result.tables if table.name == "modes"), None))
        topics = {"differences": _("Show: group differences")} if differences else {}
        topics |= {"shapes": _("Show: shapes and outliers")} | (
            {"modes": _("Show: modes of variation")} if rows else {}
        )
        controls.offer(ui.topic, topics, "" if is_new else None)
        structures = {name: name for name in clustering.structures_of(result)}
        controls.offer(ui.shownStructure, {"": _("All structures")} | structures)
        varied = {row["population"] for row in rows}
        clusters = {
            str(k): _("Cluster {number}").format(number=k) for k in range(1, count + 1) if f"cluster {k}" in varied
        }
        controls.offer(ui.population, {"": _("All shapes")} | clusters)
        population = f"cluster {ui.population.currentData}" if ui.population.currentData else "all"
        title = _("Mode {mode} ({variance_share:.0%})")
        controls.offer(
            ui.mode, {str(row["mode"]): title.format(**row) for row in rows if row["population"] == population}
        )
        controls.offer(ui.comparison, {name: name for name in differences})
        if differences:
            [row] = (
                each for each in rows_of(result.table("groups")) if each["comparison"] == ui.comparison.currentData
            )
            hint = _("Red: {group} lies outside {reference}. Blue: inside. p = {p_adjusted:.2g}.")
            controls.say(ui.differenceHint, hint.format(**row))
        self.members.refresh()
        topic = ui.topic.currentData if output else ""
        ui.topic.visible, ui.population.visible = output is not None and len(topics) > 1, bool(clusters)
        ui.members.visible, ui.modeBox.visible, ui.differenceBox.visible = (
            topic == each for each in ("shapes", "modes", "differences")
        )
        ui.shownStructure.visible = bool(structures) and topic != "shapes"

    def show(self) -> None:
        self.refresh()
        ui, output, structure = self._ui, self._output, self._ui.shownStructure.currentData or None
        if output is None:
            return
        if ui.topic.currentData == "shapes":
            self.show_shape(output.result.facts.get("selected") or output.result.table("shapes")["shape"][0])
        elif ui.topic.currentData == "modes":
            mode, cluster = int(ui.mode.currentData), int(ui.population.currentData or 0) or None
            self._try(lambda: scene.show_mode(output, mode, ui.deviations.value, cluster=cluster, structure=structure))
        else:
            options = {"structure": structure, "significant_only": ui.significantOnly.checked}
            self._try(lambda: scene.show_difference(output, ui.comparison.currentData, **options))

    def show_shape(self, name: str, assigned: Output | None = None) -> None:
        if output := (assigned and assigned.basis) or self._view.output:
            self._try(lambda: scene.show_shape(output, name, assigned=assigned))

    def _turn(self) -> None:
        table = {"shapes": "clusters", "modes": "modes", "differences": "groups"}[self._ui.topic.currentData]
        if self._view.tables.currentData:
            self._view.tables.currentIndex = self._view.tables.findData(table)
            self._view.arrange()
        self.show()

    @views.drawn_once()
    def _try(self, show: Callable[[], None]) -> None:
        try:
            show()
            controls.say(self._view.status, "")
        except ShapeOddsError as error:
            controls.say(self._view.status, str(error))


class ShapeTable:
    """Lists the shapes of a view's result by cluster, after its outliers. Selecting one calls `show` with its name."""

    def __init__(self, widget: qt.QTableWidget, view: ResultView, show: Callable[[str], None]) -> None:
        self._widget, self._view, self._show = widget, view, show
        self._output: Output | None = None
        self._names: list[str] = []
        widget.visible = False
        widget.connect("currentCellChanged(int,int,int,int)", self._select)
        widget.connect("cellClicked(int,int)", self._select)

    def refresh(self) -> None:
        output = self._view.output
        self._widget.visible = output is not None
        if output is not None and output != self._output:
            rows = rows_of(output.result.table("shapes"))
            # Format 1 has neither distances nor reasons.
            rows.sort(key=lambda row: (not row["outlier"], row["cluster"], row.get("distance", -row["log_likelihood"])))
            self._names = [row["shape"] for row in rows]
            cells = [
                (row["shape"], row["cluster"], row.get("reason", _("yes") * row["outlier"]), row.get("distance", ""))
                for row in rows
            ]
            controls.fill(self._widget, [_("Shape"), _("Cluster"), _("Outlier"), _("Distance")], cells, MAX_SHAPES)
            if (selected := output.result.facts.get("selected")) in self._names:
                with controls.quietly(self._widget):
                    self._widget.selectRow(self._names.index(selected))
        self._output = output

    def _select(self, row: int) -> None:
        if self._output is not None and row >= 0:
            self._show(self._names[row])
