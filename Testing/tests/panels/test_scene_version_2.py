"""version-2.mrb was saved from the three panels of release 0.2.0. It is never made anew: users have such files."""

from pathlib import Path

import pytest
import slicer

from shapeodds import scene
from shapeodds.scene.record import FORMAT, parts
from Testing.standin import running
from Testing.standin.fixtures import cells, choose, opening

from .conftest import ONE_CASE, STUDY, VALIDATE


def enter(module):
    slicer.util.selectModule(module)
    return slicer.util.getModuleWidget(module)


@pytest.fixture(scope="module", autouse=True)
def stored():
    with running(["ShapeOddsAtlasSize", "ShapeOddsClustering", "ShapeOddsConsensus"]):
        assert slicer.mrmlScene.ReadFromMRB(str(Path(__file__).with_name("version-2.mrb")), True)
        outputs = scene.outputs(slicer.mrmlScene)
        analyses = "atlas-size segment cluster assign cohort consensus consensus validate consensus score"
        assert [output.result.analysis for output in outputs] == analyses.split()
        for output in outputs:
            assert (output.record.GetAttribute(FORMAT), output.edited, output.outdated) == ("2", False, [])
            assert all(output.record.GetNodeReference(role) for role, _, _ in parts(output.result))
        yield


def test_the_consensus_keeps_its_settings_and_can_be_scored_against_and_cut():
    panel = enter("ShapeOddsConsensus")
    panel.jobs.currentIndex = ONE_CASE
    ui, output, earlier = panel.ui, panel.logic.output("consensus"), panel.logic.output("score")
    assert [node.GetName() for node in panel.raters.nodes.nodes] == ["Ann", "Bo", "Zoë"]
    assert panel.raters.matching.options == {"mapping": {"Zoë:Leber": "Liver"}, "structures": ["Liver"]}
    chosen = {"variability": True, "reference_rater": "Bo", "surface_tolerance": 1.5, "write_methods": ["staple"]}
    assert chosen.items() <= panel.options.values().items()
    assert (ui.threshold.value, list(output.surfaces), earlier.basis) == (0.25, ["variability-Liver"], output)
    assert "judged" in output.tables
    scores = earlier.result.table("scores")["nll"]
    assert panel.logic.score(earlier.sources).result.table("scores")["nll"] == pytest.approx(scores, rel=1e-3)
    ui.resetThreshold.click()
    assert ui.volume.text.startswith("Consensus: 387 mm")
    assert "judged" not in output.tables and panel.logic.output("score").outdated


def test_the_study_can_validate_again_and_the_validation_give_its_report(tmp_path, draft_figures):
    panel = enter("ShapeOddsConsensus")
    panel.jobs.currentIndex = STUDY
    assert (panel.cases.ticks.keys, panel.ui.identity.currentData) == (["p", "q"], "anonymous")
    panel.ui.validateSection.collapsed, panel.jobs.currentIndex = False, VALIDATE
    earlier = panel.logic.output("validate")
    assert earlier.segmentations[f"net ({panel.consensus.output.name})"].GetDisplayVisibility()
    with opening(tmp_path):
        panel.ui.validateReportButton.click()
    assert list(tmp_path.glob("*/figures/outlines-*.png"))
    again = scene.validate(earlier.basis, earlier.sources)
    assert again.result.table("validation")["dice"] == pytest.approx(earlier.result.table("validation")["dice"])


def test_the_clusters_keep_their_settings_and_modes_and_take_new_shapes():
    panel = enter("ShapeOddsClustering")
    output, earlier = panel.logic.output("cluster"), panel.logic.output("assign")
    assert (panel.ui.count.value, panel.ui.align.currentData, len(cells(panel.ui.members))) == (2, "rigid", 6)
    stored = output.result.surface("mode-shape").vertices
    choose(panel.ui.topic, "Show: modes of variation")
    scene.show_mode(output, 1, 1.0)
    assert output.result.surface("mode-shape").vertices == pytest.approx(stored, abs=1e-3)
    expected = earlier.result.table("shapes")["cluster"]
    assert panel.logic.assign(earlier.sources).result.table("shapes")["cluster"] == expected


def test_the_forecast_keeps_its_settings_and_answers_for_another_target():
    panel = enter("ShapeOddsAtlasSize")
    assert (panel.ui.k.value, panel.ui.registration.currentData, panel.ui.targetDice.value) == (2, "affine", 0.7)
    assert panel.ui.applyButton.enabled and panel.ui.segmentButton.enabled
    panel.ui.targetDice.value = 0.6
    assert "a Dice of 0.6" in panel.results["atlas-size"].conclusion.text
    assert panel.logic.output("segment").sources == [panel.ui.newImage.currentNode()]
