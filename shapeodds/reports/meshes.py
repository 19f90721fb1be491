"""Figures of a clustering's meshes: its modes of variation and its group differences, as solids and in section."""

from collections.abc import Sequence

import matplotlib as mpl
import numpy as np
import scipy
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from numpy.typing import NDArray

from .. import clustering
from ..result import Result, Surface
from ..surfaces import vertex_normals
from . import charts

PIXELS = 200
R, A, S = np.eye(3)
VIEWS = {
    "Superior": (R, A),
    "Inferior": (-R, A),
    "Anterior": (-R, S),
    "Posterior": (R, S),
    "Left": (-A, S),
    "Right": (A, S),
}
"""From where a shape is seen, and the RAS directions that then point right and up."""
SECTIONS = {"Axial": VIEWS["Inferior"], "Coronal": VIEWS["Anterior"], "Sagittal": VIEWS["Left"]}
PALETTE = mpl.colormaps["coolwarm"]
STEPS = (-2, -1, 0, 1, 2)


class Camera:
    """A square parallel view that holds some surfaces, at one scale from any side."""

    def __init__(self, surfaces: Sequence[Surface], right: NDArray, up: NDArray) -> None:
        points = np.hstack([each.vertices.T for each in surfaces]).copy()
        self.axes = np.array([right, up, np.cross(right, up)])
        self.centre = (points.min(axis=1) + points.max(axis=1)) / 2
        self.radius = 0.53 * max(np.ptp(points, axis=1).max(), np.ptp(self.axes[:2] @ points, axis=1).max())

    def see(self, points: NDArray) -> NDArray:
        """Return how far points lie to the right, up and towards the eye, from -1 to 1."""
        return (points - self.centre) @ self.axes.T / self.radius


def modes_png(result: Result, cluster: int | None, shares: Sequence[float]) -> bytes:
    """Draw a row for each of the modes with these `shares`: five shapes along it, then the ends overlaid in section."""
    plane = _plane(result)
    shapes = [[clustering.mode_surfaces(result, k + 1, step, cluster) for step in STEPS] for k in range(len(shares))]
    mean, everything = shapes[0][2], [surface for row in shapes for shape in row for surface in shape]
    points = np.vstack([each.vertices for each in mean])
    # A solid is seen along its shortest extent, which hides least.
    side = ("Left", "Anterior", "Superior")[np.ptp(points, axis=0).argmin()]
    cuts = {title: Camera(everything, *view) for title, view in ({"Overlaid": plane} if plane else SECTIONS).items()}
    camera, columns = Camera(everything, *(plane or VIEWS[side])), len(STEPS) + len(cuts)
    with charts.figure(1.25 * columns + 0.3, 1.3 * len(shapes) + 0.3) as page:
        for index, (row, all_axes) in enumerate(
            zip(shapes, page.subplots(len(shapes), columns, squeeze=False), strict=True)
        ):
            for axes, shape, step in zip(all_axes, row, STEPS, strict=False):
                if plane:
                    _section(axes, shape, camera, points.mean(axis=0), _step_color(step))
                else:
                    _solid(axes, shape, camera)
                _frame(axes, "" if index else f"{step:+} SD" if step else "Mean" if plane else f"Mean, {side.lower()}")
            for axes, (title, cut) in zip(all_axes[len(STEPS) :], cuts.items(), strict=True):
                for step in (0, -2, 2):
                    _section(axes, row[STEPS.index(step)], cut, points.mean(axis=0), _step_color(step))
                _frame(axes, "" if index else title)
            all_axes[0].set_ylabel(f"Mode {index + 1}, {shares[index]:.0%}")
        return charts.png(page)


def difference_png(result: Result, comparison: str) -> bytes:
    """Draw each structure's mean surface from every side, in the colours of the difference, with its marks."""
    surfaces = [result.surface(name) for name in result.facts["differences"][comparison]]
    plane, limits = _plane(result), surfaces[0].limits or (-1, 1)
    views, width = ({"": plane}, 3.0) if plane else (VIEWS, 1.6)
    with charts.figure(width * len(views) + 1.3, width * len(surfaces) + 0.3) as page:
        grid = page.subplots(len(surfaces), len(views), squeeze=False)
        for surface, name, row in zip(surfaces, clustering.structures_of(result) or [""], grid, strict=True):
            for axes, (title, view) in zip(row, views.items(), strict=True):
                camera = Camera([surface], *view)
                if plane:
                    _section(axes, [surface], camera, surface.vertices.mean(axis=0), None)
                else:
                    _solid(axes, [surface], camera)
                _frame(axes, title * (surface is surfaces[0]))
            row[0].set_ylabel(name)
        scale = mpl.cm.ScalarMappable(mpl.colors.Normalize(*limits), PALETTE)
        page.colorbar(
            scale, ax=grid, label=f"Difference ({result.facts['unit']})", shrink=0.9, aspect=12 * len(surfaces)
        )
        return charts.png(page)


