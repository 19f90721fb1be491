from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

import shapeodds
from shapeodds import ShapeOddsError, clustering, files
from shapeodds.inputs import Mask, Segment
from Testing.tests.clustering.shapes import flower, flowers, heart, ring, same_groups, subject

SPECK = np.ones((3, 3), bool)


def rings(count, seed):
    rng = np.random.default_rng(seed)
    return [ring(rng) for _ in range(count)]


@pytest.mark.parametrize("align", ["translation", "similarity"])
def test_collapsed_swollen_and_wrong_shapes_are_outliers_and_real_ones_are_not(align):
    clusters, rng = shapeodds.cluster(rings(24, 0), 1, align=align), np.random.default_rng(1)
    wrong = [SPECK, ring(rng, 18, wall=9), flower(4, rng), rings(1, 2)[0][:24]]
    found = clusters.evaluate(wrong + rings(20, 3))
    assert found.outliers.tolist() == [True] * 4 + [False] * 20
    if align == "translation":
        assert found.log_likelihood[0] > found.log_likelihood[4:].max()
        assert found.reasons[0] == "too small"


@pytest.mark.parametrize("count", [1, 2])
def test_a_collapsed_member_is_not_typical_nor_an_atlas_and_makes_no_mode(count):
    masks = rings(15, 0)
    clusters = shapeodds.cluster([*masks, SPECK], count, smoothness=10)
    assert np.flatnonzero(clusters.outliers).tolist() == [15]
    assert clusters.ranks[15] == np.count_nonzero(clusters.labels == clusters.labels[15])
    assert clusters.atlas_order[-1] == 15
    clean = shapeodds.cluster(masks, 1, smoothness=10).modes
    assert clusters.modes.standard_deviations[0] == pytest.approx(clean.standard_deviations[0], rel=0.1)


def test_collapsed_shapes_that_make_a_cluster_of_their_own_are_outliers_still():
    specks = [np.ones(size) for size in ((2, 2), (2, 3), (3, 2), (1, 3))]
    clusters = shapeodds.cluster(flowers(20, [3])[0] + specks, 2, smoothness=1)
    assert not clusters.outliers[:20].any()
    assert clusters.reasons[20:] == clusters.evaluate(specks).reasons == ["too small"] * 4
    assert set(clusters.atlas_order[20:]) == {20, 21, 22, 23}


def test_clusters_stored_by_the_first_release_flag_a_collapsed_shape_too():
    """The folder holds `rings(24, 0)` in one cluster."""
    stored = files.load_result(Path(__file__).parent / "version-1")
    new = [subject(str(row), mask) for row, mask in enumerate([SPECK, *rings(10, 3)])]
    assert clustering.assign(stored, new).table("shapes")["outlier"] == [True] + [False] * 10
    with pytest.raises(ShapeOddsError, match="no modes"):
        clustering.mode_surfaces(stored)


def test_specks_are_reported_and_change_nothing():
    masks, truth = flowers(6, width=90)
    specked, rng = [mask.copy() for mask in masks], np.random.default_rng(0)
    for mask in specked[::2]:
        mask[*rng.permutation(np.argwhere(~ndimage.binary_dilation(mask, iterations=3)))[:16].T] = True
    clean, found = (
        clustering.analyse([subject(str(row), mask) for row, mask in enumerate(each)], smoothness=1)
        for each in (masks, specked)
    )
    assert same_groups(found.table("shapes")["cluster"], truth)
    assert found.table("shapes")["log_likelihood"] == pytest.approx(clean.table("shapes")["log_likelihood"])
    assert np.array_equal(np.greater(found.table("shapes")["specks"], 0), [True, False] * 6)
    assert 'specks were left out of "0", "2"' in found.notes[0]


def test_a_separate_part_and_a_pattern_of_dots_count_as_shape():
    masks, _ = flowers(10, [3], radius=24, width=90)
    for mask in masks[::2]:
        mask[2:7, 2:7] = True  # 1.3% of the area
    clusters = shapeodds.cluster(masks, 2, smoothness=1)
    assert same_groups(clusters.labels, [0, 1] * 5)
    assert not clusters.specks.any()
    dots = np.zeros((40, 40), bool)
    dots[::3, ::3] = dots[:9, :9] = True
    assert not shapeodds.cluster([dots], smoothness=1).specks.any()


