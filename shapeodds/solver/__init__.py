"""The optimiser: mean masks in, log-odds out. It knows nothing of raters, files or geometry beyond spacing."""

from .lattice import in_slabs
from .likelihood import EPS, bending, label_negative_log_likelihood, negative_log_likelihood, sigmoid, softmax
from .solve import TOLERANCE, solve, solve_each, solve_labels
from .transfer import coarsen, coarser, refine, with_refined

__all__ = [
    "EPS",
    "TOLERANCE",
    "bending",
    "coarsen",
    "coarser",
    "in_slabs",
    "label_negative_log_likelihood",
    "negative_log_likelihood",
    "refine",
    "sigmoid",
    "softmax",
    "solve",
    "solve_each",
    "solve_labels",
    "with_refined",
]
