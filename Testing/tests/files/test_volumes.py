import bz2
import gzip
import io
import re
import struct
import tempfile
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from shapeodds import ShapeOddsError, files
from shapeodds.files import formats
from shapeodds.files.formats import compression
from shapeodds.inputs import Box, geometry_string, reframe
from Testing.tests.files.helpers import nifti, patched, save
from Testing.tests.inputs.helpers import (
    SHAPE,
    angles,
    assert_same_place,
    ball,
    code,
    grid,
    layouts,
    lopsided,
    quick,
    restored,
    spacings,
)

FORMATS = [".nrrd", ".nhdr", ".nii", ".nii.gz", ".mha", ".mhd"]


@pytest.fixture(autouse=True, scope="module")
def several_slabs():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(formats, "SLAB_BYTES", 1000)
        yield


def assert_reads_clean(path, where=None):
    segmentation = files.read_segmentation(path)
    [segment] = segmentation.segments
    assert_same_place(segment.mask, segmentation.grid, lopsided(), where or grid())


def assert_refused(path, cause):
    with pytest.raises(ShapeOddsError, match=f"{re.escape(path.name)}.*{cause}"):
        files.read_segmentation(path)


def by_hand(path, header, data):
    path.write_bytes(b"NRRD0004\n" + "".join(f"{line}\n" for line in header).encode() + b"\n" + data)
    return path


RAS_HEADER = [
    "dimension: 3",
    "sizes: 20 16 12",
    "space: right-anterior-superior",
    "space directions: (0.8,0,0) (0, 0.8, 0) (0,0,2)",
    "space origin: (-31.7,12.3,140.1)",
]


@pytest.mark.parametrize("suffix", FORMATS)
@quick
@given(layouts, spacings, angles, st.sampled_from(["u1", "i2", "u4", "i8", "f4", "f8"]), st.booleans())
def test_any_format_type_and_geometry_puts_voxels_in_place(suffix, layout, spacing, degrees, dtype, compress):
    where = grid(spacing=spacing, degrees=degrees)
    array, stored = restored(lopsided().astype(dtype) * 255, where, layout)
    with tempfile.TemporaryDirectory() as folder:
        path = save(Path(folder) / f"mask{suffix}", array, stored, compress=compress)
        assert_reads_clean(path, where)
        np.testing.assert_array_equal(files.read_volume(path).values, array)


@quick
@given(layouts, angles, st.sampled_from([nibabel.Nifti1Image, nibabel.Nifti2Image]), st.sampled_from(["q", "s", "qs"]))
def test_either_nifti_transform_places_the_voxels(layout, degrees, kind, forms):
    where = grid(degrees=degrees)
    image = nifti(*restored(lopsided(), where, layout), kind)
    affine = image.affine.copy()
    image.header.set_qform(affine, code=int("q" in forms))
    image.header.set_sform(affine, code=int("s" in forms))
    with tempfile.TemporaryDirectory() as folder:
        kind(image.dataobj, None, image.header).to_filename(path := Path(folder) / "mask.nii")
        assert_reads_clean(path, where)


@pytest.mark.parametrize("name", ["Dr Müller é.NRRD", "肝 臓.NII.GZ", "a.b.Nii.gz", "x.MHA"])
def test_extensions_in_any_case_and_any_letters_in_paths(tmp_path, name):
    (tmp_path / "étude 1").mkdir()
    plain = save(tmp_path / f"plain{name[len(files.stem(name)) :].lower()}", lopsided())
    assert_reads_clean(plain.rename(tmp_path / "étude 1" / name))


@pytest.mark.parametrize(
    ("encoding", "encode"),
    [
        ("raw", lambda array: array.tobytes()),
        ("gz", lambda array: gzip.compress(array[:5].tobytes()) + gzip.compress(array[5:].tobytes())),
        ("bzip2", lambda array: bz2.compress(array.tobytes())),
        ("ASCII", lambda array: " ".join(map(str, array.ravel())).encode()),
    ],
)
def test_nrrd_in_ras_big_endian_and_any_encoding(tmp_path, encoding, encode):
    header = [*RAS_HEADER, "type: int16", "endian: big", f"encoding: {encoding}"]
    assert_reads_clean(by_hand(tmp_path / "a.nrrd", header, encode(lopsided().astype(">i2"))))


