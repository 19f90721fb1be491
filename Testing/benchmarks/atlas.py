"""The error curve on the 260 hippocampi, both labels merged, k = 10.

    python -m Testing.benchmarks.atlas [accuracy] [speed]

Each run registers the images once, however many parts it has.
"""

import sys
import time
from functools import cache

import numpy as np

from shapeodds import atlas, error_curve
from shapeodds.atlas import knn
from shapeodds.atlas.analysis import Targets
from shapeodds.atlas.knn import disputed
from shapeodds.files.atlases import read_atlases
from shapeodds.inputs import Box
from shapeodds.progress import part

from .harness import DATA, show

FOLDERS = DATA / "hippocampus" / "images", DATA / "hippocampus" / "labels"
K = 10


@cache
def hippocampi():
    """Return the segmenter, the patch metric (which holds the aligned images) and the aligned masks."""
    options, silent = atlas.CurveOptions(merge=True), part(None)
    volumes, segmentations, _ = read_atlases(*FOLDERS)
    segmenter = atlas.Segmenter.of(volumes, segmentations, merge=True)
    targets = Targets(segmenter, silent)
    labels = [own[0] for own in targets.labels(silent)]
    box = Box.around(mask.box for mask in labels).grown(2) & segmenter.atlases.grid.box
    metric = knn.metric(targets.images(box, silent)[0], (1, 1, 1), options, silent)
    return segmenter, metric, np.array([mask.on(box) for mask in labels])


def pilots(truth, size=41, count=100):
    """Return each random pilot's prediction for the whole database and its interval, as shares of the truth."""
    _, metric, masks = hippocampi()
    random, rows = np.random.default_rng(0), []
    for _ in range(count):
        chosen = random.choice(len(masks), size, replace=False)
        curve = error_curve(metric.images[chosen], masks[chosen], K)
        rows.append([curve.predict(len(masks) - 1), *curve.interval(len(masks) - 1)])
    return np.transpose(rows) / truth


def accuracy():
    segmenter, metric, masks = hippocampi()
    truth = error_curve(metric.images, masks, K).mse[-1]
    show("Cases left out as failed or duplicate", len(segmenter.database.atlases) - len(masks))
    show(f"Error at {len(masks) - 1}, default registration", f"{truth:.4f}", "at most 0.178")
    predicted, low, high = pilots(truth)
    show("100 pilots of 41: mean error", f"{np.abs(predicted - 1).mean():.1%}", "at most 5%")
    show("100 pilots of 41: bias", f"{predicted.mean() - 1:+.1%}", "under 2%")
    show("100 pilots of 41: intervals that hold it", np.sum((low <= 1) & (high >= 1)), "at least 84")
    show("100 pilots of 41: mean half-width", f"{np.mean(high - low) / 2:.1%}", "under 12%")


def sampling_seconds(metric, masks, targets=8):
    """Return the CPU time of the poster's sampling, scaled up from a few targets. Its distances cost it nothing."""
    voxels, count, random = disputed(masks), len(masks), np.random.default_rng(0)
    labels, total = np.ascontiguousarray(masks.reshape(count, -1)[:, voxels].T), 0
    for target in range(targets):
        distances = np.concatenate([block[:, 0] for block in metric.distances(voxels, slice(target, target + 1))])
        start, errors = time.process_time(), []
        for size in np.geomspace(K, count - 1, 10).round().astype(int).repeat(20):
            database = random.choice(np.delete(np.arange(count), target), size, replace=False)
            nearest = database[np.argpartition(distances.take(database, axis=1), K - 1, axis=1)[:, :K]]
            errors.append(np.sum((np.take_along_axis(labels, nearest, 1).mean(axis=1) - labels[:, target]) ** 2))
        total += time.process_time() - start
    return total * count / targets


def speed():
    _, metric, masks = hippocampi()
    start = time.process_time()
    error_curve(metric.images, masks, K).interval(1000)
    ours, theirs = time.process_time() - start, sampling_seconds(metric, masks)
    figure = f"{theirs / ours:.0f}x ({ours:.1f} s against {theirs:.0f} s)"
    show("Whole curve, distances included, against sampling", figure, "at least 25x")


if __name__ == "__main__":
    for each in (accuracy, speed):
        if each.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            each()
