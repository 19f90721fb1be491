import numpy as np
import pytest

import shapeodds
from shapeodds import consensus
from shapeodds.inputs import Box, bounding_box
from Testing import direct
from Testing.benchmarks.harness import organ

SPACING = (2.5, 0.7, 0.8)


@pytest.fixture(scope="module", params=[4, 7], ids=["leave-one-out", "five folds"])
def masks(request):
    return np.pad(organ((10, 26, 24), raters=request.param, apart=1.0, knots=4), [(0, 0), (5, 5), (12, 12), (12, 12)])


@pytest.fixture(scope="module")
def fit(masks):
    return shapeodds.estimate(masks, SPACING)


def test_a_given_smoothness_is_lambda_of_the_energy():
    masks = organ((30, 34), raters=3, knots=5)
    fit = shapeodds.estimate(masks, (0.5, 2), smoothness=4.5, crop=False)
    assert (fit.smoothness, fit.curve, fit.converged) == (4.5, None, True)
    assert abs(fit.probability - direct.binary(np.mean(masks, 0), (0.5, 2), 4.5 / 3)).max() < 1e-3


def test_map_and_consensus_have_the_mean_volume(masks, fit):
    volume = masks.sum() / len(masks)
    assert fit.probability.sum() == pytest.approx(volume, rel=1e-3)
    assert abs(fit.consensus.sum() - volume) <= 0.5
    assert fit.consensus[masks.all(axis=0)].all()
    assert not fit.consensus[~masks.any(axis=0)].any()
    disputed = masks.any(axis=0) & ~masks.all(axis=0)
    assert fit.probability[disputed & fit.consensus].min() >= fit.probability[disputed & ~fit.consensus].max()


def test_a_threshold_cuts_the_map(masks, fit):
    cut = shapeodds.estimate(masks, SPACING, fit.smoothness, threshold=0.8)
    assert np.array_equal(cut.consensus, cut.probability >= 0.8)


def test_rater_order_changes_nothing(masks, fit):
    assert abs(shapeodds.estimate(masks[::-1], SPACING).probability - fit.probability).max() < 1e-3


def test_axis_order_and_direction_change_nothing(masks, fit):
    turned = shapeodds.estimate(masks.transpose(0, 2, 3, 1)[:, ::-1], np.roll(SPACING, -1))
    assert abs(turned.probability[::-1].transpose(2, 0, 1) - fit.probability).max() < 0.01


@pytest.mark.parametrize("margin", [0, 1, 30])
def test_the_field_of_view_changes_nothing(masks, fit, margin):
    tight = bounding_box(masks.any(axis=0)).within(Box.of(masks.shape[1:]))
    other = shapeodds.estimate([np.pad(mask[tight], margin) for mask in masks], SPACING)
    inner = (slice(margin, -margin or None),) * 3
    assert abs(other.probability[inner] - fit.probability[tight]).max() < 1e-3
    assert np.array_equal(other.consensus[inner], fit.consensus[tight])


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_the_unit_of_length_changes_nothing(masks, fit, unit):
    other = shapeodds.estimate(masks, np.multiply(SPACING, unit))
    assert other.smoothness == pytest.approx(fit.smoothness * unit**4, rel=0.01)
    assert abs(other.probability - fit.probability).max() < 0.01


@pytest.mark.parametrize(
    ("shape", "apart", "blur"),
    [((60, 50), 0.6, 0.03), ((300, 280), 8, 0.03), ((44, 40, 36), 3, 0.03), ((700, 640), 2, 0.1)],
)
def test_the_chosen_smoothness_is_within_two_percent_of_a_sweep(shape, apart, blur):
    masks = organ(shape, apart=apart, knots=6)
    fit = shapeodds.estimate(masks, crop=False)

    def held_out(smoothness):
        others = (masks[:index] + masks[index + 1 :] for index in range(3))
        fits = (shapeodds.estimate(each, smoothness=smoothness, crop=False) for each in others)
        return np.mean([each.score(mask) for each, mask in zip(fits, masks, strict=True)])

    sweep = [held_out(fit.smoothness * 2.0**step) for step in (0, -4, -2, -1, 1, 2, 4)]
    assert sweep[0] < 1.02 * min(sweep)
    least = fit.curve.score.argmin()
    assert 0 < least < len(fit.curve.score) - 1
    assert fit.curve.score[least] == pytest.approx(held_out(fit.curve.smoothness[least]), rel=blur)


def test_a_score_is_the_negative_log_likelihood(masks, fit):
    stray = masks[0].copy()
    stray[0, 0, :3] = 1
    inside = np.zeros(stray.shape, bool)
    inside[fit.box.within(fit.view)] = True
    phi = fit.log_odds[inside].astype(float)
    assert not fit.probability[~inside].any()
    assert fit.score(stray) == pytest.approx(np.sum(np.logaddexp(0, phi) - stray[inside] * phi) - 3 * np.log(1e-6))
    with pytest.raises(shapeodds.ShapeOddsError, match="shape"):
        fit.score(stray[1:])


def test_leaving_one_out_fits_the_others_on_the_same_box(masks, fit):
    _, (first,) = next(consensus.leave_one_out([fit]))
    others = shapeodds.estimate(masks[1:, *fit.box.within(fit.view)], SPACING, fit.smoothness, crop=False)
    assert abs(first.probability[fit.box.within(fit.view)] - others.probability).max() < 1e-3


def test_progress_rises_to_one(masks):
    fractions = []
    shapeodds.estimate(masks, SPACING, progress=lambda fraction, message: fractions.append(fraction))
    assert fractions[0] == 0
    assert fractions[-1] == pytest.approx(1)
    assert min(np.diff(fractions)) > -1e-9


def test_thin_walls_that_a_coarse_lattice_would_lose_are_searched_in_full():
    masks = np.array(organ((44, 40, 36), apart=2, knots=6))
    masks[:, :, 5::12] = 1
    fit = shapeodds.estimate(masks, crop=False)
    least = fit.curve.score.argmin()
    folds = (
        shapeodds.estimate(np.delete(masks, index, 0), None, fit.curve.smoothness[least], False) for index in range(3)
    )
    held_out = np.mean([each.score(mask) for each, mask in zip(folds, masks, strict=True)])
    assert fit.curve.score[least] == pytest.approx(held_out, rel=0.015)


def test_an_absurd_smoothness_gives_the_vote_or_a_flat_map():
    masks = np.array(organ((30, 34), knots=5))
    sharp, flat = (shapeodds.estimate(masks, smoothness=each, crop=False).probability for each in (1e-40, 1e300))
    assert abs(sharp - masks.mean(axis=0)).max() < 1e-3
    assert abs(flat - masks.mean()).max() < 1e-3
    assert np.isfinite(shapeodds.estimate(masks, smoothness=1e300).probability).all()
