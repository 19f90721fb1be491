import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import SimpleITK as sitk
import slicer

import shapeodds
from shapeodds import Cancelled, ShapeOddsError, files, scene
from shapeodds.inputs import reframe
from shapeodds.samples import lidc
from Testing.tests.scene import nodes
from Testing.tests.scene.nodes import MASKS, SHAPE

GIVEN = {"smoothness": 2.0}


@pytest.fixture(scope="module")
def fit():
    return shapeodds.estimate(MASKS, spacing=(2, 0.9, 0.8), **GIVEN)


def probability(output):
    image = output.result.images[0]
    return reframe(image.values, image.box, image.grid.box)


def cancel(fraction, message):
    raise Cancelled


@pytest.mark.parametrize("kind", ["segmentations", "label maps", "mixed", "segments", "chosen segments"])
def test_every_way_to_give_raters_gives_the_arrays_result(mrml, fit, kind):
    options = dict(GIVEN)
    if kind == "segmentations":
        raters = nodes.raters(mrml)
    elif kind == "label maps":
        raters = [nodes.label_map(mrml, "Rater", mask * value) for mask, value in zip(MASKS, (1, 2, 255), strict=True)]
    elif kind == "mixed":
        raters = [*nodes.raters(mrml, "AB"), nodes.volume(mrml, "C", MASKS[2].astype(np.float32))]
    else:
        raters = nodes.segmentation(mrml, "All", dict(zip("ABC", MASKS, strict=True)))
    if kind == "chosen segments":
        options["segments"] = [*raters.GetSegmentation().GetSegmentIDs()[:2], "C"]
        raters.GetSegmentation().AddEmptySegment("", "Not a rater")
    output = scene.consensus(raters, **options)
    np.testing.assert_allclose(probability(output), fit.probability, atol=1e-5)
    np.testing.assert_array_equal(nodes.segment_on_scan(output.segmentations["consensus"]), fit.consensus)


def test_the_scene_and_the_files_agree_on_the_sample(mrml):
    paths = next(iter(lidc.nodules().values()))
    output, expected = scene.consensus([scene.load_segmentation(mrml, path) for path in paths]), files.consensus(paths)
    np.testing.assert_allclose(output.result.images[0].values, expected.images[0].values, atol=1e-5)
    assert ("smoothness" in output.tables, "smoothness" in output.charts) == (True, True)


def test_a_loaded_label_map_of_zeros_still_counts_as_a_rater(mrml, tmp_path):
    paths = [tmp_path / f"{name}.nii.gz" for name in "ABC"]
    for path, mask in zip(paths, [MASKS[0], 2 * MASKS[1], 0 * MASKS[2]], strict=True):
        sitk.WriteImage(sitk.GetImageFromArray(mask.astype(np.uint8)), path)
    output = scene.consensus([scene.load_segmentation(mrml, path) for path in paths], **GIVEN)
    assert list(output.result.table("structures")["raters"]) == [3]
    np.testing.assert_array_equal(output.result.images[0].values, files.consensus(paths, **GIVEN).images[0].values)


def test_inputs_stay_untouched(mrml):
    raters = [*nodes.raters(mrml, "AB"), nodes.label_map(mrml, "C", MASKS[2])]
    layers = [node.GetSegmentation().GetNthSegment(0).GetRepresentation("Binary labelmap") for node in raters[:2]]
    watched = [*raters, *layers, raters[0].GetSegmentation(), raters[2].GetImageData()]
    before = [each.GetMTime() for each in watched]
    scene.consensus(raters, **GIVEN)
    assert [each.GetMTime() for each in watched] == before


def test_a_job_computes_on_another_thread_while_its_inputs_are_deleted(mrml, fit):
    raters = nodes.raters(mrml)
    job = scene.consensus_job(raters, **GIVEN)
    nodes.voxels(raters[0].GetSegmentation().GetNthSegment(0).GetRepresentation("Binary labelmap"))[:] = 0
    mrml.RemoveNode(raters[1])
    with ThreadPoolExecutor() as pool:
        output = job.write(pool.submit(job.compute, None).result())
    np.testing.assert_allclose(probability(output), fit.probability, atol=1e-5)
    assert output.sources == [raters[0], raters[2]]


def test_cancelling_and_bad_input_leave_the_scene_as_it_was(mrml):
    raters, stranger = nodes.raters(mrml), slicer.vtkMRMLSegmentationNode()
    labels = nodes.label_map(mrml, "Labels", 1 * MASKS[0] + 1 * MASKS[1])
    before = nodes.contents(mrml)
    with pytest.raises(Cancelled):
        scene.consensus(raters, progress=cancel)
    for given, cause in [
        ([], "No nodes"),
        (["a.nrrd"], "shapeodds.files"),
        ([*raters, stranger], "not in the scene"),
        ([*raters, raters[0]], "Ann.*twice"),
        (raters[0], "two raters"),
        (labels, "two raters"),
    ]:
        with pytest.raises(ShapeOddsError, match=cause):
            scene.consensus(given)
    assert nodes.contents(mrml) == before