@pytest.mark.parametrize("turned", [False, True])
def test_the_maps_of_round_shapes_face_alike(turned):
    rng, places, cups = np.random.default_rng(0), np.moveaxis(np.indices((26, 26, 26)), 0, -1) - 12.5, []
    for radius in np.linspace(7, 12, 12):
        turn = Rotation.from_quat(rng.standard_normal(4)).as_matrix() if turned else np.eye(3)
        own = places @ turn * rng.uniform(0.95, 1.05, 3)
        cups.append((abs(np.linalg.norm(own, axis=-1) - radius + 1.2) < 1.2) & (own[..., 0] < 0.6 * radius))
    clusters = shapeodds.cluster(cups, 3, align="rigid", smoothness=1)
    openings = []
    for each in clusters.maps:
        # A cup's mass lies away from its opening, as seen from the centre of the sphere that fits it.
        points = np.argwhere(each > each.max() / 2)
        centre = np.linalg.lstsq(np.c_[2 * points, np.ones(len(points))], (points**2).sum(axis=1))[0][:3]
        openings.append((centre - points.mean(axis=0)) / np.linalg.norm(centre - points.mean(axis=0)))
    assert (np.array(openings) @ np.transpose(openings)).min() > np.cos(np.radians(15))
    assert turned or openings[0][0] > 0.95


@pytest.fixture(scope="module")
def hearts():
    rng = np.random.default_rng(0)
    given = [heart(f"h{row}", rng, wall=3 + 3 * (row % 2)) for row in range(12)]
    return given, clustering.analyse(given, smoothness=1)


def test_structures_are_kept_apart_unless_they_are_merged(hearts):
    given, result = hearts
    assert same_groups(result.table("shapes")["cluster"], [0, 1] * 6)
    cluster, area = result.table("shapes")["cluster"][1], result.images[0].grid.voxel_volume
    for name, expected in (("", 15**2), ("wall", 15**2 - 9**2), ("cavity", 9**2)):
        image = result.image(clustering.map_name(cluster, name))
        assert image.values.sum() * area == pytest.approx(np.pi * expected, rel=0.1)
    assert clustering.analyse(given, merge_structures=True, smoothness=1).facts["n_clusters"] == 1


def test_a_new_shape_that_lacks_a_structure_or_swaps_two_is_an_outlier(hearts):
    given, result = hearts
    new = heart("new", np.random.default_rng(1))
    wall, cavity = new.segments
    swapped = [replace(wall, mask=cavity.mask), replace(cavity, mask=wall.mask)]
    subjects = [replace(new, segments=each) for each in ([cavity, wall], [wall], swapped)]
    table = clustering.assign(result, subjects).table("shapes")
    assert (table["outlier"], table["reason"][1]) == ([False, True, True], "lacks cavity")
    with pytest.raises(ShapeOddsError, match=r'no "cavity" in "other". It has "organ"'):
        clustering.assign(result, [given[0], subject("other", SPECK)])


def test_subjects_that_lack_a_structure_are_all_named(hearts):
    given = [replace(each, segments=each.segments[: 1 + (row % 3 > 0)]) for row, each in enumerate(hearts[0][:6])]
    with pytest.raises(ShapeOddsError, match=r'no "cavity" in "h0", "h3". They have "wall"'):
        clustering.analyse(given, structures="cavity")
    result = clustering.analyse(given, smoothness=1)
    assert not result.facts["structures"]
    assert "merged" in result.notes[0]
    assert '"h0", "h3"' in result.notes[0]


def test_segments_with_default_names_are_one_structure():
    halves = [Segment(f"Segment_{k + 1}", Mask.of(np.arange(16).reshape(1, 4, 4) // 8 == k)) for k in range(2)]
    given = [replace(subject(name, np.ones((4, 4))), segments=halves) for name in "ab"]
    assert clustering.analyse(given, smoothness=1).table("clusters")["area"] == [16]


def test_assigning_in_batches_changes_nothing(monkeypatch):
    clusters, new = shapeodds.cluster(flowers(4)[0], 2, smoothness=1), flowers(2, (3, 4, 5), seed=1)[0]
    whole = clusters.evaluate(new)
    monkeypatch.setattr("shapeodds.clustering.model.BATCH_SHAPES", 4)
    batched = clusters.evaluate(new)
    assert (batched.labels.tolist(), batched.reasons) == (whole.labels.tolist(), whole.reasons)
    assert batched.distance == pytest.approx(whole.distance, rel=1e-4)
