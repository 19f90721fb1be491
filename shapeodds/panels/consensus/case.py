"""The result of one case: its maps, its threshold, the user's corrections, and lists of places to go to."""

import html
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import qt
import slicer
from slicer.i18n import tr as _

from ... import scene
from ...errors import ShapeOddsError
from ...result import Column, Result, Table
from ...scene import corrections
from ...scene.display import rater_colors
from ...scene.fingerprints import fingerprint
from ...scene.tables import readable
from ...scene.views import layers_in_view
from ...study import METHODS
from ...study.corrections import sizes as sizes_in
from ...tables import Row, rows_of
from ...tables import readable as number
from .. import controls, views
from ..panel import Panel

MAX_ROWS = 4


class Lists:
    """Fills `area` with a tab for each of some tables of a result. A click on a row that has a position goes there.

    `columns` has each table's title and the keys to show. `show` is called with a clicked row, to choose the map.
    """

    def __init__(self, area: qt.QWidget, columns: Mapping[str, tuple[str, str]], show: Callable[[Row], None]) -> None:
        self._area, self._columns, self._show = area, columns, show
        self._tables: list[Table] = []
        self._scale = np.ones(3)
        self.tabs, self.widget = qt.QTabBar(), qt.QTableWidget()
        self.tabs.drawBase = False
        controls.column(self.tabs, self.widget, within=area).layout().setSpacing(0)
        self.tabs.connect("currentChanged(int)", self._fill)
        self.widget.connect("cellClicked(int,int)", self.jump)
        self.widget.connect("currentCellChanged(int,int,int,int)", self.jump)

    def refresh(self, output: scene.Output | None, without: Sequence[str] = ()) -> None:
        result = output.result if output else Result("", "")
        self._scale = np.array(result.file_scale)
        by_name = {
            each.name: each for each in result.tables if len(each.columns[0].values) and each.name not in without
        }
        before, self._tables = self._tables, [by_name[name] for name in self._columns if name in by_name]
        self._area.visible, self.tabs.visible = bool(self._tables), len(self._tables) > 1
        if [each.name for each in before] != [each.name for each in self._tables]:
            with controls.quietly(self.tabs):
                while self.tabs.count:
                    self.tabs.removeTab(0)
                for table in self._tables:
                    self.tabs.addTab(self._columns[table.name][0])
        if before != self._tables:
            self._fill()

    def _fill(self) -> None:
        if self._tables:
            table = self._tables[self.tabs.currentIndex]
            keys = self._columns[table.name][1].split()
            keys = [each for key in keys for each in dict.fromkeys([key, key.replace("volume", "area")])]
            # A column of names that are all the same says nothing.
            same = [
                c.name
                for c in table.columns
                if c.name in ("structure", "segmentation", "model") and len(set(c.values)) < 2
            ]
            controls.fill_table(self.widget, table, [key for key in keys if key not in same], MAX_ROWS)
            self.widget.toolTip = table.title

    def jump(self, index: int) -> None:
        if self._tables and index >= 0:
            row = rows_of(self._tables[self.tabs.currentIndex])[index]
            with controls.quietly(self.widget):
                self.widget.selectRow(index)
            with views.drawn_once():
                self._show(row)
                if all(math.isfinite(row.get(axis, math.nan)) for axis in "RAS"):
                    scene.jump_to(slicer.mrmlScene, [row[axis] for axis in "RAS"] / self._scale)


