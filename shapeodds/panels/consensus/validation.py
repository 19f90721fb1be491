"""Judging a model: on one case under its consensus, and on a whole study against its raters."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import qt
from slicer.i18n import tr as _

from ... import scene
from ...errors import ShapeOddsError
from ...inputs import NameMap, Segmentation, combine, is_default, is_label
from ...result import Result
from ...scene import folders
from ...scene.commands.validation import prediction_name
from ...scene.mrml import SEGMENTATION_NODE, VOLUME_NODE, Node, is_segmentation, reference_volume
from ...study.validation import Options
from ...tables import Row, rows_of
from .. import controls
from ..controls import TickList
from ..panel import Panel
from ..results import ResultView
from .case import Lists
from .inputs import Voxels
from .matching import StructureMatching
from .study import StudyResult

CONSENSUS = "the consensus"
MAX_ROWS = 3
CLASSES = (SEGMENTATION_NODE, "vtkMRMLLabelMapVolumeNode", VOLUME_NODE)
"""A scalar volume may hold a model's probabilities."""


class Scoring:
    """Drives the section for one case."""

    def __init__(self, panel: Panel, consensus: ResultView) -> None:
        ui = self._ui = panel.ui
        self._panel, self._consensus, self._voxels = panel, consensus, Voxels()
        self.candidates = panel.addNodeList(ui.candidates, *CLASSES)
        self.candidates.max_rows = MAX_ROWS
        self.candidates.without = lambda: _inputs(consensus.output)
        self.matching = StructureMatching(ui.scoreMatching, panel.settings, "allSegmentsScored", CONSENSUS)
        panel.addAction(ui.scoreButton, self._score, self._obstacle)
        self.view = panel.addResults("score", ui.scoreArea, "scores")
        self.view.details = _likelihoods
        area = qt.QWidget()
        self.view.add_controls(area)
        self.lists = Lists(area, {"departures": (_("Departures"), "structure segmentation kind volume")}, self._show)

    def refresh(self) -> None:
        consensus = self._consensus.output
        hint = _("Against the consensus of {case}:").format(case=consensus.name) if consensus else ""
        controls.say(self._ui.scoreHint, hint)
        self.lists.refresh(self.view.output)
        nodes = [node for node in self.candidates.nodes if node.GetClassName() != VOLUME_NODE]
        if consensus is None or not nodes:
            self.matching.refresh([])
            return
        try:
            new = self._voxels.of(nodes, [scene.read_names(node) for node in nodes])
        except ShapeOddsError:
            new = []  # Scoring says why.
        known = replace(consensus.result.segmentations[0], name=CONSENSUS)
        self.matching.refresh([[known, *new]], _for_anyone(consensus.result))

    def display(self, output: scene.Output) -> None:
        if output.basis and output.basis != self._consensus.output:
            self._panel.choose(output.basis, show=False, present=False)
        scene.show(output, keep_view=True)

    def _obstacle(self) -> str:
        if self._consensus.output is None:
            return _('Make a consensus first, under "One case".')
        if not self.candidates.nodes:
            return _("Load and tick a segmentation that is not one of the raters.")
        return self.matching.obstacle

    def _score(self) -> None:
        rules = self.matching.options.get("mapping", {})
        mapping = {key: target for key, target in rules.items() if not key.startswith(f"{CONSENSUS}:")}
        self._panel.run(scene.score_job(self._consensus.output, self.candidates.nodes, mapping=mapping or None))

    def _show(self, place: Row) -> None:
        name = "departure-{segmentation}-{structure}".format(**place)
        if self.view.output and name in self.view.output.images:
            scene.show(self.view.output, image=name, keep_view=True)


