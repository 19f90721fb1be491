"""What the figures on raters share."""

import numpy as np
from scipy.special import logit

from shapeodds import files, solver
from shapeodds.result import Column, Table

COLORS = {
    "ShapeOdds": "#0072b2",
    "STAPLE": "#d55e00",
    "Majority vote": "#8c8c8c",
    "Smoothed mean": "#009e73",
    "Signed distance": "#cc79a7",
}


def write_rows(rows, path):
    files.write_csv(Table(path.stem, "", [Column(key, [row[key] for row in rows]) for key in rows[0]]), path)


def spread(values):
    return {"mean": np.mean(values), "sd": np.std(values, ddof=1)}


def picture(axes, values, title="", limits=(0, 1), colors="viridis", aspect=1):
    shown = axes.imshow(values, cmap=colors, vmin=limits[0], vmax=limits[1], aspect=aspect, interpolation="nearest")
    axes.set(title=title, xticks=[], yticks=[], frame_on=False)
    return shown


def clipped_log_odds(probability):
    """Return the log-odds, kept within those of one in a million so that no method pays infinitely for one voxel."""
    return logit(probability.clip(0, 1)).clip(logit(solver.EPS), -logit(solver.EPS)).astype(probability.dtype)
