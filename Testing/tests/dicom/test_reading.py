import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import matplotlib.path
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid

from shapeodds import ShapeOddsError, files
from shapeodds.files.dicom import contours, dataset
from shapeodds.inputs import Box, resample_mask
from Testing.tests.dicom.made import (
    AXIAL,
    IDENTIFIER,
    OBLIQUE,
    PRONE,
    SAGITTAL,
    Scan,
    circle,
    cylinder,
    edit,
    item,
    save,
    square,
)

DATA = Path(__file__).resolve().parents[4] / "shared" / "data"
pytestmark = pytest.mark.filterwarnings("ignore:::pydicom.*")
needs_data = pytest.mark.skipif(not DATA.exists(), reason="The public data is not included.")


@pytest.fixture
def scan(tmp_path):
    (scan := Scan()).write(tmp_path / "ct")
    return scan


def inside(polygon, shape=(30, 36)):
    return matplotlib.path.Path(polygon).contains_points(np.indices(shape).reshape(2, -1).T).reshape(shape)


def drawn(scan, tmp_path, *slice_contours, **options):
    path = scan.rtstruct(tmp_path / "rs.dcm", {"GTV": [(3, each) for each in slice_contours]}, **options)
    return scan.mask(files.read_segmentation(path))[3]


@pytest.mark.parametrize("orientation", [AXIAL, PRONE, SAGITTAL, OBLIQUE])
def test_a_series_and_its_contours_lie_where_itk_and_matplotlib_put_them(tmp_path, orientation):
    folder = (scan := Scan(orientation=orientation)).write(tmp_path / "ct")
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))
    sitk.WriteImage(image, tmp_path / "ct.nrrd")
    ours, theirs = files.read_volume(folder), files.read_volume(tmp_path / "ct.nrrd")
    assert np.allclose(ours.grid.to_world, theirs.grid.to_world, atol=1e-3)
    assert np.array_equal(ours.values, theirs.values)
    assert np.array_equal(ours.values, scan.values() - 1024)

    polygon = np.array([(3.3, 4.2), (8.7, 30.4), (14.5, 15.3), (26.6, 22.8), (20.2, 6.6)])
    path = scan.rtstruct(tmp_path / "rs.dcm", {"GTV": [(5, polygon), (4, polygon[::-1])]})
    # A converted scan may have its axes in any order.
    sitk.WriteImage(sitk.PermuteAxes(image, [2, 0, 1]), tmp_path / "turned.nii.gz")
    for reference in (None, ours.grid, files.read_grid(tmp_path / "turned.nii.gz")):
        mask = scan.mask(files.read_segmentation(path, reference=reference))
        assert np.array_equal(np.flatnonzero(mask.any(axis=(1, 2))), [4, 5])
        assert max(np.count_nonzero(mask[k] != inside(polygon)) for k in (4, 5)) <= 3


def test_holes_by_nesting_keyhole_and_xor_are_one_mask(scan, tmp_path):
    outer, hole, island = square(4, 4, 20), square(8, 8, 12), square(12, 12, 3)
    expected = inside(outer) & ~inside(hole) | inside(island)
    assert np.array_equal(drawn(scan, tmp_path, island, outer, hole), expected)
    assert np.array_equal(drawn(scan, tmp_path, hole, island, outer, kind="CLOSEDPLANAR_XOR"), expected)
    for way in (hole, hole[[0, 3, 2, 1]]):
        keyhole = np.concatenate([outer, outer[:1], way, way[:1]])
        assert np.array_equal(drawn(scan, tmp_path, keyhole, island), expected)


def test_contours_that_cross_or_repeat_are_united_unless_they_are_xor(scan, tmp_path):
    one, other = square(4, 4, 10), square(8, 8, 12)
    assert np.array_equal(drawn(scan, tmp_path, one, other, one), inside(one) | inside(other))
    assert np.array_equal(drawn(scan, tmp_path, one, other, kind="CLOSEDPLANAR_XOR"), inside(one) ^ inside(other))


