"""Drawing a report's figures, as work that can go to another process."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .. import files
from ..errors import ShapeOddsError
from ..inputs import Grid, Mask, Volume, name_key, resample_mask
from ..progress import Progress
from ..result import Result
from ..study.cohort.cases import same_structure
from ..study.storage import load_grid, load_structure
from . import charts, outlines
from .parts import Figure, Outlines
from .sections import sections

DPI = 300


@dataclass(frozen=True)
class Drawing:
    """One plot, or all the figures of one case, whose scan is then read once."""

    case: str
    """What tells it from the other work."""
    figures: Sequence[Figure]
    consensus: Result | Path | None = None
    judged: Result | Path | None = None
    """The case's result in a validation."""
    scan: Volume | None = None

    def run(self, progress: Progress) -> list[Figure]:
        """Return the figures with their contents."""
        consensus, judged = _loaded(self.consensus, images=False), _loaded(self.judged, images=True)
        try:
            scan, instead = self.scan or (outlines.read_scan(consensus) if consensus else None), ""
        except ShapeOddsError:
            scan, instead = None, ", since the scan could not be read"
        drawn: list[Figure] = []
        for figure in self.figures:
            progress(len(drawn) / len(self.figures), figure.title)
            caption, picture, drawing = figure.caption, io.BytesIO(), io.BytesIO()
            with charts.figure() as canvas:
                if not isinstance(figure.draw, Outlines):
                    figure.draw(canvas)
                elif consensus:
                    caption += _draw_outlines(canvas, figure.draw, consensus, judged, scan, instead)
                canvas.savefig(picture, format="png", dpi=DPI, pil_kwargs={"compress_level": 3})
                canvas.set_layout_engine(None)  # The layout is done. With "none", every save would still draw twice.
                canvas.savefig(drawing, format="svg", dpi=DPI, metadata={"Date": None})
            contents = {"png": picture.getvalue(), "svg": drawing.getvalue()}
            drawn.append(replace(figure, caption=caption, contents=contents, inches=tuple(canvas.get_size_inches())))
        return drawn


def _loaded(result: Result | Path | None, *, images: bool) -> Result | None:
    return files.load_result(result, images=images) if isinstance(result, Path) else result


def _draw_outlines(
    canvas: charts.Figure, shown: Outlines, consensus: Result, judged: Result | None, scan: Volume | None, instead: str
) -> str:
    """Return what the caption must add."""
    name: str | None = same_structure(shown.structure, list(consensus.facts["structures"]))
    masks = load_structure(consensus, str(name)).structure.masks
    if judged:
        if shown.structure not in judged.facts["structures"]:  # The raters agree that it is absent.
            name, masks = None, {}
        masks = masks | {outlines.MODEL_KEY: _prediction(judged, shown, load_grid(consensus).grid)}
    elif shown.raters:
        spelt = {name_key(rater): mask for rater, mask in masks.items()}
        masks = {rater: spelt[name_key(rater)] for rater in shown.raters}
    cuts = sections(consensus, name, scan, masks)
    outlines.draw_planes(canvas, cuts, shown.raters or outlines.colors(masks), shown.model)
    if cuts[0].scan is None:
        return f" Grey is the raters' probability map{instead}."
    return " The consensus is tinted." if outlines.is_open(cuts[0]) and not judged else ""


def _prediction(judged: Result, shown: Outlines, grid: Grid) -> Mask:
    (drawn,) = (each for each in judged.segmentations if each.name == shown.model)
    (segment,) = (each for each in drawn.segments if each.name == shown.structure)
    return resample_mask(segment.mask, drawn.grid.stored, grid.stored)
