"""A study of many cases, from the subject hierarchy or from files."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import ctk
import slicer
from slicer.i18n import tr as _

from ... import scene
from ...errors import ShapeOddsError
from ...files.cohorts import DICOM, LAYOUTS, FolderOptions
from ...inputs import InvertedMask, Segmentation
from ...scene import folders
from ...scene.cases import rater_names
from ...scene.corrections import REVISED
from ...scene.display import rater_colors
from ...scene.tables import recolor_series
from .. import controls, views
from ..controls import TickList
from ..panel import Panel
from .inputs import StudyOptions
from .matching import StructureMatching

MAX_ROWS = 3


class Cases:
    """Drives the section Cases."""

    def __init__(self, panel: Panel, options: StudyOptions) -> None:
        ui, settings = panel.ui, panel.settings
        self._panel, self._ui, self._options = panel, ui, options
        self.ticks = TickList(ui.cases)
        self.matching = StructureMatching(ui.casesMatching, settings, "allSegmentsOfCases")
        self.obstacle = ""
        self._survey: tuple[dict[str, Any], folders.Survey] | None = None
        """What was found in files, after the options that it was found with."""
        controls.name_items(ui.caseSource, ["scene", "files"])
        controls.offer(ui.folderLayout, {"": _("Automatic")} | {layout: layout for layout in (*LAYOUTS, DICOM)})
        ui.folderLayout.toolTip = FolderOptions.declared()["layout"].help
        ui.outFolder.filters = ctk.ctkPathLineEdit.Dirs
        settings.bind(self.ticks, ui.caseSource, ui.folderLayout, ui.outFolder)
        panel.addAction(
            ui.studyFolderButton, lambda: self.open(controls.ask_folder(_("The folder of the study"))), under=ui.findRow
        )
        panel.addAction(ui.manifestButton, lambda: self.open(controls.ask_manifest()), under=ui.findRow)
        panel.addAction(ui.checkButton, self._look, under=ui.filesForm)
        panel.addAction(ui.invertButton, self._invert)
        ui.folderLayout.connect("activated(int)", lambda: ui.checkButton.click())

    @property
    def in_files(self) -> bool:
        return bool(self._ui.caseSource.currentData == "files")

    def tick(self, cases: list[str]) -> None:
        self._ui.caseSource.currentIndex = self._ui.caseSource.findData("scene")
        self.refresh()
        self.ticks.tick(cases)

    def open(self, source: Path | None) -> None:
        """Within an action, turn to a folder or a manifest, and show what it holds."""
        if source:
            ui, settings = self._ui, self._panel.settings
            if str(source) != settings.get("studySource"):
                settings.set("studySource", str(source))
                settings.set("inverted", [])
                ui.folderLayout.currentIndex = 0
                ui.outFolder.currentPath = str(
                    source.with_name(f"{source.stem if source.is_file() else source.name}-shapeodds")
                )
            ui.caseSource.currentIndex = ui.caseSource.findData("files")
            self._look()

    def _finding(self) -> dict[str, Any]:
        settings = self._panel.settings
        found = self._options.finding() | {"layout": self._ui.folderLayout.currentData or None}
        options = self._options.reading() | {"invert": settings.get("inverted")} | found
        return {name: value for name, value in options.items() if value} | {"source": settings.get("studySource", "")}

    def _look(self) -> None:
        finding, out, self._survey = self._finding(), self._ui.outFolder.currentPath or None, None
        if finding["source"]:
            survey = self._panel.compute(lambda progress: folders.survey(out=out, progress=progress, **finding))
            self._survey = finding, survey
            headings = [_("Case"), _("Raters"), _("Scan")]
            controls.fill(self._ui.found, headings, survey.rows, MAX_ROWS)

    def _invert(self) -> None:
        assert self._survey is not None
        names = [Path(each.name).name for each in self._survey[1].errors if isinstance(each, InvertedMask)]
        self._panel.settings.set("inverted", [*self._panel.settings.get("inverted", []), *names])
        self._look()

    def refresh(self) -> None:
        ui, self.obstacle = self._ui, ""
        ui.filesArea.visible = self.in_files and bool(self._panel.settings.get("studySource"))
        cases = self._refresh_files() if self.in_files else self._refresh_nodes()
        self.matching.refresh(cases)
        self.obstacle = self.obstacle or self.matching.obstacle

    def _refresh_files(self) -> list[list[Segmentation]]:
        ui, finding = self._ui, self._finding()
        survey = self._survey[1] if self._survey and self._survey[0] == finding else None
        ui.casesArea.visible = False
        ui.found.visible = survey is not None
        ui.invertButton.visible = any(isinstance(each, InvertedMask) for each in (survey.errors if survey else []))
        name = Path(finding["source"]).name
        controls.say(ui.foundHint, f"{name}: {survey.summary}" if survey else name)
        ui.foundHint.toolTip = controls.plain_tooltip("\n".join([finding["source"], *(survey.notes if survey else [])]))
        if survey is None:
            self.obstacle = _("Press Look again to see what is there.") if name else _("Choose a folder or a manifest.")
        elif not ui.outFolder.currentPath:
            self.obstacle = _("Choose a folder for the results.")
        return survey.samples if survey else []

    def _refresh_nodes(self) -> list[list[Segmentation]]:
        cases, text = scene.hierarchy_cases(slicer.mrmlScene), _("{case} ({count} raters)")
        self._ui.casesArea.visible = True
        self.ticks.offer({case: text.format(case=case, count=len(nodes)) for case, nodes in cases.items()})
        if not cases:
            self.obstacle = _("Choose a folder, or put each case's segmentations in a folder in the Data module.")
        elif not self.ticks.keys:
            self.obstacle = _("Tick the cases.")
        ticked = {case: cases[case] for case in self.ticks.keys}
        names, read = rater_names(ticked), []
        for nodes in ticked.values():
            try:
                read.append([replace(scene.read_names(node), name=names[node]) for node in nodes])
            except ShapeOddsError:
                continue  # The run lists it as a case that failed.
        return read

    def job(self) -> scene.Job:
        options = self._options.of_study() | self.matching.options
        if self.in_files:
            out = self._ui.outFolder.currentPath
            return folders.cohort_job(out=out, mrml_scene=slicer.mrmlScene, **self._finding(), **options)
        cases = scene.hierarchy_cases(slicer.mrmlScene)
        return scene.cohort_job(
            {case: cases[case] for case in self.ticks.keys}, progress=self._panel.reading, **options
        )


class StudyResult:
    """Drives the section Result of a study. `shown` returns the result of one case that the panel has chosen."""

    def __init__(self, panel: Panel, shown: Callable[[], scene.Output | None]) -> None:
        self._panel, self._ui, self._shown = panel, panel.ui, shown
        self.view = panel.addResults("cohort", panel.ui.cohortArea, "cohort-structures")
        self.view.add_controls(panel.ui.shownCase)
        self.view.cautions = _cautions
        panel.ui.shownCase.connect("activated(int)", lambda: self.show_case(panel.ui.shownCase.currentData))

    def refresh(self) -> None:
        ui, output = self._ui, self.view.output
        ui.cohortSection.visible = bool(scene.outputs(slicer.mrmlScene, "cohort"))
        names = _case_names(output) if output else []
        chosen = next((name for name, case in output.cases.items() if case == self._shown()), "") if output else ""
        choices = {name: _("Case: {name}").format(name=name) for name in names}
        controls.offer(ui.shownCase, ({} if chosen else {"": _("Choose a case to look at")}) | choices, chosen)
        ui.shownCase.visible = bool(names)

    def display(self, output: scene.Output) -> None:
        current = [name for name, case in output.cases.items() if case == self._shown()]
        self.show_case(next(iter([*current, *_case_names(output)]), ""))

    @views.drawn_once()
    def show_case(self, name: str) -> scene.Output | None:
        """Put a case in the views, loading it if it is in files, and leave the study's table under them."""
        output = self.view.output
        if output is None or not name:
            return None
        try:
            case = folders.open_case(output, name)
        except (ShapeOddsError, OSError) as error:
            controls.say(self.view.status, str(error))
            return None
        self._panel.choose(case, present=False)
        for chart in output.charts.values():
            recolor_series(chart, rater_colors(case))
        return case


def _case_names(output: scene.Output) -> list[str]:
    return list(dict.fromkeys([*output.result.facts.get("folders", {}), *output.cases]))


def _cautions(output: scene.Output) -> list[str]:
    changed = [name for name, case in output.cases.items() if case.record.GetAttribute(REVISED)]
    text = _("The consensus of {cases} has been changed since. These tables are the run's.")
    return [_("It has been edited.")] * output.edited + [text.format(cases=", ".join(changed[:3]))] * bool(changed)