def test_nifti_scaled_big_endian_in_metres_with_a_trailing_axis(tmp_path):
    header = nibabel.Nifti1Header(endianness=">")
    header.set_xyzt_units("meter")
    header.set_data_dtype(np.int16)
    affine = np.diag([1e-3, 1e-3, 1e-3, 1]) @ nifti(lopsided()).affine
    nibabel.Nifti1Image(lopsided().T[..., None].astype(float), affine, header).to_filename(tmp_path / "a.nii.gz")
    assert nibabel.load(tmp_path / "a.nii.gz").dataobj.slope != 1
    assert_reads_clean(tmp_path / "a.nii.gz")


@pytest.mark.parametrize("suffix", [".nrrd", ".nii.gz", ".mha"])
def test_a_2d_file_is_one_slice(tmp_path, suffix):
    image = sitk.GetImageFromArray(lopsided()[6])
    image.SetSpacing((0.5, 0.25))
    image.SetOrigin((3, 4))
    sitk.WriteImage(image, str(tmp_path / f"a{suffix}"))
    volume = files.read_volume(tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(volume.values, lopsided()[6:7])
    np.testing.assert_allclose(volume.grid.world([0, 4, 2]), [-4, -5, 0])


def test_segments_are_read_from_shared_and_overlapping_layers(tmp_path):
    fields = {"Segmentation_ConversionParameters": f"A|1|x&Reference image geometry|{geometry_string(grid())}|y&"}
    for index, (name, layer, label) in enumerate([("Lobe é", 0, 5), ("Liver", 1, 1), ("Empty", 0, 1)]):
        entry = {"ID": index, "Name": name, "Layer": layer, "LabelValue": label, "Color": "1 0.5 0"}
        fields |= {f"Segment{index}_{key}": value for key, value in entry.items()}
    fields["Segment1_Tags"] = f"Segmentation.Status:done|TerminologyEntry:{code('10200004')}|"
    crop = Box((1, 2, 3), (11, 15, 18))
    layers = np.stack([lopsided() * 5, ball()], axis=-1)[crop.within(grid().box)]
    read = files.read_segmentation(save(tmp_path / "a.seg.nrrd", layers, grid().part(crop), fields=fields))
    assert (read.name, [each.name for each in read.segments]) == ("a", ["Lobe é", "Liver", "Empty"])
    for segment, expected in zip(read.segments, (lopsided(), ball(), 0 * ball()), strict=True):
        assert_same_place(segment.mask, read.grid, expected, grid())
    assert (read.segments[1].terminology, read.segments[1].color) == (code("10200004"), (1, 0.5, 0))
    assert read.scan == grid().box.shifted((-1, -2, -3))


def test_before_slicer_4_11_each_segment_has_its_own_layer(tmp_path):
    fields = {"Segment0_ID": "a", "Segment0_Name": "A", "Segment1_ID": "b", "Segment1_Name": "B"}
    read = files.read_segmentation(save(tmp_path / "a.seg.nrrd", np.stack([ball(), lopsided()], -1), fields=fields))
    assert [(each.name, each.mask.count) for each in read.segments] == [("A", ball().sum()), ("B", lopsided().sum())]


@pytest.mark.parametrize("suffix", [".nrrd", ".nii", ".nii.gz", ".mha"])
@pytest.mark.parametrize("compress", [False, True])
def test_a_file_cut_anywhere_is_refused(tmp_path, suffix, compress):
    path = save(tmp_path / f"a{suffix}", lopsided(), compress=compress)
    whole = path.read_bytes()
    for length in [*range(0, len(whole), len(whole) // 60), len(whole) - 1]:
        path.write_bytes(whole[:length])
        assert_refused(path, "truncated or corrupt")


@pytest.mark.parametrize("suffix", [".nrrd", ".nii.gz", ".mha"])
def test_a_damaged_byte_of_compressed_voxels_never_gives_another_mask(tmp_path, suffix):
    noise = (np.random.default_rng(0).random(SHAPE) < 0.3).astype(np.uint8)
    path = save(tmp_path / f"a{suffix}", noise)
    whole = path.read_bytes()
    for place in range(len(whole) - 500, len(whole) - 20, 9):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        assert_refused(path, "truncated or corrupt")


def test_a_header_that_understates_the_size_is_refused(tmp_path):
    assert_refused(patched(save(tmp_path / "a.nrrd", ball()), b"sizes: 20", b"sizes: 19"), "more voxels")


@pytest.mark.parametrize(("sizes", "cause"), [(b"90000 90000 90000", "too large"), (b"1200 1200 1200", "too short")])
def test_a_header_that_claims_a_huge_image_is_refused_unread(tmp_path, sizes, cause):
    assert_refused(patched(save(tmp_path / "a.nrrd", ball()), b"20 16 12", sizes), cause)


@pytest.mark.parametrize("suffix", [".nrrd", ".nii.gz", ".mha"])
@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.where(ball(), 1, np.nan), "NaN"),
        (ball() * 0.7, "probability map"),
        (ball().astype(np.int16) * 1040 - 1000, "intensity image"),
        (255 - ball() * 255, "black on white"),
        (np.stack([ball()] * 3, -1), "time series"),
    ],
)
def test_what_is_not_a_mask_is_refused(tmp_path, suffix, array, cause):
    assert_refused(save(tmp_path / f"a{suffix}", array), cause)


