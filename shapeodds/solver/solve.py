"""The optimal log-odds of a mean mask: a first guess on the lattices that it needs, then conjugate gradients."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from ..errors import ConvergenceError
from ..progress import Progress, part, parts
from .conjugate_gradient import ConjugateGradient, Layer, Step
from .lattice import MAPS, SLAB_VOXELS, Field, Lattice, ThreadPool
from .layers import Problem, whole_map, widest_spacing
from .likelihood import Bernoulli, Multinomial

TOLERANCE = 3e-4
"""The estimated error in probability, at the worst voxel, at which a solve ends."""
APPROXIMATE_STEP, WARM_STEP = 0.12, 0.35
"""The typical step in log-odds at which an approximate solve ends. A mask's likelihood is then within about 0.5%. The
second is for a start from a similar map, after which steps shrink much faster."""
MAX_ITERATIONS = 400
MAX_BAND_WORK = 20
"""Bands that take as long as so many iterations on the whole lattice, or half of the iterations, hand over to it."""
MAX_RATE, MAX_BAND_RATE = 0.9, 0.5
"""The slowest that steps are taken to shrink. In a band the last ones only adjust its seam, and add up to little."""
MAX_STIFFNESS = 1e8
"""In the lattice's voxel^4. More would drown the data in rounding, and the map is then flat to 1e-4."""


def solve(
    mean: NDArray,
    spacing: Sequence[float],
    stiffness: float,
    *,
    start: NDArray | None = None,
    tolerance: float | None = TOLERANCE,
    progress: Progress | None = None,
) -> Field:
    """Return the log-odds phi that minimise sum(softplus(phi) - mean * phi) + stiffness / 2 * sum((L phi)^2).

    Parameters
    ----------
    mean
        The raters' mean mask, 2D or 3D.
    spacing
        The voxel size along each axis, in the unit of L.
    stiffness
        Lambda over the number of raters.
    start
        Log-odds to start from. The default, the solution on a coarser grid, is usually quickest.
    tolerance
        The error allowed in any voxel's probability. None gives a quick approximation, for comparing likelihoods.

    Raises
    ------
    ConvergenceError
        Rather than return a map that is not the optimum.
    """
    starts = None if start is None else start[None]
    return solve_each(mean[None], spacing, stiffness, start=starts, tolerance=tolerance, progress=progress)[0]


