"""The hard consensus of a map. Cutting it at one half would shrink small structures and erase thin ones."""

import math
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
import scipy
from numpy.typing import NDArray

from ..inputs import Box, Mask, dice, union
from ..morphology import components, dilated, interior, label, thin
from .objects import Object

MAX_REPAIRS = 3
"""Making room for a bridge can break the outline elsewhere. After so many rounds the last bridges are simply added."""


def kept_groups(objects: Sequence[Object]) -> list[list[Object]]:
    """Return the kept objects, each with any kept parts that were cut from it."""
    groups: dict[int, list[Object]] = {}
    for each in objects:
        if each.kept:
            groups.setdefault(each.group, []).append(each)
    return list(groups.values())


def matched_outline(field: NDArray, box: Box, target: Object, required: Mask | None = None) -> Mask:
    """Return every unanimous voxel, then the most probable that anyone drew until the volume is the raters' mean.

    `field` is the log-odds on `box`. A separate part that every rater drew is neither lost nor cut short.
    """
    drawn = target.drawn.box
    if not drawn.size:
        return target.drawn
    (votes, voters), field, volume = target.votes(drawn), field[drawn.within(box)], _rounded(target.volume)
    certain = votes >= voters
    if required:
        certain |= required.on(drawn) & (votes > 0)
    disputed = (votes > 0) & ~certain
    chosen = _fill(certain, disputed, field, volume)
    for where, part, masks, own_volume in _disputed_parts(target, certain):
        merit = field[where]
        if not any(interior(mask).any() for mask in masks):
            # Thin lines side by side are equally probable, so the map alone would keep all of them for part of the way.
            likeliest = max(masks, key=lambda mask: (merit[mask].mean(dtype=float), mask.tobytes()))
            merit = np.where(likeliest, np.inf, merit)
        elif np.count_nonzero(chosen[where] & part) > own_volume / 2:
            continue
        certain[where] |= _fill(certain[where] & part, disputed[where] & part, merit, own_volume)
        disputed[where] &= ~part
    if (certain & ~chosen).any():
        chosen = _fill(certain, disputed, field, volume)
    return Mask.of(chosen, drawn)


def _rounded(volume: float) -> int:
    return math.floor(volume + 0.5 + 1e-6)


def _fill(certain: NDArray, candidates: NDArray, field: NDArray, volume: int) -> NDArray[np.bool_]:
    """Return `certain` plus the candidates of highest `field` that bring it to `volume`."""
    chosen = certain.copy()
    missing = min(volume - np.count_nonzero(certain), np.count_nonzero(candidates))
    if missing > 0:
        chosen.flat[np.flatnonzero(candidates)[np.argpartition(-field[candidates], missing - 1)[:missing]]] = True
    return chosen


def _disputed_parts(
    target: Object, certain: NDArray
) -> Iterator[tuple[tuple[slice, ...], NDArray[np.bool_], list[NDArray[np.bool_]], int]]:
    """Yield the connected parts that every rater drew in but that are not mostly `certain`, with masks and volume."""
    for part in components(target.drawn):
        where = part.box.within(target.drawn.box)
        volume = _rounded(
            target.mean(part.box).sum(where=part.voxels, dtype=float) if part is not target.drawn else target.volume
        )
        if 2 * np.count_nonzero(certain[where] & part.voxels) <= volume:
            masks = [mask.on(part.box) & part.voxels for mask in target.masks.values()]
            if all(mask.any() for mask in masks):
                yield where, part.voxels, masks, volume


def whole_outline(field: NDArray, box: Box, objects: Sequence[Object]) -> Mask:
    """Return the matched outline of attached objects, with the thin branches and the connections of most raters."""
    raters = {rater for each in objects for rater in each.masks}
    masks = [union([each.masks[rater] for each in objects if rater in each.masks]) for rater in raters]
    if len(masks) == 1 and not any(each.abstained for each in objects):
        return masks[0]
    drawn = union([each.drawn for each in objects])
    frame = drawn.box
    required = np.zeros(frame.shape, bool)

    @cache
    def supported() -> NDArray[np.bool_]:
        """The drawn voxels that at least half of the raters came within one voxel of."""
        near = sum((dilated(mask.on(frame)) for mask in masks), np.zeros(frame.shape, np.uint16))
        return (2 * near >= len(masks)) & drawn.voxels

    @cache
    def usual_pieces() -> float:
        return float(np.median([label(mask.voxels)[1] for mask in masks]))

    for repair in range(MAX_REPAIRS):
        kept = Mask.of(required, frame) if repair else None
        outline = union([matched_outline(field, box, each, kept) for each in objects])
        chosen = outline.on(frame)
        if (distant := drawn.voxels > dilated(chosen, 2)).any():
            closest = max(masks, key=lambda mask: (dice(mask, outline), mask.box.start, mask.voxels.tobytes())).on(
                frame
            )
            if (lost := thin(closest) & distant).any() and (lost & supported()).any():
                required |= thin(closest) & supported()
                chosen |= required
        pieces, count = label(chosen)
        if count > 1 and count > usual_pieces():
            bridges = _bridges(pieces, count, supported() & ~chosen, field[frame.within(box)])
            chosen |= bridges
            required |= bridges
        if np.count_nonzero(chosen) == outline.count:
            return outline
    return Mask.of(chosen, frame)


def _bridges(pieces: NDArray, count: int, free: NDArray[np.bool_], field: NDArray) -> NDArray[np.bool_]:
    """Return the `free` voxels on the most probable paths that join numbered pieces to the largest that they reach."""
    nodes, voxels = np.pad(pieces, 1), np.flatnonzero(np.pad(free, 1))
    size = count + 1 + len(voxels)
    nodes.flat[voxels] = own = np.arange(count + 1, size)
    costs = np.concatenate([np.zeros(count + 1), 1 + np.logaddexp(0, -field[free])])
    offsets = (np.argwhere(np.ones([3] * nodes.ndim)) - 1) @ (np.array(nodes.strides) // nodes.itemsize)
    edges = np.concatenate(
        [own[other > 0] * size + other[other > 0] for other in (nodes.flat[voxels + each] for each in offsets if each)]
    )
    first, second = np.divmod(np.unique(edges), size)
    graph = scipy.sparse.csr_array(
        (costs[first] + costs[second], (first.astype(np.int32), second.astype(np.int32))), (size, size)
    )
    regions = scipy.sparse.csgraph.connected_components(graph, directed=False)[1]
    by_size = 1 + np.argsort(-np.bincount(pieces.ravel())[1:], kind="stable")
    roots = by_size[np.unique(regions[by_size], return_index=True)[1]]
    before = scipy.sparse.csgraph.dijkstra(graph, False, roots, return_predecessors=True, min_only=True)[1]
    on_path, ends = np.zeros(size, bool), by_size
    while len(ends := ends[(ends >= 0) & ~on_path[ends.clip(0)]]):
        on_path[ends] = True
        ends = np.unique(before[ends])
    bridges = np.zeros(free.shape, bool)
    bridges[free] = on_path[count + 1 :]
    return bridges
