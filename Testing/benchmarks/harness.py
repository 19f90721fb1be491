"""What the benchmarks share: the real data, a clock, synthetic raters and the peer to time against."""

import time
import tracemalloc
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

import shapeodds

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"


def seconds(work, repeats=3):
    """Return the median wall time of `work()`."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def peak_bytes(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def show(case, figure, target="none"):
    print(f"{case:<62} {figure:<44} target: {target}", flush=True)


def smooth_noise(shape, knots, rng):
    """Return a field of unit variance with about `knots` bumps along each axis."""
    field = rng.standard_normal([knots] * len(shape)).astype(np.float32)
    for axis, length in enumerate(shape):
        spline = ndimage.zoom(np.eye(knots, dtype=np.float32), (length / knots, 1), order=3, mode="nearest")
        field = np.moveaxis(np.tensordot(spline, field, (1, axis)), 0, axis)
    return np.ascontiguousarray(field / field.std())


def organ(shape=(188, 143, 149), raters=3, apart=2.0, fill=0.7, knots=12, seed=0):
    """Return raters' masks of a lumpy ellipsoid that spans `fill` of each axis, about `apart` voxels apart."""
    rng = np.random.default_rng(seed)
    axes = np.ix_(*(np.linspace(-1, 1, length) * (length > 1) for length in shape))
    radius = np.sqrt(sum((axis.astype(np.float32) / fill) ** 2 for axis in axes))
    depth = (1 - radius + 0.05 * smooth_noise(shape, 5, rng)) * (fill * np.mean(shape) / 2)
    # Two normal offsets of deviation s lie 1.13 s apart on average.
    return [(depth > apart / 1.13 * smooth_noise(shape, knots, rng)).astype(np.uint8) for _ in range(raters)]


def fuse(masks, spacing=None, smoothness=None):
    """Do the whole job on arrays: the map and the consensus, on the given grid."""
    fit = shapeodds.estimate(masks, spacing, smoothness)
    return fit.probability, fit.consensus


def staple_seconds(masks, repeats=3):
    """Return the time of SimpleITK's STAPLE alone, on all cores, without making its images."""
    images = [sitk.GetImageFromArray(np.asarray(mask, np.uint8)) for mask in masks]
    return seconds(lambda: sitk.STAPLE(images, 1.0), repeats)


def lesions(count=300, shape=(160, 160, 160), raters=3, seed=0):
    """Return raters' masks of scattered small lesions, their centres, and who drew each. One in three is disputed."""
    rng = np.random.default_rng(seed)
    sites = np.array(list(np.ndindex(*(length // 16 for length in shape)))) * 16 + 8
    centres = rng.permutation(sites)[:count] + rng.integers(-1, 2, (count, len(shape)))
    drawn = rng.permuted(
        np.arange(raters)[:, None] < rng.choice([1, raters - 1, raters], count, p=[0.07, 0.3, 0.63]), axis=0
    )
    masks, offsets = np.zeros((raters, *shape), bool), np.ogrid[(slice(-6, 7),) * len(shape)]
    for centre, radius, own in zip(centres, rng.uniform(2, 4, count), drawn.T, strict=True):
        for rater in np.flatnonzero(own):
            distance = sum((axis - rng.normal(0, 0.4)) ** 2 for axis in offsets)
            masks[rater, *(slice(at - 6, at + 7) for at in centre)] = distance <= (radius + rng.normal(0, 0.25)) ** 2
    return masks, centres, drawn


def vessel_tree(shape=(200, 300, 300), raters=3, levels=5, seed=0):
    """Return raters' masks of a tree that tapers to twigs one voxel wide, each a voxel off, and its centre line."""
    rng, size = np.random.default_rng(seed), np.array(shape)
    lines = np.zeros((levels, *shape), bool)
    ends = [(size * [0.1, 0.5, 0.5], np.array([1.0, 0, 0]))]
    for level, line in enumerate(lines):
        starts, ends = ends, []
        for start, direction in starts:
            stop = (start + direction * size * 0.3 * 0.8**level).clip(8, size - 9)
            line[*np.rint(np.linspace(start, stop, 2 * max(shape))).astype(int).T] = True
            turns = direction + rng.normal(0, 0.8, (2, 3))
            ends += [(stop, turn / np.linalg.norm(turn)) for turn in turns]
    widths = (max(levels - 2 - level, 0) for level in range(levels))
    tree = np.any(
        [
            ndimage.binary_dilation(line, iterations=width) if width else line
            for line, width in zip(lines, widths, strict=True)
        ],
        axis=0,
    )
    return np.array([np.roll(tree, rater > 0, rater % 3) for rater in range(raters)]), lines.any(axis=0)
