import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from shapeodds import morphology


@pytest.mark.parametrize("density", [0, 0.02, 0.2, 0.5, 1])
@pytest.mark.parametrize("shape", [(40, 31), (9, 14, 11), (1, 20, 20), (20, 20, 1)])
def test_labelling_runs_numbers_components_as_scipy_does(monkeypatch, shape, density):
    monkeypatch.setattr(morphology, "MIN_RUN_VOXELS", 0)
    monkeypatch.setattr(morphology, "MIN_RUN_LENGTH", 0)
    voxels = np.random.default_rng(0).random(shape) < density
    for each in voxels, voxels.T:
        labels, count = morphology.label(each)
        expected, expected_count = ndimage.label(each, np.ones([3] * len(shape)))
        assert count == expected_count
        assert np.array_equal(labels, expected)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 26), min_size=2, max_size=3), st.lists(st.booleans(), min_size=1, max_size=4))
def test_dilation_is_that_of_scipy(shape, corners):
    voxels = expected = np.random.default_rng(0).random(shape[::-1]).T < 0.01
    for each in corners:
        neighbours = ndimage.generate_binary_structure(len(shape), len(shape) if each else 1)
        expected = ndimage.binary_dilation(expected, neighbours)
    assert np.array_equal(morphology.dilated(voxels, len(corners), corners=corners), expected)
