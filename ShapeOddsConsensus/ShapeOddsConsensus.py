"""Several raters' segmentations in; a probability map, a consensus and an inter-rater study out."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _
from slicer.i18n import translate
from slicer.ScriptedLoadableModule import ScriptedLoadableModule, ScriptedLoadableModuleTest

# The bundled package lies beside this file when installed, and one level up in a checkout. It must win over pip's.
sys.path.insert(0, next(str(at) for at in Path(__file__).resolve().parents if (at / "shapeodds/__init__.py").exists()))

from shapeodds import ShapeOddsError, panels, scene
from shapeodds.panels import controls, views
from shapeodds.samples import lidc

ONE_CASE, STUDY, VALIDATE = range(3)
FOLLOW_UPS = {"consensus": "score", "cohort": "validate"}


class ShapeOddsConsensus(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        ScriptedLoadableModule.__init__(self, parent)
        parent.title = _("ShapeOdds Consensus")
        parent.categories = [translate("qSlicerAbstractCoreModule", "Segmentation")]
        parent.contributors = ["The ShapeOdds developers"]
        parent.helpText = _(
            "<p>Turns several raters' segmentations of one scan into a probability map and a consensus. "
            "<b>Tick the raters and press Apply.</b> To try it, press Load sample first.</p>"
            "<p>Under <i>A study</i> it does that for a whole folder, manifest or DICOM export, and saves a report. "
            "Under <i>Validate a model</i> it tells whether a model is as good as the raters.</p>"
        )
        parent.acknowledgementText = _(
            "<p>The method is that of Elhabian, Agrawal and Whitaker, <i>Optimal parameter map estimation for shape "
            "representation: a generative approach</i> (2016).</p>"
            "<p>The sample: {credit}</p>"
        ).format(credit=lidc.CREDIT)
        icon = self.resourcePath("Icons/ShapeOddsConsensus.png")
        panels.register_sample("LIDC nodule, 4 readers", lambda: ShapeOddsConsensusLogic().loadSample(), icon)


class ShapeOddsConsensusLogic(panels.Logic):
    """Works without the panel. The options are those of `shapeodds.scene`."""

    def process(self, raters: Sequence[slicer.vtkMRMLNode], **options: Any) -> scene.Output:
        """Make the consensus of segmentation or label-map nodes, in place of the last one unless that was edited."""
        return self.run(scene.consensus_job(raters, **options))

    def score(self, nodes: Sequence[slicer.vtkMRMLNode], **options: Any) -> scene.Output:
        """Judge new segmentations under the last consensus."""
        if (consensus := self.output("consensus")) is None:
            raise ShapeOddsError("There is no consensus to score against. Call process() first.")
        return self.run(scene.score_job(consensus, nodes, **options))

    def choose(self, output: scene.Output) -> None:
        super().choose(output)
        later = self.output(FOLLOW_UPS.get(output.analysis, ""))
        if later and later.basis != output:
            self.forget(later.analysis)  # It is of another case or study.

    def loadSample(self) -> list[slicer.vtkMRMLNode]:
        """Load four readers' outlines of a lung nodule, and centre the views on it."""
        nodes = self._loadNodule(next(iter(lidc.nodules())))
        views.show_raters(nodes)
        return nodes

    def loadSampleCohort(self) -> list[str]:
        """Load those of the three sample nodules that are not in the scene yet, and return the names of all."""
        for nodule in sorted(lidc.nodules().keys() - scene.hierarchy_cases(slicer.mrmlScene).keys()):
            for node in self._loadNodule(nodule):
                node.SetDisplayVisibility(False)  # They are different patients in the same coordinates.
        return list(lidc.nodules())

    def _loadNodule(self, nodule: str) -> list[slicer.vtkMRMLNode]:
        name = slicer.mrmlScene.GetSubjectHierarchyNode().GenerateUniqueItemName(nodule)
        folder = scene.add_folder(slicer.mrmlScene, name)
        return [scene.load_segmentation(slicer.mrmlScene, path, folder=folder) for path in lidc.nodules()[nodule]]