def test_a_contour_smaller_than_a_voxel_keeps_one_and_such_a_hole_takes_none(scan, tmp_path):
    assert np.argwhere(drawn(scan, tmp_path, circle(0.15, (7.3, 9.6)))).tolist() == [[7, 10]]
    assert drawn(scan, tmp_path, square(4, 4, 10), circle(0.15, (7.3, 9.6))).sum() == 100


def test_a_contour_through_voxel_centres_has_its_own_area(scan, tmp_path):
    assert drawn(scan, tmp_path, [(5, 5), (5, 15), (10, 20), (15, 15), (15, 5)]).sum() == 125


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.floats(0, 29), st.floats(0, 35)), min_size=3, max_size=12), st.integers(0, 99))
def test_any_polygon_is_filled_as_matplotlib_fills_it(points, seed):
    polygon = np.array(points) + np.random.default_rng(seed).random((len(points), 2))
    if (expected := inside(polygon - contours.TIE, (32, 38))).any():
        assert np.array_equal(contours.fill({0: [polygon]}, xor=False).on(Box.of((1, 32, 38)))[0], expected)


def test_points_and_open_lines_are_skipped_and_an_roi_without_contours_is_empty(scan, tmp_path):
    rois = {
        "GTV": [(3, square(4, 4, 5)), (3, [(20, 20)], "POINT"), (4, circle(5), "OPEN_PLANAR")],
        "Isocentre": [(3, [(9, 9)], "POINT")],
        "Rückenmark": [],
        "Couch": [(3, square(25, -4, 10))],
    }
    read = files.read_segmentation(scan.rtstruct(tmp_path / "rs", rois))
    assert {each.name: each.mask.count for each in read.segments} == {"GTV": 25, "Rückenmark": 0, "Couch": 100}
    assert read.segments[0].color == (1, 30 / 255, 0)
    assert "Isocentre" in read.notes[0]
    assert scan.mask(read, "GTV")[3, 4:9, 4:9].all()


def test_a_file_without_a_preamble_or_an_extension_is_read(scan, tmp_path):
    path = scan.rtstruct(tmp_path / "RS0001", {"GTV": cylinder(5)})
    count, data = files.read_segmentation(path).segments[0].mask.count, path.read_bytes()
    path.write_bytes(data[144 + int.from_bytes(data[140:144], "little") :])
    assert files.read_segmentation(path).segments[0].mask.count == count


@pytest.mark.parametrize(
    ("odd", "cause"),
    [
        (Scan(depths=[0, 2.5, 5, 7.5, 10, 15, 20, 25]), "uneven slice spacing, from 2.5 to 5 mm"),
        (Scan(tilt=np.tan(np.radians(12))), "gantry tilt of 12.0 degrees"),
        (Scan(depths=[0, 0, 2.5, 2.5, 5, 5, 7.5, 7.5]), "several images at one position"),
    ],
)
def test_a_series_that_is_no_even_stack_is_refused_by_name(tmp_path, odd, cause):
    folder, path = odd.write(tmp_path / "ct"), odd.rtstruct(tmp_path / "rs.dcm", {"GTV": cylinder(5)})
    for read in (lambda: files.read_grid(folder), lambda: files.read_segmentation(path)):
        with pytest.raises(ShapeOddsError, match=cause):
            read()