class Validation:
    """Drives the section for a study."""

    def __init__(self, panel: Panel, study: StudyResult) -> None:
        ui = self._ui = panel.ui
        self._panel, self._study = panel, study
        self.paths = TickList(ui.predictions, buttons=False)
        self.nodes = panel.addNodeList(ui.predictionNodes, *CLASSES)
        self.paths.max_rows = self.nodes.max_rows = MAX_ROWS
        self.nodes.without = lambda: [node for case in self._cases() for node in _inputs(case)]
        panel.settings.bind(self.paths)
        self._options = panel.settings.bind_options(Options, margin=ui.margin)
        ui.predictionFolderButton.connect(
            "clicked()", lambda: self.add(controls.ask_folder(_("A model's predictions")))
        )
        ui.predictionManifestButton.connect("clicked()", lambda: self.add(controls.ask_manifest()))
        self.matching = StructureMatching(ui.validateMatching, panel.settings, "allSegmentsValidated", CONSENSUS)
        self._sample: tuple[object, list[Segmentation]] = None, []
        panel.addAction(ui.validateButton, self._validate, self._obstacle)
        self.view = panel.addResults("validate", ui.validateArea, "validation")
        area = qt.QWidget()
        self.view.add_controls(area)
        columns = {"worst-cases": (_("Worst cases"), "model structure case dice raters_dice hd95")}
        self.lists = Lists(area, columns, self._show)

    def _cases(self) -> list[scene.Output]:
        return list(self._study.view.output.cases.values()) if self._study.view.output else []

    def add(self, path: Path | None) -> None:
        if path:
            settings = self._panel.settings
            settings.set("predictionPaths", list(dict.fromkeys([*settings.get("predictionPaths", []), str(path)])))
            self.paths.tick([*self.paths.keys, str(path)])

    def refresh(self) -> None:
        ui, cohort = self._ui, self._study.view.output
        controls.say(ui.validateHint, _("Against the raters of {study}:").format(study=cohort.name) if cohort else "")
        self.paths.offer({path: path for path in self._panel.settings.get("predictionPaths", [])})
        ui.nodesArea.visible = cohort is not None and not (self.paths.keys or folders.folder_of(cohort))
        ui.validateReportButton.visible = self.view.output is not None
        self.lists.refresh(self.view.output)
        self.matching.refresh(
            [self._one_case(cohort)] if cohort else [], _for_anyone(cohort.result) if cohort else None
        )

    def _one_case(self, cohort: scene.Output) -> list[Segmentation]:
        """Return a case's consensus and the models' segmentations of it, to match their names before the run."""
        if self._sample[0] != (key := (cohort, self.paths.keys, self.nodes.keys)):
            found: list[Segmentation] = []
            with suppress(ShapeOddsError, OSError):  # Validating says why.
                for case in self._cases():
                    if self.paths.keys:
                        models = folders.read_predictions(cohort, case, self.paths.keys)
                        found = [combine(model, own) for model, own in models.items() if own]
                    else:
                        found = [scene.read_names(node) for node in self.nodes.nodes[:1] if is_segmentation(node)]
                    if found:
                        found.insert(0, replace(case.result.segmentations[0], name=CONSENSUS))
                        break
            self._sample = key, found
        return self._sample[1]

    def display(self, output: scene.Output) -> None:
        if output.basis and output.basis != self._study.view.output:
            self._panel.choose(output.basis, show=False, present=False)
        self.lists.refresh(output)
        self.lists.jump(0)

    def _obstacle(self) -> str:
        if self._study.view.output is None:
            return _('Run the study of the raters first, under "A study".')
        if self.paths.keys or (self.nodes.nodes and not folders.folder_of(self._study.view.output)):
            return ""
        return _("Add the folder of a model's predictions.")

    def _validate(self) -> None:
        cohort = self._study.view.output
        assert cohort is not None
        # A rule was made on one case, and holds for all. Nodes have other names in each.
        rules = {key: name for key, name in self.matching.options.get("mapping", {}).items() if CONSENSUS not in key}
        own = rules if self.paths.keys else _without_raters(rules, self.matching.raters)
        mapping = _for_anyone(cohort.result) | own
        predictions, options = (
            self.paths.keys or self.nodes.nodes,
            self._options.values() | {"mapping": mapping or None},
        )
        self._panel.run(folders.validate_job(cohort, predictions, progress=self._panel.reading, **options))

    def _show(self, row: Row) -> None:
        """Show a case with the model's outline over the raters' map."""
        if (case := self._study.show_case(row["case"])) and self.view.output:
            node = self.view.output.segmentations.get(prediction_name(row["model"], row["case"]))
            name = f"probability-{row['structure']}"
            scene.show(case, raters=[node] if node else [], image=name if name in case.images else None, keep_view=True)


def _inputs(output: scene.Output | None) -> list[Node]:
    return [*output.sources, *filter(None, [reference_volume(output.sources)])] if output else []


def _for_anyone(result: Result) -> dict[str, str | None]:
    """Return a result's mapping of real names, for whoever uses them. A label value means something else to each."""
    raters = [*result.inputs, *(name for each in result.tables if each.name == "raters" for name in each["rater"])]
    names = _without_raters(result.settings.get("mapping") or {}, raters)
    return {name: target for name, target in names.items() if not (is_default(name) or is_label(name))}


def _without_raters(mapping: NameMap, raters: Iterable[str]) -> dict[str, str | None]:
    """Take the "rater:" off a mapping's keys. Either name may have colons of its own, as "3: RTSTRUCT: Ann" has."""
    prefix = re.compile("|".join(f"^{re.escape(rater)}:" for rater in sorted(set(raters), key=len, reverse=True)))
    return {prefix.sub("", key): target for key, target in mapping.items()}


def _likelihoods(result: Result) -> list[str]:
    text = _("{segmentation}, {structure}: the held-out negative log-likelihood is {held_out_nll:,.0f} nats.")
    return [text.format(**row) for row in rows_of(result.table("scores"))]
