"""A pilot database of atlases in; the Dice that more of them would buy out."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import slicer
from slicer.i18n import tr as _
from slicer.i18n import translate
from slicer.ScriptedLoadableModule import ScriptedLoadableModule, ScriptedLoadableModuleTest

# The bundled package lies beside this file when installed, and one level up in a checkout. It must win over pip's.
sys.path.insert(0, next(str(at) for at in Path(__file__).resolve().parents if (at / "shapeodds/__init__.py").exists()))

from shapeodds import atlas, panels, scene
from shapeodds.panels import atlas as parts
from shapeodds.panels import controls, views
from shapeodds.samples import atlases as sample
from shapeodds.scene.commands.atlas import Source
from shapeodds.scene.views import set_layers


class ShapeOddsAtlasSize(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        ScriptedLoadableModule.__init__(self, parent)
        parent.title = _("ShapeOdds Atlas Size")
        parent.categories = [translate("qSlicerAbstractCoreModule", "Segmentation")]
        parent.contributors = ["The ShapeOdds developers"]
        parent.helpText = _(
            "<p>How many atlases do you need? From a pilot database of labelled images, this predicts the Dice of "
            "multi-atlas segmentation with more of them. <b>Tick the images and their segmentations, and press "
            "Apply.</b> To try it, press Load sample first.</p>"
            "<p>Change the target Dice to see how many atlases reach it. It also segments new scans.</p>"
        )
        parent.acknowledgementText = _(
            "<p>The method is that of Awate, Zhu and Whitaker, <i>How many templates does it take for a good "
            "segmentation?</i> (2012).</p>"
        )
        icon = self.resourcePath("Icons/ShapeOddsAtlasSize.png")
        panels.register_sample("Generated atlases", lambda: ShapeOddsAtlasSizeLogic().loadSample(), icon)


class ShapeOddsAtlasSizeLogic(panels.Logic):
    """Works without the panel. Atlases are nodes or two folders, and the options are those of `shapeodds.scene`."""

    def process(self, volumes: Source, segmentations: Source, **options: Any) -> scene.Output:
        """Measure the curves, in place of the last one unless that was edited."""
        return self.run(scene.atlas_size_job(volumes, segmentations, mrml_scene=slicer.mrmlScene, **options))

    def setTargets(self, **targets: float | None) -> None:
        """Answer for another `target_dice` or `target_error`, from the last curves."""
        output = self.output("atlas-size")
        if output and any(output.result.settings.get(name) != value for name, value in targets.items()):
            output.update(atlas.retarget(output.result, **targets))

    def segment(self, volume: Any, volumes: Source, segmentations: Source, **options: Any) -> scene.Output:
        """Segment a volume node."""
        return self.run(scene.segment_job(volume, volumes, segmentations, **options))

    def loadSample(self, count: int = sample.COUNT) -> tuple[list[Any], list[Any], Any]:
        """Add generated atlases and one unlabelled image. Return the volumes, the segmentations and that image."""
        mrml = slicer.mrmlScene
        folder = scene.add_folder(mrml, _("Generated atlases"))
        images, labels = sample.pilot(count)
        with scene.batch(slicer.mrmlScene):
            volumes = [scene.add_volume(mrml, image, folder=folder) for image in images]
            segmentations = [scene.add_segmentation(mrml, label, folder=folder) for label in labels]
            for volume, node in zip(volumes, segmentations, strict=True):
                node.SetReferenceImageGeometryParameterFromVolumeNode(volume)
                node.SetDisplayVisibility(node is segmentations[0])
            new = scene.add_volume(mrml, sample.case(0)[0], folder=folder)
            new.SetName(_("New image"))
        set_layers(mrml, volumes[0], None, 0)
        return volumes, segmentations, new


class ShapeOddsAtlasSizeWidget(panels.Panel):
    logicClass = ShapeOddsAtlasSizeLogic

    def build(self) -> None:
        self.source = parts.AtlasSource(self)
        self.curve = parts.CurveSection(self, self.source)
        self.segmenting = parts.SegmentSection(self, self.source)
        self.ui.targetArea.minimumWidth = controls.MIN_WIDTH  # Or the panel shrinks when its sections close.
        self.accordion(self.ui.atlasesSection, self.ui.advancedSection, self.ui.resultSection, self.ui.segmentSection)
        self.ui.sampleButton.connect("clicked()", self.onSample)

    def refresh(self) -> None:
        for part in (self.source, self.curve, self.segmenting):
            part.refresh()

    def onSample(self) -> None:
        volumes, segmentations, new = self.logic.loadSample()
        self.source.choose(volumes, segmentations)
        self.ui.newImage.setCurrentNode(new)
        views.frame_node(volumes[0])

    def display(self, output: scene.Output) -> None:
        # The atlases lie in other spaces.
        if shown := [node for node in self.source.labels.nodes if node.GetDisplayVisibility()]:
            with scene.batch(slicer.mrmlScene):
                for node in shown:
                    node.SetDisplayVisibility(False)
        scene.show(output, image=name if (name := self.ui.map.currentData) in output.images else None)


class ShapeOddsAtlasSizeTest(ScriptedLoadableModuleTest):
    def setUp(self) -> None:
        slicer.mrmlScene.Clear()

    def test_logic(self) -> None:
        """The error falls with the atlases, a target gets its answer, and segmenting does not register again."""
        logic, options = ShapeOddsAtlasSizeLogic(), {"k": 2, "registration": "affine"}
        volumes, segmentations, new = logic.loadSample(8)
        output = logic.process(volumes, segmentations, **options)
        measured = output.result.table("curve")["measured"]
        self.assertLess(measured[5], measured[0])
        logic.setTargets(target_error=0.9)
        self.assertEqual(scene.Output(output.record).result.table("answer")["answer"], ["reachable"])
        segmented = logic.segment(new, volumes, segmentations, **options).result
        self.assertTrue(segmented.facts["registration_reused"])
        self.assertGreater(segmented.facts["area"]["nucleus"], 100)

    def test_panel(self) -> None:
        """Tick a few atlases, press Apply and change the target Dice."""
        panel = slicer.util.getModuleWidget("ShapeOddsAtlasSize")
        self.assertFalse(panel.ui.applyButton.enabled)
        volumes, segmentations, _new = panel.logic.loadSample(8)
        panel.source.choose(volumes, segmentations)
        panel.ui.k.value, panel.ui.registration.currentIndex = 2, 1
        self.delayDisplay("Applying")
        panel.ui.applyButton.click()
        panel.ui.targetDice.value = 0.6
        self.assertIn("a Dice of 0.6 needs", panel.results["atlas-size"].conclusion.text)