@pytest.mark.parametrize("suffix", [".nrrd", ".nii.gz", ".mha"])
def test_a_fourth_axis_is_a_time_series_unless_it_has_one_frame(tmp_path, suffix):
    frame = sitk.ReadImage(str(save(tmp_path / "frame.nrrd", lopsided())))
    sitk.WriteImage(sitk.JoinSeries([frame]), str(tmp_path / f"one{suffix}"))
    sitk.WriteImage(sitk.JoinSeries([frame] * 3), str(tmp_path / f"three{suffix}"))
    assert_reads_clean(tmp_path / f"one{suffix}")
    assert_refused(tmp_path / f"three{suffix}", "time series")


@pytest.mark.parametrize(
    "geometry", [[], ["spacings: 1 0 1"], ["spacings: 1 1 nan"], ["space directions: (1,0,0) (0,1,0) (0,0,0)"]]
)
def test_nrrd_with_zero_or_missing_spacing_is_refused(tmp_path, geometry):
    header = [*RAS_HEADER[:2], "type: uchar", "encoding: raw", *geometry]
    assert_refused(by_hand(tmp_path / "a.nrrd", header, ball().tobytes()), "zero or missing spacing")


def test_nifti_and_metaimage_with_zero_or_missing_spacing_are_refused(tmp_path):
    zeroed = patched(save(tmp_path / "a.nii", ball()), struct.pack("<3f", 0.8, 0.8, 2), struct.pack("<3f", 0.8, 0.8, 0))
    assert_refused(zeroed, "zero or missing spacing")
    assert_refused(patched(save(tmp_path / "a.mha", ball()), b"ElementSpacing", b"Comment"), "zero or missing spacing")


CHANGES = [np.diag([-1, 1, 1, 1]), np.eye(4) + 9 * np.eye(4, k=3), np.eye(4) + np.diag([0, 0.2, 0], k=1)]


def with_stale_qform(path, change, code=2):
    image = nifti(lopsided())
    image.set_qform(image.affine, code=1)
    image.header.set_sform(change @ image.affine, code=code)
    nibabel.Nifti1Image(image.dataobj, None, image.header).to_filename(path)
    return path


@pytest.mark.parametrize("code", [1, 2, 4])
@pytest.mark.parametrize("change", CHANGES)
def test_nifti_transforms_that_disagree_are_read_as_itk_reads_them(tmp_path, change, code):
    path = with_stale_qform(tmp_path / "a.nii", change, code)
    sitk.WriteImage(sitk.ReadImage(path), tmp_path / "a.nrrd")
    assert np.allclose(files.read_grid(path).to_world, files.read_grid(tmp_path / "a.nrrd").to_world, atol=1e-4)
    case = files.read_case([path, with_stale_qform(tmp_path / "b.nii", change, code), tmp_path / "a.nrrd"])
    assert all(np.array_equal(mask.on(case.grid.box), lopsided()) for mask in case.structures[0].masks.values())


@pytest.mark.parametrize("change", CHANGES)
def test_nifti_transforms_that_disagree_are_refused_where_the_choice_matters(tmp_path, change):
    path = with_stale_qform(tmp_path / "a.nii", change)
    nibabel.Nifti1Image(lopsided().T, nibabel.load(path).affine).to_filename(tmp_path / "sform.nii")
    for other in (tmp_path / "sform.nii", with_stale_qform(tmp_path / "b.nii", change @ change @ CHANGES[1])):
        with pytest.raises(ShapeOddsError, match="two geometries that disagree"):
            files.read_case([path, other])


def test_an_sform_that_disagrees_with_the_spacing_is_refused(tmp_path):
    assert_refused(with_stale_qform(tmp_path / "a.nii", np.diag([2, 2, 2, 1]), 1), "two geometries that disagree")


