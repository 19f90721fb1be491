import sys

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from shapeodds import Cancelled, ConvergenceError, solver
from shapeodds.solver import lattice, layers
from shapeodds.solver.conjugate_gradient import ConjugateGradient, Step
from Testing import direct
from Testing.benchmarks.harness import organ, smooth_noise

GRIDS = {
    "2D": ((44, 37), (1.0, 1.0)),
    "2D, oblong pixels": ((30, 51), (1.7, 0.5)),
    "3D": ((12, 13, 11), (0.8, 0.8, 0.8)),
    "3D, thick slices": ((6, 17, 16), (5.0, 0.7, 0.7)),
}


def mean_mask(shape, seed=0):
    return np.mean(organ(shape, apart=1.0, fill=0.6, knots=5, seed=seed), axis=0)


def error(log_odds, expected):
    return abs(solver.sigmoid(log_odds) - expected).max()


@pytest.mark.parametrize("voxels4", [0.001, 0.1, 10, 1000])
@pytest.mark.parametrize("grid", GRIDS)
def test_every_start_reaches_the_direct_solution(grid, voxels4):
    shape, spacing = GRIDS[grid]
    mean, stiffness = mean_mask(shape), voxels4 * min(spacing) ** 4
    expected = direct.binary(mean, spacing, stiffness)
    voting = np.log((mean + 1e-6) / (1 - mean + 1e-6))
    for start in None, voting, np.zeros(shape), np.random.default_rng(0).normal(0, 5, shape):
        assert error(solver.solve(mean, spacing, stiffness, start=start), expected) < 1e-3


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    shape=st.lists(st.integers(1, 36), min_size=2, max_size=2) | st.lists(st.integers(1, 9), min_size=3, max_size=3),
    thickness=st.floats(0.2, 8),
    exponent=st.floats(-3, 3),
    density=st.sampled_from([0.0, 0.01, 0.5, 1.0]),
    raters=st.integers(1, 5),
)
def test_any_grid_of_speckle_reaches_the_direct_solution(shape, thickness, exponent, density, raters):
    mean = (np.random.default_rng(0).random((raters, *shape)) < density).mean(axis=0)
    spacing = [thickness, 1, 1][: len(shape)]
    stiffness = 10**exponent * min(spacing) ** 4
    assert error(solver.solve(mean, spacing, stiffness), direct.binary(mean, spacing, stiffness)) < 1e-3


@pytest.mark.parametrize("stiffness", [0.002, 1, 300])
@pytest.mark.parametrize("shape", [(28, 25), (5, 10, 9)])
def test_exclusive_labels_reach_the_direct_solution(shape, stiffness):
    rng = np.random.default_rng(1)
    maps = np.array([mask * (1 + (smooth_noise(shape, 3, rng) > 0)) for mask in organ(shape, apart=1.0, knots=4)])
    means, spacing = np.array([(maps == label).mean(axis=0) for label in range(3)]), [2.5, 1, 1][-len(shape) :]
    found = solver.softmax(solver.solve_labels(means, spacing, stiffness), 0)
    assert abs(found - direct.labels(means, spacing, stiffness)).max() < 1e-3


def test_maps_solved_together_do_not_touch():
    means, stiffness = np.array([mean_mask((40, 33), seed) for seed in range(3)]), [0.5, 20, 0.5]
    for field, mean, own in zip(solver.solve_each(means, (1, 2), stiffness), means, stiffness, strict=True):
        assert error(field, direct.binary(mean, (1, 2), own)) < 1e-3


@pytest.fixture
def bands(monkeypatch):
    """Use bands on lattices small enough to check, and list them."""
    made = []

    class Listed(layers.Band):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            made.append(self)

    for name, value in {"Band": Listed, "MIN_BAND_VOXELS": 0, "MAX_BAND_SHARE": 0.8, "COLD_START_VOXELS": 500}.items():
        monkeypatch.setattr(layers, name, value)
    monkeypatch.setattr(layers, "MIN_RATIO", np.inf)
    monkeypatch.setattr(lattice, "SLAB_VOXELS", 4000)
    return made


def placed(masks, shape, at):
    return np.pad(
        masks, [(0, 0), *((start, n - start - own) for n, start, own in zip(shape, at, masks[0].shape, strict=True))]
    )


@pytest.mark.parametrize(
    ("shape", "at", "spacing", "stiffness"),
    [((91, 83), (30, 28), (1, 1), 0.01), ((60, 131), (0, 107), (1.5, 1), 1), ((170, 27), (70, 2), (1, 1), 30)],
)
def test_a_band_reaches_the_direct_solution(bands, shape, at, spacing, stiffness):
    mean = placed(organ((24, 24), apart=1.0, fill=1, knots=4), shape, at).mean(axis=0)
    found = solver.solve(mean, spacing, stiffness)
    assert bands[-1].grid == shape
    assert error(found, direct.binary(mean, spacing, stiffness)) < 1e-3