class CaseResult:
    """Drives the section Result of one case."""

    def __init__(self, panel: Panel) -> None:
        ui = self._ui = panel.ui
        self._panel, self.view = panel, panel.addResults("consensus", ui.resultArea, "judged", "raters", "structures")
        self.view.cautions, self.view.details, self.view.exported = _cautions, _details, _with_threshold
        self.view.add_controls(ui.viewControls)
        self._followed: Hashable = None
        columns = {
            "judged": (_("Against this consensus"), "structure rater dice hd95 volume_bias"),
            "objects": (_("Objects"), "structure object kept mean_volume not_drawn_by"),
            "places": (_("Places"), "structure kind volume drawn_by"),
            "raters": (_("Raters"), "structure rater dice hd95 found missed extra volume_bias"),
        }
        self.lists = Lists(ui.listArea, columns, lambda row: self.show(row["structure"]))
        ui.structure.connect("activated(int)", lambda: self.show(ui.structure.currentData, keep_view=False))
        ui.map.connect("activated(int)", lambda: self.show(ui.structure.currentData))
        ui.threshold.connect("valueChanged(double)", self._set_threshold)
        ui.resetThreshold.connect("clicked()", lambda: self._set_threshold(None))
        panel.addAction(ui.judgeButton, self._judge, under=ui.volumeRow)

    def refresh(self) -> None:
        ui, output = self._ui, self.view.output
        ui.resultSection.visible = bool(scene.outputs(slicer.mrmlScene, "consensus"))
        if output is None:
            return
        self._follow_edits(output)
        result = output.result
        controls.offer(ui.structure, {name: name for name in result.facts["structures"]})
        ui.viewControls.visible = ui.structure.count > 0
        self._show_key(output)
        if ui.structure.count:
            self._offer_maps(output)
            self._show_threshold(result, ui.structure.currentData)
        # One object that all drew is the usual case, and needs no list.
        objects = rows_of(_table(result, "objects"))
        plain = len(objects) <= len(result.facts["structures"]) and not any(row["not_drawn_by"] for row in objects)
        # The raters' table is under the views, unless the layout has no place for it.
        self.lists.refresh(output, ["objects"] * plain + (["judged"] + ["raters"] * plain) * (not views.lacks_table()))

    def _show_key(self, output: scene.Output) -> None:
        colors = rater_colors(output)
        entries = [
            f'<span style="color: {qt.QColor.fromRgbF(*color).name()}">&#9632;</span>&nbsp;{html.escape(name)}'
            for name, color in colors.items()
        ]
        self._ui.key.text = " ".join(entries)
        self._ui.key.visible = 1 < len(set(colors.values())) == len(colors)

    def _follow_edits(self, output: scene.Output) -> None:
        node = output.segmentations.get("consensus")
        if node and (state := (output, fingerprint(node))) != self._followed:
            self._followed, before = state, output.result
            with suppress(ShapeOddsError):  # The user has edited the table too, and the panel says so.
                corrections.follow_edits(output)
            if output.result is not before:
                self.view.describe(output)

    def _offer_maps(self, output: scene.Output) -> None:
        """List the structure's maps. Both combo boxes say what the views show, whoever put it there."""
        ui, images = self._ui, output.images
        kinds = {"probability": _("Probability"), "entropy": _("Uncertainty"), "log-odds": _("Log-odds"), **METHODS}
        seen = [name for node in layers_in_view(slicer.mrmlScene) for name in images if images[name] is node]
        pairs = [
            (kind, each) for kind in kinds for each in output.result.facts["structures"] if f"{kind}-{each}" in seen
        ]
        kind, structure = pairs[0] if pairs else ("", ui.structure.currentData)
        ui.structure.currentIndex = ui.structure.findData(structure)
        titles = {key: title for key, title in kinds.items() if f"{key}-{structure}" in images}
        for name, node in output.segmentations.items():
            if not name.startswith("consensus"):  # A contour of agreement, which is shown over the probability.
                titles[name] = name.replace("-", " ").capitalize()
                kind = name if kind and node.GetDisplayVisibility() else kind
        if surface := output.surfaces.get(f"variability-{structure}"):
            titles["variability"] = _("Disagreement in 3D")
            kind = "variability" if kind and surface.GetDisplayVisibility() else kind
        controls.offer(ui.map, ({} if kind else {"": _("Not in view: choose a map")}) | titles, kind)
        ui.structure.visible = ui.structure.count > 1

    def display(self, output: scene.Output) -> None:
        structure = self._ui.structure.currentData
        structures = output.result.facts["structures"]
        self._show(output, structure if structure in structures else next(iter(structures), ""), "probability", True)

    def show(self, structure: str, *, keep_view: bool = True) -> None:
        """Show the chosen kind of map of a structure."""
        if self.view.output:
            self._show(self.view.output, structure, self._ui.map.currentData, keep_view)
            self._panel.update()

    @views.drawn_once()
    def _show(self, output: scene.Output, structure: str, kind: str, keep_view: bool) -> None:
        image = next((name for each in (kind, "probability") if (name := f"{each}-{structure}") in output.images), None)
        outline = _outline(output.result, kind)
        models = [name for name in output.surfaces if name == f"{kind}-{structure}"]
        scene.show(output, image=image, segmentation=outline, models=models, keep_view=keep_view)

    def _show_threshold(self, result: Result, structure: str) -> None:
        ui, method = self._ui, self._ui.map.currentData
        corrected, theirs = result.facts.get("corrected", []), _outline(result, method)
        with controls.quietly(ui.threshold):
            ui.threshold.value = _threshold(result, structure)
        fixed = bool(result.settings["exclusive"])
        absent = result.facts["structures"][structure]["smoothness"] is None
        ui.thresholdRow.enabled = not (fixed or absent or theirs or corrected)
        ui.resetThreshold.enabled = result.facts["structures"][structure]["threshold"] is not None
        ui.judgeButton.visible = (
            bool(corrected or corrections.moved_thresholds(result)) and not theirs and not _table(result, "judged")
        )
        hint = _("Structures that never overlap have no threshold: each voxel goes to one of them.")
        controls.say(ui.thresholdHint, hint if fixed else "")

        sizes = {column.name.replace("area", "volume"): column for column in result.table("structures").columns}
        row = list(sizes["structure"].values).index(structure)
        size, mean = (sizes[key].values[row] for key in ("consensus_volume", "mean_volume"))
        if theirs:
            size = sizes_in(result, theirs).get(structure, math.nan)
        (both,) = readable(Table("", "", [Column("", [float(size), float(mean)], sizes["mean_volume"].unit)])).columns
        name = ui.map.currentText if theirs else _("Corrected") if structure in corrected else _("Consensus")
        size, mean = map(number, both.values)
        controls.say(
            ui.volume,
            _("{name}: {size} {unit} (raters' mean {mean})").format(name=name, size=size, unit=both.unit, mean=mean),
        )

    def _set_threshold(self, threshold: float | None) -> None:
        output, structure = self.view.output, self._ui.structure.currentData
        assert output is not None
        try:
            with views.drawn_once():
                scene.set_threshold(output, structure, threshold)
        except ShapeOddsError as error:
            self._show_threshold(output.result, structure)
            controls.say(self._ui.thresholdHint, str(error))
        else:
            self._panel.update()

    def _judge(self) -> None:
        output = self.view.output
        assert output is not None
        output.update(self._panel.compute(corrections.judging(output)))
        self.view.present(output)