def test_the_consensus_meets_the_conditions_of_dicom_export(mrml):
    hierarchy, (_, study) = mrml.GetSubjectHierarchyNode(), nodes.patient_study(mrml)
    scan = nodes.volume(mrml, "CT", np.zeros(SHAPE))
    hierarchy.CreateItem(study, scan)
    raters = nodes.raters(mrml, scan=scan, under=study)
    hierarchy.SetItemAttribute(hierarchy.GetItemByDataNode(raters[1]), "DICOM.ReferencedInstanceUIDs", "1.2 1.3")
    output = scene.consensus(raters, **GIVEN)
    node = output.segmentations["consensus"]
    item, segment = hierarchy.GetItemByDataNode(node), node.GetSegmentation().GetNthSegment(0)
    assert hierarchy.GetItemParent(item) == hierarchy.GetItemParent(output.folder) == study
    assert hierarchy.GetItemAttribute(item, "DICOM.ReferencedInstanceUIDs") == "1.2 1.3"
    assert node.GetNodeReference(node.GetReferenceImageGeometryReferenceRole()) is scan
    assert (segment.GetName(), segment.GetColor(), segment.GetTerminology()) == ("Liver", (0.2, 0.4, 0.6), nodes.LIVER)
    for threshold in (None, 0.3):
        scene.set_threshold(output, "Liver", threshold)
        # What the SEG exporter does with a segment.
        assert segment.GetRepresentation("Binary labelmap").GetPointData().GetArray("ImageScalars").GetRange() == (0, 1)
        merged = slicer.vtkOrientedImageData()
        node.GenerateMergedLabelmapForAllSegments(merged, slicer.vtkSegmentation.EXTENT_REFERENCE_GEOMETRY)
        np.testing.assert_array_equal(nodes.voxels(merged), nodes.segment_on_scan(node))
    output.remove()
    assert hierarchy.GetNumberOfItemChildren(study) == 4


def test_raters_in_studies_of_their_own_get_their_consensus_beside_the_scan(mrml):
    hierarchy, (patient, study) = mrml.GetSubjectHierarchyNode(), nodes.patient_study(mrml)
    scan = nodes.volume(mrml, "CT", np.zeros(SHAPE))
    hierarchy.CreateItem(study, scan)
    raters = nodes.raters(mrml, scan=scan)
    for node in raters:
        hierarchy.CreateItem(hierarchy.CreateStudyItem(patient, node.GetName()), node)
    assert hierarchy.GetItemParent(scene.consensus(raters, **GIVEN).folder) == study
    assert scene.hierarchy_cases(mrml) == {"Patient": raters}


def test_the_threshold_moves_the_segment_also_after_reopening_but_never_an_edited_one(mrml, reopened, fit):
    masks = [{"Liver": mask, "Node": nodes.ball((2, 3, 3), (1.5, 2, 2))} for mask in MASKS]
    scene.show(scene.consensus([nodes.segmentation(mrml, "Rater", each) for each in masks], **GIVEN))
    saved = reopened(mrml)  # Its two segments now share a layer.
    output = scene.latest(saved, "consensus")
    node = output.segmentations["consensus"]
    for threshold in (0.1, 1 - 1e-12, 0.8, None):
        expected = fit.consensus if threshold is None else fit.probability >= threshold
        assert scene.set_threshold(node, "Liver", threshold) == pytest.approx(expected.sum() * 2 * 0.9 * 0.8)
        np.testing.assert_array_equal(nodes.segment_on_scan(node), expected)
        np.testing.assert_array_equal(nodes.segment_on_scan(node, 1), masks[0]["Node"])
        assert not output.edited
    nodes.paint(node)
    painted = nodes.segment_on_scan(node)
    with pytest.raises(ShapeOddsError, match="edited"):
        scene.set_threshold(output, "Liver", 0.5)
    np.testing.assert_array_equal(nodes.segment_on_scan(node), painted)


def test_scores_after_reopening_are_those_before(mrml, reopened):
    output = scene.consensus(nodes.raters(mrml), **GIVEN)
    before = scene.score(output, nodes.segmentation(mrml, "Network", {"liver": nodes.ball((7, 12, 12))}))
    saved = reopened(mrml)
    after = scene.score(scene.latest(saved, "consensus").folder, saved.GetFirstNodeByName("Network"))
    np.testing.assert_array_equal(after.result.table("scores")["nll"], before.result.table("scores")["nll"])
    with pytest.raises(ShapeOddsError, match=r"Ann.*not part of a ShapeOdds result"):
        scene.score(mrml.GetFirstNodeByName("Ann"), mrml.GetFirstNodeByName("Network"))


def test_a_consensus_that_was_moved_scores_nothing(mrml):
    raters = nodes.raters(mrml)
    output = scene.consensus(raters, **GIVEN)
    output.images["probability-Liver"].SetOrigin(0, 0, 0)
    with pytest.raises(ShapeOddsError, match="transformed"):
        scene.score(output, raters[0])


def test_every_public_name_loads():
    assert all(callable(getattr(scene, name)) for name in scene.__all__)


def test_the_package_imports_without_mrml():
    code = "import sys, shapeodds.scene; sys.exit('slicer' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_many_segments_share_layers_and_a_threshold_that_overlaps_the_neighbours_spares_them(mrml, reopened):
    def slabs(shift):
        slices = {f"slab {n}": np.roll(np.indices(nodes.SHAPE)[2] // 2 == n, shift, 2) for n in range(1, 11)}
        return slices | {"Liver": nodes.MASKS[shift], "none": np.zeros(nodes.SHAPE, bool)}

    raters = [nodes.segmentation(mrml, f"r{n}", slabs(shift)) for n, shift in enumerate([0, 0, 1])]
    output = scene.consensus(raters, smoothness=0.1)
    node = output.segmentations["consensus"]
    assert node.GetSegmentation().GetNumberOfLayers() == 2
    before = [nodes.segment_on_scan(node, index) for index in range(11)]
    assert [each.sum() for each in before] == [each.mask.count for each in output.result.segmentations[0].segments[:11]]
    for level in (0.1, 0.9):
        scene.set_threshold(output, "slab 4", level)
        after = [nodes.segment_on_scan(node, index) for index in range(11)]
        assert [index for index in range(11) if not np.array_equal(before[index], after[index])] == [3]
        assert (after[3] & after[4]).any() == (level < 0.5) and not output.edited
    saved = reopened(mrml)
    assert not scene.latest(saved, "consensus").edited
