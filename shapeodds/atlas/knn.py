"""The k-nearest-neighbour estimator (section 4 of Awate et al.), and its mean error over all databases of each size.

For one target and voxel, sort the n other atlases by distance. Let d_r be 1 where the label of rank r is not the
target's, and C_r = d_1 + ... + d_r. Over all databases of M of the n, the mean squared error is

    sum_r [ p1_r d_r + 2 p2_r d_r C_(r-1) ] / k^2

where p1_r is the chance that rank r is among the k nearest of the database, and p2_r that a given lower rank is too.
Only the two chances depend on M and k, so one sort serves all of them.
Decaying weights have no such formula, so their databases are sampled, as random sets of ranks.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from ..progress import Progress
from .options import Options

BLOCK = 2**20
"""About how many numbers a block's largest array holds."""
DOUBLE_PRECISION_UP_TO = 64
"""Among few atlases, one pair swapped by rounding shows in the error. Among many it does not, and speed matters."""

DUPLICATE_DISTANCE = 0.3
"""Of the squared distance that two different cases would have. A copy resampled half a voxel away is within it."""


def squared_distances(features: NDArray, targets: slice = slice(None)) -> NDArray:
    """Return squared Euclidean distances (..., targets, atlases) from features (..., features, atlases)."""
    *lead, length, count = features.shape
    # Centring on one of the values, and not on the mean, keeps whole numbers whole, and so ties exact.
    middle = np.argsort(features[..., length // 2, :], axis=-1)[..., None, count // 2, None]
    right: NDArray = np.ones((*lead, length + 2, count), np.float64 if count <= DOUBLE_PRECISION_UP_TO else np.float32)
    centred = np.subtract(features, np.take_along_axis(features, middle, -1), out=right[..., :-2, :], dtype=right.dtype)
    right[..., -1, :] = np.einsum("...fa,...fa->...a", centred, centred)
    # |a - b|^2 = -2 a.b + |a|^2 + |b|^2, as a single product.
    left = -2 * right[..., targets]
    left[..., -2, :], left[..., -1, :] = right[..., -1, targets], 1
    distances = left.swapaxes(-1, -2) @ right
    return distances if right.dtype == np.float32 else _with_ties(distances, right[..., -1, targets, None])


def _with_ties(distances: NDArray, norms: NDArray) -> NDArray:
    """Round away the product's error, which would break the ties between a few grey levels, such as n / 255."""
    distances += norms  # The error follows this sum, and not the distance alone.
    bits = distances.view(np.int64)
    bits += 2**17
    bits &= -(2**18)
    distances -= norms
    return distances


@dataclass(frozen=True, eq=False)
class Patches:
    """Compares the patches around each voxel. Patches reflect at the images' borders."""

    images: NDArray
    """Of shape (atlases, *grid)."""
    radius: Sequence[int]

    def distances(self, voxels: NDArray, targets: slice = slice(None)) -> Iterator[NDArray]:
        """Yield squared distances (voxels, targets, atlases) for successive blocks of the flat indices `voxels`."""
        count, *shape = self.images.shape
        offsets = np.indices([2 * reach + 1 for reach in self.radius]).reshape(len(shape), -1)
        reflected = [np.pad(np.arange(n), reach, "symmetric") for n, reach in zip(shape, self.radius, strict=True)]
        flat = self.images.reshape(count, -1)
        for block in _blocks(voxels, count * max(offsets.shape[1], len(range(count)[targets]))):
            corners = zip(reflected, np.unravel_index(block, shape), offsets, strict=True)
            patches = np.ravel_multi_index([line[at[:, None] + offset] for line, at, offset in corners], shape)
            needed, where = np.unique(patches, return_inverse=True)
            values = np.ascontiguousarray(flat[:, needed].T)
            yield squared_distances(values[where.reshape(patches.shape)], targets)


@dataclass(frozen=True, eq=False)
class WholeImages:
    """Compares whole images, so every voxel has the same neighbours."""

    between: NDArray
    """Squared distances of shape (atlases, atlases)."""

    @staticmethod
    def of(images: NDArray, progress: Progress) -> "WholeImages":
        flat, step = images.reshape(len(images), -1), max(BLOCK // len(images), 1)
        between = np.zeros((len(images), len(images)))
        for start in range(0, flat.shape[1], step):
            progress(start / flat.shape[1], "Comparing the images")
            between += squared_distances(flat[:, start : start + step].T)
        return WholeImages(np.maximum(between, 0))

    def distances(self, voxels: NDArray, targets: slice = slice(None)) -> Iterator[NDArray]:
        for block in _blocks(voxels, self.between[targets].size):
            yield np.tile(self.between[targets], (len(block), 1, 1))


Metric = Patches | WholeImages


def metric(images: NDArray, spacing: ArrayLike, options: Options, progress: Progress) -> Metric:
    """Return the distances between aligned images (atlases, *grid) that the options ask for."""
    if options.distance == "image":
        return WholeImages.of(images, progress)
    return Patches(images, patch_reach(options.patch_radius, images.shape[1:], np.asarray(spacing).tolist()))


def patch_reach(radius: int, shape: Sequence[int], spacing: Sequence[float]) -> list[int]:
    """Return each axis's radius in voxels, so that a patch is about a cube of `radius` of the finest ones."""
    finest = min((step for step, length in zip(spacing, shape, strict=True) if length > 1), default=1)
    return [int(radius * finest / step + 0.499) * (length > 1) for step, length in zip(spacing, shape, strict=True)]


def disputed(masks: NDArray) -> NDArray:
    """Return the flat indices of the voxels where masks (atlases, *grid) disagree. No estimate errs elsewhere."""
    return np.flatnonzero(masks.any(axis=0) & ~masks.all(axis=0))


def labelled_distances(
    metric: Metric, masks: NDArray, voxels: NDArray, targets: slice = slice(None)
) -> Iterator[tuple[slice, NDArray, NDArray]]:
    """Yield each block's part of `voxels`, its distances, and its labels (voxels, atlases)."""
    flat, done = masks.reshape(len(masks), -1), 0
    for distances in metric.distances(voxels, targets):
        block = slice(done, done + len(distances))
        yield block, distances, np.ascontiguousarray(flat[:, voxels[block]].T)
        done = block.stop


def _blocks(voxels: NDArray, numbers_each: int) -> Iterator[NDArray]:
    step = max(BLOCK // numbers_each, 1)
    return (voxels[start : start + step] for start in range(0, len(voxels), step))


def decay(squared: NDArray, squared_radius: NDArray) -> NDArray:
    """Return w(u) = exp(-2 u^2), where u is a distance over that of the k-th nearest atlas."""
    return np.exp(squared * (-2 / np.maximum(squared_radius, 1e-30)))


def estimate(distances: NDArray, labels: NDArray, k: int, weights: str) -> NDArray:
    """Return the probabilities (...) from squared distances and labels of shape (..., atlases).

    Atlases that tie for the k-th place share it, so that neither their order nor their labels decide.
    """
    distances = np.maximum(distances, 0)
    radius = np.partition(distances, k - 1, axis=-1)[..., k - 1, None]
    nearer, tied = distances < radius, distances == radius
    votes = nearer + tied * ((k - nearer.sum(axis=-1, keepdims=True)) / tied.sum(axis=-1, keepdims=True))
    if weights == "decaying":
        votes *= decay(np.minimum(distances, radius), radius)
    return (votes * labels).sum(axis=-1) / votes.sum(axis=-1)


def rank_sums(distances: NDArray, labels: NDArray) -> tuple[NDArray, NDArray]:
    """Sum d_r and d_r C_(r-1) over voxels, and over targets.

    Parameters
    ----------
    distances : array of shape (voxels, atlases, atlases), which is overwritten
    labels : boolean array of shape (voxels, atlases)

    Returns
    -------
    by_target : array of shape (2 * n, targets)
    by_voxel : array of shape (2 * n, voxels)
    """
    voxels, count = labels.shape
    distances[:, range(count), range(count)] = np.finfo(distances.dtype).max
    # The last bit of each distance carries d through the sort, which is several times faster than an argsort.
    keys = distances.view(f"i{distances.itemsize}")
    keys &= -2
    keys |= labels[:, :, None] != labels[:, None, :]
    distances.sort()
    keys = keys.reshape(-1, count)

    # A tie between differing labels would be broken by that bit, so it is averaged over instead.
    flat = keys.ravel()
    tied = np.unique(np.flatnonzero((flat[1:] ^ flat[:-1]) == 1) // count)
    wrong = keys.astype(np.uint8)
    wrong &= 1
    wrong[tied] = 0

    terms = np.empty((2, count - 1, voxels * count), np.uint16)
    terms[0] = np.ascontiguousarray(wrong.T[:-1])
    terms[1, 0] = 0
    for rank in range(1, count - 1):  # Much faster than cumsum.
        np.add(terms[1, rank - 1], terms[0, rank - 1], out=terms[1, rank])
    terms[1] *= terms[0]
    terms = terms.reshape(-1, voxels, count)
    narrow = np.uint16 if max(voxels, count) * count < 2**16 else np.uint32
    by_target = terms.sum(axis=1, dtype=narrow).astype(float)
    by_voxel = np.einsum("rvt->rv", terms, dtype=narrow).astype(float)

    shared = _tied_terms(keys[tied, :-1])
    np.add.at(by_target.T, tied % count, shared)
    np.add.at(by_voxel.T, tied // count, shared)
    return by_target, by_voxel


def rank_weights(others: int, sizes: ArrayLike, ks: ArrayLike) -> NDArray:
    """Return weights (ks, sizes, 2 * others) that turn rank sums into errors. They are NaN where k exceeds the size."""
    sizes, ks, ranks = np.asarray(sizes), np.asarray(ks), np.arange(1, others + 1)
    weights = np.full((len(ks), len(sizes), 2 * others), np.nan)
    for column, size in enumerate(sizes):
        fits = ks <= size
        single = size / others * _at_most(ks[fits] - 1, others - 1, ranks - 1, size - 1)
        pair = size * (size - 1) / (others * (others - 1)) * _at_most(ks[fits] - 2, others - 2, ranks - 2, size - 2)
        weights[fits, column] = np.hstack([single, 2 * pair]) / ks[fits, None] ** 2
    return weights


def _at_most(limits: NDArray, population: int, successes: NDArray, draws: int) -> NDArray:
    """Return the hypergeometric P(X <= limit), of shape (limits, successes). It is 0 for negative arguments."""
    if draws < 0 or not limits.size:
        return np.zeros((len(limits), len(successes)))
    log_factorial = scipy.special.gammaln(np.arange(population + 2) + 1)

    def log_choose(n: NDArray | int, r: NDArray | int) -> NDArray:
        possible = (r >= 0) & (r <= n)
        return np.where(
            possible, log_factorial[n] - log_factorial[r * possible] - log_factorial[(n - r) * possible], -np.inf
        )

    drawn = np.arange(-1, limits.max() + 1)[:, None]
    ways = log_choose(successes, drawn) + log_choose(population - successes, draws - drawn)
    return np.exp(ways - log_choose(population, draws)).cumsum(axis=0)[limits + 1]


def _tied_terms(keys: NDArray) -> NDArray:
    """Return d_r and d_r C_(r-1) side by side for rows of sorted keys, averaged over every order of their ties."""
    wrong, level = keys & 1, keys >> 1
    first = np.ones(keys.shape, bool)
    first[:, 1:] = level[:, 1:] != level[:, :-1]
    starts = np.flatnonzero(first)
    length = np.diff(starts, append=keys.size)
    misses = np.add.reduceat(wrong.ravel(), starts)
    before = (wrong.cumsum(axis=1) - wrong).ravel()[starts]
    single = misses / length
    pair = single * (misses - 1) / np.maximum(length - 1, 1)
    place = np.arange(keys.size) - starts.repeat(length)
    pairs = (single * before).repeat(length) + place * pair.repeat(length)
    return np.hstack([single.repeat(length).reshape(keys.shape), pairs.reshape(keys.shape)])


def sampled_errors(
    distances: NDArray, labels: NDArray, sizes: NDArray, ks: NDArray, draws: int, random: np.random.Generator
) -> NDArray:
    """Return mean squared errors (ks, sizes, targets, voxels), which are NaN where k exceeds the size.

    `distances` are squared, of shape (voxels, atlases, atlases), and `labels` are of shape (voxels, atlases).
    """
    voxels, count = labels.shape
    distances = np.maximum(distances, 0, dtype=np.float32)
    distances[:, range(count), range(count)] = np.inf
    # One key sorts by distance, breaks ties by lot, and carries whether the label is wrong.
    keys = distances.view(np.int32).astype(np.int64) << 32
    keys |= random.integers(2**30, size=(voxels, 1, count)) << 1
    keys |= labels[:, :, None] != labels[:, None, :]
    keys.sort()
    keys = np.ascontiguousarray(keys.transpose(2, 1, 0))
    squared, wrong = (keys >> 32).astype(np.int32).view(np.float32), (keys & 1).astype(np.float32)

    errors, targets = np.zeros((len(ks), len(sizes), count, voxels), np.float32), np.arange(count)
    for _ in range(draws):
        # Each database is the start of one random order, so that the noise is shared along the curve.
        order = random.permuted(np.tile(np.arange(count - 1)[:, None], count), axis=0)
        for column, size in enumerate(sizes):
            ranks = np.sort(order[:size], axis=0)[: ks.max()]
            near, misses = squared[ranks, targets], wrong[ranks, targets]
            for row, k in enumerate(ks[ks <= size]):
                votes = decay(near[:k], near[k - 1])
                errors[row, column] += (np.einsum("ktv,ktv->tv", votes, misses[:k]) / votes.sum(axis=0)) ** 2
    errors[ks[:, None] > sizes] = np.nan
    return errors / draws


def duplicates(between: NDArray) -> dict[int, int]:
    """Return, for each case that repeats an earlier one, the earliest such, from squared distances between images.

    Each would be the other's perfect atlas, and flatter the curve.
    A copy that was rescaled, reoriented or resampled is not equal to its original. But it is far nearer than cases are
    to their nearest neighbours, and it departs from the other cases in the same way.
    """
    count, nearest = len(between), np.sort(between, axis=1)
    near, usual = np.median(nearest[:, min(3, count - 1)]), np.median(nearest[:, count * 3 // 4])
    close = between <= 1e-6 * usual
    if count > 3 and usual:
        # Where cases vary in only a few ways, neighbours are near by nature, and the limit falls accordingly.
        close |= between < DUPLICATE_DISTANCE * np.minimum(near * near / usual, _if_unrelated(between))
    close = np.tril(close, -1)
    return {int(case): int(close[case].argmax()) for case in np.flatnonzero(close.any(axis=1))}


def _if_unrelated(between: NDArray) -> NDArray:
    """Return each pair's squared distances from the population's mean, summed, as estimated from the other cases.

    Unrelated cases are about that far apart. Two clean scans among noisy ones are near each other and the mean.
    """
    others, sums = len(between) - 2, between.sum(axis=1)
    to_others = sums[:, None] + sums - 2 * between
    among_others = sums.sum() - 2 * to_others - 2 * between
    return to_others / others - among_others / (others * (others - 1))
