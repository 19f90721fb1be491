"""What the consensus of one case is made of: the raters, from the scene or from files, and the options."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ctk
import qt
import slicer
from slicer.i18n import tr as _

from ... import files, scene, study
from ...errors import ShapeOddsError
from ...files.cohorts import FolderOptions
from ...files.options import Reading
from ...inputs import InvertedMask, Segmentation, match, quoted, segments_as_raters
from ...inputs.suggestions import overlap_groups, raters_and_structures
from ...options import Flag, option
from ...scene import folders
from ...scene.display import outline_color
from ...scene.embedded import add_inverted, add_joined, path_of
from ...scene.fingerprints import fingerprint
from ...scene.mrml import Node
from ...scene.read import segment_ids
from .. import controls, views
from ..action import install
from ..controls import TickList
from ..panel import Panel
from ..settings import Settings
from .matching import StructureMatching

TIFF_NEEDS = ("tifffile", "imagecodecs")
ANONYMOUS = {"automatic": None, "named": False, "anonymous": True}
SPARSE = {"automatic": None, "skipped": True, "background": False}
"""What the entries of the widgets `identity` and `sparse` mean."""


@dataclass(frozen=True)
class Question:
    """A doubt about the raters, which a click settles."""

    text: str
    answer: str = ""
    settle: Callable[[], object] = str
    blocks: bool = False
    """Whether Apply waits for the user, who may also dismiss it."""


class Voxels:
    """Reads nodes, but not again until one of them has changed."""

    def __init__(self) -> None:
        self._key: Hashable = None
        self._read: list[Segmentation] = []

    def of(self, nodes: Sequence[Node], named: Sequence[Segmentation]) -> list[Segmentation]:
        names = [(each.name, *(segment.name for segment in each.segments)) for each in named]
        key = (*names, *((node.GetID(), fingerprint(node)) for node in nodes))
        if key != self._key:
            self._key, self._read = key, scene.read_segmentations(nodes)
        return self._read


class Raters:
    """Drives the section Raters, and the questions above Apply.

    `several_cases` is called with a folder that turns out to hold a whole study.
    """

    def __init__(self, panel: Panel, options: "StudyOptions", several_cases: Callable[[Path], None]) -> None:
        ui, settings = panel.ui, panel.settings
        self._panel, self._ui, self._options, self._several_cases = panel, ui, options, several_cases
        self.nodes, self.segments = panel.addNodeList(ui.raters), TickList(ui.segments)
        self.matching = StructureMatching(ui.ratersMatching, settings, "allSegments")
        self.options: dict[str, Any] = {}
        """The `segments`, `structures` and `mapping` to run with."""
        self.obstacle = ""
        self._question: Question | None = None
        self._voxels = Voxels()
        self._doubted: list[Segmentation] | None = None
        self._doubt: Question | None = None
        self._loading: list[Path] = []
        self._inverted: list[str] = []
        settings.bind(self.segments)
        # Another node's segments of the same IDs may be organs and not raters, so ticks never carry over.
        self.nodes.listeners.append(lambda: None if settings.frozen else self.segments.tick([]))
        panel.addAction(ui.filesButton, self._add_files, under=ui.loadRow)
        panel.addAction(ui.folderButton, self._add_folder, under=ui.loadRow)
        panel.addAction(ui.answerButton, lambda: self._question and self._question.settle(), under=ui.questionRow)
        ui.dismissButton.connect("clicked()", lambda: settings.set("allRaters", self.nodes.keys))

    def refresh(self) -> None:
        self._paint()
        nodes, self.obstacle, self._question = self.nodes.nodes, "", None
        try:
            named = [scene.read_names(node) for node in nodes]
            raters = self._segments_as_raters(named)
            if len(nodes) > 1 and (len(nodes) > 3 or match(named).unmatched):
                raters = self._voxels.of(nodes, named)
        except ShapeOddsError as error:
            raters, self.obstacle, self._question = self._segments_as_raters([]), str(error), self._remedy(error)
        self.matching.refresh([raters])
        self.options |= self.matching.options
        failed = (
            self._panel.actions[name].error for name in ("applyButton", "filesButton", "folderButton", "answerButton")
        )
        self._question = self._question or next(filter(None, map(self._remedy, failed)), None) or self._ask(raters)
        question = self._question
        self._ui.questionRow.visible = question is not None
        if question:
            self._ui.answerButton.text = question.answer.replace("&", "&&")
            self._ui.answerButton.visible, self._ui.dismissButton.visible = bool(question.answer), question.blocks
        if len(raters) < 2 and not self.obstacle:
            self.obstacle = self._too_few()
        self.obstacle = self.obstacle or self.matching.obstacle or (question.text if question else "")

    def _segments_as_raters(self, named: list[Segmentation]) -> list[Segmentation]:
        """Offer the segments of a single node as raters, and return the raters."""
        segments = {}
        if len(named) == 1 and len(named[0].segments) > 1:
            names = [each.name for each in segments_as_raters(named[0])]
            segments = dict(zip(segment_ids(self.nodes.nodes[0]) or names, names, strict=True))
        self.segments.offer(segments)
        self._ui.segmentsHint.visible = bool(segments)
        self.options = {"segments": self.segments.keys} if segments else {}
        if not segments:
            return named
        return segments_as_raters(named[0], [segments[key] for key in self.segments.keys]) if self.segments.keys else []

    def _ask(self, raters: list[Segmentation]) -> Question | None:
        """Catch files of several structures that are about to be fused as raters of one."""
        if len(self.nodes.keys) < 4 or self.nodes.keys == self._panel.settings.get("allRaters"):
            return None
        if not raters or any(len(each.segments) > 1 for each in raters) or len(match(raters).structures) != 1:
            return None
        if raters is not self._doubted:
            self._doubted, self._doubt = raters, self._structures_as_raters(raters)
        return self._doubt

    def _structures_as_raters(self, raters: list[Segmentation]) -> Question | None:
        nodes = self.nodes.nodes
        paths = [path for node in nodes if (path := path_of(node))]
        names = [each.name for each in raters]
        # Slicer only numbers namesakes from different folders.
        if len(paths) == len(nodes) and len({path.parent for path in paths}) > 1:
            names = [f"{path.parent.name}/{files.stem(path)}" for path in paths]
        if joined := raters_and_structures(raters, names):
            who, what = (list(dict.fromkeys(side)) for side in zip(*joined, strict=True))
            text = _("These look like {count} structures ({names}), and would be fused as one.")
            answer = _("Take as {count} raters").format(count=len(who))
            text = text.format(count=len(what), names=quoted(what, 4))
            return Question(text, answer, lambda: self.nodes.tick_nodes(add_joined(nodes, joined)), blocks=True)
        if len(groups := [group for group in overlap_groups(raters) if len(group) > 1]) > 1:
            text = _("{first} do not touch {second}. If they are other structures or cases, tick one at a time.")
            return Question(text.format(first=quoted(groups[0], 3), second=quoted(groups[1], 3)), blocks=True)
        return None

    def _remedy(self, error: Exception | None) -> Question | None:
        if error and isinstance(error.__cause__, ImportError) and error.__cause__.name in TIFF_NEEDS:
            return Question("", _("Install the TIFF reader"), self._load_tiff)
        if not isinstance(error, InvertedMask):
            return None
        name = Path(error.name).name
        node = next((node for node in self.nodes.nodes if node.GetName() == error.name), None)

        def invert() -> None:
            if node:
                self.nodes.tick_nodes([add_inverted(each) if each is node else each for each in self.nodes.nodes])
            else:
                self._load(self._loading, [*self._inverted, name])

        return Question("", _("Take {name} as inverted").format(name=name), invert)

    def _load_tiff(self) -> None:
        install(TIFF_NEEDS, _("Reading TIFF files"))
        self._load(self._loading, self._inverted)

    def _add_files(self) -> None:
        if paths := controls.ask_paths(_("The raters' files")):
            self._load(paths, [])

    def _add_folder(self) -> None:
        if folder := controls.ask_folder(_("The folder of one case")):
            self._load([folder], [])

    def _load(self, paths: list[Path], inverted: list[str]) -> None:
        self._loading, self._inverted = paths, inverted
        reading = self._options.reading() | {"invert": inverted or None}
        case = self._panel.compute(lambda progress: folders.read_case(paths, progress=progress, **reading))
        if case is None:
            self._several_cases(paths[0])
            return
        # Files from one folder, added in several goes before Apply, are of one case.
        used = {node for each in scene.outputs(slicer.mrmlScene, "consensus") for node in each.sources}
        ticked = {node: path for node in self.nodes.nodes if node not in used and (path := path_of(node))}
        earlier = [node for node, path in ticked.items() if path.parent == paths[0].parent and path not in paths]
        self._ui.reference.setCurrentNode(None)  # It is the scan of an earlier case.
        with views.drawn_once():
            self.nodes.tick_nodes([*earlier * paths[0].is_file(), *folders.add_case(slicer.mrmlScene, case)])
            views.show_raters(self.nodes.nodes)

    def _paint(self) -> None:
        """Put the colour of its outline beside each rater that has just one, as a key to the views."""
        with controls.quietly(self.nodes.widget):
            for key, item in self.nodes.items().items():
                color = outline_color(slicer.mrmlScene.GetNodeByID(key))
                item.setData(qt.Qt.DecorationRole, color and qt.QColor.fromRgbF(*color))

    def _too_few(self) -> str:
        if not self.nodes.widget.count:
            return _("Add the raters' files or folder, or press Load sample.")
        if self.segments.widget.count:
            return _("Tick another rater, or at least two of this node's segments.")
        return _("Tick at least two raters.")


@dataclass(frozen=True, kw_only=True)
class _Options(study.Options):
    """The panel opens on the raters' table, so it compares them unless told otherwise."""

    compare_raters: bool = option(True, Flag(), study.Options.declared()["compare_raters"].help)


