"""TIFF, MGZ, ITK's other formats and meshes, against the programs that write them, and every new reader damaged."""

import gzip
import struct

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from PIL import Image

from shapeodds import ShapeOddsError, files
from Testing.tests.files.helpers import nifti, patched, save
from Testing.tests.inputs.helpers import assert_same_place, ball, grid, lopsided

LABELS = lopsided() + 2 * ball((2, 2, 16), 2)


def labels_of(path, **options):
    read = files.read_segmentation(path, **options)
    return sum(each.label * each.mask.on(read.grid.box).astype(int) for each in read.segments)


def assert_placed_as_itk_places(path, tmp_path):
    sitk.WriteImage(sitk.ReadImage(path), tmp_path / "itk.nrrd")
    ours, theirs = files.read_volume(path), files.read_volume(tmp_path / "itk.nrrd")
    np.testing.assert_array_equal(ours.values, theirs.values)
    np.testing.assert_allclose(ours.grid.stored.to_world, theirs.grid.to_world, atol=1e-4)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i8", "u8", "f2", "f4", "f8"])
@pytest.mark.parametrize(
    "options", [{}, {"compression": "lzw"}, {"compression": "zstd", "tile": (16, 16), "bigtiff": True}]
)
def test_a_tiff_stack_of_any_type_and_compression(tmp_path, dtype, options):
    tifffile.imwrite(tmp_path / "a.tif", LABELS.astype(dtype), byteorder=">", **options)
    np.testing.assert_array_equal(labels_of(tmp_path / "a.tif"), LABELS)


def test_pages_that_were_appended_are_slices_and_planes_of_colour_are_not(tmp_path):
    for page in LABELS:
        tifffile.imwrite(tmp_path / "a.tif", page, append=True)
    first, *rest = map(Image.fromarray, LABELS)
    first.save(tmp_path / "b.tif", save_all=True, append_images=rest, compression="tiff_lzw")
    for name in "a.tif", "b.tif":
        np.testing.assert_array_equal(labels_of(tmp_path / name), LABELS)
    tifffile.imwrite(
        tmp_path / "c.tif",
        np.multiply.outer(np.uint8([255, 0, 0]), ball()[6]),
        photometric="rgb",
        planarconfig="separate",
        metadata=None,
    )
    assert [(s.name, s.mask.count) for s in files.read_segmentation(tmp_path / "c.tif").segments] == [
        ("color_ff0000", ball()[6].sum())
    ]


@pytest.mark.parametrize("axes", [(0,), (1,), (3,), (0, 4)])
def test_a_stack_may_have_further_axes_of_length_one(tmp_path, axes):
    tifffile.imwrite(tmp_path / "a.tif", np.expand_dims(LABELS, axes))
    np.testing.assert_array_equal(labels_of(tmp_path / "a.tif"), LABELS)


@pytest.mark.parametrize("slices", [3, 4])
def test_a_short_stack_that_tifffile_stored_as_colours_is_refused_until_it_says_what_it_is(tmp_path, slices):
    path, stack = tmp_path / "a.tif", ball()[3 : 3 + slices].astype(np.uint8)
    by_default = {"photometric": "rgb", "planarconfig": "separate"}
    tifffile.imwrite(path, stack, **by_default)
    with pytest.raises(ShapeOddsError, match=rf"a\.tif.*{slices} planes.*slices or colours"):
        files.read_segmentation(path)
    for options in {"photometric": "minisblack"}, by_default | {"metadata": {"axes": "ZYX"}}:
        tifffile.imwrite(path, stack, **options)
        np.testing.assert_array_equal(labels_of(path), stack)


@pytest.mark.parametrize("axes", ["TYX", "CYX", "ZCYX"])
@pytest.mark.parametrize("kind", ["imagej", "ome"])
def test_channels_and_frames_are_not_slices(tmp_path, axes, kind):
    pixels = LABELS if len(axes) == 3 else np.stack([LABELS] * 2, 1)
    tifffile.imwrite(tmp_path / "a.tif", pixels, metadata={"axes": axes}, **{kind: True})
    with pytest.raises(ShapeOddsError, match=r"a\.tif.*time series"):
        files.read_segmentation(tmp_path / "a.tif")