def _plane(result: Result) -> tuple[NDArray, NDArray] | None:
    """Return the directions right and up of 2D shapes, as their maps are drawn."""
    output = clustering.load_grid(result)
    return None if len(output.frame.shape) == 3 else (output.to_world[:3, 2], -output.to_world[:3, 1])


def _step_color(step: int) -> tuple[float, ...]:
    return PALETTE(0.5 + 0.2 * np.sign(step) + 0.15 * step) if step else (0.45, 0.45, 0.45)


def _frame(axes: Axes, title: str) -> None:
    axes.set(xlim=(-1, 1), ylim=(-1, 1), xticks=[], yticks=[], aspect=1, frame_on=False)
    axes.set_title(title, fontsize=8)


def _scalars(surface: Surface) -> NDArray:
    """Return each vertex's place on the colour scale, and whether it is marked: (vertices, 2)."""
    (low, high), columns = surface.limits or (-1, 1), {each.name: np.asarray(each.values) for each in surface.scalars}
    shade = (np.asarray(surface.scalars[0].values) - low) / (high - low)
    return np.c_[shade, columns.get("significant", 0 * shade)]


def _solid(axes: Axes, surfaces: Sequence[Surface], camera: Camera) -> None:
    """Draw lit surfaces, by keeping for each pixel the nearest of points that are strewn over the faces."""
    corners = []
    for surface in surfaces:
        normals = vertex_normals(surface) @ camera.axes.T
        normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12
        values = np.c_[camera.see(surface.vertices), normals @ [-0.3, 0.4, 0.87], _scalars(surface)].astype(np.float32)
        corners.append(values[surface.faces[normals[surface.faces, 2].max(axis=1) > -0.2]])
    faces = np.concatenate(corners)
    longest = np.quantile(np.ptp(faces[..., :2], axis=1).max(axis=1), 0.98) * PIXELS / 2
    count = int(np.clip(1.3 * longest + 1, 1, 40))
    weights = np.array([(a, b, count - a - b) for a in range(count + 1) for b in range(count + 1 - a)], np.float32)
    points = (weights / count @ faces).reshape(-1, faces.shape[2])
    columns, rows = np.clip((points[:, :2].T + 1) * (PIXELS / 2), 0, PIXELS - 1).astype(int)
    depths, image = np.full(PIXELS**2, -np.inf, np.float32), np.full((PIXELS, PIXELS, 3), np.nan)
    np.maximum.at(depths, rows * PIXELS + columns, points[:, 2])
    nearest = points[:, 2] == depths[rows * PIXELS + columns]
    image[rows[nearest], columns[nearest]] = points[nearest, 3:]
    light, shade, marked = np.moveaxis(image, 2, 0)
    colors = PALETTE(shade)
    colors[..., :3] *= 0.55 + 0.45 * np.nan_to_num(light).clip(0, 1)[..., None]
    hatching = np.add(*np.indices(marked.shape)) % 7 == 0
    colors[(marked > 0.5) & (hatching | ~scipy.ndimage.binary_erosion(marked > 0.5))] = 0, 0, 0, 1
    axes.imshow(colors, origin="lower", extent=(-1, 1, -1, 1))


def _section(
    axes: Axes, surfaces: Sequence[Surface], camera: Camera, through: NDArray, color: tuple[float, ...] | None
) -> None:
    """Draw where surfaces cut the plane of the view. Without a colour they show their scalars, and marks in black."""
    for surface in surfaces:
        values = np.c_[camera.see(surface.vertices), _scalars(surface)]
        values[:, 2] -= camera.see(through)[2]
        starts, ends = values[surface.faces], values[np.roll(surface.faces, 1, axis=1)]
        # A face that is cut has two edges that cross the plane.
        crossing = (starts[..., 2] > 0) != (ends[..., 2] > 0)
        start, end = starts[crossing], ends[crossing]
        lines = (start + (end - start) * (start[:, 2] / (start[:, 2] - end[:, 2]))[:, None]).reshape(-1, 2, 5)
        shade, marked = lines[..., 3:].mean(axis=1).T
        style: dict = {"capstyle": "round", "colors": color or PALETTE(shade), "linewidths": 0.9 if color else 4}
        axes.add_collection(LineCollection(list(lines[marked > 0.5, :, :2]), colors="k", lw=7, capstyle="round"))
        axes.add_collection(LineCollection(list(lines[..., :2]), **style))
