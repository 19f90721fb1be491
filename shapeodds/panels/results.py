"""What every panel shows of a result: which it is, whether it still holds, its conclusion, its tables and charts."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import qt
import slicer
from slicer.i18n import tr as _

from .. import files, scene
from ..errors import ShapeOddsError
from ..inputs import numbered
from ..result import Column, Result, Table
from ..scene import Output
from ..scene.display import flat_view
from ..scene.tables import superscripts
from ..scene.views import layers_in_view
from . import controls, views

MIN_TEXT_HEIGHT = 48
"""In pixels, three lines. A conclusion takes what the panel has to spare, and beyond that scrolls by itself."""
_SCROLL_BAR = 20


class ResultView:
    """Fills `area`, an empty QWidget, and hides it while the scene has no result of the `analysis`.

    It opens on the first of the `favourites` among a result's tables, and on a `chart` in place of the 3D view.
    `choose` is called with a result that the user turns to, and whether that has yet to be shown in the views.
    """

    def __init__(
        self,
        area: qt.QWidget,
        analysis: str,
        choose: Callable[[Output, bool], None],
        favourites: Sequence[str] = (),
        chart: str = "",
    ) -> None:
        self.area, self._analysis, self._choose = area, analysis, choose
        self._favourites, self._chart = favourites, chart
        self.section = controls.section_of(area)
        self.output: Output | None = None
        self.cautions: Callable[[Output], list[str]] = lambda output: [_("It has been edited.")] * output.edited
        """Returns what a reader of the figures must know, besides that the inputs have changed."""
        self.details: Callable[[Result], list[str]] | None = None
        """Returns what few readers need."""
        self.exported: Callable[[Result, Table], Table] = lambda result, table: table
        """Returns a table with what its CSV file should say besides."""
        self._layers = layers_in_view(slicer.mrmlScene)
        self._laid_out: str | None = None
        """The one slice view of the last result that was presented, or "" for three, or None before the first."""

        self.selector = controls.combo_box(_("The result that the panel and the views show."))
        self.tables = controls.combo_box(_("The table to show under the views."))
        self.charts = controls.combo_box(_("The chart to show beside the views."))
        self.more = controls.button(_("Details"), _("Show the technical details under the conclusion."))
        self.more.checkable = True
        self.export = controls.button(_("Export CSV..."), _("Save this table at full precision, with its units."))
        self.state, self.conclusion, self.notes, self.status = (controls.label() for _label in range(4))
        self.state.styleSheet = controls.WARNING
        self._text = qt.QScrollArea()
        self._text.setFrameShape(qt.QFrame.NoFrame)
        self._text.widgetResizable = True
        self._text.setFixedHeight(MIN_TEXT_HEIGHT)
        self._text.setHorizontalScrollBarPolicy(qt.Qt.ScrollBarAlwaysOff)
        self._text.setWidget(controls.column(self.state, self.conclusion, self.notes))
        self.controls = controls.column()
        """A place for the panel's own widgets, between the conclusion and the choice of tables."""
        self.controls.visible = False
        self._choices = controls.row(self.tables, self.export)
        self._body = controls.column(self._text, self.controls, self._choices, self.charts, self.status)
        controls.column(controls.row(self.selector, self.more), self._body, within=area)

        self.selector.connect("activated(int)", self._on_selector)
        self.more.connect("toggled(bool)", lambda: self.describe(self.output))
        self.tables.connect("activated(int)", lambda: self.arrange(views.lacks_table() or not self.tables.currentData))
        self.charts.connect("activated(int)", lambda: self.arrange(True))
        self.export.connect("clicked()", self._export)
        self._fitting = qt.QTimer(area)
        self._fitting.setSingleShot(True)
        self._fitting.connect("timeout()", self._fit)

    def add_controls(self, widget: qt.QWidget) -> None:
        self.controls.layout().addWidget(widget)
        self.controls.visible = True

    def follow_views(self) -> None:
        """Turn to the result whose map or scan the user has put in the slice views."""
        before, self._layers = self._layers, layers_in_view(slicer.mrmlScene)
        for volume in (volume for volume in self._layers if volume not in before):
            found = [each for each in scene.outputs(slicer.mrmlScene, self._analysis) if each.refers_to(volume)]
            if found and self.output not in found:
                # The earlier result's map must not stay over another patient's scan.
                left = self.output is not None and self.output.refers_to(self._layers[0])
                self._choose(found[-1], left and scene.is_result(self._layers[0]) and not scene.is_result(volume))
            if found:
                return

    def describe(self, output: Output | None) -> None:
        known = scene.outputs(slicer.mrmlScene, self._analysis)
        self.area.visible, self._body.visible = bool(known), output is not None
        names = dict(zip((each.record.GetID() for each in known), numbered([e.name for e in known]), strict=True))
        nothing = {} if output else {"": _("Choose a result")}
        controls.offer(self.selector, nothing | names, output.record.GetID() if output else "")
        if output != self.output:
            self.output = output
            controls.say(self.status, "")
        try:
            result = self.output.result if self.output else Result("", "")
        except ShapeOddsError as error:
            self.output, result = None, Result("", str(error))
        details = self.details(result) if self.details and self.output and self.more.checked else []
        self.more.visible = bool(self.details and self.output)
        controls.say(self.state, self._state())
        controls.say(self.conclusion, superscripts(result.conclusion))
        notes = [*details, *result.notes]
        controls.say(self.notes, superscripts("\n".join(f"\u2022 {note}" for note in notes)))
        self.refit()
        self._offer_tables_and_charts(result)

    def refit(self) -> None:
        self._fitting.start(0)

    def _fit(self) -> None:
        spare = controls.spare_height(self._text.parentWidget())
        needed = max(self._text.widget().layout().heightForWidth(self._text.width - _SCROLL_BAR), 0)
        self._text.setFixedHeight(min(needed, max(self._text.minimumHeight + spare, MIN_TEXT_HEIGHT)))

    def _offer_tables_and_charts(self, result: Result) -> None:
        flat = self.output and flat_view(self.output)
        tables = {table.name: _("Table: {title}").format(title=table.title) for table in result.tables}
        charts = {chart.name: _("Chart: {title}").format(title=chart.title) for chart in result.charts}
        controls.offer(self.tables, tables | ({"": _("No table")} if flat else {}))
        controls.offer(self.charts, {"": _("No chart")} | charts)
        self._choices.visible, self.charts.visible = bool(tables), bool(charts)
        self.export.enabled = bool(self.tables.currentData)

    def _state(self) -> str:
        if self.output is None:
            return ""
        reasons = list(dict.fromkeys(self.output.outdated))
        outdated = [_("Out of date: {why} Run it again.").format(why=" ".join(reasons[:3]))] * bool(reasons)
        return " ".join([*outdated, *self.cautions(self.output)])

    def present(self, output: Output) -> None:
        """Describe a result, and show a table of it. Only the first of its kind chooses the layout."""
        self.describe(output)
        flat = flat_view(output)
        kind = flat.GetLayoutName() if flat else ""
        first, self._laid_out = kind != self._laid_out, kind
        names = [name for name in self._favourites if name in output.tables] or list(output.tables)
        if names:
            alone = flat and (first or views.lacks_table()) and not self._chart
            self.tables.currentIndex = self.tables.findData("" if alone else names[0])
        if first:
            self.charts.currentIndex = max(self.charts.findData(self._chart), 0)
        self.arrange(first)

    def forget_layout(self, *_event: object) -> None:
        self._laid_out = None

    def arrange(self, change_layout: bool = False) -> None:
        """Put the chosen table and chart in their views, and if asked, choose a layout that has those."""
        if output := self.output:
            table, chart = output.tables.get(self.tables.currentData), output.charts.get(self.charts.currentData)
            if change_layout:
                views.set_layout(table is not None, chart is not None, flat_view(output))
            # A plot view that the user has opened must not go on showing another result's chart.
            views.show(table, chart or next(iter(output.charts.values()), None))
            self.export.enabled = bool(self.tables.currentData)

    def file_name(self, what: str) -> str:
        assert self.output is not None
        return files.safe_name(f"{self.output.name.replace(', ', ' ')} {what}")

    def _on_selector(self) -> None:
        if record := slicer.mrmlScene.GetNodeByID(self.selector.currentData):
            self._choose(Output(record), True)

    def _export(self) -> None:
        assert self.output is not None
        # Table nodes are rounded, so the numbers come from the result itself.
        result = self.output.result
        table = self.exported(result, result.table(self.tables.currentData))
        units = "; ".join(f"{column.name}: {column.unit}" for column in table.columns if column.unit)
        rows = len(table.columns[0].values)
        context = [Column(name, [text] * rows) for name, text in (("units", units), ("caution", self._state())) if text]
        if path := controls.ask_save_path(
            _("Export table"), f"{self.file_name(table.name)}.csv", _("CSV files (*.csv)")
        ):
            try:
                files.write_csv(replace(table, columns=[*table.columns, *context]), path)
                controls.say(self.status, _("Saved {path}").format(path=path))
            except OSError as error:
                controls.say(self.status, _("Could not save {path}: {reason}").format(path=path, reason=error.strerror))
