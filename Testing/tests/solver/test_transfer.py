import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import fft

from shapeodds.solver import transfer
from shapeodds.solver.lattice import Lattice, ThreadPool

POOL = ThreadPool()
SHAPES = st.lists(st.integers(1, 70), min_size=2, max_size=3)


def halved(shape):
    return tuple(-(-length // 2) for length in shape)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(SHAPES, st.sampled_from([transfer.overlap, transfer.linear, transfer.cubic]))
def test_restriction_is_the_transpose_of_prolongation(shape, kernel):
    rng = np.random.default_rng(0)
    fine, coarse = rng.random(shape), rng.random(halved(shape))
    there = np.mean(transfer.resize(coarse, fine.shape, kernel, POOL) * fine)
    assert there == pytest.approx(np.mean(transfer.resize(fine, coarse.shape, kernel, POOL) * coarse), rel=1e-5)


@pytest.mark.parametrize("kernel", [transfer.overlap, transfer.cubic, transfer.sinc])
def test_resizing_in_parts_changes_nothing(monkeypatch, kernel):
    fine = np.random.default_rng(0).integers(0, 4, (1, 75, 9, 40), np.uint8)
    coarse = transfer.resize(fine, (1, 44, 9, 17), kernel, POOL)
    back = transfer.resize(coarse, fine.shape, kernel, POOL)
    monkeypatch.setattr(transfer, "PART_VOXELS", 500)
    monkeypatch.setattr(transfer, "_parts", transfer._parts.__wrapped__)
    np.testing.assert_allclose(transfer.resize(fine, coarse.shape, kernel, POOL), coarse, atol=1e-5)
    np.testing.assert_allclose(transfer.resize(coarse, fine.shape, kernel, POOL), back, atol=1e-5)


def test_a_coarser_lattice_keeps_the_long_waves_and_their_laplacian():
    spectrum = np.zeros((90, 75))
    spectrum[:16, :14] = np.random.default_rng(0).normal(size=(16, 14))
    fine = Lattice((90, 1, 75), (1, np.inf, 1), POOL)
    coarse = fine.coarser(1.7)
    field = fft.idctn(spectrum, norm="forward")[:, None]
    sampled = transfer.resize(field, coarse.shape, transfer.sinc, POOL)
    assert abs(transfer.resize(sampled, fine.shape, transfer.sinc, POOL) - field).max() < 1e-3 * abs(field).max()
    expected = transfer.resize(fine.laplacian(field, slice(0, 90)), coarse.shape, transfer.sinc, POOL)
    found = coarse.laplacian(sampled, slice(0, len(sampled)), stencil=coarse.imitating(fine))
    assert abs(found - expected).max() < 1e-3 * abs(expected).max()
