"""A result knows when what it was made of has changed."""

import pytest
import vtk

from shapeodds import scene
from Testing.tests.scene import nodes
from Testing.tests.scene.nodes import MASKS


def move(node):
    matrix = vtk.vtkMatrix4x4()
    matrix.SetElement(0, 3, 0.5)
    transform = node.GetScene().AddNewNodeByClass("vtkMRMLLinearTransformNode")
    transform.SetMatrixTransformToParent(matrix)
    node.SetAndObserveTransformNodeID(transform.GetID())


def paint(node):
    if node.IsA("vtkMRMLSegmentationNode"):
        nodes.paint(node)
    else:
        nodes.voxels(node.GetImageData())[0, 0, 0] = 1
        node.GetImageData().Modified()


@pytest.mark.parametrize("change", [paint, move])
@pytest.mark.parametrize("label_maps", [False, True])
def test_a_changed_rater_outdates_the_result_also_after_saving(mrml, reopened, change, label_maps):
    raters = (
        [nodes.label_map(mrml, f"r{i}", mask) for i, mask in enumerate(MASKS)] if label_maps else nodes.raters(mrml)
    )
    output = scene.consensus(raters, smoothness=2)
    scene.show(output)
    raters[0].SetName("Renamed")
    mrml.RemoveNode(raters[2])
    assert output.outdated == scene.latest(reopened(mrml), "consensus").outdated == []
    change(raters[0])
    assert output.outdated == scene.latest(reopened(mrml), "consensus").outdated == ["Renamed has changed."]


def test_a_change_during_the_run_counts(mrml):
    raters = nodes.raters(mrml)
    job = scene.consensus_job(raters, smoothness=2)
    paint(raters[1])
    assert job.run().outdated


def test_a_score_follows_its_consensus(mrml):
    *raters, new = nodes.raters(mrml)
    consensus = scene.consensus(raters, smoothness=2)
    score = scene.score(consensus, new)
    assert (score.basis, score.outdated) == (consensus, [])
    scene.set_threshold(consensus, "Liver", 0.1)
    assert score.outdated == ["consensus has changed."]
    consensus.remove()
    assert score.outdated == ["Its consensus result has been replaced or deleted."]


def test_a_rater_outdates_its_own_case_and_the_cohort(mrml):
    cases = {name: nodes.raters(mrml) for name in "ab"}
    cohort = scene.cohort(cases, smoothness=2, jobs=1)
    paint(cases["b"][0])
    assert [bool(each.outdated) for each in (cohort, *cohort.cases.values())] == [True, False, True]
    assert [each.name for each in cohort.cases.values()] == ["a", "b"]


def test_renaming_a_segment_counts_since_names_say_what_is_fused(mrml):
    raters = nodes.raters(mrml)
    output, segment = scene.consensus(raters, smoothness=2), raters[0].GetSegmentation().GetNthSegment(0)
    segment.SetColor(1, 0, 0)
    assert not output.outdated
    segment.SetName("Spleen")
    assert output.outdated == ["Ann has changed."]
