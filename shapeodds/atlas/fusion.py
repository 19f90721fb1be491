"""Label fusion, on atlases that are registered to the target: patch-wise, or by the k-nearest estimator.

Patch-wise, within an atlas, each patch of the target is compared with those up to a voxel away, and the best of them
vote with their labels for the whole patch. The atlases are then weighed at each voxel by how well they matched, there
and nearby. The constants were tuned on 60 hippocampi and 40 hearts that no reported figure has as a target.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from ..inputs import Box, Mask
from ..progress import Progress, part, parts
from . import knn
from .images import THICK, Raster, blurred, stack
from .options import Options

PATCH = {2: 0.68, 3: 0.29}
"""A patch is a Gaussian of so many voxels for each unit of its radius, in a plane and in a volume."""
VOTE = 1.2
"""How far a patch's vote reaches, in patches."""
SEARCH_TEMPERATURE, ATLAS_TEMPERATURE = 0.15, 0.2
"""A weight falls by e where a distance exceeds the least by this share."""
CONTEXT, CONTEXT_WEIGHT = 5.0, 3.0
"""The Gaussian, in patches, over which an atlas must match too, and how much that counts beside the patch."""
TILE_VOXELS, HALO = 2**16, 5


class Votes(NamedTuple):
    """One structure's probability from each database, of shape (databases, *box)."""

    probability: NDArray
    box: Box


def fuse(
    target: Raster,
    images: NDArray,
    labels: NDArray,
    layers: Sequence[Sequence[int]],
    databases: Sequence[Sequence[int]],
    options: Options,
    progress: Progress,
) -> list[Votes]:
    """Return each structure's votes.

    Parameters
    ----------
    target, images : local contrast, of shape (*lattice) and (atlases, *lattice)
    labels : array of shape (atlases, layers, *lattice)
        0, or one more than a structure's place in its layer.
    databases : lists of atlases
        Each is fused on its own, at little cost beyond the first.
    """
    step, whole = target.lattice.step, Box.of(target.lattice.shape)
    voxel = step.min() / step
    patch = options.patch_radius * PATCH[max(int(np.sum(voxel > 1 / THICK)), 2)] * voxel
    places = _places(layers)
    boxes = _boxes(labels, places)
    votes = [Votes(stack((len(databases), *box.shape), np.float32), box) for box in boxes]
    tiles = list(_tiles(Box.around(boxes)))
    for done, tile in enumerate(tiles):
        present = {structure: box & tile for structure, box in enumerate(boxes) if (box & tile).size}
        if not present:
            continue
        padded = tile.grown(np.ceil(HALO * voxel - 0.9)) & Box.around(boxes).grown(1) & whole
        at, distances = padded.within(whole), np.empty((len(images), *padded.shape), np.float32)
        shifts = np.empty((3 ** len(step), *padded.shape), np.float32)
        soft = {structure: np.empty((len(images), *box.shape), np.float32) for structure, box in present.items()}
        for atlas, (image, label) in enumerate(zip(images, labels, strict=True)):
            progress((done + atlas / len(images)) / len(tiles), "Fusing the labels")
            distances[atlas] = _search(target.values[at], image[at], patch, shifts)
            around = np.pad(label[:, *at], [(0, 0), *[(1, 1)] * len(step)], "edge")
            for structure, box in present.items():
                layer, value = places[structure]
                mask = around[layer][box.grown(1).within(padded.grown(1))] == value
                soft[structure][atlas] = _vote(shifts[:, *box.within(padded)], mask)
        distances += CONTEXT_WEIGHT * blurred(distances, CONTEXT * patch)
        for row, database in enumerate(map(list, databases)):
            weights = blurred(_softmin(distances[database], ATLAS_TEMPERATURE), VOTE * patch)
            for structure, box in present.items():
                fused = np.einsum("a...,a...->...", weights[:, *box.within(padded)], soft[structure][database])
                votes[structure].probability[row][box.within(boxes[structure])] = fused.clip(0, 1)
    return votes