def test_rounded_positions_copies_localizers_and_other_files_leave_a_series_as_it_is(tmp_path):
    scan = Scan(depths=np.round(np.arange(8) * 0.625, 1).tolist())
    folder = scan.write(tmp_path / "ct")
    shutil.copy(folder / "CT.1.dcm", folder / "copy.dcm")
    scout = {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"], "ImageOrientationPatient": list(SAGITTAL)}
    edit(shutil.copy(folder / "CT.1.dcm", folder / "scout.dcm"), lambda each: each.update(scout))
    scan.rtstruct(folder / "rs.dcm", {"GTV": cylinder(5)})
    (folder / "notes.txt").write_text("Exported on Monday")
    assert files.read_grid(folder).shape == scan.shape
    assert files.read_grid(folder).spacing[0] == pytest.approx(0.625, abs=0.01)


def test_of_several_series_one_is_chosen_by_any_of_its_slices(scan, tmp_path):
    Scan(shape=(3, 10, 10)).write(tmp_path / "ct", "PT.{}.dcm")
    with pytest.raises(ShapeOddsError, match=r"holds 2 series .*8 slices.*3 slices"):
        files.read_grid(tmp_path / "ct")
    assert files.read_grid(tmp_path / "ct/PT.1.dcm").shape == (3, 10, 10)


def test_a_compressed_series_has_the_same_voxels(scan, tmp_path):
    for path in (tmp_path / "ct").iterdir():
        (image := pydicom.dcmread(path)).compress(uid.RLELossless)
        image.save_as(path)
    assert np.array_equal(files.read_volume(tmp_path / "ct").values, scan.values() - 1024)


def test_another_frame_of_reference_is_refused_by_name_without_a_word_on_the_patient(scan, tmp_path):
    (other := Scan()).write(tmp_path / "other")
    paths = [each.rtstruct(tmp_path / f"{n}.dcm", {"GTV": cylinder(5)}) for n, each in enumerate([scan, other])]
    for reference in (None, tmp_path / "ct"):
        with pytest.raises(ShapeOddsError, match=r"frames? of reference") as error:
            files.consensus(paths, reference=reference)
        assert IDENTIFIER not in str(error.value)
        assert other.frame not in str(error.value)


def test_contours_are_filled_on_their_own_series_and_not_striped_on_a_thinner_one(scan, tmp_path):
    thin = replace(scan, shape=(16, 30, 36), spacing=(1.25, 0.9, 0.7), series=uid.generate_uid())
    grid = files.read_grid(thin.write(tmp_path / "thin"))
    read = files.read_segmentation(scan.rtstruct(tmp_path / "rs.dcm", {"GTV": cylinder(5)}), reference=grid)
    assert read.grid.spacing[0] == pytest.approx(2.5)


def test_contours_without_their_series_or_off_its_slices_are_refused(tmp_path):
    path = (scan := Scan()).rtstruct(tmp_path / "a/b/c/rs.dcm", {"GTV": cylinder(5)})
    with pytest.raises(ShapeOddsError, match="need the series that they were drawn on"):
        files.read_segmentation(path)
    grid = files.read_grid(replace(scan, depths=[1.2 + 2.5 * k for k in range(8)]).write(tmp_path / "ct"))
    with pytest.raises(ShapeOddsError, match="do not lie on the slices of the reference"):
        files.read_segmentation(path, reference=grid)
    with pytest.raises(ShapeOddsError, match="is a slice of a scan"):
        files.read_segmentation(tmp_path / "ct/CT.1.dcm")


def made_seg(scan, folder, kind, values, **options):
    highdicom = pytest.importorskip("highdicom")
    images = sorted(
        map(pydicom.dcmread, folder.iterdir()),
        key=lambda each: [*map(scan.instance, range(8))].index(each.SOPInstanceUID),
    )
    descriptions = [
        highdicom.seg.SegmentDescription(
            number,
            name,
            pydicom.sr.Code("123037004", "SCT", "Anatomical Structure"),
            pydicom.sr.Code(code, "SCT", name),
            "MANUAL",
            display_color=highdicom.color.CIELabColor.from_rgb(200, 30, 90),
        )
        for number, (name, code) in enumerate([("Liver", "10200004"), ("Spleen", "78961009")], 1)
    ]
    made = highdicom.seg.Segmentation(
        images, values, kind, descriptions, uid.generate_uid(), 2, uid.generate_uid(), 1, "a", "b", "c", "d", **options
    )
    made.save_as(path := folder.parent / f"{kind}.dcm")
    return path


@pytest.mark.parametrize(
    ("kind", "syntax"),
    [
        ("BINARY", uid.ExplicitVRLittleEndian),
        ("LABELMAP", uid.ExplicitVRLittleEndian),
        ("LABELMAP", uid.RLELossless),
        ("FRACTIONAL", uid.ImplicitVRLittleEndian),
        ("FRACTIONAL", uid.JPEGLSLossless),
    ],
)
def test_each_kind_of_seg_from_highdicom_is_read(tmp_path, kind, syntax):
    # Frames of this size do not end on a byte, and slices 3 and 4 are left out.
    folder = (scan := Scan(shape=(8, 29, 35), orientation=OBLIQUE)).write(tmp_path / "ct")
    masks = np.zeros((*scan.shape, 2), bool)
    masks[1:3, 4:11, 5:20, 0] = masks[5:7, 15:29, 30:35, 1] = True
    values = np.where(masks, 0.6, 0.3 * masks.any(axis=(1, 2), keepdims=True)) if kind == "FRACTIONAL" else masks
    read = files.read_segmentation(made_seg(scan, folder, kind, values, transfer_syntax_uid=syntax))
    assert [each.name for each in read.segments] == ["Liver", "Spleen"]
    assert np.array_equal(np.stack([scan.mask(read, name) for name in ("Liver", "Spleen")], axis=-1), masks)
    assert np.allclose(np.multiply(read.segments[0].color, 255), (200, 30, 90), atol=1)
    assert "~SCT^78961009^Spleen~" in read.segments[1].terminology
    assert read.scan.start[0] < 0 < read.scan.stop[0] - read.grid.shape[0]


@needs_data
@pytest.mark.parametrize(
    ("name", "twins"),
    [
        ("liver", ["liver_seg"]),
        ("partial_overlaps", [f"partial_overlaps-{n}" for n in (1, 2, 3)]),
        ("sparse-labelmap-noppv", ["sparse_labelmap_noppv_seg"]),
        ("sparse-labelmap-ppv5", ["sparse_labelmap_ppv5_seg"]),
    ],
)
def test_the_segs_of_dcmqi_equal_their_nrrd_twins(name, twins):
    read, expected = files.read_segmentation(DATA / f"formats/dcmqi/{name}.dcm"), []
    for twin in (DATA / f"formats/dcmqi/{each}.nrrd" for each in twins):
        values, grid = sitk.GetArrayFromImage(sitk.ReadImage(twin)), files.read_grid(twin)
        assert (read.grid.shape, np.allclose(read.grid.to_world, grid.to_world, atol=1e-4)) == (grid.shape, True)
        padding = 5 if "ppv5" in name else 0
        expected += [(values == value).tobytes() for value in np.unique(values) if value not in (0, padding)]
    found = [resample_mask(each.mask, read.grid, grid).on(grid.box).tobytes() for each in read.segments]
    assert sorted(found) == sorted(expected)


@needs_data
def test_real_structure_sets_have_their_polygons_volumes():
    paths = sorted(DATA.glob("rtstruct/*/*RS*.dcm"))
    assert len(paths) == 5
    for path in paths:
        read, areas = files.read_segmentation(path), []
        for contour in pydicom.dcmread(path).ROIContourSequence[0].ContourSequence:
            x, y, _ = np.reshape(np.array(contour.ContourData, float), (-1, 3)).T
            areas.append(abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2)
        volume = read.segments[0].mask.count * read.grid.voxel_volume
        assert volume == pytest.approx(sum(areas) * read.grid.spacing[0], rel=0.03)


def undefined_lengths(dataset):
    for element in dataset.iterall():
        if element.VR == "SQ":
            element.is_undefined_length = True
            for each in element.value:
                each.is_undefined_length_sequence_item = True


@pytest.fixture(params=["rtstruct", "rtstruct of undefined lengths", "seg", "slice"])
def sample(request, tmp_path):
    """A small file, and a function that reads it and returns its voxels."""
    grid = files.read_grid((scan := Scan(shape=(3, 8, 8))).write(tmp_path / "a/b/ct"))
    path = scan.rtstruct(tmp_path / "a/b/c/rs.dcm", {"GTV": [(1, square(2, 2, 3)), (2, square(2, 2, 4))]})
    if request.param == "slice":
        return tmp_path / "a/b/ct/CT.1.dcm", lambda: files.read_volume(tmp_path / "a/b/ct").values.tobytes()
    if request.param == "seg":
        (path,) = files.write_segmentation(files.read_segmentation(path), path, format="seg", like=tmp_path / "a/b/ct")
    elif request.param != "rtstruct":
        edit(path, undefined_lengths)
    return path, lambda: [each.mask.voxels.tobytes() for each in files.read_segmentation(path, reference=grid).segments]


def test_a_truncated_file_is_refused_by_name_or_has_lost_nothing(sample):
    path, read = sample
    data, whole = path.read_bytes(), read()
    for length in range(133, len(data), 7):
        path.write_bytes(data[:length])
        try:
            assert read() == whole, length
        except ShapeOddsError as error:
            assert path.name in str(error)


def test_a_mutated_file_is_read_or_refused_and_nothing_else(sample):
    path, read = sample
    data, rng = path.read_bytes(), np.random.default_rng(0)
    for _ in range(200):
        mutated = np.frombuffer(data, np.uint8).copy()
        count = rng.integers(1, 4)
        mutated[rng.integers(128, len(data), count)] = rng.choice(
            [0, 255, 57, 101, 45, *rng.integers(0, 256, 5)], count
        )
        path.write_bytes(mutated.tobytes())
        dataset._read_header.cache_clear()
        with suppress(ShapeOddsError):
            read()


def test_oversized_files_are_refused_by_name(scan, tmp_path, monkeypatch):
    with pytest.raises(ShapeOddsError, match=r"rs\.dcm lies far outside the scan"):
        drawn(scan, tmp_path, circle(1e6))
    read = files.read_segmentation(scan.rtstruct(tmp_path / "rs.dcm", {"GTV": cylinder(5)}))
    (seg,) = files.write_segmentation(read, tmp_path / "seg.dcm", like=tmp_path / "ct")
    with pytest.raises(ShapeOddsError, match=r"seg\.dcm is too large"):
        files.read_segmentation(edit(seg, lambda each: each.update({"Rows": 65535, "Columns": 65535})))

    monkeypatch.setattr(dataset, "MAX_BYTES", 10**6)
    bomb = item(SOPClassUID=dataset.SEG_CLASS, SOPInstanceUID="1.2")
    bomb.add_new("PixelData", "OB", bytes(2 * 10**6))
    with pytest.raises(ShapeOddsError, match=r"bomb\.dcm is too large"):
        files.read_segmentation(save(bomb, tmp_path / "bomb.dcm", uid.DeflatedExplicitVRLittleEndian))


def test_an_enhanced_image_is_the_series_that_it_was_made_from(scan, tmp_path):
    slices = [pydicom.dcmread(path) for path in sorted((tmp_path / "ct").iterdir())]
    (
        image := scan.common(
            SOPClassUID=uid.EnhancedCTImageStorage, SOPInstanceUID="1.2", SeriesInstanceUID=scan.series
        )
    ).update(slices[0].group_dataset(0x28))
    del image.PixelSpacing, image.RescaleSlope, image.RescaleIntercept
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=list(AXIAL))],
        PixelMeasuresSequence=[item(PixelSpacing=list(scan.spacing[1:]))],
        PixelValueTransformationSequence=[item(RescaleSlope=1, RescaleIntercept=-1024)],
    )
    frames = [item(PlanePositionSequence=[item(ImagePositionPatient=each.ImagePositionPatient)]) for each in slices]
    image.update(
        item(NumberOfFrames=8, SharedFunctionalGroupsSequence=[shared], PerFrameFunctionalGroupsSequence=frames)
    )
    image.add_new("PixelData", "OW", b"".join(each.PixelData for each in slices))
    volume = files.read_volume(save(image, tmp_path / "enhanced/ct.dcm"))
    assert np.array_equal(volume.values, scan.values() - 1024)
    assert np.allclose(volume.grid.to_world, files.read_grid(tmp_path / "ct").to_world)


