"""What the Consensus panel does with a result."""

import csv

import numpy as np
import pytest
import slicer

from shapeodds import scene
from shapeodds.inputs import Grid, Mask, Segment, Segmentation, Volume, dice, resample_mask, union
from Testing.standin.fixtures import cells, choose, click, click_cell, reason, saving_as, texts, tick
from Testing.tests.panels.conftest import GRID, ONE_CASE, STUDY, VALIDATE, ball, first, map_in_view
from Testing.tests.scene import nodes


def sizes(output):
    segments = scene.read_segmentation(output.segmentations["consensus"]).segments
    return {segment.name: segment.mask.count for segment in segments}


def red_centre():
    matrix = slicer.mrmlScene.GetNodeByID("vtkMRMLSliceNodeRed").GetSliceToRAS()
    return [matrix.GetElement(axis, 3) for axis in range(3)]


def edit(output):
    output.segmentations["consensus"].GetSegmentation().GetNthSegment(0).SetName("Mine")


@pytest.fixture
def output(panel, raters):
    click(panel.ui.applyButton)
    return panel.logic.output("consensus")


def test_the_views_show_the_map_a_table_a_chart_and_a_clicked_place(panel, raters):
    panel.ui.automatic.checked = panel.ui.uncertainty.checked = True
    click(panel.ui.applyButton)
    output = panel.logic.output("consensus")
    assert first("vtkMRMLSliceCompositeNode").GetBackgroundVolumeID() == output.images["probability-Liver"].GetID()
    assert first("vtkMRMLTableViewNode").GetTableNode() is output.tables["raters"]
    assert slicer.app.layoutManager().layout == slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpTableView
    choose(panel.consensus.charts, "Chart: " + output.result.charts[0].title)
    assert first("vtkMRMLPlotViewNode").GetPlotChartNode() is output.charts["smoothness"]
    assert red_centre() == pytest.approx([9, 10, 8], abs=1)
    choose(panel.ui.structure, "Spleen")
    assert red_centre() == pytest.approx([23, 10, 8], abs=1)
    panel.case.lists.tabs.currentIndex = 0
    click_cell(panel.case.lists.widget, 0)
    places = output.result.table("places")
    assert red_centre() == pytest.approx([places[axis][0] for axis in "RAS"])
    assert panel.ui.structure.currentText == "Liver"


def test_the_slider_cuts_the_chosen_structure_at_once_and_shows_its_volume(panel, output):
    before = sizes(output)
    choose(panel.ui.structure, "Spleen")
    panel.ui.threshold.value = 0.1
    cut = np.count_nonzero(slicer.util.arrayFromVolume(output.images["probability-Spleen"]) >= 0.1)
    assert sizes(output) == before | {"Spleen": cut} != before
    assert panel.ui.volume.text.startswith(f"Consensus: {cut} mm")
    click(panel.ui.resetThreshold)
    assert sizes(output) == before


def test_running_again_replaces_the_result_even_after_the_slider_and_a_deleted_one_leaves_the_panel(panel, output):
    count = slicer.mrmlScene.GetNumberOfNodes()
    panel.ui.threshold.value = 0.1
    click(panel.ui.applyButton)
    assert output.mrml_scene is None
    assert slicer.mrmlScene.GetNumberOfNodes() == count
    panel.logic.output("consensus").remove()
    slicer.app.processEvents()
    assert not panel.ui.resultSection.visible


def test_neither_the_slider_nor_another_run_touches_an_edited_result(panel, output):
    edit(output)
    before = sizes(output)
    panel.ui.threshold.value = 0.1
    assert "edited" in panel.ui.thresholdHint.text
    click(panel.ui.applyButton)
    assert sizes(output) == before
    assert len(scene.outputs(slicer.mrmlScene)) == 2


