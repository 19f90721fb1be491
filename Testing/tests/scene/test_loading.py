"""A file that ShapeOdds loads into a scene gives the result that the file itself gives."""

import numpy as np
import pytest
import SimpleITK as sitk
import vtk
from PIL import Image

from shapeodds import ShapeOddsError, files, scene
from shapeodds.scene import exports
from Testing.tests.dicom.made import Scan, cylinder
from Testing.tests.scene import nodes
from Testing.tests.scene.nodes import MASKS


def in_microns(folder):
    for index, mask in enumerate(MASKS):
        image = sitk.GetImageFromArray(mask.astype(np.uint8))
        image.SetSpacing((2, 2, 5))
        sitk.WriteImage(image, path := folder / f"{index}.nrrd")
        path.write_bytes(path.read_bytes().replace(b"\nkinds:", b'\nspace units: "um" "um" "um"\nkinds:', 1))
        yield path


def pictures_with_a_void(folder):
    for index, mask in enumerate(MASKS):
        labels = mask[7].astype(np.uint8)
        labels[:, : 11 * (index == 0)] = 255
        Image.fromarray(labels).save(path := folder / f"{index}.png")
        yield path


@pytest.mark.parametrize("make", [in_microns, pictures_with_a_void])
def test_units_and_abstentions_survive_loading_and_saving(mrml, reopened, tmp_path, make):
    paths = list(make(tmp_path))
    expected = files.consensus(paths)
    for path in paths:
        scene.load_segmentation(mrml, path)
    saved = reopened(mrml)
    raters = [saved.GetFirstNodeByName(path.stem) for path in paths]
    output = scene.consensus(raters)
    assert (output.result.conclusion, output.result.notes) == (expected.conclusion, expected.notes)
    assert not output.edited
    theirs, ours = [0.0] * 6, [0.0] * 6
    raters[1].GetRASBounds(theirs)
    output.segmentations["consensus"].GetRASBounds(ours)
    centre = np.reshape(ours, (3, 2)).mean(axis=1)
    assert np.all((theirs[::2] <= centre) & (centre <= theirs[1::2]))


def shift(mrml, *moved):
    transform = mrml.AddNewNodeByClass("vtkMRMLTransformNode")
    transform.SetMatrixTransformToParent(nodes.matrix([[1, 0, 0, 4.3], [0, 1, 0, -3], [0, 0, 1, 0], [0, 0, 0, 1]]))
    for node in moved:
        node.SetAndObserveTransformNodeID(transform.GetID())


def test_an_export_overlays_the_raters_files_wherever_the_scene_has_moved_them(mrml, tmp_path):
    raters = [scene.load_segmentation(mrml, path) for path in in_microns(tmp_path)]

    def exported():
        (path,) = exports.exporting(scene.consensus(raters), tmp_path / "consensus.nrrd", "nrrd")(None)
        return sitk.GetArrayFromImage(sitk.ReadImage(path))

    expected = exported()
    shift(mrml, *raters)
    assert expected.any() and np.array_equal(exported(), expected)
    output = scene.latest(mrml, "consensus")
    raters[0].GetParentTransformNode().SetAndObserveTransformToParent(vtk.vtkThinPlateSplineTransform())
    with pytest.raises(ShapeOddsError, match="warped"):
        exports.exporting(output, tmp_path / "consensus.nrrd", "nrrd")


def test_a_hardened_transform_brings_a_rater_into_another_frame_of_reference(mrml, tmp_path):
    raters = []
    for name, scan in {"ann": Scan(), "bo": Scan()}.items():
        scan.write(tmp_path / name)
        raters.append(scene.load_segmentation(mrml, scan.rtstruct(tmp_path / name / "rs.dcm", {"GTV": cylinder(6)})))
    with pytest.raises(ShapeOddsError, match="frames of reference"):
        scene.consensus(raters)
    shift(mrml, raters[1])
    expected = scene.consensus(raters, smoothness=1).result.table("structures")["mean_volume"]
    raters[1].HardenTransform()
    assert scene.consensus(raters, smoothness=1).result.table("structures")["mean_volume"] == expected


def test_segments_that_were_added_after_an_abstention_keep_their_ids(mrml, tmp_path):
    node, other, _ = (scene.load_segmentation(mrml, path) for path in pictures_with_a_void(tmp_path))
    node.GetSegmentation().AddSegment(other.GetSegmentation().GetNthSegment(0), "added")
    assert len(scene.consensus(node, segments=["Segment_1", "added"], smoothness=1).result.inputs) == 2
