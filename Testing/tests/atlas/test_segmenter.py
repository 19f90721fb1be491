"""Finding the structures in a whole scan, fusing the atlases there, and knowing how well that went."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from shapeodds import ShapeOddsError, atlas
from shapeodds.atlas import fusion, registration
from shapeodds.atlas.images import Lattice, Raster, blurred
from shapeodds.inputs import Grid, Mask, Segment
from shapeodds.progress import part
from shapeodds.samples import atlases as sample

VOLUMES, LABELS = sample.pilot(10)
NEW, TRUTH = sample.case(0)
DRAWN = TRUTH.segments[0].mask.on(TRUTH.grid.box)[0]


@pytest.fixture(scope="module")
def segmenter():
    return atlas.Segmenter.of(VOLUMES, LABELS)


def scan(values):
    return replace(NEW, grid=Grid((1, *values.shape), NEW.grid.to_world), values=values[None].astype(np.float32))


def dice(result, truth, index=0):
    found = result.segmentations[0].segments[index].mask.on(result.segmentations[0].grid.box)[0]
    return 2 * (found & truth).sum() / (found.sum() + truth.sum())


def among_clutter(values, corner=(90, 25), seed=0):
    """Return a large picture of blobs with the organ's contrast, and with `values` somewhere in it."""
    blobs = ndimage.gaussian_filter(np.random.default_rng(seed).standard_normal((180, 200)), 5)
    whole = np.digitize(blobs, [0, 0.06]) * np.median(NEW.values)
    whole[corner[0] : corner[0] + values.shape[0], corner[1] : corner[1] + values.shape[1]] = values
    return whole


@pytest.mark.parametrize(("degrees", "zoom"), [(0, 1), (90, 1), (-150, 1.15), (40, 0.85)])
def test_the_structure_is_found_in_a_whole_scan_in_any_pose(segmenter, degrees, zoom):
    def posed(values):
        return ndimage.zoom(ndimage.rotate(values, degrees, reshape=False, order=1), zoom, order=1)

    truth = among_clutter(posed(DRAWN * 1.0) - 9) < 0
    truth &= among_clutter(posed(DRAWN * 1.0) - 9) > -8.5
    result = segmenter.segment(scan(among_clutter(posed(NEW.values[0]))))
    assert result.facts["status"] == "ok"
    assert dice(result, truth) > 0.75
    assert result.facts["expected_dice"]["nucleus"] == pytest.approx(dice(result, truth), abs=0.07)


def test_a_scan_with_the_wrong_pixel_size_is_still_found(segmenter):
    result = segmenter.segment(scan(ndimage.zoom(NEW.values[0], 2, order=1)))
    assert dice(result, ndimage.zoom(DRAWN * 1.0, 2, order=1) > 0.5) > 0.8


@pytest.mark.parametrize("axis", [0, 1])
def test_a_mirrored_scan_is_recognised_and_segmented(segmenter, axis):
    result = segmenter.segment(scan(np.flip(NEW.values[0], axis)))
    assert result.table("volumes")["status"] == ["mirrored"]
    assert "mirror image" in result.conclusion
    assert dice(result, np.flip(DRAWN, axis)) > 0.75


def test_left_and_right_of_a_symmetric_anatomy_are_not_swapped():
    def paired(volume, label):
        values, mask = volume.values, label.segments[0].mask.on(label.grid.box)
        grid = Grid((1, values.shape[1], 2 * values.shape[2]), volume.grid.to_world)
        sides = {"left": np.dstack([mask, 0 * mask]), "right": np.dstack([0 * mask, mask[..., ::-1]])}
        drawn = replace(label, grid=grid, scan=None, segments=[Segment(n, Mask.of(m)) for n, m in sides.items()])
        return replace(volume, grid=grid, values=np.dstack([values, values[..., ::-1]])), drawn

    volume, truth = paired(NEW, TRUTH)
    result = atlas.segment(volume, *zip(*map(paired, VOLUMES[:5], LABELS), strict=True))
    assert result.facts["status"] == "ok"
    assert dice(result, truth.segments[0].mask.on(truth.grid.box)[0]) > 0.75