class StudyOptions:
    """Drives the section Options, which one case and a study share."""

    def __init__(self, ui: Any, settings: Settings) -> None:
        self._ui, self._settings, self._methods = ui, settings, TickList(ui.methods, buttons=False)
        self._methods.offer({key: title for key, title in study.METHODS.items() if key != "shapeodds"})
        self._bound = settings.bind_options(
            _Options,
            compare_raters=ui.compareRaters,
            uncertainty=ui.uncertainty,
            compare_methods=ui.compareMethods,
            variability=ui.variability,
            by_object=ui.byObject,
            classes=ui.classes,
            exclusive=ui.exclusive,
            log_odds=ui.logOdds,
            smoothness=ui.smoothness,
            surface_tolerance=ui.tolerance,
        )
        ui.smoothness.maximumWidth = 110  # Or its largest number would set the width of the panel.
        ui.labelFile.filters = ctk.ctkPathLineEdit.Files
        self.reading = settings.bind_options(Reading, label_file=ui.labelFile, pixel_size=ui.pixelSize).values
        """Returns the options of reading any file."""
        self.finding = settings.bind_options(FolderOptions, ignore=ui.ignore, reference=ui.scanName).values
        """Returns the options of finding the cases in a folder."""
        controls.name_items(ui.identity, list(ANONYMOUS))
        controls.name_items(ui.sparse, list(SPARSE))
        ui.sparse.toolTip = _Options.declared()["sparse"].help
        self._contours = TickList(ui.contours, buttons=False)
        settings.bind(self._contours, ui.sparse, self._methods, ui.automatic, ui.reference, ui.identity)
        rater = ui.referenceRater
        rater.toolTip = _Options.declared()["reference_rater"].help
        rater.connect("activated(int)", lambda: settings.set("referenceRater", rater.currentData))

    def refresh(self, raters: list[str]) -> None:
        choices = {"": _("None"), **{rater: rater for rater in raters}}
        controls.offer(self._ui.referenceRater, choices, self._settings.get("referenceRater", ""))
        some = {str(count): _("At least {count} raters").format(count=count) for count in range(2, len(raters))}
        self._contours.offer({"union": _("Union")} | some | {"intersection": _("Intersection")})
        self._ui.smoothness.enabled = not self._ui.automatic.checked

    def values(self) -> dict[str, Any]:
        """Return the options of one case."""
        return self._bound.values() | {
            "smoothness": None if self._ui.automatic.checked else self._ui.smoothness.value,
            "reference_rater": self._ui.referenceRater.currentData or None,
            "sparse": SPARSE[self._ui.sparse.currentData],
            "contours": self._contours.keys,
            "write_methods": self._methods.keys,
        }

    def of_study(self) -> dict[str, Any]:
        return self.values() | {
            "compare_raters": True,
            "variability": True,
            "anonymous": ANONYMOUS[self._ui.identity.currentData],
        }
