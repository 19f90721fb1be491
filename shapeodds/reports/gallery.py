"""The gallery: each cluster's map beside its members (like figures 6 and 7 of Elhabian et al.), modes and groups."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import matplotlib as mpl
import matplotlib.image
import numpy as np
import scipy
from numpy.typing import NDArray

from .. import clustering, solver
from ..colors import Color, chart_color
from ..files import safe_names
from ..inputs import Box, bounding_box, reframe
from ..result import Result
from ..tables import grouped, rows_of
from . import charts, meshes

Item = TypeVar("Item")
PIXELS = 120
COLUMNS, MAX_MEMBERS = 10, 300
"""The picture and the page show so many members of a cluster, evenly by rank. The page adds every outlier."""
RED = "#b3261e"


@dataclass(frozen=True)
class Member:
    name: str
    rank: int
    distance: float
    reason: str
    """Why it is an outlier, if it is one."""
    picture: NDArray


@dataclass(frozen=True)
class Row:
    map: NDArray
    size: int
    members: list[Member]


def write_gallery(result: Result, folder: Path) -> None:
    """Write gallery.png, gallery.html and a picture of each chart, of the modes and of each group difference."""
    rows, drawn = gallery_rows(result), {chart.name: charts.chart_png(chart) for chart in result.charts}
    modes, differences = {}, {}
    for population, entries in grouped(rows_of(result.table("modes")), "population").items():
        cluster = None if population == "all" else int(population.split()[1])
        shares = [each["variance_share"] for each in entries[: clustering.DRAWN_MODES]]
        name = f"modes-cluster-{cluster}" if cluster else "modes"
        drawn[name] = meshes.modes_png(result, cluster, shares)
        modes[cluster] = charts.data_url(drawn[name])
    for comparison in result.facts.get("differences", {}):
        drawn[f"difference {comparison}"] = picture = meshes.difference_png(result, comparison)
        differences[comparison] = charts.data_url(picture)
    drawn["gallery"] = gallery_png(rows, result.facts["unit"])
    for name, contents in zip(safe_names(each.replace(" ", "-") for each in drawn), drawn.values(), strict=True):
        (folder / f"{name}.png").write_bytes(contents)
    page = charts.render_page(
        "gallery.html",
        result=result,
        rows=rows,
        charts={chart.name: (chart.title, charts.data_url(drawn[chart.name])) for chart in result.charts},
        modes=modes,
        differences=differences,
        group_maps=_group_maps(result),
        structures=[
            (name, mpl.colors.to_hex(chart_color(k))) for k, name in enumerate(clustering.structures_of(result))
        ],
        solid=len(clustering.load_grid(result).frame.shape) == 3,
        url=_url,
    )
    (folder / "gallery.html").write_bytes(page)


def gallery_rows(result: Result) -> list[Row]:
    """Draw every map and shape of a cluster result, at one scale. A solid has a cut through its middle under it."""
    shapes, frame = rows_of(result.table("shapes")), clustering.load_grid(result).frame
    patches = [clustering.load_patch(result, row) for row in range(len(shapes))]
    # An outlier may be cut off, so that it does not shrink all the others.
    usual = [patch for patch, each in zip(patches, shapes, strict=True) if not each["outlier"]]
    box = Box.around(patch.box for patch in usual or patches).grown(1)
    # A solid is seen along its shortest extent, which hides least.
    depth = int(np.argmin(np.mean([patch.box.shape for patch in patches], axis=0))) if len(box.shape) == 3 else None
    rows = []
    for label, log_odds in enumerate(result.arrays["log_odds"]):
        layers = solver.sigmoid(log_odds).reshape(-1, *frame.shape)
        colors = [chart_color(index) for index in range(len(layers))] if len(layers) > 1 else [chart_color(label)]
        rows_by_rank = sorted(
            (row for row, each in enumerate(shapes) if each["cluster"] == label + 1),
            key=lambda row: shapes[row]["rank"],
        )
        shown, members = {*_evenly(rows_by_rank, MAX_MEMBERS)}, []
        for row in (row for row in rows_by_rank if row in shown or shapes[row]["outlier"]):
            each, picture = shapes[row], _picture(patches[row], box, depth, colors)
            members.append(Member(each["shape"], each["rank"], each["distance"], each["reason"], picture))
        probability = reframe(layers.max(axis=0), frame.box, box)
        cuts = [None] if depth is None else [1 if depth == 0 else 0, depth]
        rows.append(Row(np.vstack([_map(probability, axis) for axis in cuts]), len(rows_by_rank), members))
    return rows


def _evenly(items: list[Item], most: int) -> list[Item]:
    return [items[at] for at in np.unique(np.linspace(0, len(items) - 1, most).round().astype(int))]


def _group_maps(result: Result) -> dict[str, NDArray]:
    """Return each group's map, in 3D as three cuts. Of several structures, each place shows the likeliest."""
    structures = clustering.structures_of(result) or [""]
    maps = {
        group: np.max([result.image(clustering.group_map_name(group, each)).values for each in structures], axis=0)
        for group in result.facts.get("groups", [])
    }
    boxes, pictures = [bounding_box(values > values.max() / 5) for values in maps.values()], {}
    for group, values in maps.items():
        whole = Box.of(values.shape)
        near = values[(Box.around(boxes).grown(3) & whole).within(whole)]
        pictures[group] = _map(near[0], None) if len(values) == 1 else np.hstack([_map(near, k) for k in range(3)])
    return pictures