def test_every_result_can_be_chosen_by_name_and_the_choice_follows_the_views(panel, add, raters, output):
    folder = scene.add_folder(slicer.mrmlScene, "Patient B")
    panel.raters.nodes.tick_nodes([add("Di", folder, Liver=(20, 2)), add("Ed", folder, Liver=(20, 3))])
    click(panel.ui.applyButton)
    second, selector = panel.consensus.output, panel.consensus.selector
    assert (selector.currentText, raters[0].GetDisplayVisibility()) == ("Patient B", 0)
    choose(selector, "Ann, Bo, Cy")
    assert (map_in_view(), second.sources[0].GetDisplayVisibility()) == (output.images["probability-Liver"], 0)
    before = sizes(output), sizes(second)
    panel.ui.threshold.value = 0.1
    assert (sizes(output) != before[0], sizes(second)) == (True, before[1])
    scene.show(second)
    slicer.app.processEvents()
    assert selector.currentText == "Patient B"
    assert first("vtkMRMLTableViewNode").GetTableNode() is second.tables["raters"]
    panel.raters.nodes.tick_nodes(raters)
    click(panel.ui.applyButton)
    assert (output.mrml_scene, second.mrml_scene) == (None, slicer.mrmlScene)


def test_turning_to_another_patients_scan_brings_that_patients_map(panel, add):
    outputs, scans = [], []
    for name in "AB":
        scans.append(scene.add_volume(slicer.mrmlScene, Volume(f"CT {name}", GRID, np.zeros(GRID.shape))))
        panel.ui.reference.setCurrentNode(scans[-1])
        panel.raters.nodes.tick_nodes([add(f"{name}{radius}", Liver=(9, radius)) for radius in (3, 4)])
        click(panel.ui.applyButton)
        outputs.append(panel.consensus.output)
    slicer.app.processEvents()
    first("vtkMRMLSliceCompositeNode").SetBackgroundVolumeID(scans[0].GetID())
    slicer.app.processEvents()
    assert (panel.consensus.output, map_in_view()) == (outputs[0], outputs[0].images["probability-Liver"])


def test_a_corrected_consensus_has_its_own_volume_and_judges_the_raters(panel, output):
    before = sizes(output)["Liver"]
    node = output.segmentations["consensus"]
    slicer.util.arrayFromSegmentInternalBinaryLabelmap(node, "Segment_1")[:3] = 0
    node.GetSegmentation().GetSegment("Segment_1").GetRepresentation("Binary labelmap").Modified()
    slicer.app.processEvents()
    after = sizes(output)["Liver"]
    assert after < before
    assert panel.ui.volume.text.startswith(f"Corrected: {after} mm")
    assert output.result.table("structures")["consensus_volume"][0] == after
    assert "Edited by hand" in panel.consensus.state.text
    click(panel.ui.judgeButton)
    corrected = scene.read_segmentation(node)
    liver = resample_mask(corrected.segments[0].mask, corrected.grid, GRID)
    assert output.result.table("judged")["dice"][0] == pytest.approx(dice(ball(9, 4), liver))
    nodes.paint(node)
    slicer.app.processEvents()
    assert "judged" not in output.tables
    click(panel.ui.applyButton)
    assert output.mrml_scene


def test_a_changed_rater_and_a_moved_threshold_are_said_in_the_panel_and_in_exports(panel, raters, output, tmp_path):
    assert not panel.consensus.state.text
    panel.ui.threshold.value = 0.25
    assert "threshold was moved" in panel.consensus.state.text
    nodes.paint(raters[1])
    slicer.app.processEvents()
    assert "Out of date: Bo has changed" in panel.consensus.state.text
    assert not panel.ui.reportButton.enabled

    def exported(table):
        panel.consensus.tables.currentIndex = panel.consensus.tables.findData(table)
        with saving_as(tmp_path / "table.csv"):
            click(panel.consensus.export)
        return next(csv.DictReader((tmp_path / "table.csv").read_text(encoding="utf-8").splitlines()))

    assert exported("structures")["threshold"] == "0.25"
    row = exported("raters")
    assert "threshold" not in row, "The raters were judged at the run's threshold."
    assert "hd95: mm" in row["units"]
    assert "Out of date" in row["caution"]