@pytest.mark.parametrize("stiffness", [1e-4, 0.03, 10])
@pytest.mark.parametrize(
    ("shape", "spacing"), [((401, 333), (1, 1)), ((64, 61, 75), (1, 1, 1)), ((21, 90, 85), (3.3, 1, 1))]
)
def test_bands_give_the_map_and_the_likelihood_of_the_whole_lattice(bands, shape, spacing, stiffness):
    masks = organ([length // 3 for length in shape], raters=4, apart=1.0, knots=4)
    held_out, *others = placed(masks, shape, [1] * len(shape))
    others[0][(-5,) * len(shape)] = held_out[(-12,) * len(shape)] = 1  # Specks that no coarse lattice shows.
    mean = np.mean(others, axis=0)
    found = solver.solve(mean, spacing, stiffness)
    assert bands[-1].grid == shape
    whole = solver.solve(mean, spacing, stiffness, start=found, tolerance=1e-4)
    assert error(found, solver.sigmoid(whole)) < 1e-3
    assert solver.negative_log_likelihood(found, held_out) == pytest.approx(
        solver.negative_log_likelihood(whole, held_out), rel=3e-3
    )


def test_several_maps_share_a_band(bands):
    masks = placed(organ((16, 16), apart=1.0, knots=4), (22, 150), (3, 30))
    means = np.array([masks.mean(axis=0), np.roll(masks, 16, axis=2).mean(axis=0)])
    for field, mean in zip(solver.solve_each(means, (1, 1), 0.5), means, strict=True):
        assert error(field, direct.binary(mean, (1, 1), 0.5)) < 1e-3
    shares = np.array([1 - means.sum(axis=0), *means])
    found = solver.softmax(solver.solve_labels(shares, (1, 1), 0.5), 0)
    assert abs(found - direct.labels(shares, (1, 1), 0.5)).max() < 1e-3
    assert {band.shape[1] for band in bands} == {2, 3}


@pytest.mark.parametrize(("tolerance", "allowed"), [(solver.TOLERANCE, 1e-3), (None, 0.05)])
def test_a_band_that_stalls_hands_over_to_the_whole_lattice(bands, monkeypatch, tolerance, allowed):
    mean = placed(organ((24, 24), apart=1.0, knots=4), (120, 110), (30, 30)).mean(axis=0)
    expected, step = solver.sigmoid(solver.solve(mean, (1, 1), 0.1)), ConjugateGradient.step
    monkeypatch.setattr(ConjugateGradient, "step", lambda self: Step(1, 1) if self.terms[1:] else step(self))
    assert error(solver.solve(mean, (1, 1), 0.1, tolerance=tolerance), expected) < allowed


@pytest.mark.parametrize("axis", range(3))
def test_a_band_reaches_the_direct_solution_in_3d(bands, axis):
    masks = placed(organ((14, 7, 8), apart=0.6, fill=0.9, knots=3), (130, 7, 8), (20, 0, 0))
    mean = np.moveaxis(masks.mean(axis=0), 0, axis)
    found = solver.solve(mean, (1, 1, 1), 0.05)
    assert bands[-1].grid == mean.shape
    assert error(found, direct.binary(mean, (1, 1, 1), 0.05)) < 1e-3


@pytest.fixture
def solved_on(monkeypatch):
    """List the grids of the lattices that solves descend on, each with whether it stands in for a finer one."""
    module, listed = sys.modules["shapeodds.solver.solve"], []
    descend = module._descend

    def listing(problem, own, *arguments):
        listed.append((own[0].lattice.grid, own[0].stencil is not None))
        return descend(problem, own, *arguments)

    monkeypatch.setattr(module, "_descend", listing)
    return listed


@settings(max_examples=16, deadline=None, derandomize=True, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    shape=st.sampled_from([(71, 64), (30, 97), (6, 9, 58), (57, 8, 7)]),
    thickness=st.sampled_from([1, 1.1]),
    exponent=st.floats(1.7, 4),
    speckled=st.booleans(),
    seed=st.integers(0, 99),
)
def test_a_smooth_map_on_a_coarser_lattice_reaches_the_direct_solution(
    solved_on, shape, thickness, exponent, speckled, seed
):
    mean = np.random.default_rng(seed).integers(0, 2, shape) if speckled else mean_mask(shape, seed)
    spacing = [1] * (len(shape) - 1) + [thickness]
    found = solver.solve(mean, spacing, 10**exponent)
    assert solved_on[-1][1]
    assert error(found, direct.binary(mean, spacing, 10**exponent)) < 1e-3


def test_smooth_labels_and_thick_slices_reach_the_direct_solution_on_a_coarser_lattice(solved_on):
    maps = [mask * (1 + (np.arange(56) > 27 + at)) for at, mask in enumerate(organ((60, 56), apart=2, knots=4))]
    means = np.array([np.equal(maps, label).mean(axis=0) for label in range(3)])
    found = solver.softmax(solver.solve_labels(means, (1, 1), 40), 0)
    assert abs(found - direct.labels(means, (1, 1), 40)).max() < 1e-3
    speckle = np.random.default_rng(0).integers(0, 2, (90, 100))
    two = solver.softmax(solver.solve_labels(np.array([1 - speckle, speckle]), (1, 1), 25), 0)
    assert abs(two[1] - direct.binary(speckle, (1, 1), 25)).max() < 1e-3
    mean = mean_mask((3, 24, 60))
    assert error(solver.solve(mean, (4, 1, 1), 60), direct.binary(mean, (4, 1, 1), 60)) < 1e-3
    assert [wider for _, wider in solved_on] == [True, True, True]
    assert solved_on[-1][0][0] == 3


def test_a_map_that_is_steep_despite_its_stiffness_gets_a_finer_lattice(solved_on):
    # Where raters agree on a straight outline, nothing bends the map, and it grows as steep as a step.
    mean = np.tile(np.arange(300) < 140, (12, 1))
    assert error(solver.solve(mean, (1, 1), 60), direct.binary(mean, (1, 1), 60)) < 1e-3
    assert solved_on[0][1]
    assert solved_on[-1] == (mean.shape, False)


@pytest.mark.parametrize("stiffness", [0.1, 100])
def test_maps_can_take_the_place_of_their_means(stiffness):
    means = np.array([mean_mask((70, 66), seed) for seed in range(2)], np.float32)
    apart = solver.solve_each(means, (1, 1), stiffness)
    assert np.array_equal(solver.solve_each(means, (1, 1), stiffness, out=means), apart)


def test_slabs_change_nothing(monkeypatch):
    mean = mean_mask((23, 20, 21))
    whole = solver.sigmoid(solver.solve(mean, (1, 1, 1), 0.5))
    monkeypatch.setattr(lattice, "SLAB_VOXELS", 400)
    assert error(solver.solve(mean, (1, 1, 1), 0.5), whole) < 1e-4


def test_an_approximate_solve_scores_a_mask_within_a_percent():
    held_out, *others = organ((40, 40, 40), raters=4, knots=6)
    exact, approximate = (solver.solve(np.mean(others, 0), (1, 1, 1), 0.1, tolerance=each) for each in (1e-4, None))
    assert solver.negative_log_likelihood(approximate, held_out) == pytest.approx(
        solver.negative_log_likelihood(exact, held_out), rel=0.01
    )


def test_the_energy_terms_match_their_definitions():
    rng = np.random.default_rng(0)
    field, mean = rng.normal(0, 20, (5, 6, 7)).astype(np.float32), rng.random((5, 6, 7))
    bend = direct.laplacian(field.shape, (3, 1, 0.5)) @ field.ravel()
    assert solver.bending(field, (3, 1, 0.5)) == pytest.approx(bend @ bend, rel=1e-5)
    assert solver.negative_log_likelihood(field, mean) == pytest.approx(
        np.sum(np.logaddexp(0, field) - mean * field), rel=1e-5
    )
    two = np.array([-field, field]) / 2, np.array([1 - mean, mean])
    assert solver.label_negative_log_likelihood(*two) == pytest.approx(
        solver.negative_log_likelihood(field, mean), rel=1e-5
    )


def test_an_unfinished_solve_is_an_error_and_not_a_map(monkeypatch):
    monkeypatch.setattr(sys.modules["shapeodds.solver.solve"], "MAX_ITERATIONS", 2)
    with pytest.raises(ConvergenceError, match="did not converge"):
        solver.solve(mean_mask((40, 40)), (1, 1), 0.001, start=np.zeros((40, 40)))


def test_progress_can_cancel_a_solve():
    def cancel(fraction, message):
        raise Cancelled

    with pytest.raises(Cancelled):
        solver.solve(mean_mask((40, 40)), (1, 1), 1, progress=cancel)


@pytest.mark.parametrize("stiffness", [1e-6, 1e-5])
def test_a_tiny_stiffness_converges_although_the_weights_span_six_decades(stiffness):
    (mask,) = organ((200, 200), raters=1, knots=5)
    assert error(solver.solve(mask, (1, 1), stiffness), mask) < 0.01


@pytest.mark.parametrize("stiffness", [1e12, 1e20, 1e60])
def test_a_huge_stiffness_gives_the_flat_map(stiffness):
    mean = mean_mask((12, 40, 30))
    assert error(solver.solve(mean, (4.3, 1, 1.1), stiffness), mean.mean()) < 1e-3


def test_a_stiffness_solved_on_a_coarser_lattice_reaches_the_direct_solution():
    mean = np.tile(np.arange(1500) < 400, (2, 1)) / 2
    assert error(solver.solve(mean, (1, 1), 3e8), direct.binary(mean, (1, 1), 3e8)) < 1e-3