def _outline(result: Result, kind: str) -> str | None:
    """Return the segmentation that goes with a kind of map, if that is not the consensus."""
    return next((each.name for each in result.segmentations if each.name in (f"consensus-{kind}", kind)), None)


def _table(result: Result, name: str) -> Table | None:
    return next((table for table in result.tables if table.name == name), None)


def _threshold(result: Result, structure: str) -> float:
    """Return the probability at which a structure is cut. For one that was cut by volume, it is the least inside."""
    if (threshold := result.facts["structures"][structure]["threshold"]) is not None:
        return threshold
    image = result.image(f"probability-{structure}")
    mask = next(segment.mask for segment in result.segmentations[0].segments if segment.name == structure)
    return float(image.values[mask.on(image.box)].min(initial=1))


def _cautions(output: scene.Output) -> list[str]:
    result = output.result
    fresh = (
        _("Only the volumes and the raters against this consensus")
        if _table(result, "judged")
        else _("Only the volumes")
    )
    rest = _("{fresh} are up to date. The other tables are the run's.").format(fresh=fresh)
    if result.facts.get("corrected"):
        return [_("Edited by hand."), rest]
    return [_("It has been edited.")] * output.edited + [_("The threshold was moved."), rest] * bool(
        corrections.moved_thresholds(result)
    )


def _details(result: Result) -> list[str]:
    fitted = {name: facts for name, facts in result.facts["structures"].items() if facts["smoothness"] is not None}
    text = _("{structure}: smoothness {smoothness:.3g} {unit}4, threshold {threshold:.3f}.")
    return [
        text.format(
            structure=name,
            unit=result.facts.get("unit", "mm"),
            smoothness=facts["smoothness"],
            threshold=_threshold(result, name),
        )
        for name, facts in fitted.items()
    ]


def _with_threshold(result: Result, table: Table) -> Table:
    """Add each structure's present threshold to those tables that follow it. The others are the run's."""
    if table.name not in ("structures", "objects", "judged") or result.settings["exclusive"]:
        return table
    computed = result.facts["structures"].keys() - result.facts.get("corrected", [])
    cut = {name: _threshold(result, name) for name in computed}
    column = Column("threshold", [cut.get(name, math.nan) for name in table["structure"]])
    return replace(table, columns=[*(each for each in table.columns if each.name != column.name), column])
