"""`shapeodds consensus` and `score`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ... import files, study
from ...files.options import Exporting, Reading, ReadOptions
from .. import options, terminal

if TYPE_CHECKING:
    from ...result import Table

OUTLINE = ["dice", "hd95", "coverage", "excess", "missed", "extra"]
SHOWN = {
    "ranking": ["rater", "rank", "pairwise_dice", *OUTLINE],
    "methods": ["structure", "method", "relative_nll", "brier", "dice"],
    "scores": ["structure", "segmentation", "role", "verdict", *OUTLINE],
}
"""The tables and columns that are printed."""
SHOWN_DEPARTURES, SHOWN_OBJECTS = 5, 10


@click.command()
@click.argument("paths", metavar="FILE...", nargs=-1, required=True, type=click.Path(path_type=Path))
@options.out
@options.declared(study.Options, ReadOptions, Exporting)
@click.option("--picture", is_flag=True, help="Also draw the raters' outlines over each map, as outlines.png.")
def consensus(paths: tuple[Path, ...], out: Path, picture: bool, **chosen: Any) -> None:
    """Fuse raters' segmentations of one scan.

    Give one FILE for each rater: a .seg.nrrd, a label map, a picture, a mesh, or a DICOM RTSTRUCT or SEG. Each
    structure gets a probability map. The outlines go into consensus.seg.nrrd, and into a file in the raters' format.
    """
    if picture:
        from ...reports.outlines import write_picture

        chosen["extras"] = write_picture
    with terminal.progress_bar() as progress:
        result = files.consensus(paths, out, progress=progress, **options.given(chosen))
    for table in result.tables:
        if table.name in SHOWN:
            shown = _with_pairwise_dice(table, result.table("raters")) if table.name == "ranking" else table
            terminal.show_table(shown, SHOWN[table.name])
            terminal.echo()
        elif table.name == "objects":
            _show_disputed(table, result.facts["measure"])
    terminal.show(result, out)


def _with_pairwise_dice(ranking: "Table", raters: "Table") -> "Table":
    """Add the figure that the rank rests on. The Dice with the others' consensus can be in another order."""
    from ...tables import grouped, means, rows_of

    rows = grouped(rows_of(raters), "rater")
    values = [means(rows[rater], "pairwise_dice")["pairwise_dice"] for rater in ranking["rater"]]
    column = next(each for each in raters.columns if each.name == "pairwise_dice")
    return replace(ranking, columns=[*ranking.columns, replace(column, values=values)])


def _show_disputed(objects: "Table", measure: str) -> None:
    disputed = [row for row, absent in enumerate(objects["not_drawn_by"]) if absent]
    if disputed:
        disputed.sort(key=lambda row: -objects[f"mean_{measure}"][row])
        more = f" (the largest {SHOWN_OBJECTS} of {len(disputed)})" if len(disputed) > SHOWN_OBJECTS else ""
        terminal.echo(f"Not drawn by all{more}:")
        columns = ["structure", "object", "kept", "drawn_by", f"mean_{measure}", "R", "A", "S"]
        terminal.show_table(objects.rows(disputed[:SHOWN_OBJECTS]), columns)
        terminal.echo()


@click.command()
@click.argument("result", type=options.FOLDER, metavar="RESULT_DIR")
@click.argument("paths", type=options.FILE, metavar="FILE...", nargs=-1, required=True)
@click.option(
    "--out", type=options.NEW_FOLDER, metavar="DIR", help="A folder for the tables and the volumes of departure."
)
@options.declared(study.ScoreOptions, Reading)
def score(result: Path, paths: tuple[Path, ...], out: Path | None, **chosen: Any) -> None:
    """Tell whether new segmentations are as plausible as the raters' own.

    RESULT_DIR is a folder that `shapeodds consensus` wrote, and is left as it is. Each FILE is a segmentation or a
    probability map of the same scan, on any grid.
    """
    with terminal.progress_bar() as progress:
        scored = files.score(result, paths, out, progress=progress, **options.given(chosen))
    terminal.show_table(scored.table("scores"), SHOWN["scores"])
    departures = scored.table("departures")
    worst = sorted(range(len(departures["nll"])), key=lambda row: -departures["nll"][row])[:SHOWN_DEPARTURES]
    if worst:
        terminal.echo("\nGreatest departures:")
        terminal.show_table(
            departures.rows(worst), [each.name for each in departures.columns if each.name not in ("rank", "nll")]
        )
    terminal.echo()
    terminal.show(scored, out)
