"""Choosing raters and structures in the Consensus panel."""

import numpy as np
import slicer
from PySide6.QtCore import Qt

from shapeodds import scene
from shapeodds.inputs import Grid, Volume
from shapeodds.study import Options
from Testing.standin import unwrap
from Testing.standin.fixtures import cells, choose, click, reason, texts, tick
from Testing.tests.panels.conftest import VALIDATE


def applied(panel):
    click(panel.ui.applyButton)
    assert not reason(panel, "applyButton")
    return panel.logic.output("consensus").result


def test_apply_is_disabled_with_the_reason_until_two_raters_are_ticked(panel, add):
    assert "Load sample" in reason(panel, "applyButton")
    add("Ann", Liver=(9, 4)), add("Bo", Liver=(9, 5))
    tick(panel.ui.raters, "Ann")
    assert not panel.ui.applyButton.enabled
    assert reason(panel, "applyButton") == "Tick at least two raters."
    tick(panel.ui.raters, "Bo")
    assert panel.ui.applyButton.enabled
    assert not reason(panel, "applyButton")


def test_the_smoothness_is_automatic_and_advanced_options_are_folded_away(panel):
    assert panel.ui.optionsSection.collapsed
    assert panel.options.values()["smoothness"] is None


def test_the_list_and_the_matches_follow_the_scene(panel, raters):
    raters[0].SetName("<b>Anna")
    raters[1].GetSegmentation().GetNthSegment(1).SetName("Pancreas")
    assert texts(panel.ui.raters) == ["<b>Anna", "Bo", "Cy"]
    assert cells(panel.raters.matching.structures) == [["Liver", "all 3 raters"], ["Spleen", "2 of 3, not Bo"]]
    slicer.mrmlScene.RemoveNode(raters[1])
    assert cells(panel.raters.matching.structures) == [["Liver", "all 2 raters"], ["Spleen", "all 2 raters"]]


def test_namesakes_are_told_apart_by_their_folders(panel, add):
    for case in ("first", "second"):
        add("Ann", scene.add_folder(slicer.mrmlScene, case), Liver=(9, 4))
    assert texts(panel.ui.raters) == ["first / Ann", "second / Ann"]


def test_an_unmatched_segment_is_listed_and_can_be_mapped(panel, add, raters):
    add("Di", Leber=(14, 4), Spleen=(23, 3))
    tick(panel.ui.raters, "Di")
    assert [row[:2] for row in cells(panel.raters.matching.mapping)] == [["Di", "Leber"]]
    choose(panel.raters.matching.mapping.cellWidget(0, 2), "Liver")
    assert cells(panel.raters.matching.structures)[0] == ["Liver", 'all 4 raters; also as "Leber"']
    assert applied(panel).facts["structures"]["Liver"]["raters"] == ["Ann", "Bo", "Cy", "Di"]
    tick(panel.ui.raters, "Di", state=Qt.Unchecked)
    assert applied(panel).facts["structures"]["Liver"]["raters"] == ["Ann", "Bo", "Cy"]


def test_default_names_match_only_when_the_user_says_so(panel, add):
    add("Ann", Segment_1=(9, 4), Segment_2=(23, 3)), add("Bo", Segment_1=(23, 4), Segment_2=(9, 5))
    tick(panel.ui.raters, "Ann", "Bo")
    assert "No structure was matched" in reason(panel, "applyButton")
    click(panel.raters.matching.all_segments)
    choose(panel.raters.matching.mapping.cellWidget(3, 2), "Segment_1")
    (segment,) = applied(panel).segmentations[0].segments
    assert segment.mask.box.stop[2] < 16


def test_a_wrong_match_can_be_corrected_and_a_structure_left_out(panel, raters):
    click(panel.raters.matching.all_segments)
    choose(panel.raters.matching.mapping.cellWidget(0, 2), "(leave out)")
    unwrap(panel.raters.matching.structures).item(1, 0).setCheckState(Qt.Unchecked)
    assert {name: each["raters"] for name, each in applied(panel).facts["structures"].items()} == {
        "Liver": ["Bo", "Cy"]
    }
    unwrap(panel.raters.matching.structures).item(0, 0).setCheckState(Qt.Unchecked)
    assert reason(panel, "applyButton") == "Tick at least one structure."


def test_the_segments_of_one_node_are_raters_only_once_they_are_ticked(panel, add):
    add("Tumour", Ann=(9, 4), Bo=(9, 5), Body=(16, 7)), add("Organs", Ann=(9, 4), Bo=(23, 5))
    tick(panel.ui.raters, "Tumour")
    assert not panel.ui.applyButton.enabled
    tick(panel.ui.segments, "Ann", "Bo")
    assert applied(panel).facts["structures"]["Tumour"]["raters"] == ["Ann", "Bo"]
    tick(panel.ui.raters, "Tumour", state=Qt.Unchecked)
    tick(panel.ui.raters, "Organs")
    assert not panel.ui.applyButton.enabled


def add_label_map(name, values):
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLabelMapVolumeNode", name)
    slicer.util.updateVolumeFromArray(node, values)


