"""Results come back as they went in. Other libraries write the raters and read the consensus."""

import json
from dataclasses import replace

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from PIL import Image
from scipy.spatial.transform import Rotation

from shapeodds import ShapeOddsError, files
from shapeodds.files.export import write_like
from shapeodds.inputs import Grid, Mask, Segment, Segmentation, Units, resample_mask, shared
from shapeodds.samples import lidc
from Testing.tests.cohort.studies import APART, QUICK, blob, save, study

PALETTE = [0, 0, 0, 128, 0, 0, 0, 128, 0, 128, 128, 0, 0, 0, 128, 128, 0, 128, 0, 128, 128, 9, 9, 200]


def labels(bias=0.0):
    return (2 * blob((8, 8), 4.2 + bias) + 7 * blob((20, 18), 5.2 + bias)).astype(np.uint8)


def fuse(folder, ending, write, **options):
    """Return the path of the consensus of three raters, of whom the second drew about what it should be."""
    paths = [folder / f"{name}{ending}" for name in "abc"]
    for path, bias in zip(paths, (-0.5, 0, 0.5), strict=True):
        write(path, labels(bias))
    result = files.consensus(paths, folder / "out", smoothness=0.1, **options)
    return folder / "out" / next(iter(result.facts["exports"]))


def assert_alike(found, expected):
    assert found.shape == expected.shape
    assert set(np.unique(found)) == set(np.unique(expected))
    assert np.mean(found != expected) < 0.02


@pytest.mark.parametrize("ending", [".nii.gz", ".nii", ".nrrd", ".mha", ".gipl", ".vtk"])
@pytest.mark.parametrize("planar", [False, True])
def test_a_label_map_comes_back_in_its_format_on_its_grid_with_its_values(tmp_path, ending, planar):
    def write(path, values):
        image = sitk.GetImageFromArray((values[2] if planar else values).astype(np.int16))
        image.SetSpacing((0.7, 0.9, 2.5)[: image.GetDimension()])
        image.SetOrigin((4, -30, 12)[: image.GetDimension()])
        if not planar and ending not in (".gipl", ".vtk"):
            image.SetDirection(Rotation.from_euler("xyz", [0.3, 2, -1]).as_matrix().ravel())
        sitk.WriteImage(image, path)

    path = fuse(tmp_path, ending, write)
    found, expected = sitk.ReadImage(path), sitk.ReadImage(tmp_path / f"b{ending}")
    assert path.name == f"consensus{ending}"
    assert found.IsSameImageGeometryAs(expected)
    assert_alike(sitk.GetArrayFromImage(found), sitk.GetArrayFromImage(expected))


@pytest.mark.parametrize(
    ("kind", "ending"),
    [("Nifti1Image", ".nii.gz"), ("Nifti2Image", ".nii"), ("Nifti1Pair", ".hdr"), ("MGHImage", ".mgz")],
)
def test_nibabel_finds_the_raters_own_affine(tmp_path, kind, ending):
    affine = np.array([[0, 0, -2.5, 3], [0.7, 0, 0, -8], [0, -0.9, 0, 40], [0, 0, 0, 1]])
    path = fuse(
        tmp_path, ending, lambda path, values: getattr(nibabel, kind)(np.float32(values), affine).to_filename(path)
    )
    assert np.array_equal(nibabel.load(path).affine, nibabel.load(tmp_path / f"b{ending}").affine)
    assert_alike(nibabel.load(path).get_fdata(), labels())


def test_names_in_a_nifti_header_come_back(tmp_path):
    def write(path, values):
        image = nibabel.Nifti1Image(values, np.eye(4))
        table = b'<LabelTable><Label Key="2">liver</Label><Label Key="7">spleen</Label></LabelTable>'
        image.header.extensions.append(nibabel.nifti1.Nifti1Extension(0, table))
        image.to_filename(path)

    read = files.read_segmentation(fuse(tmp_path, ".nii.gz", write))
    assert [(each.name, each.label) for each in read.segments] == [("liver", 2), ("spleen", 7)]


def with_palette(values):
    (image := Image.fromarray(values)).putpalette(PALETTE)
    return image


def colored(values, ground):
    return Image.fromarray(np.array([ground, ground, (255, 0, 0, 255), *[(0, 0, 255, 255)] * 5], np.uint8)[values])


