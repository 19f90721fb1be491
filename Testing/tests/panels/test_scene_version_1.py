"""version-1.mrb was saved from the three panels of the first release. It is never made anew: users have such files."""

from pathlib import Path

import pytest
import slicer

from shapeodds import scene
from Testing.standin import running
from Testing.standin.fixtures import cells, opening


def enter(module):
    slicer.util.selectModule(module)
    return slicer.util.getModuleWidget(module)


@pytest.fixture(scope="module", autouse=True)
def stored():
    with running(["ShapeOddsAtlasSize", "ShapeOddsClustering", "ShapeOddsConsensus"]):
        assert slicer.mrmlScene.ReadFromMRB(str(Path(__file__).with_name("version-1.mrb")), True)
        outputs = scene.outputs(slicer.mrmlScene)
        assert [output.result.analysis for output in outputs] == ["atlas-size", "cluster", "consensus", "score"]
        assert not any(output.edited for output in outputs)
        yield


def test_the_consensus_keeps_its_settings_and_can_be_cut_and_scored_against():
    panel = enter("ShapeOddsConsensus")
    ui, output = panel.ui, panel.logic.output("consensus")
    assert [node.GetName() for node in panel.raters.nodes.nodes] == ["Ann", "Bo", "Zoë"]
    assert panel.raters.matching.options == {"mapping": {"Zoë:Leber": "Liver"}, "structures": ["Liver"]}
    chosen = {"compare_raters": True, "reference_rater": "Bo", "surface_tolerance": 1.5, "write_methods": ["staple"]}
    assert chosen.items() <= panel.options.values().items()
    assert (ui.identity.currentText, ui.threshold.value) == ("Anonymous", 0.25)
    assert list(output.images) == ["probability-Liver", "staple-Liver"]
    ui.resetThreshold.click()
    assert ui.volume.text.startswith("Consensus: 387 mm")
    earlier = panel.logic.output("score")
    scores = earlier.result.table("scores")["nll"]
    again = panel.logic.score(earlier.sources).result.table("scores")["nll"]
    # The newcomer is scored under the stored map. The raters' held-out maps are solved afresh.
    assert again[0] == pytest.approx(scores[0])
    assert again == pytest.approx(scores, rel=1e-3)


def test_the_clusters_keep_their_settings_and_take_new_shapes():
    panel = enter("ShapeOddsClustering")
    output = panel.logic.output("cluster")
    assert (panel.ui.count.value, panel.ui.align.currentText) == (2, "Position and rotation")
    assert len(cells(panel.ui.members)) == 6
    assigned = panel.logic.assign(output.sources).result.table("shapes")
    members = output.result.table("shapes")
    assert set(zip(assigned["shape"], assigned["cluster"], strict=True)) == set(
        zip(members["shape"], members["cluster"], strict=True)
    )


def test_choices_that_were_stored_by_index_are_read_by_name_and_then_stored_so():
    chosen = {"ShapeOddsConsensus": "identity", "ShapeOddsClustering": "align", "ShapeOddsAtlasSize": "registration"}
    for (module, name), stored in zip(chosen.items(), ["anonymous", "rigid", "affine"], strict=True):
        panel = enter(module)
        box = getattr(panel.ui, name)
        box.insertItem(0, "A later choice", "later")
        panel.logic.getParameterNode().SetParameter(name, str(box.findData(stored) - 1))
        panel.settings.load()
        assert box.currentData == stored
        box.currentIndex = 0
        assert panel.settings.get(name) == "later"
        box.currentIndex = box.findData(stored)
        box.removeItem(0)


def test_the_error_curve_keeps_its_settings_and_answers_for_another_target():
    panel = enter("ShapeOddsAtlasSize")
    assert (panel.ui.k.value, panel.ui.registration.currentText, panel.ui.target.value) == (2, "Affine", 0.5)
    assert panel.ui.applyButton.enabled
    panel.ui.target.value = 0.9
    assert panel.logic.output("atlas-size").result.settings["target_error"] == 0.9


def test_a_report_asks_for_a_new_run(tmp_path):
    panel = enter("ShapeOddsConsensus")
    with opening(tmp_path):
        panel.ui.reportButton.click()
    assert "Run it again" in panel.actions["reportButton"].outcome