def test_the_users_layout_slice_and_zoom_are_kept(panel, output):
    manager, red = slicer.app.layoutManager(), slicer.mrmlScene.GetNodeByID("vtkMRMLSliceNodeRed")
    manager.setLayout(slicer.vtkMRMLLayoutNode.SlicerLayoutOneUpRedSliceView)
    red.SetSliceOffset(10)
    red.SetFieldOfView(12, 9, 1)
    before = manager.layout, red_centre(), red.GetFieldOfView()
    panel.ui.uncertainty.checked = True
    click(panel.ui.applyButton)
    choose(panel.ui.map, "Uncertainty")
    assert (manager.layout, red_centre(), red.GetFieldOfView()) == before
    red.SetSliceOffset(100)
    choose(panel.ui.map, "Probability")
    assert red_centre() == pytest.approx([9, 10, 8], abs=1)


def test_a_single_slice_gets_a_single_slice_view(panel):
    coronal = Grid((16, 1, 32), GRID.to_world)
    masks = [Mask.of(ball(9, radius).on(GRID.box)[:, 10:11]) for radius in (4, 5)]
    raters = [Segmentation(str(mask.count), coronal, [Segment("Cell", mask)]) for mask in masks]
    panel.raters.nodes.tick_nodes([scene.add_segmentation(slicer.mrmlScene, rater) for rater in raters])
    click(panel.ui.applyButton)
    assert slicer.app.layoutManager().layout == slicer.vtkMRMLLayoutNode.SlicerLayoutOneUpGreenSliceView
    choose(panel.consensus.tables, "Table: Structures")
    assert slicer.app.layoutManager().layout == slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpTableView


def test_exclusive_structures_have_no_threshold(panel, raters):
    panel.ui.exclusive.checked = True
    click(panel.ui.applyButton)
    assert panel.logic.output("consensus").result.settings["exclusive"]
    assert not panel.ui.threshold.enabled
    assert "no threshold" in panel.ui.thresholdHint.text


def test_every_study_option_reaches_the_analysis(panel, raters):
    ui = panel.ui
    panel.settings.set("skipped", ["Spleen"])
    for box in (ui.uncertainty, ui.compareMethods, ui.logOdds):
        box.checked = True
    ui.smoothness.value, ui.tolerance.value = 2.5, 1.5
    choose(ui.referenceRater, "Bo")
    tick(ui.methods, "STAPLE")
    click(ui.applyButton)
    output = panel.logic.output("consensus")
    assert {"raters", "reference", "places", "methods"} <= set(output.tables)
    assert (output.result.settings["smoothness"], output.result.settings["surface_tolerance"]) == (2.5, 1.5)
    for title, image in (("Uncertainty", "entropy"), ("Log-odds", "log-odds"), ("STAPLE", "staple")):
        choose(ui.map, title)
        assert first("vtkMRMLSliceCompositeNode").GetBackgroundVolumeID() == output.images[f"{image}-Liver"].GetID()
    assert [name for name, node in output.segmentations.items() if node.GetDisplayVisibility()] == ["consensus-staple"]
    staple = scene.read_segmentation(output.segmentations["consensus-staple"]).segments[0].mask.count
    assert ui.volume.text.startswith(f"STAPLE: {staple} mm")
    assert not ui.threshold.enabled


