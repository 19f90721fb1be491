"""Figures 1 to 3 of the first paper: 100 deformed rectangles whose right side is uncertain."""

from collections import defaultdict

import numpy as np

from shapeodds import consensus, solver
from shapeodds.inputs import Box, Mask
from shapeodds.reports.charts import figure
from shapeodds.study.baselines import Baselines
from shapeodds.study.options import METHODS
from Testing.benchmarks.harness import show
from Testing.benchmarks.papers.page import COLORS, clipped_log_odds, picture, spread, write_rows

SIDE = 150
IMAGE, SPACING = Box.of((SIDE, SIDE)), (1.0, 1.0)
SIZES = range(4, 33, 4)
WIDTHS = (1, 2, 4)
"""In pixels: the fixed Gaussians that stand beside the tuned one."""
SWEEP = np.geomspace(10**-1.5, 10**3.5, 11)


def rectangles(rng, count=100):
    """Return an 80 x 70 rectangle under random displacements: white noise blurred less and less towards the right.

    The paper gives no sizes. Here the Gaussian narrows from 32 pixels on the rectangle's left side to 8 on its right,
    which raises the displacements' standard deviation from 1 pixel to 4.
    """
    pixels, knots = np.arange(SIDE), np.arange(-100, SIDE + 100)
    noise = rng.standard_normal((count, 2, len(knots), len(knots)), dtype=np.float32)
    shifts = np.empty((count, 2, SIDE, SIDE))
    for column, width in enumerate(32 / np.interp(pixels, (35, 115), (1, 4))):
        kernels = np.exp(-0.5 * ((pixels[:, None] - knots) / width) ** 2).astype(np.float32)
        kernels /= kernels.sum(axis=1, keepdims=True)
        # Blurring unit noise in 2D leaves a deviation of 1 / (2 sqrt(pi) width).
        shifts[..., column] = 32 * 2 * np.sqrt(np.pi) * (noise @ kernels[column]) @ kernels.T
    return (abs(pixels[:, None] + shifts[:, 0] - 74.5) < 35) & (abs(pixels + shifts[:, 1] - 74.5) < 40)


def generalisation(shapes, draws, rng):
    """Return each method's scores on the shapes not drawn, and the chosen smoothness, by size of training set."""
    masks, methods = [Mask.of(shape) for shape in shapes], Baselines(IMAGE, SPACING, [IMAGE])
    scores, smoothness = defaultdict(lambda: defaultdict(list)), defaultdict(list)
    for size in SIZES:
        for _ in range(draws):
            order = rng.permutation(len(masks))
            training, unseen = [masks[at] for at in order[:size]], shapes[order[size:]].mean(axis=0, dtype=np.float32)
            fit = consensus.fit_masks(training, SPACING, IMAGE, crop=False)
            maps = {"ShapeOdds": fit.probability}
            maps |= {METHODS[method]: methods.fit(method, training).probability for method in list(METHODS)[1:]}
            maps |= {
                f"Smoothed mean, width {width}": methods.on_box(methods.smoothed_mean(training)(width))
                for width in WIDTHS
            }
            maps["Signed distance, slope 1"] = methods.on_box(methods.signed_distance(training)(1))
            smoothness[size].append(fit.smoothness)
            for method, probability in maps.items():
                scores[method][size].append(solver.negative_log_likelihood(clipped_log_odds(probability), unseen))
        figure = ", ".join(f"{np.mean(scores[method][size]):.0f}" for method in METHODS.values())
        show(f"N = {size}: ShapeOdds, STAPLE, vote, smoothed, distance", figure, "ShapeOdds lowest")
    return scores, smoothness


def figure_1(scores, out):
    rows = [
        {"method": method, "training_size": size}
        | spread(values)
        | {"share_lost_to_shapeodds": np.mean(np.greater(values, scores["ShapeOdds"][size]))}
        for method, by_size in scores.items()
        for size, values in by_size.items()
    ]
    write_rows(rows, out / "figure-1.csv")
    with figure(10.5, 4.2) as page:
        whole, zoom = page.subplots(1, 2)
        for method, by_size in scores.items():
            family, _, fixed = method.partition(", ")
            dashes = {"": "-", "width 1": ":", "width 4": "-."}.get(fixed, "--")
            means = [np.mean(values) for values in by_size.values()]
            for axes in (whole, zoom):
                axes.plot(SIZES, means, dashes, color=COLORS[family], label=method, linewidth=1 if fixed else 2)
        ours = [np.mean(values) for values in scores["ShapeOdds"].values()]
        zoom.set(ylim=(0.98 * min(ours), 1.15 * max(ours)), title="Close up")
        whole.set(ylabel="Negative log-likelihood of an unseen shape (nats)", title="Lower is better")
        for axes in (whole, zoom):
            axes.set(xlabel="Training shapes", xticks=SIZES)
        page.legend(*whole.get_legend_handles_labels(), loc="outside right center")
        page.savefig(out / "figure-1.png")