PICTURES = {
    "class indices": Image.fromarray,
    "16 bits": lambda values: Image.fromarray(values.astype(np.uint16) * 300),
    "0 and 1": lambda values: Image.fromarray(np.uint8(values > 0)),
    "white on black": lambda values: Image.fromarray(np.uint8(values > 0) * 255),
    "black on white": lambda values: Image.fromarray(np.uint8(values == 0) * 255),
    "palette": with_palette,
    "colours on black": lambda values: colored(values, (0, 0, 0, 255)).convert("RGB"),
    "colours on white": lambda values: colored(values, (255, 255, 255, 255)).convert("RGB"),
    "colours on nothing": lambda values: colored(values, (0, 0, 0, 0)),
}


@pytest.mark.parametrize(
    ("style", "ending"),
    [
        *((style, ending) for style in PICTURES for ending in (".png", ".tif")),
        ("palette", ".bmp"),
        ("black on white", ".bmp"),
    ],
)
def test_a_picture_comes_back_with_its_mode_and_its_tones(tmp_path, style, ending):
    path = fuse(tmp_path, ending, lambda path, values: PICTURES[style](values[2]).save(path))
    with Image.open(path) as found, Image.open(tmp_path / f"b{ending}") as expected:
        assert (path.name, found.mode) == (f"consensus{ending}", expected.mode)
        assert_alike(np.asarray(found), np.asarray(expected))
        assert (found.getpalette() or [])[:24] == (expected.getpalette() or [])[:24]


@pytest.mark.parametrize(("style", "ending", "back"), [("palette", ".gif", ".gif"), ("black on white", ".jpg", ".png")])
def test_a_gif_keeps_its_colours_and_a_jpeg_becomes_a_png(tmp_path, style, ending, back):
    path = fuse(tmp_path, ending, lambda path, values: PICTURES[style](values[2]).save(path, quality=90))
    with Image.open(path) as found:
        assert path.suffix == back
        assert_alike(np.asarray(found.convert("RGB")), np.asarray(PICTURES[style](labels()[2]).convert("RGB")))


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "resolution": (2, 2), "metadata": {"axes": "ZYX", "unit": "um", "spacing": 1.5}},
        {"ome": True, "metadata": {"axes": "ZYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 1.5}},
    ],
)
def test_a_calibrated_stack_keeps_its_calibration(tmp_path, options):
    paths = [tmp_path / "a.tif", tmp_path / "b.tif"]
    for path in paths:
        tifffile.imwrite(path, labels(), **options)
    files.consensus(paths, tmp_path / "out")
    assert np.array_equal(tifffile.imread(tmp_path / "out/consensus.tif"), labels())
    assert files.read_grid(tmp_path / "out/consensus.tif").spacing == pytest.approx((1.5e-3, 5e-4, 5e-4))


@pytest.mark.parametrize("ending", [".stl", ".ply", ".obj", ".vtk"])
def test_meshes_give_a_mesh_of_the_same_voxels(tmp_path, ending):
    vtk = pytest.importorskip("vtk")
    writer = {
        ".stl": vtk.vtkSTLWriter,
        ".ply": vtk.vtkPLYWriter,
        ".obj": vtk.vtkOBJWriter,
        ".vtk": vtk.vtkPolyDataWriter,
    }[ending]()
    for radius in (5, 6):
        (sphere := vtk.vtkSphereSource()).SetRadius(radius)
        sphere.SetCenter(10, -20, 5)
        writer.SetInputConnection(sphere.GetOutputPort())
        writer.SetFileName(str(tmp_path / f"{radius}{ending}"))
        writer.Write()
    (consensus,) = files.consensus(
        files.list_images(tmp_path), tmp_path / "out", pixel_size=0.5, smoothness=1
    ).segmentations
    read = files.read_segmentation(tmp_path / f"out/consensus{ending}", reference=consensus.grid)
    mask, expected = resample_mask(read.segments[0].mask, read.grid, consensus.grid), consensus.segments[0].mask
    assert shared(mask, expected) == mask.count == expected.count
    # A mesh keeps the numbers of a scan in microns.
    microns = replace(consensus, grid=consensus.grid.with_units(Units((1e-3, 1e-3, 1e-3))))
    (again,) = write_like(microns, tmp_path / f"5{ending}", tmp_path, "again")
    assert files.read_segmentation(again, reference=microns.grid).segments[0].mask.count == expected.count


