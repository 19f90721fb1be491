import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage, special

from shapeodds.inputs import Box, Mask
from shapeodds.study import baselines
from shapeodds.study.baselines import Baselines
from Testing.benchmarks.harness import organ


@pytest.mark.parametrize("setting", [0.05, 1.3, 20])
@pytest.mark.parametrize("shape", [(9, 70, 37), (1, 40, 33)])
def test_the_smoothed_mean_and_the_signed_distance_are_those_of_scipy(shape, setting):
    arrays, spacing, box = np.array(organ(shape, knots=4), bool), (2.5, 0.7, 1), Box.of(shape)
    methods, masks = Baselines(box, spacing, [box]), [Mask.of(each) for each in arrays]
    blurred = ndimage.gaussian_filter(arrays.mean(axis=0), np.divide(setting, spacing), truncate=5)
    assert np.allclose(methods.smoothed_mean(masks)(setting), blurred.ravel(), atol=1e-6)
    depth = ndimage.distance_transform_edt
    signed = np.mean([depth(each, spacing) - depth(~each, spacing) for each in arrays], axis=0)
    assert np.allclose(methods.signed_distance(masks)(setting), special.expit(setting * signed).ravel(), atol=1e-5)


@pytest.mark.parametrize("raters", [2, 3, 11])
@pytest.mark.parametrize("odd", [0, 1], ids=["one is empty", "one fills the box"])
def test_staple_is_that_of_simpleitk(raters, odd):
    arrays, box = organ((9, 20, 17), raters, knots=4), Box.of((9, 20, 17))
    arrays.append(np.full_like(arrays[0], odd))
    staple = sitk.STAPLEImageFilter()
    expected = sitk.GetArrayFromImage(staple.Execute(list(map(sitk.GetImageFromArray, arrays))))
    probability, *figures = Baselines(box, (1, 1, 1), [box]).staple(list(map(Mask.of, arrays)))
    assert np.allclose(probability, expected.ravel(), atol=1e-5)
    assert np.allclose(figures, [staple.GetSensitivity(), staple.GetSpecificity()], atol=1e-6)


@pytest.mark.parametrize("method", ["smoothed-mean", "signed-distance"])
@pytest.mark.parametrize("kind", ["organ", "boxes", "picture"])
def test_tuning_on_a_sample_of_the_voxels_finds_the_same_setting(method, kind, monkeypatch):
    arrays = np.array(organ((1, 400, 400) if kind == "picture" else (50, 50, 50)))
    if kind == "boxes":  # Whole faces differ, which every fourth slice would miss or overrate.
        arrays[:] = 0
        for rater, each in enumerate(arrays):
            each[8 + rater : 40, 9 : 41 + rater % 2, 10 + rater // 2 : 42] = 1
    box, masks = Box.of(arrays.shape[1:]), list(map(Mask.of, arrays))
    methods = Baselines(box, (1, 1, 1), [box])
    whole = methods.fit(method, masks).setting
    monkeypatch.setattr(baselines, "MIN_SAMPLED", 0)
    assert methods.fit(method, masks).setting == pytest.approx(whole, rel=0.03)
