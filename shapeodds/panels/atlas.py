"""The parts of the Atlas Size panel."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import ctk
import slicer
from slicer.i18n import tr as _

from .. import atlas, files, inputs, scene
from ..atlas.options import FEW_STRUCTURES
from ..errors import ShapeOddsError
from ..files.atlases import pair_files
from ..scene.commands.atlas import pair_nodes, picked_names
from . import controls
from .controls import TickList
from .panel import Panel
from .settings import OptionWidgets

USUAL_TARGET = 0.85
"""The Dice that the panel asks about until the user sets another."""

Preview = tuple[int, list[str], list[str]]
"""The number of pairs, their structures, and notes on how they were matched."""


class AtlasSource:
    """Drives the widgets of the sections Atlases and Advanced, which the curve and segmenting share."""

    def __init__(self, panel: Panel) -> None:
        ui = self._ui = panel.ui
        self.images, self.labels = panel.addNodeList(ui.images, "vtkMRMLScalarVolumeNode"), panel.addNodeList(ui.labels)
        self._structures = TickList(ui.structures)
        ui.imageFolder.filters = ui.labelFolder.filters = ui.cacheFolder.filters = ctk.ctkPathLineEdit.Dirs
        controls.name_items(ui.source, ["nodes", "folders"])
        panel.settings.bind(ui.source, ui.imageFolder, ui.labelFolder, self._structures)
        controls.name_items(ui.fusion, ["patch", "knn"])
        panel.settings.bind(ui.fusion)
        shared = {name: getattr(ui, name) for name in ("merge", "k", "registration", "distance", "weights")}
        self._options = panel.settings.bind_options(atlas.Options, patch_radius=ui.patchRadius, **shared)
        ui.maps.toolTip = atlas.Options.declared()["maps"].help
        panel.settings.bind(ui.maps)
        self._cache = panel.settings.bind_options(atlas.Cached, cache=ui.cacheFolder)
        self.count, self.obstacle = 0, ""

    @property
    def atlases(self) -> tuple[Any, Any]:
        """The images and their segmentations, as nodes or as folders."""
        if self._ui.source.currentData == "folders":
            return self._ui.imageFolder.currentPath, self._ui.labelFolder.currentPath
        return self.images.nodes, self.labels.nodes

    @property
    def options(self) -> dict[str, Any]:
        return (
            {
                "structures": self._structures.keys or None,
                "maps": self._ui.maps.checked or None,
                "fusion": self._ui.fusion.currentData,
            }
            | self._options.values()
            | self._cache.values()
        )

    def choose(self, volumes: list[Any], segmentations: list[Any]) -> None:
        self._ui.source.currentIndex = 0
        self.images.tick_nodes(volumes)
        self.labels.tick_nodes(segmentations)

    def refresh(self) -> None:
        ui, in_folders = self._ui, self._ui.source.currentData == "folders"
        ui.patchRadius.enabled = ui.distance.currentData == "patch"
        ui.nodesArea.visible, ui.foldersArea.visible = not in_folders, in_folders
        try:
            self.count, names, notes = (_preview_folders if in_folders else _preview_nodes)(*self.atlases)
            self.obstacle = ""
            found = _("{count} pairs, with {n} structures. Tick some to use only those:")
            found = found if len(names) > 1 else _("{count} pairs. Structures: {names}.")
            notes = [*notes, found.format(count=self.count, n=len(names), names=", ".join(names))]
        except (ShapeOddsError, OSError) as error:
            self.count, names, notes, self.obstacle = 0, [], [], str(error)
        controls.say(ui.pairsHint, "\n".join(notes))
        self._structures.offer({name: name for name in names if len(names) > 1})
        ui.maps.visible = len(names) > FEW_STRUCTURES or ui.maps.checked
        ui.merge.visible = len(names) != 1 or ui.merge.checked


def _preview_nodes(images: list[Any], labels: list[Any]) -> Preview:
    if not (images and labels):
        raise ShapeOddsError(_("Tick the images and their segmentations, or load the sample."))
    pairs, notes = pair_nodes(images, labels)
    return len(pairs), list(inputs.match([scene.read_names(label) for _image, label in pairs]).structures), notes


def _preview_folders(images: str, labels: str) -> Preview:
    if not (images and labels):
        raise ShapeOddsError(_("Choose the folder of images and the folder of their segmentations."))
    pairs, notes = pair_files(images, labels)
    return len(pairs), _structures_in(pairs[0][1], pairs[0][1].stat().st_mtime), notes


@lru_cache(maxsize=1)
def _structures_in(path: Path, modified: float) -> list[str]:
    return list(inputs.match([files.read_segmentation(path)]).structures)


class CurveSection:
    """Drives the widgets `targetDice`, `target`, `targetHint`, `applyButton`, and those of the section Result."""

    def __init__(self, panel: Panel, source: AtlasSource) -> None:
        self._panel, self._source, ui = panel, source, panel.ui
        self._target = OptionWidgets(atlas.CurveOptions, {"target_dice": ui.targetDice, "target_error": ui.target})
        ui.targetDice.value = USUAL_TARGET
        for widget in (ui.targetDice, ui.target):
            widget.connect("valueChanged(double)", lambda: self._retarget())
        panel.settings.bind(ui.targetDice, ui.target)
        panel.addAction(ui.applyButton, self._apply, self._obstacle)
        self._view = panel.addResults("atlas-size", ui.resultArea, "summary", chart="dice")
        ui.map.connect("activated(int)", lambda: panel.display(panel.logic.output("atlas-size")))
        controls.say(ui.targetHint, "")

    def refresh(self) -> None:
        ui, output = self._panel.ui, self._view.output
        ui.resultSection.visible = self._panel.logic.output("atlas-size") is not None
        controls.offer(ui.map, {name: _title(name) for name in (output.images if output else ()) if "-" in name})

    def _obstacle(self) -> str:
        try:
            atlas.CurveOptions(k=self._panel.ui.k.value).check_count(self._source.count)
        except ShapeOddsError as error:
            return self._source.obstacle or _("{reason} k is under Advanced.").format(reason=error)
        return ""

    def _apply(self) -> None:
        panel, options = self._panel, self._source.options
        options |= self._target.values() | {"progress": panel.reading}
        panel.run(scene.atlas_size_job(*self._source.atlases, mrml_scene=slicer.mrmlScene, **options))
        self._retarget()  # The target may have changed during the run.

    def _retarget(self) -> None:
        panel, hint = self._panel, ""
        if panel.settings.frozen:  # A scene is being loaded.
            return
        try:
            panel.logic.setTargets(**self._target.values())
        except ShapeOddsError as error:
            hint = _("The answer below is for an earlier target. {why}").format(why=error)
        controls.say(panel.ui.targetHint, hint)


def _title(name: str) -> str:
    kind, _dash, structure = name.partition("-")
    titles = {
        "gain": _("Where more atlases help: {structure}"),
        "error": _("k-nearest error: {structure}"),
        "delta": _("k-nearest floor, delta: {structure}"),
        "beta": _("k-nearest complexity, beta: {structure}"),
        "dimension": _("k-nearest dimension, D: {structure}"),
    }
    return titles[kind].format(structure=structure)


class SegmentSection:
    """Drives the widgets of the section Segment new scans."""

    def __init__(self, panel: Panel, source: AtlasSource) -> None:
        self._panel, self._source, self._ui = panel, source, panel.ui
        ui = self._ui
        controls.name_items(ui.scanSource, ["node", "folder"])
        ui.scanFolder.filters = ui.outFolder.filters = ctk.ctkPathLineEdit.Dirs
        panel.settings.bind(ui.scanSource, ui.newImage, ui.scanFolder, ui.outFolder, ui.picked)
        panel.addAction(ui.segmentButton, self._segment, self._obstacle)
        view = panel.addResults("segment", ui.segmentArea, "volumes")
        edited = view.cautions
        view.cautions = lambda output: _cautions(output.result.facts) + edited(output)

    @property
    def _many(self) -> bool:
        return bool(self._ui.scanSource.currentData == "folder")

    def refresh(self) -> None:
        ui = self._ui
        ui.picked.visible = ui.picked.checked or _clustering() is not None
        ui.newImage.visible = not self._many
        ui.scanFolder.visible = ui.outFolder.visible = ui.outFolderLabel.visible = self._many

    def _obstacle(self) -> str:
        ui = self._ui
        if not self._many and ui.newImage.currentNode() is None:
            return _("Choose the image to segment.")
        if self._many and not (ui.scanFolder.currentPath and ui.outFolder.currentPath):
            return _("Choose the folder of scans, and one for their label maps.")
        if self._many and ui.source.currentData != "folders":
            return _("A folder of scans needs the atlases in Two folders.")
        if ui.picked.checked and _clustering() is None:
            return _("Pick atlases in ShapeOdds Clustering first.")
        return self._source.obstacle

    def _segment(self) -> None:
        ui, options, sources = self._ui, self._source.options, self._source.atlases
        if options["k"] == atlas.Options.k:  # The default gives way where there are fewer atlases.
            del options["k"]
        options["atlases"] = picked_names(_clustering()) if ui.picked.checked else None
        if self._many:
            paths = ui.scanFolder.currentPath, *sources, ui.outFolder.currentPath
            job = scene.Job(
                lambda progress: files.segment(*paths, progress=progress, jobs=1, **options), [], slicer.mrmlScene
            )
        else:
            job = scene.segment_job(ui.newImage.currentNode(), *sources, progress=self._panel.reading, **options)
        self._panel.run(job)


def _cautions(facts: dict[str, Any]) -> list[str]:
    warnings = {
        "probable_misses": _("Probable miss: check the outlines."),
        "mirrored": _("Mirrored: check left and right."),
        "failed": _("Some scans failed."),
    }
    return [text for key, text in warnings.items() if facts.get(key)]


def _clustering() -> scene.Output | None:
    return scene.latest(slicer.mrmlScene, "cluster")