def test_label_maps_are_raters_and_their_outlines_are_not(panel):
    for name, margin in (("Ann", 3), ("Bo", 4)):
        add_label_map(name, np.pad(np.ones([12 - 2 * margin] * 3, np.uint8), margin))
    tick(panel.ui.raters, "Ann", "Bo")
    assert applied(panel).table("structures")["mean_volume"][0] == (6**3 + 4**3) / 2
    assert texts(panel.ui.raters) == ["Ann", "Bo"]


def test_a_label_map_that_is_no_mask_is_the_reason(panel, raters):
    add_label_map("Soft", np.random.default_rng(0).random((8, 8, 8), np.float32))
    tick(panel.ui.raters, "Soft")
    assert not panel.ui.applyButton.enabled
    assert "Soft" in reason(panel, "applyButton")


def test_a_reference_volume_gives_the_grid(panel, raters):
    grid = Grid((16, 20, 64), np.diag([0.5, 1, 1, 1])[:, [2, 1, 0, 3]])
    panel.ui.reference.setCurrentNode(scene.add_volume(slicer.mrmlScene, Volume("CT", grid, np.zeros(grid.shape))))
    assert applied(panel).images[0].grid.spacing == (1, 1, 0.5)


def test_widgets_take_their_range_default_and_tooltip_from_the_declared_options(panel):
    ui, declared = panel.ui, Options.declared()
    assert Options(**panel.options.values()) == Options(compare_raters=True)
    assert (ui.tolerance.minimum, ui.tolerance.suffix) == (0, " mm")
    assert (ui.smoothness.minimum, ui.smoothness.suffix) == (0.0001, " mm\u2074")
    assert ui.exclusive.toolTip == declared["exclusive"].help


def test_near_names_are_offered_and_one_click_takes_them_also_for_scoring(panel, add):
    names = {"Ann": "Right kidney", "Bo": "Kidney R", "Cy": "kidney_right"}
    panel.raters.nodes.tick_nodes([add(rater, **{name: (9, 4)}) for rater, name in names.items()])
    assert "No structure was matched" in reason(panel, "applyButton")
    click(panel.raters.matching.accept[0])
    [(structure, facts)] = applied(panel).facts["structures"].items()
    assert facts["raters"] == list(names)
    panel.jobs.currentIndex = VALIDATE
    panel.scoring.candidates.tick_nodes([add("Net", kidney_right=(9, 4)), add("Other", **{"R kidney": (9, 5)})])
    [offer] = panel.scoring.matching.offers
    assert offer.mapping == {"R kidney": structure}
    click(panel.scoring.matching.accept[0])
    click(panel.ui.scoreButton)
    assert {"Net", "Other"} <= set(panel.logic.output("score").result.table("scores")["segmentation"])


def test_files_of_several_structures_are_caught_before_apply_and_joined_by_a_click(panel, add):
    places = {"liver": 6, "spleen": 16, "kidney": 26}
    nodes = [
        add(f"{who}_{what}", label_1=(x, 3 + len(who) / 4)) for who in ("ann", "bo", "c") for what, x in places.items()
    ]
    panel.raters.nodes.tick_nodes(nodes)
    assert "3 structures" in reason(panel, "applyButton")
    assert not panel.ui.applyButton.enabled
    click(panel.ui.answerButton)
    found = {name: facts["raters"] for name, facts in applied(panel).facts["structures"].items()}
    assert found == {name: ["ann", "bo", "c"] for name in places}


def test_raters_in_groups_that_do_not_touch_are_questioned_and_can_be_fused_all_the_same(panel, add):
    panel.raters.nodes.tick_nodes([add(name, Lesion=(x, 3)) for name, x in zip("abcd", (6, 7, 24, 25), strict=True)])
    assert "do not touch" in reason(panel, "applyButton")
    click(panel.ui.dismissButton)
    assert len(applied(panel).inputs) == 4


def test_an_inverted_label_map_is_taken_as_such_with_one_click(panel):
    cube = np.pad(np.ones((6, 6, 6), np.uint8), 4)
    add_label_map("Ann", 255 * cube), add_label_map("Bo", 255 * (1 - cube))
    tick(panel.ui.raters, "Ann", "Bo")
    assert "inverted" in reason(panel, "applyButton")
    click(panel.ui.answerButton)
    assert applied(panel).table("structures")["mean_volume"] == [6**3]


def test_a_mapping_reaches_the_scoring_when_raters_are_named_as_dicom_series(panel, add):
    raters = [add("3: RTSTRUCT: Ann", Leber=(9, 4)), add("4: RTSTRUCT: Bo", Liver=(9, 5))]
    panel.logic.process(raters, mapping={"3: RTSTRUCT: Ann:Leber": "Liver"}, smoothness=1)
    panel.jobs.currentIndex = 2
    panel.scoring.candidates.tick_nodes([add("Net", Leber=(9, 4.5))])
    assert panel.scoring.matching.options["mapping"] == {"Leber": "Liver"}
