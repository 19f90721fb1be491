import math
from itertools import combinations

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import spatial, stats

from shapeodds.distances import nearest_voxels
from shapeodds.inputs import Box, Mask, dice
from shapeodds.study import metrics
from shapeodds.study.metrics import VoxelUnits, entropy, segmentation_metrics
from Testing.tests.study.cases import ball, grid, readers

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:surface_distance")


def units(shape, spacing):
    return VoxelUnits.of(grid(shape, spacing), Box.of(shape))


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(0, 1000), st.tuples(*[st.floats(0.3, 5)] * 3), st.sampled_from([None, 0, 1, 2]))
def test_surface_measures_equal_those_of_the_surface_distance_library(seed, spacing, flat):
    library = pytest.importorskip("surface_distance")
    rng = np.random.default_rng(seed)
    shape = tuple(1 if axis == flat else 12 for axis in range(3))
    # Noise holds every pattern of neighbours.
    first, second = rng.random(shape) < 0.5, rng.random(shape) < 0.3
    first[..., :4, :4] &= flat in (1, 2)
    found = segmentation_metrics(Mask.of(first), Mask.of(second), units(shape, spacing), 1.2345)

    steps = [step for axis, step in enumerate(spacing) if axis != flat]
    known = library.compute_surface_distances(first.squeeze(), second.squeeze(), steps)
    areas = known["surfel_areas_gt"].sum(), known["surfel_areas_pred"].sum()
    assert found["surface_dice"] == pytest.approx(library.compute_surface_dice_at_tolerance(known, 1.2345))
    assert found["hd95"] == pytest.approx(library.compute_robust_hausdorff(known, 95))
    assert found["mean_distance"] == pytest.approx(
        np.average(library.compute_average_surface_distance(known), weights=areas)
    )


@settings(derandomize=True, max_examples=25, deadline=None)
@given(
    st.integers(0, 1000),
    st.lists(st.sampled_from([0.3, 0.7, 1, 5]), min_size=2, max_size=3),
    st.sampled_from([3, 40, 3000]),
    st.sampled_from([0.1, 2.2, 30.1, math.inf]),
)
def test_the_nearest_voxels_are_those_of_a_k_d_tree(seed, spacing, count, limit):
    rng = np.random.default_rng(seed)
    points, targets = (np.unique(rng.integers(-20, 40, (size, len(spacing))), axis=0) for size in (900, count))
    distances, feet = nearest_voxels(points, targets, spacing, limit=limit)
    expected = spatial.cKDTree(targets * spacing).query(points * spacing, distance_upper_bound=limit)[0]
    np.testing.assert_allclose(distances, expected)
    near = np.isfinite(expected)
    np.testing.assert_allclose(np.linalg.norm((points[near] - targets[feet[near]]) * spacing, axis=1), expected[near])


def test_concentric_balls_are_about_their_difference_in_radius_apart():
    inner, outer = (Mask.of(ball(radius, (15, 15, 15), (60,) * 3, (0.5,) * 3)) for radius in (9, 12))
    found = segmentation_metrics(inner, outer, units((60,) * 3, (0.5,) * 3), 1.0)
    assert found["hd95"] == pytest.approx(3, abs=0.3)
    assert found["mean_distance"] == pytest.approx(3, abs=0.35)
    assert found["surface_dice"] == 0
    assert found["volume_bias"] == pytest.approx(100 * (0.75**3 - 1), abs=0.5)


def test_rounding_in_the_spacing_does_not_change_the_surface_dice():
    first = ball()
    masks = Mask.of(first), Mask.of(np.roll(first, 1, axis=1))
    assert segmentation_metrics(*masks, units(first.shape, (2, 1.000001, 0.8)), 1.0)["surface_dice"] == 1


def test_dice_equals_that_of_simpleitk():
    first, second = readers(2)
    overlap = sitk.LabelOverlapMeasuresImageFilter()
    overlap.Execute(*(sitk.GetImageFromArray(mask.astype(np.uint8)) for mask in (first, second)))
    assert dice(Mask.of(first), Mask.of(second)) == pytest.approx(overlap.GetDiceCoefficient())


def test_the_conformity_index_is_the_jaccard_index_of_all_pairs_pooled():
    jaccard_score = pytest.importorskip("sklearn.metrics").jaccard_score
    masks = [*readers(3), ball(3), np.zeros_like(ball())]
    left, right = (np.concatenate(side, axis=None) for side in zip(*combinations(masks, 2), strict=True))
    assert metrics.conformity_index([Mask.of(mask) for mask in masks]) == pytest.approx(jaccard_score(left, right))


def test_fleiss_kappa_equals_that_of_statsmodels():
    inter_rater = pytest.importorskip("statsmodels.stats.inter_rater")
    masks = [Mask.of(mask) for mask in readers(5)]
    drawn = np.array(readers(5))[:, np.any(readers(5), axis=0)].T
    ratings = np.concatenate([drawn, np.zeros_like(drawn)])
    expected = inter_rater.fleiss_kappa(inter_rater.aggregate_raters(ratings)[0])
    assert metrics.fleiss_kappa(masks) == pytest.approx(expected)


def test_kappa_does_not_depend_on_the_direction_of_the_axes():
    y, x = np.ogrid[-150:151, -150:151]
    found = []
    for along, across in ((x, y), ((x + y) / 2**0.5, (x - y) / 2**0.5)):
        found.append(metrics.fleiss_kappa([Mask.of((abs(along) < 100) & (abs(across - at) < 20)) for at in (0.3, 8.3)]))
    assert found[0] == pytest.approx(found[1], abs=0.02)
    assert math.isnan(metrics.fleiss_kappa([Mask.empty()] * 2))


def test_the_variation_of_volume_and_the_entropy_equal_those_of_scipy():
    masks = [Mask.of(mask) for mask in readers()]
    assert metrics.volume_cv(masks) == pytest.approx(100 * stats.variation([mask.count for mask in masks], ddof=1))
    log_odds = np.array([-500, -20, -2, 0, 0.5, 9, 500], np.float32)
    expected = stats.bernoulli(stats.logistic.cdf(log_odds)).entropy() / math.log(2)
    np.testing.assert_allclose(entropy(log_odds), expected, atol=1e-6)


@pytest.mark.parametrize(("other", "overlap"), [(Mask.of(ball()), 0), (Mask.empty(3), math.nan)])
def test_an_empty_mask_is_a_miss_or_an_agreed_absence_whose_distances_are_undefined(other, overlap):
    found = segmentation_metrics(Mask.empty(3), other, units(ball().shape, (2, 1, 0.8)), 1.0)
    np.testing.assert_equal([found["dice"], found["surface_dice"]], [overlap] * 2)
    assert math.isnan(found["hd95"]) and math.isnan(found["mean_distance"])