@pytest.mark.parametrize("suffix", [".mgz", ".mgh"])
@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32, np.float32])
def test_freesurfer_volumes_lie_where_nibabel_puts_them(tmp_path, suffix, dtype):
    where = grid(degrees=(10, 80, -30))
    nifti(lopsided().astype(dtype), where, nibabel.MGHImage).to_filename(tmp_path / f"a{suffix}")
    read = files.read_segmentation(tmp_path / f"a{suffix}")
    assert_same_place(read.segments[0].mask, read.grid, lopsided(), where)


@pytest.mark.parametrize(
    "name", ["a.gipl", "a.gipl.gz", "a.vtk", "a.mnc", "a.mrc", "a.h5", "a.pic", "a.hdr", "a.img", "a.img.gz"]
)
def test_itks_other_formats_are_read_as_itk_reads_them(tmp_path, name):
    assert_placed_as_itk_places(save(tmp_path / name, LABELS), tmp_path)
    np.testing.assert_array_equal(labels_of(tmp_path / name), LABELS)


def test_analyze_is_read_as_itk_reads_it(tmp_path):
    nibabel.AnalyzeImage(LABELS.T, np.diag([-1, 2, 3, 1])).to_filename(tmp_path / "a.hdr")
    assert_placed_as_itk_places(tmp_path / "a.hdr", tmp_path)


@pytest.mark.parametrize("suffix", [".nrrd", ".nii", ".nii.gz", ".mha", ".vtk", ".gipl", ".mrc"])
@pytest.mark.parametrize("name", ["mask", "mask.dat", "mask.png", "mask.nii.gz.bak"])
def test_a_file_is_read_whatever_it_is_named(tmp_path, suffix, name):
    np.testing.assert_array_equal(labels_of(save(tmp_path / f"a{suffix}", LABELS).rename(tmp_path / name)), LABELS)


@pytest.mark.parametrize("name", ["listeria.mhd", "LIST 1.mhd", "50% dose.mhd", "LIST.nhdr", "local.mhd"])
def test_a_data_file_whose_name_looks_like_a_list_or_a_pattern(tmp_path, name):
    header = save(tmp_path / f"a{name[name.index('.') :]}", LABELS, compress=False)
    data = name.partition(".")[0] + ".raw"
    header.with_suffix(".raw").rename(tmp_path / data)
    np.testing.assert_array_equal(labels_of(patched(header, b"a.raw", data.encode())), LABELS)


@pytest.mark.parametrize("codes", [(0, 0), (1, 0), (0, 1), (1, 1), (1, 2)])
@pytest.mark.parametrize("axis", [1, 3])
def test_a_negative_pixdim_is_placed_as_itk_places_it(tmp_path, codes, axis):
    content = bytearray(save(tmp_path / "a.nii", LABELS, grid(degrees=(0, 20, 90))).read_bytes())
    content[252:256], content[79 + 4 * axis] = struct.pack("<2h", *codes), content[79 + 4 * axis] ^ 128
    (tmp_path / "a.nii").write_bytes(content)
    assert_placed_as_itk_places(tmp_path / "a.nii", tmp_path)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("a.mha", b"ElementSpacing", b"Origin = 7 8 9\nElementSpacing"),
        ("a.mha", b"Offset", b"Origin = 7 8 9\nPosition = 1 2 3\nOffset"),
        ("a.mha", b"TransformMatrix", b"Orientation = 0 1 0 1 0 0 0 0 1\nRotation"),
        ("a.mha", b"DimSize =", b"DimSize:"),
        ("a.nii", struct.pack("<5h", 3, 20, 16, 12, 1), struct.pack("<5h", 3, 20, 16, 12, 0)),
        ("a.nii", struct.pack("<5h", 3, 20, 16, 12, 1), struct.pack("<5h", 4, 20, 16, 12, 0)),
    ],
)
def test_odd_headers_are_read_as_itk_reads_them(tmp_path, name, old, new):
    assert_placed_as_itk_places(patched(save(tmp_path / name, LABELS), old, new), tmp_path)


def test_each_axis_of_a_nrrd_has_its_own_centring(tmp_path):
    header = "NRRD0004\ntype: uchar\ndimension: 3\nsizes: 20 16 12\nspacings: 2 4 6\naxis mins: 1 2 3\nencoding: raw\n"
    (tmp_path / "a.nrrd").write_bytes(f"{header}centers: cell node ???\n\n".encode() + LABELS.tobytes())
    assert_placed_as_itk_places(tmp_path / "a.nrrd", tmp_path)