class ShapeOddsConsensusWidget(panels.Panel):
    logicClass = ShapeOddsConsensusLogic

    def build(self) -> None:
        # Slicer runs this file whenever it starts, and most of the package can wait until the panel is opened.
        from shapeodds.panels.consensus.case import CaseResult
        from shapeodds.panels.consensus.inputs import Raters, StudyOptions
        from shapeodds.panels.consensus.saving import Export, add_report_button
        from shapeodds.panels.consensus.study import Cases, StudyResult
        from shapeodds.panels.consensus.validation import Scoring, Validation

        ui = self.ui
        self.jobs = qt.QTabBar()
        for title in (_("One case"), _("A study"), _("Validate a model")):
            self.jobs.addTab(title)
        controls.column(self.jobs, within=ui.jobArea)
        self.options = StudyOptions(ui, self.settings)

        self.raters = Raters(self, self.options, self.openStudy)
        self.addAction(ui.applyButton, self.onApply, lambda: self.raters.obstacle)
        self.case = CaseResult(self)
        self.consensus = self.case.view
        add_report_button(self, ui.reportButton, self.consensus, ui.saveRow)
        self.export = Export(self, self.consensus)

        self.cases = Cases(self, self.options)
        self.addAction(ui.cohortButton, lambda: self.run(self.cases.job()), lambda: self.cases.obstacle)
        self.study = StudyResult(self, lambda: self.consensus.output)
        add_report_button(self, ui.cohortReportButton, self.study.view)

        self.scoring, self.validation = Scoring(self, self.consensus), Validation(self, self.study)
        add_report_button(self, ui.validateReportButton, self.validation.view)

        self.parts: dict[str, Any] = {
            "consensus": self.case,
            "cohort": self.study,
            "score": self.scoring,
            "validate": self.validation,
        }
        self.accordion(ui.ratersSection, ui.optionsSection, ui.resultSection)
        self.accordion(ui.casesSection, ui.optionsSection, ui.cohortSection)
        self.accordion(ui.scoreSection, ui.validateSection)
        self.jobs.connect("currentChanged(int)", self.onJob)
        ui.sampleButton.connect("clicked()", lambda: self.raters.nodes.tick_nodes(self.logic.loadSample()))
        ui.sampleCohortButton.connect("clicked()", lambda: self.cases.tick(self.logic.loadSampleCohort()))

    def refresh(self) -> None:
        ui, job = self.ui, self.jobs.currentIndex
        ui.ratersSection.visible = ui.caseRun.visible = job == ONE_CASE
        ui.casesSection.visible = ui.studyRun.visible = job == STUDY
        ui.optionsSection.visible, ui.validation.visible = job != VALIDATE, job == VALIDATE
        # What reads nodes waits until its job is on show.
        inputs: list[list[Any]] = [[self.raters], [self.cases], [self.scoring, self.validation]]
        for part in (*inputs[job], self.case, self.export, self.study):
            part.refresh()
        if job != VALIDATE:
            self.options.refresh((self.raters if job == ONE_CASE else self.cases).matching.raters)
        for first, result, analysis in (
            (ui.ratersSection, ui.resultSection, "consensus"),
            (ui.casesSection, ui.cohortSection, "cohort"),
        ):
            if not (result.collapsed or scene.outputs(slicer.mrmlScene, analysis)):
                first.collapsed, result.collapsed = not ui.optionsSection.collapsed, True

    def display(self, output: scene.Output) -> None:
        self.parts[output.analysis].display(output)

    def onJob(self) -> None:
        """The views turn to the job's result, so that they and the panel never speak of different things."""
        last = "validate" if self.ui.scoreSection.collapsed else "score"
        ui, job = self.ui, self.jobs.currentIndex
        part = self.parts[("consensus", "cohort", last)[job]]
        inputs, section = (ui.ratersSection, ui.casesSection, ui.scoreSection)[job], part.view.section
        if inputs.collapsed and section.collapsed:  # Opening the options has closed both jobs' sections.
            (section if part.view.output else inputs).collapsed = False
        if part.view.output:
            part.view.arrange()
            part.display(part.view.output)
        self.update()

    def openStudy(self, source: Path) -> None:
        self.jobs.currentIndex = STUDY
        self.ui.casesSection.collapsed = False
        self.cases.open(source)

    def onApply(self) -> None:
        options = self.raters.options | self.options.values() | {"reference": self.ui.reference.currentNode()}
        self.run(scene.consensus_job(self.raters.nodes.nodes, progress=self.reading, **options))


class ShapeOddsConsensusTest(ScriptedLoadableModuleTest):
    def setUp(self) -> None:
        slicer.mrmlScene.Clear()

    def test_logic(self) -> None:
        """The logic gives a map and a consensus of the raters' mean volume, and replaces them when run again."""
        logic = ShapeOddsConsensusLogic()
        raters = logic.loadSample()
        logic.process(raters, smoothness=10)
        output = logic.process(raters)
        self.assertEqual(scene.outputs(slicer.mrmlScene), [output])
        table = output.result.table("structures")
        self.assertAlmostEqual(table["consensus_volume"][0] / table["mean_volume"][0], 1, delta=0.02)
        (volume,) = output.images.values()
        lowest, highest = volume.GetImageData().GetScalarRange()
        self.assertTrue(0 <= lowest < 0.01 and 0.99 < highest <= 1)

    def test_panel(self) -> None:
        """Load the sample, press Apply and move the threshold."""
        panel = slicer.util.getModuleWidget("ShapeOddsConsensus")
        self.assertFalse(panel.ui.applyButton.enabled)
        panel.ui.sampleButton.click()
        self.delayDisplay("Applying")
        panel.ui.applyButton.click()
        output, sizes = panel.logic.output("consensus"), []
        for threshold in (0.2, 0.8):
            panel.ui.threshold.value = threshold
            sizes.append(scene.read_segmentation(output.segmentations["consensus"]).segments[0].mask.count)
        self.assertTrue(sizes[0] > sizes[1] > 0)
