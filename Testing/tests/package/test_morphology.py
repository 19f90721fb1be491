import numpy as np
import pytest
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