@pytest.mark.parametrize(("slices", "thickness"), [([1, 2, 3, 7], 5), ([1, 7], 2.5), ([4], 2.5)])
def test_a_seg_that_states_no_spacing_takes_it_from_its_frames_or_their_thickness(scan, tmp_path, slices, thickness):
    read = files.read_segmentation(scan.rtstruct(tmp_path / "rs.dcm", {"GTV": cylinder(5, slices=slices)}))
    (path,) = files.write_segmentation(read, tmp_path / "seg.dcm", like=tmp_path / "ct")

    def without_spacing(dataset):
        (measures,) = dataset.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence
        del measures.SpacingBetweenSlices
        measures.SliceThickness = thickness

    assert np.array_equal(scan.mask(files.read_segmentation(edit(path, without_spacing))), scan.mask(read))


def test_a_repeated_contour_is_no_hole_but_a_thin_wall_is_and_two_halves_are_whole(tmp_path):
    scan, half = Scan(), np.array([(4.6, 4.7), (4.6, 19.7), (19.6, 4.7)])
    rois = {
        "once": [circle(9)],
        "again": [circle(9), circle(9, points=61) + 0.01],
        "wall": [circle(9), circle(8.7)],
        "halves": [half, (24.2, 24.4) - half],
    }
    path = scan.rtstruct(tmp_path / "rs.dcm", {name: [(3, each) for each in own] for name, own in rois.items()})
    read = files.read_segmentation(path, reference=files.read_grid(scan.write(tmp_path / "ct")))
    once, again, wall, halves = (each.mask.count for each in read.segments)
    assert (again, wall, halves) == (pytest.approx(once, abs=2), pytest.approx(17, abs=6), 225)


