import numpy as np
import pytest
from scipy import ndimage, special

from shapeodds import study
from shapeodds.inputs import Box, Mask
from shapeodds.study.baselines import Baselines
from Testing.tests.study.cases import SHAPE, SPACING, ball, case, readers, rows, segment


@pytest.fixture(scope="module")
def compared():
    return study.analyse(case(nodule=readers()), compare_methods=True, write_methods=list(study.METHODS))


def on_box(result, masks):
    box = Box.between(*result.facts["structures"]["nodule"]["box"])
    return [Mask.of(mask).on(box) for mask in masks]


def nll(probability, mask):
    probability = np.clip(probability.astype(float), 1e-6, 1 - 1e-6)
    return -np.log(np.where(mask, probability, 1 - probability)).sum()


def test_the_scores_equal_those_of_scikit_learn(compared):
    library = pytest.importorskip("sklearn.metrics")
    held, *others = (mask.ravel() for mask in on_box(compared, readers()))
    mean, size = np.mean(others, axis=0), np.sum(readers()) / 4
    (row,) = rows(compared, "methods-by-rater", method="Majority vote", rater="a")
    assert row["nll"] == pytest.approx(library.log_loss(held, mean.clip(1e-6, 1 - 1e-6), normalize=False), rel=1e-4)
    assert row["brier"] == pytest.approx(library.brier_score_loss(held, mean) * held.size / size, rel=1e-5)
    assert row["dice"] == pytest.approx(library.f1_score(held, mean > 0.5))


def test_smooth_maps_foretell_held_out_raters_better_than_staple(compared):
    scores = {row["method"]: row["nll"] for row in rows(compared, "methods")}
    assert list(scores) == list(study.METHODS.values())
    assert max(scores["ShapeOdds"], scores["Smoothed mean"], scores["Signed distance"]) < scores["STAPLE"] / 2


def test_no_method_is_tuned_on_the_rater_that_it_is_scored_on():
    first, *others = readers(3)
    union = np.any([first, *others], axis=0)
    # Hollowing out the held-out rater leaves the working box as it was.
    runs = [study.analyse(case(nodule=[mask, *others]), compare_methods=True) for mask in (union, union & ~ball(1.5))]
    settings = [[row["setting"] for row in rows(run, "methods-by-rater", rater="a")] for run in runs]
    np.testing.assert_allclose(*settings, rtol=1e-6)


@pytest.mark.parametrize("method", ["smoothed-mean", "signed-distance"])
def test_the_rivals_are_tuned_to_their_best(method):
    masks = readers()
    distances = [
        ndimage.distance_transform_edt(mask, SPACING) - ndimage.distance_transform_edt(~mask, SPACING) for mask in masks
    ]

    def fitted(setting, training):
        if method == "signed-distance":
            return special.expit(setting * np.mean([distances[at] for at in training], axis=0))
        mean = np.mean([masks[at] for at in training], axis=0)
        return ndimage.gaussian_filter(mean, setting / np.array(SPACING), truncate=5)

    def criterion(setting):
        return sum(nll(fitted(setting, {0, 1, 2, 3} - {held}), masks[held]) for held in range(4))

    found = Baselines(Box.of(SHAPE), SPACING, [Box.of(SHAPE)]).fit(method, [Mask.of(mask) for mask in masks])
    assert criterion(found.setting) <= 1.002 * min(map(criterion, np.geomspace(0.2, 8, 30)))
    np.testing.assert_allclose(found.probability, fitted(found.setting, range(4)), atol=1e-5)


def test_every_method_can_be_written(compared):
    others = list(study.METHODS)[1:]
    assert [image.name for image in compared.images] == [f"{name}-nodule" for name in ["probability", *others]]
    assert [each.name for each in compared.segmentations] == ["consensus", *(f"consensus-{name}" for name in others)]
    np.testing.assert_array_equal(segment(compared, "nodule", "consensus-majority-vote"), np.sum(readers(), axis=0) > 2)


def test_two_raters_are_too_few_to_compare_methods():
    result = study.analyse(case(nodule=readers(2)), smoothness=1, compare_methods=True)
    assert [table.name for table in result.tables] == ["structures", "objects"]
    assert any("takes three raters" in note for note in result.notes)


def test_the_space_between_far_apart_lesions_changes_no_score():
    def studied(gap):
        space = np.zeros((*SHAPE[:2], gap), bool)
        masks = [np.dstack([a, space, b]) for a, b in zip(readers(3, 4), readers(3, 3, seed=1), strict=True)]
        options = {"uncertainty": True, "compare_raters": True, "log_odds": True, "write_methods": "signed-distance"}
        result = study.analyse(case(lesions=masks), smoothness=1, compare_methods=True, **options)
        assert all(np.isfinite(image.values).all() for image in result.images)
        columns = ("methods", "nll"), ("methods", "brier"), ("staple", "specificity"), ("raters", "nll")
        return [value for table, column in columns for value in result.table(table)[column]]

    assert studied(30) == pytest.approx(studied(90), rel=1e-3)