def test_a_new_segmentation_is_scored_and_its_departures_are_listed(panel, add, raters):
    panel.jobs.currentIndex = VALIDATE
    assert "consensus first" in reason(panel, "scoreButton")
    panel.jobs.currentIndex = ONE_CASE
    click(panel.ui.applyButton)
    add("Network", Liver=(12, 4.5), Spleen=(23, 3.5))
    panel.jobs.currentIndex = VALIDATE
    assert texts(panel.ui.candidates) == ["Network"]
    tick(panel.ui.candidates, "Network")
    click(panel.ui.scoreButton)
    assert "Network" in panel.scoring.view.conclusion.text
    departures = panel.logic.output("score").result.table("departures")
    click_cell(panel.scoring.lists.widget, 0)
    assert red_centre() == pytest.approx([departures[axis][0] for axis in "RAS"])
    panel.jobs.currentIndex = ONE_CASE
    assert (panel.ui.map.currentText, map_in_view().GetName()) == ("Probability", "probability-Liver")
    click(panel.ui.applyButton)
    assert panel.scoring.view.output is None
    choose(panel.scoring.view.selector, "Network")
    assert "Out of date" in panel.scoring.view.state.text


def test_a_cohort_comes_from_the_folders_of_the_scene(panel, add):
    panel.jobs.currentIndex, panel.ui.automatic.checked = STUDY, False
    assert "Data module" in reason(panel, "cohortButton")
    for case in range(3):
        folder = scene.add_folder(slicer.mrmlScene, f"case {case}")
        (
            add("Ann", folder, Liver=(9, 3 + case)),
            add("Bo", folder, Liver=(9, 3.5 + case)),
            add("Cy", folder, Liver=(10, 4)),
        )
    tick(panel.ui.cases, "case 0 (3 raters)", "case 2 (3 raters)")
    click(panel.ui.cohortButton)
    cohort = panel.logic.output("cohort")
    assert set(cohort.result.table("raters")["case"]) == {"case 0", "case 2"}
    assert len(texts(panel.ui.cases)) == 3
    choose(panel.ui.shownCase, "Case: case 2")
    shown = cohort.cases["case 2"]
    assert map_in_view() is shown.images["probability-Liver"]
    assert first("vtkMRMLTableViewNode").GetTableNode() is cohort.tables["cohort-structures"]
    outlines = {node.GetName(): node.GetDisplayNode().GetSegmentColor("Segment_1") for node in shown.sources}
    series = [node for node in cohort.nodes if node.IsA("vtkMRMLPlotSeriesNode") and node.GetName() in outlines]
    assert series
    assert all(node.GetColor() == pytest.approx(tuple(outlines[node.GetName()])) for node in series)
    panel.jobs.currentIndex = ONE_CASE
    assert (panel.consensus.output, panel.consensus.selector.currentText) == (shown, "case 2")


def test_settings_and_results_survive_saving_and_reopening(panel, add, raters, tmp_path):
    add("Other", Liver=(9, 4)), add('Di "100%"', Leber=(9, 4), Spleen=(23, 3))
    tick(panel.ui.raters, 'Di "100%"')
    click(panel.raters.matching.accept[0])
    panel.ui.smoothness.value, panel.ui.compareRaters.checked = 2.5, True
    click(panel.ui.applyButton)
    panel.ui.threshold.value = 0.25
    dice, volume = list(panel.consensus.output.result.table("raters")["dice"]), panel.ui.volume.text
    scene.save_mrb(slicer.mrmlScene, tmp_path / "scene.mrb")
    slicer.mrmlScene.Clear()
    assert (panel.ui.smoothness.value, panel.ui.resultSection.visible) == (1, False)

    add("Takes an ID", Liver=(9, 4))
    assert slicer.mrmlScene.ReadFromMRB(str(tmp_path / "scene.mrb"), False)
    assert cells(panel.raters.matching.structures)[0] == ["Liver", 'all 4 raters; also as "Leber"']
    assert [node.GetName() for node in panel.raters.nodes.nodes] == ["Ann", "Bo", "Cy", 'Di "100%"']
    assert (panel.ui.smoothness.value, panel.ui.threshold.value, panel.ui.volume.text) == (2.5, 0.25, volume)
    choose(panel.consensus.tables, "Table: Each rater against the consensus of the others")
    with saving_as(tmp_path / "raters.csv"):
        click(panel.consensus.export)
    with (tmp_path / "raters.csv").open(encoding="utf-8-sig") as file:
        assert [float(row["dice"]) for row in csv.DictReader(file)] == dice
    with saving_as(tmp_path / "raters.csv" / "not a folder.csv"):
        click(panel.consensus.export)
    assert panel.consensus.status.text.startswith("Could not save")
    click(panel.ui.applyButton)
    assert len(scene.outputs(slicer.mrmlScene)) == 1