@pytest.mark.parametrize("ending", [".nii.gz", ".mha", ".nrrd"])
def test_raters_without_a_unit_get_their_consensus_in_place_beside_a_scan_in_microns(tmp_path, ending):
    paths, volume = [tmp_path / f"{name}{ending}" for name in "ab"], labels()
    for path in paths:
        sitk.WriteImage(sitk.GetImageFromArray(volume), path)
    metadata = {"axes": "ZYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 2}
    tifffile.imwrite(scan := tmp_path / "scan.ome.tif", volume, metadata=metadata, photometric="minisblack")
    result = files.consensus(paths, tmp_path / "out", reference=scan, smoothness=1e-14, soft_labels=True)
    assert np.array_equal(sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / f"out/consensus{ending}")), volume)
    soft = nibabel.load(tmp_path / "out/soft-labels.nii.gz").get_fdata().T
    assert np.mean(np.take([0, 2, 7], soft.argmax(axis=0)) == volume) > 0.95
    assert not any("resampled" in note for note in result.notes)


def test_a_note_says_when_the_label_map_is_coarser_than_the_consensus(tmp_path):
    for name, step in ("a.nii", 2), ("b.nii", 2), ("c.mha", 1):
        (image := sitk.GetImageFromArray(labels()[:, ::step, ::step].copy())).SetSpacing((step, step, 1))
        sitk.WriteImage(image, tmp_path / name)
    result = files.consensus(files.list_images(tmp_path), tmp_path / "out", smoothness=1)
    assert any(note.startswith("consensus.nii was resampled") for note in result.notes)


def test_raters_who_each_cropped_their_file_lose_nothing_of_the_consensus(tmp_path):
    crops = [(slice(None), slice(0, 17)), (slice(None), slice(10, None))]
    paths = [
        save(tmp_path / f"{n}.nii.gz", blob(radius=8)[crop], (5, 6 + crop[1].start, 7)) for n, crop in enumerate(crops)
    ]
    result = files.consensus(paths, tmp_path / "out", smoothness=1, threshold=0.3)
    assert (
        nibabel.load(tmp_path / "out/consensus.nii.gz").get_fdata().sum()
        == result.segmentations[0].segments[0].mask.count
    )


@pytest.mark.parametrize("seed", range(6))
def test_a_new_nifti_file_has_one_place_for_itk_and_nibabel(tmp_path, seed):
    rng, to_world = np.random.default_rng(seed), np.eye(4)
    rotation = Rotation.random(random_state=seed).as_matrix() if seed > 1 else np.diag([-1, -1, 1])
    to_world[:3] = np.column_stack([rotation * [2.5, 0.9, 0.7 * (-1) ** seed], rng.normal(0, 50, 3)])
    written = Segmentation("x", Grid(blob().shape, to_world), [Segment("a", Mask.of(blob()), label=300)])
    image = nibabel.load(files.write_segmentation(written, tmp_path / "x.nii.gz")[0])
    assert np.allclose([image.get_qform(), image.get_sform()], to_world[:, [2, 1, 0, 3]], atol=1e-3)
    assert np.array_equal(sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "x.nii.gz")), blob() * 300)


def test_segments_that_overlap_get_a_file_each_and_a_wrong_name_is_refused(tmp_path):
    segments = [Segment("organ", Mask.of(blob(radius=8))), Segment("../tumour", Mask.of(blob(radius=3)))]
    written = Segmentation("x", Grid(blob().shape, np.eye(4)), segments)
    paths = files.write_segmentation(written, tmp_path / "x.mha")
    assert [path.name for path in paths] == ["x-organ.mha", "x-__tumour.mha"]
    assert [files.read_segmentation(path).segments[0].mask.count for path in paths] == [
        each.mask.count for each in segments
    ]
    for name, options, cause in [
        ("x.doc", {}, "not a name for"),
        ("x.nii", {"format": "seg"}, "not a name for"),
        ("x.png", {}, "cannot hold 5 slices"),
        ("x.dcm", {}, "DICOM series"),
    ]:
        with pytest.raises(ShapeOddsError, match=cause):
            files.write_segmentation(written, tmp_path / name, **options)
    assert sorted(tmp_path.iterdir()) == sorted(paths)


def test_segmentations_of_slicer_give_other_formats_only_on_request(tmp_path):
    paths = lidc.nodules()["LIDC-IDRI-0015"]
    assert "exports" not in files.consensus(paths, tmp_path, smoothness=1).facts
    result = files.consensus(paths, tmp_path, smoothness=1, formats=["nifti", "tiff"], write_methods="staple")
    assert files.read_summary(tmp_path)["facts"]["exports"]["consensus-staple.tif"] == {"nodule": 1}
    for name in ("consensus.nii.gz", "consensus.tif"):
        read = files.read_segmentation(tmp_path / name)
        assert read.segments[0].mask.count * read.grid.voxel_volume == pytest.approx(
            result.table("structures")["consensus_volume"][0]
        )


