"""Planar contours and masks, each from the other. Points are (row, column), with voxel centres at whole numbers."""

from collections.abc import Sequence

import numpy as np
import scipy
from numpy.typing import NDArray

from ...inputs import Box, Mask

TIE = np.array([0.013, 0.021])
"""A centre on a contour counts as this far down and to the right. Tools that trace masks put every vertex on a centre,
and half of those must be inside for the area to be right, however the file rounded them."""
NESTED = 0.95
"""A contour with this share inside those around it is a hole. One that shares their edge may stick out."""
SAME = 0.1
"""In voxels: two contours whose boxes, centres and sizes differ by less are one that was exported twice."""
INSET = 0.005
"""How far inside the voxels' edges a traced contour runs, so that readers which round vertices get the same voxels."""
STEPS = (0, 1), (1, 0), (0, -1), (-1, 0)
"""The way along the top, right, bottom and left edge of a voxel."""
TOP, BOTTOM = 0, 2


def fill(slices: dict[int, list[NDArray]], xor: bool) -> Mask:
    """Return the voxels whose centres lie inside the closed contours of each slice.

    A contour inside another is a hole, and one inside a hole an island. Contours that cross are united, or with
    `xor` cancel where they overlap. One too small to hold a centre keeps the voxels nearest to it.
    """
    if not slices:
        return Mask.empty()
    points = np.concatenate([each for contours in slices.values() for each in contours])
    corner, end = np.floor(points.min(axis=0)).astype(int) - 1, np.ceil(points.max(axis=0)).astype(int) + 1
    box = Box.between([min(slices), *corner], [max(slices) + 1, *end])
    voxels = np.zeros(box.shape, bool)
    for k, contours in slices.items():
        _fill_slice(voxels[k - box.start[0]], [each - corner for each in contours], xor)
    return Mask.of(voxels, box)


def _fill_slice(plane: NDArray[np.bool_], contours: Sequence[NDArray], xor: bool) -> None:
    if len(contours) > 1 and not xor:
        contours = _distinct(sorted(contours, key=area, reverse=True))
    small = []
    for number, contour in enumerate(contours):
        where, inside = _inside(contour)
        if not (count := np.count_nonzero(inside)):
            small.append(contour)
        elif xor or (number and np.count_nonzero(plane[where] & inside) >= NESTED * count):
            plane[where] = plane[where] ^ inside if xor else plane[where] & ~inside
        else:
            plane[where] |= inside
    for contour in small:
        along = contour[np.argsort(contour[:, np.ptp(contour, axis=0).argmax()])]
        for piece in np.array_split(along, np.clip(round(area(contour)), 1, len(along))):
            plane[tuple(np.rint(piece.mean(axis=0)).astype(int))] = True


def _distinct(contours: list[NDArray]) -> list[NDArray]:
    """Return contours without those that repeat an earlier one, if with other vertices. Those would pass for holes."""
    features = np.array(
        [(*each.min(axis=0), *each.max(axis=0), *_centre(each), area(each) ** 0.5) for each in contours]
    )
    return [each for n, each in enumerate(contours) if (np.abs(features[:n] - features[n]).max(axis=1) > SAME).all()]


def _centre(contour: NDArray) -> NDArray:
    """Return the mean position along a contour."""
    following = np.roll(contour, -1, axis=0)
    return np.average((contour + following) / 2, axis=0, weights=np.hypot(*(following - contour).T) + 1e-9)


def _inside(contour: NDArray) -> tuple[tuple[slice, slice], NDArray[np.bool_]]:
    """Return a box, and which of its centres are inside by the even-odd rule, under which a keyhole needs no care."""
    closed = np.concatenate([contour, contour[:1]]) - TIE
    (top, left), (bottom, right) = np.ceil(closed.min(axis=0)).astype(int), np.ceil(closed.max(axis=0)).astype(int)
    (y, x), height, width = closed.T, bottom - top, right - left
    rows = np.ceil(y).astype(int)
    counts = np.abs(np.diff(rows))
    edge = np.repeat(np.arange(len(counts)), counts)
    row = np.arange(len(edge)) + (np.minimum(rows[:-1], rows[1:]) - np.cumsum(counts) + counts)[edge]
    column = np.ceil(x[edge] + (row - y[edge]) * np.diff(x)[edge] / np.diff(y)[edge]).astype(int).clip(left, right)
    # Each row has an even number of crossings, so runs outside and inside alternate through the whole box.
    runs = np.diff(np.concatenate([[0], np.sort((row - top) * width + column - left), [height * width]]))
    inside = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)
    return (slice(top, bottom), slice(left, right)), inside


def area(contour: NDArray) -> float:
    y, x = (contour - contour[0]).T
    return abs(float(y[:-1] @ x[1:] - y[1:] @ x[:-1])) / 2


def trace(plane: NDArray[np.bool_]) -> list[NDArray[np.float64]]:
    """Return a contour along the voxels' edges for each part of a slice.

    Holes are joined to it by keyholes, which every reader takes for holes, whereas some fill a nested contour.
    """
    plane = np.pad(plane, 1)
    keyholes = {}
    for row, column in _first_voxels(~plane, np.ones((3, 3)))[1:]:
        top = int(np.flatnonzero(~plane[:row, column])[-1]) + 1
        keyholes[top, column, TOP], keyholes[row - 1, column, BOTTOM] = (row - 1, column, BOTTOM), (top, column, TOP)
    filled, half, contours = plane.tolist(), 0.5 - INSET, []
    for start in [(row, column, TOP) for row, column in _first_voxels(plane, None)]:
        edge, points = start, list[tuple[float, float]]()
        while edge != start or not points:
            if edge in keyholes:
                # The channel passes a quarter of a voxel beside the centres.
                points += [(r + (half if side else -half), c + 0.25) for r, c, side in (edge, keyholes[edge])]
                edge = keyholes[edge]
            r, c, side = edge
            (dr, dc), (out_r, out_c) = STEPS[side], STEPS[side - 1]
            if not filled[r + dr][c + dc]:
                points.append((r + half * (out_r + dr), c + half * (out_c + dc)))
                edge = r, c, (side + 1) % 4
            elif filled[r + dr + out_r][c + dc + out_c]:
                points.append((r + dr + half * (out_r - dr), c + dc + half * (out_c - dc)))
                edge = r + dr + out_r, c + dc + out_c, (side - 1) % 4
            else:
                edge = r + dr, c + dc, side
        contours.append(np.array(points) - 1)
    return contours


def _first_voxels(plane: NDArray[np.bool_], connectivity: NDArray | None) -> list[tuple[int, int]]:
    """Return the leftmost voxel of the top row of each connected part."""
    labels = scipy.ndimage.label(plane, connectivity)[0]
    return [
        (rows.start, columns.start + int(np.argmax(labels[rows.start, columns] == label)))
        for label, (rows, columns) in enumerate(scipy.ndimage.find_objects(labels), 1)
    ]