@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
def test_labels_that_nibabel_scaled_are_whole_again_but_probabilities_are_not(tmp_path, dtype):
    labels = np.where(ball(), 1.0, 0) + lopsided()
    nifti(labels).to_filename(tmp_path / "a.nii", dtype=dtype)
    segments = files.read_segmentation(tmp_path / "a.nii").segments
    assert {each.label: each.mask.count for each in segments} == {n: np.sum(labels == n) for n in (1, 2)}
    nifti(labels / 2).to_filename(tmp_path / "b.nii", dtype=dtype)
    assert_refused(tmp_path / "b.nii", "probability map")


def test_other_spellings_in_a_nrrd_header_are_read_as_itk_reads_them(tmp_path):
    common = ["dimension: 3", "sizes: 4 3 2", "type: short", "endian: Big", "encoding: raw"]
    for geometry in (
        ["space: RightAnteriorSuperior", "space directions: (1,0,0) (0,2,0) (0,0,3)", "space origin: (4,5,6)"],
        ["spacings: 1 2 3", "axis mins: 4 5 6"],
        ["spacings: 1 2 3", "axis mins: 4 5 6", "centers: node node node"],
    ):
        path = by_hand(tmp_path / "a.nrrd", common + geometry, np.arange(24, dtype=">i2").tobytes())
        sitk.WriteImage(sitk.ReadImage(path), tmp_path / "b.nrrd")
        ours, theirs = files.read_volume(path), files.read_volume(tmp_path / "b.nrrd")
        assert np.array_equal(ours.values, theirs.values)
        assert np.allclose(ours.grid.to_world, theirs.grid.to_world)


@pytest.mark.parametrize(
    ("name", "content", "advice"),
    [
        ("a.seg.vtm", b"<VTKFile/>", "Load it in Slicer"),
        ("a.vtp", b"<VTKFile/>", "Load it in Slicer"),
        ("old.seg.nrrd", b"NRRD0004\nSegmentation_Extent:=0 1 0 1 0 1\n\n0", "very old.*Load it in Slicer"),
    ],
)
def test_other_formats_say_how_to_come_in_through_slicer(tmp_path, name, content, advice):
    (tmp_path / name).write_bytes(content)
    assert_refused(tmp_path / name, advice)


def test_a_missing_file_or_data_file_is_named(tmp_path):
    assert_refused(tmp_path / "absent.nrrd", "does not exist")
    save(tmp_path / "a.mhd", ball(), compress=False).with_suffix(".raw").unlink()
    assert_refused(tmp_path / "a.mhd", "a.raw")


def test_one_file_twice_is_refused_but_namesakes_and_copies_are_raters(tmp_path):
    paths = [save(tmp_path / name, ball()) for name in ("ann/x/seg.nrrd", "bo/x/seg.nrrd", "c.nrrd", "c.nii.gz")]
    assert list(files.read_case(paths).raters) == ["ann/x/seg", "bo/x/seg", "c.nrrd", "c.nii.gz"]
    with pytest.raises(ShapeOddsError, match="given twice"):
        files.read_case([*paths, tmp_path / "ann" / ".." / "c.nrrd"])


def test_a_folder_lists_only_its_images(tmp_path):
    for name in ("b.NII.GZ", "a.seg.nrrd", "._a.seg.nrrd", "c.mhd", "c.raw", "notes.txt"):
        (tmp_path / name).touch()
    assert [files.stem(path) for path in files.list_images(tmp_path)] == ["a", "b", "c"]


@pytest.mark.parametrize("zipped", [True, False])
@quick
@given(
    st.tuples(*[st.integers(-3, 8)] * 3), st.tuples(*[st.integers(0, 9)] * 3), st.integers(1, 2), st.sampled_from("Bf")
)
def test_volumes_written_in_pieces_are_one_valid_stream(zipped, start, shape, layers, dtype):
    box, whole, file = Box.of(shape).shifted(start), Box.of((6, 7, 8)), io.BytesIO()
    values = np.random.default_rng(0).integers(0, 200, (layers, *shape)).astype(dtype)
    parts = [compression.Part(np.moveaxis(values, 0, -1), box, outside) for outside in (0, 7)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compression, "SLAB_BYTES", 50)
        compression.write_volumes(file, parts, whole, b"head", zipped)
    expected = b"".join(np.moveaxis(reframe(values, box, whole, outside), 0, -1).tobytes() for outside in (0, 7))
    assert (gzip.decompress if zipped else bytes)(file.getvalue()) == b"head" + expected
