"""Saving a report, and exporting a consensus."""

from contextlib import suppress
from itertools import chain, count

import qt
import slicer
from slicer.i18n import tr as _

from ... import scene
from ...errors import ShapeOddsError
from ...scene import exports
from .. import controls
from ..action import install
from ..panel import Panel
from ..results import ResultView

REPORT_NEEDS = ("matplotlib", "jinja2")
FORMATS = {
    "nifti": ("NIfTI", ".nii.gz"),
    "rtstruct": ("RTSTRUCT", ".dcm"),
    "seg": ("DICOM SEG", ".dcm"),
    "nrrd": ("NRRD", ".nrrd"),
    "png": ("PNG", ".png"),
}
"""Each format's title and ending."""


def add_report_button(panel: Panel, button: qt.QPushButton, view: ResultView, under: qt.QWidget | None = None) -> None:
    def save() -> str:
        output = view.output
        assert output is not None
        install(REPORT_NEEDS, _("The report"))
        parent = controls.ask_folder(_("Where to put the report's folder"))
        if parent is None:
            return ""
        from ... import reports  # It needs what Slicer does not bundle.

        name, inputs = view.file_name("report"), exports.report_inputs(output, view.cautions(output))
        folders = chain([parent / name], (parent / f"{name} {number}" for number in count(2)))
        folder = next(each for each in folders if not each.exists())
        page = panel.compute(lambda progress: reports.write_report(folder=folder, progress=progress, **inputs()))
        if not slicer.app.testingEnabled():
            qt.QDesktopServices.openUrl(qt.QUrl.fromLocalFile(str(page)))
        return _("Saved {path}").format(path=page)

    def obstacle() -> str:
        return _("A report needs a result that is up to date.") if view.output and view.output.outdated else ""

    panel.addAction(button, save, obstacle, under)


class Export:
    """Drives the widgets `exportButton` and `exportFormat`."""

    def __init__(self, panel: Panel, view: ResultView) -> None:
        self._panel, self._view, self._formats = panel, view, panel.ui.exportFormat
        self._output: scene.Output | None = None
        controls.offer(self._formats, {key: title for key, (title, _ending) in FORMATS.items()})
        panel.addAction(panel.ui.exportButton, self._export, under=panel.ui.saveRow)

    def refresh(self) -> None:
        output = self._view.output
        self._panel.ui.saveRow.visible = output is not None
        if output is not None and output != self._output:
            with suppress(ShapeOddsError, OSError):
                kinds = list(exports.original_files(output).values())
                self._formats.currentIndex = self._formats.findData(max(FORMATS, key=kinds.count))
        self._output = output

    def _export(self) -> str:
        output = self._view.output
        assert output is not None
        kind = self._formats.currentData
        title, ending = FORMATS[kind]
        needs_series = exports.lacks_dicom(output, kind)
        series = controls.ask_folder(_("The DICOM series that was segmented")) if needs_series else None
        if needs_series and series is None:
            return ""
        name = self._view.file_name("consensus") + ending
        if (path := controls.ask_save_path(_("Export the consensus"), name, f"{title} (*{ending})")) is None:
            return ""
        written = self._panel.compute(exports.exporting(output, path, kind, series))
        return _("Saved {path}").format(path=", ".join([str(written[0]), *(each.name for each in written[1:])]))
