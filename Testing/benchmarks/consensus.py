"""At a given smoothness: time beside STAPLE and the paper's own iteration, growth with size, and memory."""

import numpy as np
from scipy import fft

import shapeodds
from shapeodds import solver

from .harness import fuse, organ, peak_bytes, seconds, show, smooth_noise, staple_seconds


def against_staple(case, masks, spacing, smoothness, target, peer):
    ours = seconds(lambda: fuse(masks, spacing, smoothness))
    show(case, f"{ours:.2f} s / {peer:.2f} s = {ours / peer:.2f}x STAPLE", target)


def large_organ():
    for seed in 1, 2:
        masks = organ(seed=seed)
        peer, chosen = staple_seconds(masks), shapeodds.estimate(masks).smoothness
        for smoothness in chosen, 10.0, 1.0:
            against_staple(f"Seed {seed}, smoothness {smoothness:.3g}", masks, None, smoothness, "at most 1x", peer)


def papers_iteration(mean, stiffness, optimum):
    """Run eq. 10, with its largest stable step and reflecting borders, until it is within 1e-3 of the optimum."""
    relaxed = (mean * (1 - 2 * solver.EPS) + solver.EPS).astype(np.float32)
    waves = sum(np.ix_(*(2 - 2 * np.cos(np.pi * np.arange(length) / length) for length in mean.shape)))
    step = 7.9
    blur = (1 / (1 + step * stiffness * waves**2)).astype(np.float32)
    log_odds = np.log(relaxed / (1 - relaxed))
    while abs((probability := solver.sigmoid(log_odds)) - optimum).max() > 1e-3:
        log_odds = fft.idctn(blur * fft.dctn(log_odds - step * (probability - relaxed)))


def against_the_paper():
    for shape, stiffness in ((150, 150), 10), ((150, 150), 1), ((48, 48, 48), 1), ((80, 80, 80), 1):
        mean, spacing = np.mean(organ(shape, knots=6), axis=0), [1] * len(shape)
        optimum = solver.sigmoid(solver.solve(mean, spacing, stiffness, tolerance=1e-5))
        ours = seconds(lambda: solver.solve(mean, spacing, stiffness), 5)  # noqa: B023
        theirs = seconds(lambda: papers_iteration(mean, stiffness, optimum), 1)  # noqa: B023
        case = f"One solve of {'x'.join(map(str, shape))}, lambda/N = {stiffness}"
        show(case, f"{ours:.3f} s, {theirs / ours:.0f}x faster than eq. 10", "at least 200x")


def growth():
    small, large = organ((96, 80, 84), knots=6, seed=3), organ((207, 172, 181), knots=13, seed=3)
    for name, smoothness in ("given", 10.0), ("automatic", None):
        costs = [
            (seconds(lambda: fuse(masks, None, smoothness)), peak_bytes(lambda: fuse(masks, None, smoothness)))  # noqa: B023
            for masks in (small, large)
        ]
        time, memory = np.divide(costs[1], costs[0])
        show(f"10 times the voxels, {name}", f"{time:.1f}x the time, {memory:.1f}x the memory", "at most 12x")
    close = organ((96, 80, 84), raters=8, apart=0.4)
    for name, masks in ("3 raters", large), ("8 close raters", close):
        voxels = shapeodds.estimate(masks, smoothness=1.0).box.size
        peak = peak_bytes(lambda: shapeodds.estimate(masks))  # noqa: B023
        show(f"Peak memory, automatic, {name}", f"{peak / voxels:.0f} bytes a working voxel", "at most 100")


def exclusive_labels():
    shape, rng = (96, 80, 84), np.random.default_rng(0)
    masks, regions = organ(shape, knots=6), smooth_noise(shape, 4, rng)
    binary = seconds(lambda: shapeodds.estimate(masks, smoothness=10.0))
    for count in 2, 4, 8:
        cuts = np.quantile(regions[masks[0] > 0], np.arange(1, count - 1) / (count - 1))
        maps = [mask * (1 + np.digitize(regions + 0.1 * smooth_noise(shape, 6, rng), cuts)) for mask in masks]
        maps = [each.astype(np.uint8) for each in maps]
        joint = seconds(lambda: shapeodds.estimate_labels(maps, smoothness=10.0))  # noqa: B023
        show(f"{count} labels with the background", f"{joint / binary:.1f} binary solves", f"at most {2 * count}")


if __name__ == "__main__":
    for benchmark in large_organ, against_the_paper, growth, exclusive_labels:
        benchmark()
