import numpy as np
import pytest
from scipy import optimize

from shapeodds import ShapeOddsError, error_curve
from shapeodds.atlas import DiceForecast, Needed
from shapeodds.atlas.forecast import Forecast, fit


def model(size, delta=0.2, beta=0.1, dimension=6, k=5):
    return delta + beta * (k / size) ** (4 / dimension)


def pilot(cases, noise=0.2):
    sizes, scale = np.arange(5, cases), np.exp(noise * np.random.default_rng(0).standard_normal((cases, 1)))
    return Forecast(5, sizes, 100 * model(sizes) * scale / scale.mean(), np.full(cases, 100))


def population(count, random):
    """Return cases in which each voxel's label is a noisy function of its intensity and its neighbour's."""
    images = random.standard_normal((count, 1, 40))
    noise = random.uniform(0.2, 0.8, (count, 1, 1)) * random.standard_normal(images.shape)
    masks = images + np.roll(images, 1, axis=2) + noise > 0
    masks[:, 0, 20] = True
    return images, masks


def test_the_fit_recovers_the_parameters():
    curve = pilot(200)
    assert (curve.delta, curve.beta, curve.dimension) == pytest.approx((0.2, 0.1, 6), rel=0.01)
    assert curve.predict([300, 5000]) == pytest.approx(model(np.array([300, 5000])), rel=1e-3)
    assert curve.parameters["delta"].determined
    assert curve.parameters["D"].determined


@pytest.mark.parametrize("errors", [[0.3, 0.26, 0.25, 0.22], [0.4, 0.3, 0.2, 0.1], [0.1, 0.2, 0.3, 0.4]])
def test_the_fit_is_as_good_as_a_general_bounded_solver(errors):
    sizes, errors = np.array([10, 20, 40, 80]), np.array(errors)
    found = optimize.least_squares(
        lambda p: model(sizes, *p) - errors, [0.1, 0.1, 5], bounds=([0, 0, 0.5], [9, 9, 100])
    )
    assert np.sum((fit(5, sizes, errors).at(sizes) - errors) ** 2) <= 2 * found.cost * 1.01 + 1e-9


def test_a_reachable_error_gets_a_count_within_its_interval():
    answer = pilot(200).atlases_needed(model(50))
    assert isinstance(answer, Needed)
    assert answer.low < answer.count < answer.high
    assert answer.count == pytest.approx(50, abs=2)


def test_errors_below_the_floor_are_unreachable_and_those_near_it_are_unknown():
    curve = pilot(200)
    assert curve.atlases_needed(0.1) == "unreachable"
    assert curve.atlases_needed(0.2) == "cannot tell"
    assert curve.atlases_needed(0.9) == (5, 5, 5)


def test_a_small_pilot_does_not_claim_to_know():
    curve = pilot(9)
    assert not any(parameter.determined for parameter in curve.parameters.values())
    assert curve.atlases_needed(0.22) == "cannot tell"


def test_intervals_widen_with_their_level_and_hold_the_measurements():
    curve = pilot(40)
    (low, high), (lower, higher) = curve.interval(200), curve.interval(200, level=0.99)
    assert lower < low < curve.predict(200) < high < higher
    low, high = curve.interval(curve.sizes)
    assert np.all((low <= curve.mse) & (curve.mse <= high))


def test_intervals_of_pilots_hold_the_error_of_a_large_database():
    random = np.random.default_rng(0)
    truth = error_curve(*population(300, random), k=5, patch_radius=1).mse[120 - 5]
    intervals = [error_curve(*population(30, random), k=5, patch_radius=1).interval(120) for _ in range(30)]
    assert sum(low <= truth <= high for low, high in intervals) >= 24
    assert np.mean([high - low for low, high in intervals]) < 0.6 * truth


def test_alpha_and_gamma_are_those_of_pure_label_noise():
    # With labels that are 1 at random three times in ten, the error of a voxel is 0.21 (1 + 1 / k).
    random = np.random.default_rng(0)
    curve = error_curve(np.zeros((60, 20, 20)), random.random((60, 20, 20)) < 0.3)
    assert (curve.alpha, curve.gamma) == pytest.approx((0.7, 0.7), rel=0.02)
    assert curve.delta == pytest.approx(curve.alpha + curve.gamma / 10)


def test_the_gain_is_where_images_predict_labels():
    random = np.random.default_rng(0)
    images = random.standard_normal((40, 10, 20))
    masks = np.where(np.arange(20) < 10, images > 0, random.random(images.shape) < 0.5)
    delta, gain = (error_curve(images, masks, 3, 0).maps[name] for name in ("delta", "gain"))
    assert delta[:, :10].mean() < 0.1 * delta[:, 10:].mean()
    assert np.median(gain[:, :10]) > 2 * np.median(gain[:, 10:])


def test_identical_labels_have_no_error():
    masks = np.zeros((8, 6, 6), bool)
    masks[:, 2:4, 2:4] = True
    curve = error_curve(np.random.default_rng(0).random(masks.shape), masks, 2)
    assert (curve.predict(100), *curve.interval(100), curve.alpha) == (0, 0, 0, 0)
    assert curve.atlases_needed(0.01).count == 2


def test_impossible_questions_are_refused():
    curve = pilot(20)
    for ask in (lambda: curve.predict(2), lambda: curve.interval(50, 90), lambda: curve.atlases_needed(np.nan)):
        with pytest.raises(ShapeOddsError):
            ask()


def test_a_forecast_of_dice_counts_the_atlases_for_a_target():
    sizes, luck = np.array([1, 2, 4, 6, 10, 16, 25, 39]), np.random.default_rng(0).normal(0, 0.02, (40, 1))
    curve = DiceForecast(sizes, 0.9 - 0.1 * sizes**-0.7 + luck - luck.mean())
    low, high = curve.interval(200)
    assert low < curve.predict(200) == pytest.approx(0.9 - 0.1 * 200**-0.7, abs=1e-4)
    assert 0.008 < high - low < 0.02
    assert curve.atlases_needed(0.88).count == 10
    assert curve.atlases_needed([0.899, 0.95]) == ["cannot tell", "unreachable"]
    with pytest.raises(ShapeOddsError, match="between 0 and 1"):
        curve.atlases_needed(88)


def test_more_atlases_are_never_forecast_to_do_worse_than_the_pilot():
    sizes = np.array([1, 2, 4, 8, 16, 32, 65, 129, 259])
    hippocampi = np.array([0.8351, 0.8617, 0.8807, 0.8929, 0.8994, 0.904, 0.9052, 0.9066, 0.9087])
    luck = np.random.default_rng(0).normal(0, 0.02, (60, 1))
    curve = DiceForecast(sizes, hippocampi + luck - luck.mean())
    assert curve.predict(518) > curve.predict(259) == pytest.approx(0.9087)