def fuse_nearest(
    target: Raster,
    images: NDArray,
    labels: NDArray,
    layers: Sequence[Sequence[int]],
    databases: Sequence[Sequence[int]],
    options: Options,
    progress: Progress,
) -> list[Votes]:
    """Return each structure's votes by the k-nearest estimator. The arguments are as for `fuse`."""
    whole, both = Box.of(target.lattice.shape), stack((len(images) + 1, *images.shape[1:]), np.float32)
    both[:-1], both[-1] = images, target.values
    metric = knn.metric(both, target.lattice.step, options, part(progress, 0, 0))
    votes, places = [], _places(layers)
    steps = parts(progress, [1] * len(places))
    for (layer, value), box, step in zip(places, _boxes(labels, places), steps, strict=True):
        masks = labels[:, layer] == value
        probability, voxels = np.tile(masks.all(axis=0).ravel(), (len(databases), 1)).astype("f4"), knn.disputed(masks)
        for block, distances, drawn in knn.labelled_distances(metric, masks, voxels, slice(-1, None)):
            step(block.start / len(voxels), "Fusing the labels")
            for row, own in zip(probability, map(list, databases), strict=True):
                k = min(options.k, len(own))
                row[voxels[block]] = knn.estimate(distances[:, 0, own], drawn[:, own], k, options.weights)
        votes.append(Votes(probability.reshape(-1, *whole.shape)[:, *box.within(whole)].copy(), box))
    return votes


def _places(layers: Sequence[Sequence[int]]) -> list[tuple[int, int]]:
    """Return each structure's layer, and its label there."""
    places = {structure: (n, value) for n, layer in enumerate(layers) for value, structure in enumerate(layer, 1)}
    return [places[structure] for structure in range(len(places))]


def _search(target: NDArray, image: NDArray, patch: NDArray, weights: NDArray) -> NDArray:
    """Return one atlas's least patch distance at each voxel, and fill in the `weights` (shifts, ...) of its patches."""
    for distances, shifted in zip(weights, _shifts(np.pad(image, 1, "edge")), strict=True):
        np.add(blurred(np.square(shifted - target), patch), np.float32(1e-3), out=distances)
    least = weights.min(axis=0)
    for each in _softmin(weights, SEARCH_TEMPERATURE):
        each[...] = blurred(each, VOTE * patch)
    return least


def _vote(weights: NDArray, mask: NDArray) -> NDArray:
    """Return the weighted sum over the shifts of a mask, which has a margin of one voxel."""
    votes = np.zeros(weights.shape[1:], np.float32)
    for own, shifted in zip(weights, _shifts(mask.astype(np.float32)), strict=True):
        votes += own * shifted
    return votes


def _shifts(padded: NDArray) -> Iterator[NDArray]:
    return (padded[at] for at in product(*([slice(k, n - 2 + k) for k in range(3)] for n in padded.shape)))


def _softmin(distances: NDArray, temperature: float) -> NDArray:
    """Turn distances, in place, into weights that sum to 1 along the first axis."""
    distances *= -1 / (temperature * distances.min(axis=0))
    # Smaller weights would count for nothing, and be slow to compute with.
    np.exp(np.maximum(distances, -1 / temperature - 25, out=distances), out=distances)
    distances /= distances.sum(axis=0)
    return distances


def _boxes(labels: NDArray, places: Sequence[tuple[int, int]]) -> list[Box]:
    """Return for each structure the box in which some atlas can vote for it."""
    found = [[scipy.ndimage.find_objects(layer, len(places)) for layer in own] for own in labels]
    whole, boxes = Box.of(labels.shape[2:]), []
    for layer, value in places:
        spans = filter(None, (own[layer][value - 1] for own in found))
        drawn = [Box.between([at.start for at in span], [at.stop for at in span]) for span in spans]
        boxes.append(Box.around(drawn).grown(1) & whole if drawn else Box.of([0] * len(whole.shape)))
    return boxes


def _tiles(box: Box) -> Iterator[Box]:
    """Cut a box into equal parts that are small enough to work on."""
    counts = np.ones(len(box.shape), int)
    while np.prod(box.shape / counts) > TILE_VOXELS:
        counts[np.argmax(box.shape / counts)] += 1
    edges = (np.linspace(*each).round() for each in zip(box.start, box.stop, counts + 1, strict=True))
    return (Box.between(*np.transpose(ends)) for ends in product(*map(pairwise, edges)))


def outlines(maps: Sequence[tuple[NDArray, Box]], layers: Sequence[Sequence[int]]) -> list[Mask]:
    """Return each structure's mask. Those of a layer share the voxels that are likely any of them, and leave no gap."""
    masks: dict[int, Mask] = {}
    for layer in layers:
        whole = Box.around(maps[structure][1] for structure in layer)
        (total, best), winner = np.zeros((2, *whole.shape), np.float32), np.full(whole.shape, -1, np.int16)
        for structure in layer:
            values, at = maps[structure][0], maps[structure][1].within(whole)
            winner[at][values > best[at]] = structure
            best[at] = np.maximum(best[at], values)
            total[at] += values
        winner[total < 0.5] = -1
        masks |= {each: Mask.of(winner[maps[each][1].within(whole)] == each, maps[each][1]) for each in layer}
    return [masks[structure] for structure in range(len(maps))]