def test_soft_labels_are_the_maps_stacked_and_sum_to_one(tmp_path):
    path = fuse(tmp_path, ".nii.gz", save, soft_labels=True)
    stack = nibabel.load(path.with_name("soft-labels.nii.gz"))
    assert np.array_equal(stack.affine, nibabel.load(path).affine)
    assert np.allclose(stack.get_fdata().sum(axis=-1), 1, atol=1e-6)
    expected = sitk.GetArrayFromImage(sitk.ReadImage(path.with_name("probability-label_7.nrrd")))
    assert np.allclose(stack.get_fdata()[..., 2].T, expected, atol=1e-3)

    path = fuse(tmp_path, ".png", lambda path, values: Image.fromarray(values[2]).save(path), soft_labels=True)
    assert_alike(np.array([0, 2, 7])[np.load(path.with_name("soft-labels.npy")).argmax(axis=0)], labels()[2])


def test_a_cohort_with_a_file_for_each_structure_comes_back_so_and_as_one_data_set(tmp_path):
    source = study(tmp_path / "in", "{case}/{rater}/{structure}.nii.gz", structures=APART)
    for case in ("case0", "case1"):
        save(source / case / "scan.nrrd", np.arange(blob().size).reshape(blob().shape) % 200)
    result = files.cohort(source, tmp_path / "out", nnunet=True, reference="scan.*", **QUICK)
    dataset = tmp_path / "out" / result.facts["nnunet"]["folder"]
    assert json.loads((dataset / "dataset.json").read_text()) == {
        "channel_names": {"0": "image"},
        "labels": {"background": 0, "liver": 1, "spleen": 2},
        "numTraining": 2,
        "file_ending": ".nii.gz",
    }
    for case in ("case0", "case1"):
        label, image = (
            sitk.ReadImage(dataset / name) for name in (f"labelsTr/{case}.nii.gz", f"imagesTr/{case}_0000.nii.gz")
        )
        assert label.IsSameImageGeometryAs(image)
        assert label.IsSameImageGeometryAs(sitk.ReadImage(source / case / "scan.nrrd"))
        assert np.array_equal(sitk.GetArrayFromImage(image).ravel(), np.arange(blob().size) % 200)
        spleen = sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / f"out/cases/{case}/consensus-spleen.nii.gz"))
        assert np.array_equal(sitk.GetArrayFromImage(label) == 2, spleen > 0)
    assert files.cohort(source, tmp_path / "out", reference="scan.*", **QUICK).facts["reused"] == 2
    assert not (tmp_path / "out/nnunet").exists()


def test_a_data_set_of_pictures_has_consecutive_values_even_where_a_case_lacks_a_class(tmp_path):
    for case, kept in [("a b", (2, 7)), ("c", (7,))]:
        (tmp_path / "in" / case).mkdir(parents=True)
        Image.new("RGB", (28, 28), (200, 10, 90)).save(tmp_path / "in" / case / "photo.jpg")
        for rater in "xy":
            with_palette(labels()[2] * np.isin(labels()[2], kept)).save(tmp_path / "in" / case / f"{rater}.png")
    files.cohort(tmp_path / "in", tmp_path / "out", nnunet=True, reference="photo.jpg", **QUICK)
    dataset = tmp_path / "out/nnunet/Dataset001_Consensus"
    assert len(json.loads((dataset / "dataset.json").read_text())["channel_names"]) == 3
    assert [np.unique(Image.open(dataset / f"labelsTr/{case}.png")).tolist() for case in ("a_b", "c")] == [
        [0, 1, 2],
        [0, 2],
    ]
    assert np.asarray(Image.open(dataset / "imagesTr/c_0000.png")).shape == (28, 28, 3)


def test_label_maps_give_one_label_map_even_at_a_threshold_that_makes_structures_overlap(tmp_path):
    columns = np.arange(28)
    paths = [save(tmp_path / f"{n}.nii.gz", blob(radius=9) * np.where(columns < n, 2, 7)) for n in (11, 13, 15)]
    result = files.consensus(paths, tmp_path / "out", smoothness=0.1, threshold=0.2)
    assert shared(*(each.mask for each in result.segmentations[0].segments)) > 0
    assert result.facts["exports"] == {"consensus.nii.gz": {"label_2": 2, "label_7": 7}}
    row = sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "out/consensus.nii.gz"))[2, 13]
    assert row[10:16].tolist() == [2, 2, 2, 7, 7, 7]