def figure_2(training, rng, out):
    mean = training.mean(axis=0, dtype=np.float32)
    stiffness = consensus.estimate(training, crop=False).smoothness / len(training)
    starts = {
        "Voting": clipped_log_odds(mean),
        "Random": clipped_log_odds(rng.random(mean.shape, dtype=np.float32)),
        "Zero": np.zeros_like(mean),
    }
    ends = {name: solver.solve(mean, SPACING, stiffness, start=start) for name, start in starts.items()}
    maps = solver.sigmoid(np.array(list(ends.values())))
    differences = abs(maps - np.roll(maps, 1, axis=0))
    write_rows([{"mean_difference": differences.mean(), "largest": differences.max()}], out / "figure-2.csv")
    found = f"mean {differences.mean():.1e}, largest {differences.max():.1e}"
    show("Difference in probability between the three starts", found, "the paper's mean is 9.9e-05")
    with figure(8, 8.2) as page:
        top, *rows = page.subplots(4, 4)
        for number, (axes, shape) in enumerate(zip(top, training, strict=True), 1):
            picture(axes, shape, f"Training shape {number}", colors="gray")
        for row, name in zip(rows, starts, strict=True):
            for axes, field, stage in ((row[:2], starts[name], "First"), (row[2:], ends[name], "Final")):
                picture(axes[0], field, f"{stage} log-odds", (-15, 15), "RdBu_r")
                picture(axes[1], solver.sigmoid(field), f"{stage} probability")
            row[0].set_ylabel(f"{name} start")
        page.savefig(out / "figure-2.png")


def criterion(training):
    """Return eq. 11 at each smoothness of the sweep."""
    folds = consensus.assign_folds([Mask.of(shape) for shape in training])
    means = np.array([np.delete(training, fold, axis=0).mean(axis=0, dtype=np.float32) for fold in folds])
    counts = np.array([len(training) - len(fold) for fold in folds])
    held_out = np.array([training[fold].mean(axis=0, dtype=np.float32) for fold in folds])
    return [
        solver.negative_log_likelihood(solver.solve_each(means, SPACING, smoothness / counts, tolerance=1e-3), held_out)
        / len(folds)
        for smoothness in SWEEP
    ]


def figure_3(shapes, smoothness, draws, rng, out):
    curves = {
        size: np.array([criterion(rng.permutation(shapes)[:size]) for _ in range(draws)]) for size in (4, 8, 16, 32)
    }
    chosen = [
        {"training_size": size} | spread(values) | {"median": np.median(values)} for size, values in smoothness.items()
    ]
    write_rows(chosen, out / "figure-3-smoothness.csv")
    rows = [
        {"training_size": size, "smoothness": value} | spread(column)
        for size, scores in curves.items()
        for value, column in zip(SWEEP, scores.T, strict=True)
    ]
    write_rows(rows, out / "figure-3-criterion.csv")
    show("Mean smoothness for N = 4 to 32", ", ".join(f"{row['mean']:.0f}" for row in chosen), "falls towards 0")
    slopes = np.diff(np.concatenate(list(curves.values())))
    for shape, holds in (
        ("one minimum", np.diff(np.sign(slopes)) >= 0),
        ("convex in log lambda", np.diff(slopes) >= 0),
        ("convex in lambda", np.diff(slopes / np.diff(SWEEP)) >= 0),
    ):
        show(f"Criteria with {shape}", f"{holds.all(axis=1).sum()} of {len(slopes)}", "convex")
    with figure(9, 3.8) as page:
        left, right = page.subplots(1, 2)
        left.errorbar(SIZES, [row["mean"] for row in chosen], [row["sd"] for row in chosen], fmt="o-", capsize=3)
        left.set(xlabel="Training shapes", ylabel="Chosen smoothness (pixel⁴), mean ± SD", xticks=SIZES, ylim=(0, None))
        for size, scores in curves.items():
            right.plot(np.log10(SWEEP), scores.mean(axis=0), "o-", markersize=3, label=f"{size} shapes")
        right.set(xlabel="log₁₀ of the smoothness", ylabel="Cross-validation criterion (nats)")
        right.legend()
        page.savefig(out / "figure-3.png")


def reproduce(out, draws=100):
    rng = np.random.default_rng(0)
    shapes = rectangles(rng)
    scores, smoothness = generalisation(shapes, draws, rng)
    figure_1(scores, out)
    figure_2(shapes[:4], rng, out)
    figure_3(shapes, smoothness, max(draws // 10, 2), rng, out)