@pytest.mark.parametrize("seed", range(3))
def test_a_scan_without_the_structure_is_marked_in_every_output_or_refused(segmenter, seed):
    try:
        result = segmenter.segment(scan(among_clutter(np.zeros((0, 0)), seed=seed)))
    except ShapeOddsError as error:
        assert "nothing in it looks like them" in str(error)
        return
    assert result.conclusion.startswith("PROBABLE MISS")
    assert all(each.name.endswith("probable-miss") for each in (*result.images, *result.segmentations))
    assert result.table("volumes")["status"] == ["probable miss"]
    assert result.table("volumes")["expected_dice"][0] < 0.5


def test_a_structure_that_the_scan_cuts_is_named_as_such(segmenter):
    assert "edge of the scan" not in segmenter.segment(NEW).conclusion
    assert "edge of the scan" in segmenter.segment(scan(NEW.values[0, :41])).table("volumes")["reason"][0]


def test_two_equally_good_places_are_a_probable_miss(segmenter):
    assert segmenter.segment(scan(np.tile(NEW.values[0], (1, 2)))).facts["status"] == "probable miss"


def test_patches_beat_the_nearest_neighbours_which_the_old_options_still_choose(segmenter):
    nearest = atlas.Segmenter.of(VOLUMES, LABELS, k=5)
    assert (segmenter.options.fusion, nearest.options.fusion) == ("patch", "knn")
    cases = [sample.case(number) for number in range(20, 26)]
    ours, theirs = (
        np.mean([dice(each.segment(v), s.segments[0].mask.on(s.grid.box)[0]) for v, s in cases])
        for each in (segmenter, nearest)
    )
    assert ours > theirs > 0.75
    stored = segmenter.segment(NEW)
    assert atlas.segment(NEW, VOLUMES, LABELS, **stored.settings).conclusion == stored.conclusion


def test_an_atlas_with_a_label_in_the_wrong_place_is_left_out():
    volume, label = scan(among_clutter(NEW.values[0])), np.zeros((1, 180, 200), bool)
    label[0, 20:45, 140:165] = True
    wrong = replace(TRUTH, name="wrong", grid=volume.grid, scan=None, segments=[Segment("nucleus", Mask.of(label))])
    result = atlas.segment(NEW, [*VOLUMES[:6], volume], [*LABELS[:6], wrong])
    assert result.notes[0].startswith('"wrong" was left out')
    assert dice(result, DRAWN) > 0.75


def test_overlapping_structures_stay_overlapping():
    def nested(label):
        mask = label.segments[0].mask.on(label.grid.box)
        core = ndimage.binary_erosion(mask[0], iterations=3)[None]
        return replace(label, segments=[Segment("whole", Mask.of(mask)), Segment("core", Mask.of(core))])

    result = atlas.segment(NEW, VOLUMES[:6], [nested(label) for label in LABELS[:6]])
    assert dice(result, DRAWN) > 0.75
    assert dice(result, ndimage.binary_erosion(DRAWN, iterations=3), 1) > 0.55


def test_many_structures_are_summed_up_unless_their_maps_are_asked_for():
    def tiled(volume, label):
        organ = volume.values > 0.5 * np.median(volume.values[0, 25:40, 25:40])
        at = np.argwhere(organ)
        ranks = np.argsort(np.argsort(at[:, 1], kind="stable")) * 5 // len(at)
        masks = []
        for row, column in product(range(5), range(8)):
            own, mask = at[ranks == row], np.zeros(organ.shape, bool)
            mask[*np.array_split(own[np.argsort(own[:, 2], kind="stable")], 8)[column].T] = True
            masks.append(Segment(f"region {row} {column}", Mask.of(mask)))
        return replace(label, segments=masks)

    labels = list(map(tiled, VOLUMES[:5], LABELS))
    for result in (atlas.segment(NEW, VOLUMES[:5], labels), atlas.analyse(VOLUMES[:5], labels, k=2, target_dice=0.8)):
        assert len(result.conclusion) < 400
        assert len(result.images) + len(result.charts) <= 3
        assert len(result.tables[0]["structure"]) in (40, 41)
    assert len(atlas.segment(NEW, VOLUMES[:5], labels, maps=True).images) == 40


def fused(target, images, labels, databases):
    lattice = Lattice(target.shape, np.zeros(target.ndim), np.ones(target.ndim))
    [(probability, box)] = fusion.fuse(
        Raster(target, lattice), images, labels[:, None], [[0]], databases, atlas.Options(), part(None)
    )
    whole = np.zeros((len(databases), *target.shape))
    whole[:, *map(slice, box.start, box.stop)] = probability
    return whole


