from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

slicer = pytest.importorskip("slicer")

from shapeodds import clustering, files, scene  # noqa: E402
from Testing.standin.fixtures import cells, choose, click, click_cell, opened, reason, soon, tick  # noqa: E402
from Testing.tests.clustering.shapes import flowers, heart, same_groups, subject, subjects  # noqa: E402


@pytest.fixture
def panel():
    with opened("ShapeOddsClustering") as panel:
        panel.ui.automatic.checked = False
        yield panel


@pytest.fixture
def nodes(panel):
    nodes = [scene.add_segmentation(slicer.mrmlScene, each) for each in subjects(each=3)]
    tick(panel.ui.subjectNodes, *(node.GetName() for node in nodes))
    panel.ui.count.value = 2
    return nodes


def test_apply_says_why_it_cannot_run(panel, nodes):
    panel.ui.count.value = 7
    assert "at least 7 shapes" in reason(panel, "applyButton")
    panel.ui.count.value = 2
    choose(panel.ui.subjectSource, "From a folder")
    assert "Choose a folder" in reason(panel, "applyButton")
    assert not panel.ui.applyButton.enabled


def test_a_selected_shape_is_shown_over_its_map_and_that_is_no_edit(panel, nodes):
    click(panel.ui.applyButton)
    output = panel.logic.output("cluster")
    click_cell(panel.ui.members, 4)
    name, cluster, *_ = cells(panel.ui.members)[4]
    shown = scene.read_segmentation(output.segmentations["selected-shape"]).segments[0].mask
    row = list(output.result.table("shapes")["shape"]).index(name)
    assert np.array_equal(shown.voxels, clustering.posed(output.result, row)[0].voxels)
    layers = slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLSliceCompositeNode")
    assert layers.GetBackgroundVolumeID() == output.images[f"probability-cluster-{cluster}"].GetID()
    click(panel.ui.applyButton)
    assert scene.outputs(slicer.mrmlScene) == [panel.logic.output("cluster")] != [output]


def test_cancel_leaves_the_scene_as_it_was(panel, nodes):
    before = set(slicer.mrmlScene.GetNodes())
    soon(panel.cancel)
    panel.ui.applyButton.click()
    assert "Cancelled" in reason(panel, "applyButton")
    assert set(slicer.mrmlScene.GetNodes()) == before


def test_a_folder_is_clustered_and_assigned_without_being_loaded(panel, tmp_path):
    masks, truth = flowers(4)
    for index, mask in enumerate(masks):
        sitk.WriteImage(sitk.GetImageFromArray(mask.astype(np.uint8)), tmp_path / f"{index}.nrrd")
    panel.ui.assignSection.collapsed, panel.ui.count.value = False, 2
    for source, folder, button in (
        ("subjectSource", "subjectFolder", "applyButton"),
        ("newSource", "newFolder", "assignButton"),
    ):
        panel.ui.assignSection.collapsed = button == "applyButton"
        choose(getattr(panel.ui, source), "From a folder")
        getattr(panel.ui, folder).currentPath = str(tmp_path)
        click(getattr(panel.ui, button))
    assert same_groups(panel.logic.output("assign").result.table("shapes")["cluster"], truth)
    assert slicer.mrmlScene.GetNumberOfNodesByClass("vtkMRMLSegmentationNode") == 2
    click_cell(panel.ui.assigned, 5)
    assert panel.logic.output("cluster").result.facts["selected"] == cells(panel.ui.assigned)[5][0]


def test_shapes_can_be_assigned_in_a_reopened_scene(tmp_path):
    first, given = scene.new_scene(), subjects(each=3)
    made = scene.cluster([scene.add_segmentation(first, each) for each in given], n_clusters=2, smoothness=1)
    scene.save_mrb(first, tmp_path / "scene.mrb")
    second = scene.open_mrb(tmp_path / "scene.mrb")
    assigned = scene.assign(scene.latest(second, "cluster"), scene.add_segmentation(second, given[-1]))
    assert assigned.result.table("shapes")["cluster"][0] == made.result.table("shapes")["cluster"][-1]


def test_a_new_subject_of_two_segments_is_one_shape_as_the_clustered_subjects_were(panel, nodes):
    click(panel.ui.applyButton)
    new = subjects(each=1, seed=5)[0]
    new.segments.append(replace(new.segments[0], name="other"))
    scene.add_segmentation(slicer.mrmlScene, replace(new, name="new"))
    panel.ui.assignSection.collapsed = False
    tick(panel.ui.newNodes, "new")
    click(panel.ui.assignButton)
    assert [row[0] for row in cells(panel.ui.assigned)] == ["new"]


def test_structures_and_groups_are_chosen_from_lists_and_the_views_turn_to_modes_and_differences(panel, tmp_path):
    ui, rng = panel.ui, np.random.default_rng(0)
    given = [heart(f"h{row}", rng, wall=3 + 2 * (row % 2)) for row in range(10)]
    for each in [*given, replace(given[0], name="bare", segments=given[0].segments[:1])]:
        scene.add_segmentation(slicer.mrmlScene, each)
    tick(ui.subjectNodes, "bare", *(each.name for each in given))
    tick(ui.structures, "wall", "cavity")
    assert 'no "cavity" in "bare"' in reason(panel, "applyButton")
    panel.subjects.choose(panel.subjects.shapes[:-1])
    (tmp_path / "s.csv").write_text("id,kind\n" + "".join(f"h{k},{('thin', 'wide')[k % 2]}\n" for k in range(10)))
    ui.groupsSection.collapsed, ui.subjects.currentPath = False, str(tmp_path / "s.csv")
    assert "choose the column" in reason(panel, "applyButton")
    choose(ui.group, "kind")
    click(ui.applyButton)
    output = panel.logic.output("cluster")

    def shown():
        return [name for name, node in output.surfaces.items() if node.GetDisplayVisibility()]

    assert shown() == ["difference-wide-vs-thin-wall", "difference-wide-vs-thin-cavity"]
    choose(ui.topic, "Show: modes of variation")
    choose(ui.shownStructure, "cavity")
    widths = []
    for ui.deviations.value in (-2, 2):
        slicer.app.processEvents()
        widths.append(np.ptp(output.surfaces["mode-shape-cavity"].GetPolyData().GetBounds()[:2]))
    assert shown() == ["mode-shape-cavity"]
    assert abs(widths[1] - widths[0]) > 4
    assert not output.edited


def test_apply_names_the_outliers_and_lists_them_first(panel):
    given = [*subjects(each=8, petals=[3]), subject("speck", np.ones((2, 2)))]
    panel.subjects.choose([scene.add_segmentation(slicer.mrmlScene, each) for each in given])
    click(panel.ui.applyButton)
    assert "1 is an outlier: speck (too small)" in panel.clusters.conclusion.text
    assert cells(panel.ui.members)[0][:3] == ["speck", "1", "too small"]


def test_a_result_from_a_folder_can_be_explored(panel, tmp_path):
    files.write_result(clustering.analyse(subjects(each=3), n_clusters=2, smoothness=1), tmp_path)
    output = scene.write(files.load_result(tmp_path), slicer.mrmlScene)
    panel.choose(output)
    assert output.segmentations["selected-shape"].GetDisplayVisibility()
    choose(panel.ui.topic, "Show: modes of variation")
    assert [name for name, node in output.surfaces.items() if node.GetDisplayVisibility()] == ["mode-shape"]
