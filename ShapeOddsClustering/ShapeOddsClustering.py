"""Many subjects' segmentations in; the kinds of shape, how they vary, and where groups differ out."""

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

from shapeodds import ShapeOddsError, clustering, panels, scene
from shapeodds.panels import views
from shapeodds.panels.clustering import Explorer, GroupChoice, ShapeSource, ShapeTable, StructureChoice
from shapeodds.samples import supershapes


class ShapeOddsClustering(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        ScriptedLoadableModule.__init__(self, parent)
        parent.title = _("ShapeOdds Clustering")
        parent.categories = [translate("qSlicerAbstractCoreModule", "Segmentation")]
        parent.contributors = ["The ShapeOdds developers"]
        parent.helpText = _(
            "<p>Finds the kinds of shape among many subjects' segmentations of one structure. "
            "<b>Tick the subjects, or choose their folder, and press Apply.</b> To try it, press Load sample first.</p>"
            "<p>Each cluster gets a probability map and a representative. Select a shape to see it over its map. "
            "A slider shows the modes of variation. With a table of subjects, it shows where groups differ. "
            "It also names outliers, picks atlases that cover the clusters, and assigns new shapes.</p>"
        )
        parent.acknowledgementText = _(
            "<p>The mixture of maps is that of Elhabian, Agrawal and Whitaker, <i>Optimal parameter map estimation "
            "for shape representation: a generative approach</i> (2016). The sample is drawn with Gielis's "
            "superformula (2003).</p>"
        )
        icon = self.resourcePath("Icons/ShapeOddsClustering.png")
        panels.register_sample("90 supershapes", lambda: ShapeOddsClusteringLogic().loadSample(), icon)


class ShapeOddsClusteringLogic(panels.Logic):
    """Works without the panel. Shapes are nodes or a folder, and the options are those of `shapeodds.scene`."""

    def process(self, shapes: Any, **options: Any) -> scene.Output:
        """Cluster shapes, in place of the last result unless that was edited."""
        return self.run(scene.cluster_job(shapes, mrml_scene=slicer.mrmlScene, **options))

    def assign(self, shapes: Any, **options: Any) -> scene.Output:
        """Assign new shapes to the last clusters."""
        if (clusters := self.output("cluster")) is None:
            raise ShapeOddsError(_("There are no clusters to assign to yet."))
        return self.run(scene.assign_job(clusters, shapes, **options))

    def keep(self, job: scene.Job, result: Any) -> scene.Output:
        output = super().keep(job, result)
        if result.analysis == "cluster":
            self.forget("assign")  # It was an assignment to the earlier clusters.
        return output

    def loadSample(self) -> slicer.vtkMRMLNode:
        """Load the 90 supershapes as the segments of one node."""
        with scene.batch(slicer.mrmlScene):
            node = scene.add_segmentation(slicer.mrmlScene, supershapes.sheet())
        views.frame_node(node)
        return node


class ShapeOddsClusteringWidget(panels.Panel):
    logicClass = ShapeOddsClusteringLogic

    def build(self) -> None:
        ui = self.ui
        self.subjects = ShapeSource(self, "subject")
        self.structures, self.groups = StructureChoice(self, self.subjects), GroupChoice(self)
        self.settings.bind(ui.automatic)
        widgets = {"n_clusters": ui.count, "n_atlases": ui.atlases, "max_clusters": ui.most, "seed": ui.seed}
        self.options = self.settings.bind_options(
            clustering.Options,
            align=ui.align,
            merge_structures=ui.merge,
            mirror=ui.mirror,
            smoothness=ui.smoothness,
            **widgets,
        )
        self.addAction(ui.applyButton, self.onApply, self.applyObstacle)
        self.clusters = self.addResults("cluster", ui.resultArea, "groups", "clusters")
        self.explorer = Explorer(ui, self.clusters)
        ui.sampleButton.connect("clicked()", lambda: self.subjects.choose([self.logic.loadSample()]))

        self.newcomers = ShapeSource(self, "new")
        self.newcomers.nodes.without = lambda: self.clusters.output.sources if self.clusters.output else []
        self.addAction(ui.assignButton, self.onAssign, self.assignObstacle)
        self.assignment = self.addResults("assign", ui.assignArea)
        self.assigned = ShapeTable(
            ui.assigned, self.assignment, lambda name: self.explorer.show_shape(name, self.assignment.output)
        )
        self.accordion(ui.shapesSection, ui.groupsSection, ui.advancedSection, ui.resultSection, ui.assignSection)

    def refresh(self) -> None:
        self.ui.resultSection.visible = bool(scene.outputs(slicer.mrmlScene, "cluster"))
        self.ui.smoothness.enabled = not self.ui.automatic.checked
        self.ui.most.enabled = not self.ui.count.value
        self.subjects.refresh()
        self.structures.refresh()
        self.groups.refresh()
        self.newcomers.refresh(
            bool(self.clusters.output and self.clusters.output.result.settings["segments_as_shapes"])
        )
        self.explorer.refresh()
        self.assigned.refresh()

    def display(self, output: scene.Output) -> None:
        # The inputs lie where they were scanned, and would hide the maps.
        with scene.batch(slicer.mrmlScene):
            for node in output.sources:
                node.SetDisplayVisibility(False)
        if output.result.analysis == "cluster":
            self.explorer.show()
        else:
            self.explorer.show_shape(output.result.table("shapes")["shape"][0], output)

    def applyObstacle(self) -> str:
        shapes, needed = self.subjects.count, max(2, self.ui.count.value, self.ui.atlases.value)
        if shapes is not None and shapes < needed:
            return _("This needs at least {needed} shapes: no fewer than clusters or atlases.").format(needed=needed)
        return self.subjects.obstacle or self.structures.obstacle() or self.groups.obstacle

    def onApply(self) -> None:
        options = self.subjects.options | self.groups.options | self.options.values()
        options["structures"] = self.structures.names
        if self.ui.automatic.checked:
            options["smoothness"] = None
        self.run(scene.cluster_job(self.subjects.shapes, mrml_scene=slicer.mrmlScene, progress=self.reading, **options))

    def assignObstacle(self) -> str:
        return self.newcomers.obstacle if self.clusters.output else _("Make the clusters first: press Apply.")

    def onAssign(self) -> None:
        self.run(
            scene.assign_job(
                self.clusters.output, self.newcomers.shapes, progress=self.reading, **self.newcomers.options
            )
        )


class ShapeOddsClusteringTest(ScriptedLoadableModuleTest):
    def setUp(self) -> None:
        slicer.mrmlScene.Clear()

    def test_panel(self) -> None:
        """Load the sample and press Apply: the three symmetries come apart. The logic then assigns a new shape."""
        panel = slicer.util.getModuleWidget("ShapeOddsClustering")
        self.assertFalse(panel.ui.applyButton.enabled)
        panel.ui.sampleButton.click()
        self.delayDisplay("Applying")
        panel.ui.applyButton.click()
        logic = ShapeOddsClusteringLogic()
        output = logic.output("cluster")
        assert output is not None
        table = output.result.table("shapes")
        clusters = {(name[0], cluster) for name, cluster in zip(table["shape"], table["cluster"], strict=True)}
        self.assertEqual((len(clusters), len(output.images)), (3, 3))
        new = scene.add_segmentation(slicer.mrmlScene, supershapes.segmentations(seed=1)[0])
        self.assertIn(("3", logic.assign(new).result.table("shapes")["cluster"][0]), clusters)