def textured(shape):
    target = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal(shape), 1).astype(np.float32) * 5
    return target, np.pad(np.ones([n - 12 for n in shape], np.uint8), 6)


@pytest.mark.parametrize("shape", [(30, 40), (20, 22, 24)])
def test_the_search_undoes_a_shift_and_a_matching_atlas_outvotes_many(shape):
    target, label = textured(shape)
    images = np.array([np.roll(target, 1, 0), -target, -target, -target])
    labels = np.array([np.roll(label, 1, 0), 0 * label, 0 * label, 0 * label])
    assert np.array_equal(fused(target, images, labels, [range(4)])[0] > 0.5, label)


def test_tiles_and_fusing_several_databases_at_once_change_nothing(monkeypatch):
    target, label = textured((60, 70))
    noise = np.random.default_rng(1).standard_normal((4, 60, 70)).astype(np.float32)
    images, labels = target + noise, np.array([np.roll(label, n - 2, 1) for n in range(4)])
    both = fused(target, images, labels, [[0, 3], range(4)])
    np.testing.assert_allclose(fused(target, images[[0, 3]], labels[[0, 3]], [range(2)])[0], both[0], atol=0.01)
    monkeypatch.setattr(fusion, "TILE_VOXELS", 900)
    assert np.abs(fused(target, images, labels, [range(4)])[0] - both[1]).max() < 0.1


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 7) | st.just(30), min_size=2, max_size=3), st.integers(0, 99))
def test_interpolation_and_smoothing_equal_scipy_s(shape, seed):
    random, size = np.random.default_rng(seed), len(shape)
    values, points = random.standard_normal(shape).astype("f4"), random.uniform(-3, 12, (size, 50)).astype("f4")
    lattice = Lattice(tuple(shape), random.uniform(-2, 2, size), random.uniform(0.5, 2, size))
    indices = (points - lattice.start[:, None]) / lattice.step[:, None]
    wanted = ndimage.map_coordinates(values, indices, order=1, mode="nearest")
    np.testing.assert_allclose(Raster(values, lattice).at(points), wanted, atol=1e-4)
    smooth, share = (ndimage.gaussian_filter(each, 1.1, mode="constant") for each in (values, np.ones(shape)))
    np.testing.assert_allclose(blurred(values, [1.1] * size), smooth / share, atol=1e-4)


def test_a_known_deformation_is_recovered_and_never_folds():
    values, _ = textured((48, 48))
    lattice = Lattice((48, 48), np.zeros(2), np.ones(2))
    moving = Raster(blurred(values, [1.5, 1.5]), lattice)
    shift = 2 * np.sin(lattice.points[::-1] / 9)
    fixed = Raster(moving.at(lattice.points + shift), lattice)
    levels = [[image.coarsened(step).contrast(2 * step) for step in (2, 1)] for image in (fixed, moving)]
    field = registration.deform(*levels, np.eye(3))
    assert np.abs(field.values - shift)[:, 6:-6, 6:-6].mean() < 0.25
    unrelated = registration.deform(levels[0], [replace(each, values=-each.values) for each in levels[1]], np.eye(3))
    slopes = np.array(np.gradient(unrelated.values, axis=(1, 2))).T + np.eye(2)
    assert np.linalg.det(slopes).min() > 0


@pytest.mark.parametrize("shape", [(21, 26), (12, 15, 14)])
def test_the_search_finds_the_best_translation_of_every_orientation(shape):
    random, size = np.random.default_rng(0), len(shape)
    moving = Raster(random.standard_normal(shape).astype("f4"), Lattice(shape, np.zeros(size), np.ones(size)))
    lattice = Lattice((7,) * size, np.full(size, -3.0), np.ones(size))
    pattern = Raster(np.pad(random.standard_normal((3,) * size), 2).astype("f4"), lattice)
    rotations = registration.orientations(np.eye(size), lattice)
    for rotation, (score, affine) in zip(rotations, registration.search(pattern, moving, rotations), strict=True):
        posed = pattern.at(np.tensordot(rotation.T, lattice.points, 1).astype("f4"))
        scores = ndimage.correlate(moving.values, posed, mode="constant")
        assert score == pytest.approx(scores.max(), rel=1e-3)
        assert tuple(affine[:-1, -1]) == np.unravel_index(scores.argmax(), shape)