def solve_each(
    means: NDArray,
    spacing: Sequence[float],
    stiffness: float | Sequence[float] | NDArray,
    *,
    start: NDArray | None = None,
    tolerance: float | None = TOLERANCE,
    progress: Progress | None = None,
    out: Field | None = None,
) -> Field:
    """`solve` for maps stacked on a first axis. `out` may be `means` itself.

    Small neighbours of equal stiffness share their calls into NumPy.
    """
    fields = np.empty(means.shape, np.float32) if out is None else out
    each, size = np.broadcast_to(stiffness, len(means)), max(1, SLAB_VOXELS // means[0].size)
    runs = pairwise([0, *np.flatnonzero(np.diff(each)) + 1, len(each)])
    batches = [slice(first, min(first + size, stop)) for begin, stop in runs for first in range(begin, stop, size)]
    for batch, step in zip(batches, parts(progress, [batch.stop - batch.start for batch in batches]), strict=True):
        starts = None if start is None else start[batch]
        _minimise(Bernoulli(), means[batch], spacing, each[batch.start], starts, tolerance, step, fields[batch])
    return fields


def solve_labels(
    means: NDArray,
    spacing: Sequence[float],
    stiffness: float,
    *,
    start: NDArray | None = None,
    tolerance: float | None = TOLERANCE,
    progress: Progress | None = None,
) -> Field:
    """`solve` for exclusive labels, stacked on a first axis with the background. Probabilities are the softmax.

    The penalty has no half, so that two labels give the binary map at the same stiffness.
    """
    fields = np.empty(means.shape, np.float32)
    _minimise(Multinomial(), means, spacing, 2 * stiffness, start, tolerance, progress, fields)
    return fields


def _minimise(
    model: Bernoulli,
    means: NDArray,
    spacing: Sequence[float],
    stiffness: float,
    start: NDArray | None,
    tolerance: float | None,
    progress: Progress | None,
    out: Field,
) -> None:
    if 1 in means.shape[1:] and means.ndim > 3:
        # Slabs are cut along the first axis and runs along the last, so a single slice must be neither.
        axis = means.shape.index(1, 1)
        flat, steps = None if start is None else start.squeeze(axis), [*spacing[: axis - 1], *spacing[axis:]]
        _minimise(model, means.squeeze(axis), steps, stiffness, flat, tolerance, progress, out.squeeze(axis))
        return
    # Working in voxels keeps single precision clear of overflow in any unit of length.
    unit = min((float(h) for h, length in zip(spacing, means.shape[1:], strict=True) if length > 1), default=None)
    if unit is None:  # One voxel has nothing to be smooth with.
        unit = stiffness = 1.0
    steps, stiffness = [float(step) / unit for step in spacing], float(stiffness) / unit**4
    done, report = 0.0, part(progress)

    def advance() -> None:
        nonlocal done
        report(done, "Fitting the map")
        done += (1 - done) / 3

    with ThreadPool(lambda: report(done, "Fitting the map")) as pool:
        mean, start = means.swapaxes(0, MAPS), None if start is None else start.swapaxes(0, MAPS)
        grid = Lattice(mean.shape, [steps[0], math.inf, *steps[1:]], pool)
        widest = widest_spacing(grid, stiffness / model.diagonal_scale)
        last_step = APPROXIMATE_STEP if start is None else WARM_STEP
        while True:
            problem = Problem(grid, mean, model, 1 / min(stiffness, MAX_STIFFNESS * max(widest, 1) ** 4))
            layers = problem.first_guess(widest, start, rough=tolerance is None)
            layers, steepness = _descend(problem, layers, tolerance, last_step, advance)
            if steepness <= 1:
                whole_map(layers, out.swapaxes(0, MAPS))
                return
            widest *= 0.9 / steepness


def _descend(
    problem: Problem, layers: list[Layer], tolerance: float | None, last_step: float, advance: Callable[[], None]
) -> tuple[list[Layer], float]:
    """Improve the layers until they are solved, or prove too steep for their lattice. Return that steepness too."""
    optimiser, history = ConjugateGradient(layers, problem.model, problem.fidelity), list[Step]()
    for count in range(1, MAX_ITERATIONS + 1):
        advance()
        history.append(optimiser.step())
        if not math.isfinite(history[-1].rms):
            break
        if tolerance is None:
            solved, steepness = history[-1].rms <= last_step, 0.0
        else:
            solved = _estimated_error(history, MAX_BAND_RATE if layers[1:] else MAX_RATE) <= tolerance
            steepness = problem.steepness(layers[0]) if solved or count == 1 else 0.0
        if solved or steepness > 1:
            return layers, steepness
        work = count * sum(layer.lattice.voxels for layer in layers) / problem.grid.voxels
        if layers[1:] and (work > MAX_BAND_WORK or 2 * count == MAX_ITERATIONS):
            layers = problem.first_guess(1, whole_map(layers, problem.grid.zeros()))
            optimiser = ConjugateGradient(layers, problem.model, problem.fidelity)
    raise ConvergenceError("The map did not converge. Give a less extreme smoothness, or let it be chosen for you.")


def _estimated_error(history: list[Step], max_rate: float) -> float:
    """Return the geometric series of the steps to come, if they shrink no faster than either of the last two did."""
    recent = np.array(history[-3:]).clip(min=1e-30)
    rate = (recent[1:] / recent[:-1]).max().clip(0.1, max_rate) if len(recent) > 1 else max_rate
    # Large moves in log-odds can have changed little in probability so far. The 50 was found by trial.
    return max(history[-1].max_change * rate / (1 - rate), history[-1].rms / 50)