def test_a_reopened_chart_has_all_its_series(panel, raters, tmp_path):
    panel.ui.automatic.checked = True
    click(panel.ui.applyButton)
    choose(panel.consensus.charts, panel.consensus.charts.itemText(1))
    scene.save_mrb(slicer.mrmlScene, tmp_path / "scene.mrb")
    assert slicer.mrmlScene.ReadFromMRB(str(tmp_path / "scene.mrb"), True)
    chart = panel.logic.output("consensus").charts["smoothness"]
    assert chart.GetNumberOfPlotSeriesNodes() == 2
    slicer.app.processEvents()
    assert [chart.GetNthPlotSeriesNode(index).GetName() for index in range(3)] == ["Liver", "Spleen", "Chosen"]


def test_objects_that_not_all_drew_are_listed_with_who_found_them(panel, add):
    both = Segment("Lesions", union([ball(9, 4), ball(24, 3)]))
    third = scene.add_segmentation(slicer.mrmlScene, Segmentation("Cy", GRID, [both], GRID.box))
    panel.raters.nodes.tick_nodes([add("Ann", Lesions=(9, 4)), add("Bo", Lesions=(9, 4.5)), third])
    click(panel.ui.applyButton)
    lists = panel.case.lists
    assert [(row[1], row[-1]) for row in cells(lists.widget)] == [("yes", ""), ("no", "Ann, Bo")]
    click_cell(lists.widget, 1)
    assert red_centre() == pytest.approx([24, 10, 8], abs=0.5)
    lists.tabs.currentIndex = 1
    extra = [lists.widget.horizontalHeaderItem(index).text() for index in range(lists.widget.columnCount)].index(
        "Extra"
    )
    assert {row[0]: row[extra] for row in cells(lists.widget)} == {"Ann": "0", "Bo": "0", "Cy": "1"}


def test_a_scene_that_was_saved_in_a_layout_of_format_1_opens_in_one_of_slicers_own(panel, tmp_path):
    first("vtkMRMLLayoutNode").SetViewArrangement(73303)
    scene.save_mrb(slicer.mrmlScene, tmp_path / "scene.mrb")
    assert slicer.mrmlScene.ReadFromMRB(str(tmp_path / "scene.mrb"), True)
    slicer.app.processEvents()
    assert slicer.app.layoutManager().layout == slicer.vtkMRMLLayoutNode.SlicerLayoutOneUpGreenSliceView


def test_the_disagreement_surface_and_a_contour_are_maps_to_choose(panel, raters):
    panel.ui.variability.checked = True
    tick(panel.ui.contours, "Union")
    click(panel.ui.applyButton)
    output = panel.consensus.output
    choose(panel.ui.map, "Disagreement in 3D")
    assert [name for name, node in output.surfaces.items() if node.GetDisplayVisibility()] == ["variability-Liver"]
    choose(panel.ui.map, "Union")
    assert not any(node.GetDisplayVisibility() for node in output.surfaces.values())
    assert panel.ui.volume.text.startswith(f"Union: {ball(9, 5).count} mm")


def test_raters_who_all_drew_nothing_get_a_result_with_details_and_no_threshold(panel):
    blank = [Segmentation(name, GRID, [Segment("Lesion", Mask.empty())], GRID.box) for name in "abcd"]
    panel.raters.nodes.tick_nodes([scene.add_segmentation(slicer.mrmlScene, each) for each in blank])
    click(panel.ui.applyButton)
    click(panel.consensus.more)
    assert "absent" in panel.consensus.conclusion.text
    assert (panel.ui.volume.text.startswith("Consensus: 0 "), panel.ui.threshold.enabled) == (True, False)