def _map(probability: NDArray, axis: int | None) -> NDArray:
    cut = probability if axis is None else probability.take(_middle(probability, axis), axis)
    return mpl.colormaps["viridis"](_tile(cut, axis, max(probability.shape)).clip(0, 1), bytes=True)[..., :3]


def _middle(values: NDArray, axis: int) -> int:
    weights = values.sum(axis=tuple({0, 1, 2} - {axis})) + 1e-9
    return round(np.average(np.arange(len(weights)), weights=weights))


def gallery_png(rows: list[Row], unit: str = "mm") -> bytes:
    columns = min(COLUMNS, max(len(row.members) for row in rows))
    tall = len(rows[0].map) / PIXELS
    with charts.figure(1.15 * (columns + 1), (0.35 + 1.05 * tall) * len(rows)) as page:
        page.set_layout_engine("none")
        for index, row in enumerate(rows):
            tiles = [(row.map, f"Cluster {index + 1}\n{row.size} in all", "black")] + [
                (
                    each.picture,
                    f"{charts.shortened(each.name, 15)}\n#{each.rank}: {each.distance:.2g} {unit}",
                    RED if each.reason else "black",
                )
                for each in _evenly(row.members, columns)
            ]
            for column, (picture, title, color) in enumerate(tiles):
                width, height = 1 / (columns + 1), 1 / len(rows)
                corner = (column + 0.03) * width, 1 - (index + 0.98) * height
                axes = page.add_axes((*corner, 0.94 * width, tall / (tall + 0.35) * height))
                axes.imshow(picture)
                axes.set_axis_off()
                axes.set_title(title, fontsize=7, color=color, pad=2, weight="normal" if column else "bold")
        return charts.png(page)


def _picture(patch: clustering.Patch, box: Box, depth: int | None, colors: list[Color]) -> NDArray[np.uint8]:
    """Return a silhouette, or a solid lit from the upper left over a cut through its middle."""
    layers, width = np.array([reframe(each / 255, patch.box, box) for each in patch.values]), max(box.shape)
    if depth is None:
        return _colored(layers, None, width, colors)
    whole = layers.sum(axis=0).clip(0, 1)
    clear = 1 - np.maximum.accumulate(whole, axis=depth)
    down, right = (_tile(slope, depth, width) for slope in np.gradient(clear.sum(axis=depth)))
    facing = (1 - 0.35 * (right + (down if depth == 0 else -down))) / np.sqrt(1 + down**2 + right**2)
    # Each voxel shows by as much as it adds to what lies before it.
    seen = (-np.diff(clear, axis=depth, prepend=1) * layers / np.maximum(whole, 1e-3)).sum(axis=depth + 1)
    solid = _colored(seen, depth, width, colors, (0.35 + 0.8 * facing.clip(0, 1))[..., None])
    return np.vstack([solid, _colored(layers.take(_middle(whole, depth), depth + 1), depth, width, colors)])


def _colored(
    layers: NDArray, depth: int | None, width: int, colors: list[Color], light: NDArray | float = 1.0
) -> NDArray:
    tiles = np.array([_tile(each, depth, width) for each in layers])
    cover = ((tiles.sum(axis=0) / max(tiles.max(), 1e-3) - 0.3) / 0.3).clip(0, 1)[..., None]
    color = np.clip(light * np.array(colors)[tiles.argmax(axis=0)], 0, 1)
    return np.rint(255 * (1 - cover + cover * color)).astype(np.uint8)


def _tile(values: NDArray, depth: int | None, width: int) -> NDArray:
    """Return a square `width` voxels wide on PIXELS, with the patient's head at the top if it is in the plane."""
    square = Box.of([width] * 2).shifted(np.subtract(values.shape, width) // 2)
    zoomed = scipy.ndimage.zoom(reframe(values, Box.of(values.shape), square), PIXELS / width, order=1)
    return zoomed[::-1] if depth else zoomed


def _url(picture: NDArray) -> str:
    contents = io.BytesIO()
    matplotlib.image.imsave(contents, picture, format="png", metadata={"Software": None})  # type: ignore[dict-item]
    return charts.data_url(contents.getvalue())