def test_a_single_frame_of_overlapping_slices_is_as_thick_as_their_spacing(tmp_path):
    def unstated(seg):
        measures = seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
        measures.SliceThickness = 5
        del measures.SpacingBetweenSlices

    ct = (scan := Scan()).write(tmp_path / "near/ct")
    drawn = files.read_segmentation(scan.rtstruct(tmp_path / "near/rs.dcm", {"GTV": cylinder(5, slices=[3])}))
    for path, reference in ("near/seg.dcm", None), ("a/b/c/seg.dcm", drawn.grid):
        edit(files.write_segmentation(drawn, tmp_path / path, like=ct)[0], unstated)
        assert files.read_segmentation(tmp_path / path, reference=reference).grid.spacing == pytest.approx(scan.spacing)


def test_a_set_that_an_anonymiser_stripped_is_read_and_an_open_contour_among_closed_ones_is_named(tmp_path):
    def strip(dataset):
        del dataset.StructureSetROISequence[0].ReferencedFrameOfReferenceUID
        dataset.ReferencedFrameOfReferenceSequence[0].RTReferencedStudySequence[0].RTReferencedSeriesSequence[0].clear()

    ct = (scan := Scan()).write(tmp_path / "ct")
    kinds = enumerate(["CLOSED_PLANAR", "INTERPOLATED_PLANAR", "OPEN_PLANAR"])
    path = edit(scan.rtstruct(tmp_path / "rs.dcm", {"GTV": [(k, square(5, 5, 4), kind) for k, kind in kinds]}), strip)
    for reference in None, files.read_grid(ct):
        read = files.read_segmentation(path, reference=reference)
        assert (read.segments[0].mask.count, read.notes) == (32, ['rs: left out the points or open lines of "GTV".'])