@pytest.mark.parametrize(
    ("name", "tail"),
    [
        ("a.nii", bytes(4096)),
        ("a.nii.gz", b"\n"),
        ("a.nii.gz", gzip.compress(bytes(999), mtime=0)),
        ("a.nrrd", b"\r\n"),
    ],
)
def test_bytes_after_the_voxels_are_ignored(tmp_path, name, tail):
    path = save(tmp_path / name, LABELS)
    path.write_bytes(path.read_bytes() + tail)
    np.testing.assert_array_equal(labels_of(path), LABELS)


NOISE = (np.random.default_rng(0).random((6, 24, 32)) < 0.3).astype(np.uint8)
DISC = ball((12, 16), 9, (24, 32)) * 255
WRITERS = {
    "a.png": lambda path: Image.fromarray(NOISE[0]).save(path),
    "a.gif": lambda path: Image.fromarray(DISC).save(path),
    "a.bmp": lambda path: Image.fromarray(DISC).save(path),
    "a.jpg": lambda path: Image.fromarray(DISC).save(path),
    "plain.tif": lambda path: tifffile.imwrite(path, NOISE, metadata=None),
    "lzw.tif": lambda path: tifffile.imwrite(path, NOISE, compression="lzw", metadata=None),
    "imagej.tif": lambda path: tifffile.imwrite(path, NOISE, imagej=True, metadata={"axes": "ZYX", "unit": "um"}),
    "a.ome.tif": lambda path: tifffile.imwrite(path, NOISE, compression="zlib", metadata={"axes": "ZYX", "UUID": "0"}),
    "a.mgz": lambda path: nifti(NOISE, kind=nibabel.MGHImage).to_filename(path),
    "a.mgh": lambda path: nifti(NOISE, kind=nibabel.MGHImage).to_filename(path),
    **dict.fromkeys(
        ["a.gipl", "a.gipl.gz", "a.vtk", "a.mrc", "a.pic", "a.mnc", "a.h5", "a.hdr"], lambda path: save(path, NOISE)
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_cut_anywhere_is_refused_by_name_or_has_lost_nothing(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    whole, clean = path.read_bytes(), labels_of(path)
    for length in range(0, len(whole), max(1, len(whole) // 40)):
        path.write_bytes(whole[:length])
        try:
            np.testing.assert_array_equal(labels_of(path), clean, err_msg=f"Cut to {length} of {len(whole)} bytes")
        except ShapeOddsError as error:
            assert name in str(error)


def mutations(content, count, seed=0):
    """Yield a file with a few bytes changed, half of the time in its header."""
    random = np.random.default_rng(seed)
    for number in range(count):
        changed = np.frombuffer(content, np.uint8).copy()
        places = random.integers(min(len(content), 400) if number % 2 else len(content), size=random.integers(1, 4))
        changed[places] = random.choice([0, 1, 127, 255, random.integers(256)], len(places))
        yield changed.tobytes()


@pytest.mark.parametrize("name", WRITERS)
def test_a_mutated_file_is_read_or_refused_by_name(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    clean = labels_of(path)
    for content in mutations(path.read_bytes(), 60):
        path.write_bytes(content)
        try:
            read = files.read_segmentation(path)
        except ShapeOddsError as error:
            assert name in str(error)
        else:
            # These formats have checksums.
            if name.endswith((".png", "gz")):
                assert read.segments[0].mask.count == np.count_nonzero(clean)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("a.gif", struct.pack("<2H", 32, 24), b"\xff" * 4),
        ("a.bmp", struct.pack("<2i", 32, 24), struct.pack("<2i", 10**5, 10**5)),
        ("a.jpg", struct.pack(">2H", 24, 32), b"\xff\xf0" * 2),
        ("plain.tif", struct.pack("<2H2I", 256, 4, 1, 32), struct.pack("<2H2I", 256, 4, 1, 2**30)),
        ("a.mgh", struct.pack(">3i", 32, 24, 6), struct.pack(">3i", 9999, 9999, 9999)),
        ("a.gipl", struct.pack(">3H", 32, 24, 6), struct.pack(">3H", 9999, 9999, 9999)),
        ("a.mrc", struct.pack("<3i", 32, 24, 6), struct.pack("<3i", 9999, 9999, 9999)),
        ("a.vtk", b"32 24 6", b"9999 9999 9999"),
    ],
)
def test_a_header_that_claims_too_much_is_refused_unread(tmp_path, name, old, new):
    WRITERS[name](tmp_path / name)
    with pytest.raises(ShapeOddsError, match=f"{name} is too large"):
        files.read_segmentation(patched(tmp_path / name, old, new))
