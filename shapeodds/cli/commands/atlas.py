"""`shapeodds atlas-size` and `shapeodds segment`."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ... import atlas, files
from ...errors import ShapeOddsError
from ...files.options import Reading
from .. import dask, options, terminal

if TYPE_CHECKING:
    from ...result import Result


@click.command("atlas-size")
@click.argument("images", type=options.FOLDER, required=False)
@click.argument("labels", type=options.FOLDER, required=False)
@options.out
@click.option("--sample", is_flag=True, help="Use a generated pilot in place of IMAGES and LABELS.")
@options.declared(atlas.CurveOptions, atlas.Cached, Reading)
def atlas_size(images: Path | None, labels: Path | None, out: Path, sample: bool, **chosen: Any) -> None:
    """Say how many atlases give the Dice that you need.

    IMAGES and LABELS are folders of a pilot database's images and their segmentations, matched by name. Each case is
    segmented with the others, as `segment` would do it. The exact error curve of the k-nearest estimator comes beside
    that. A second run into the same folder or one beside it, say with another target, does not register again.
    """
    chosen = options.given(chosen)
    with terminal.progress_bar() as progress:
        if images and labels and not sample:
            result = files.atlas_size(images, labels, out, extras=_write_charts, progress=progress, **chosen)
        elif sample and not images:
            result = _of_sample(out, progress=progress, **chosen)
        else:
            raise click.UsageError("Give either the folders IMAGES and LABELS, or --sample.")
    columns = ["needed", "low", "high", "answer"] * bool(result.settings["target_dice"])
    terminal.show_table(result.table("summary"), ["structure", "dice", "dice_twice", *columns])
    terminal.echo()
    terminal.show(result, out, "dice.png" if any(chart.name == "dice" for chart in result.charts) else "")


def _of_sample(out: Path, cache: Path | None = None, **chosen: Any) -> Result:
    from ...samples import atlases

    files.check_destination(out, "atlas-size")
    store, (volumes, segmentations) = atlas.Store(cache, out), atlases.pilot()
    chosen.setdefault("target_dice", atlases.TARGET_DICE)
    result = atlas.analyse(volumes, segmentations, store=store, **chosen)
    files.write_result(result, out, extras=partial(_write_charts, result))
    return result


def _write_charts(result: Result, folder: Path) -> None:
    from ...reports.charts import chart_png

    for chart, name in zip(result.charts, files.safe_names(chart.name for chart in result.charts), strict=True):
        (folder / f"{name}.png").write_bytes(chart_png(chart))


@click.command()
@click.argument("image", metavar="SCAN_OR_FOLDER", type=options.PATH)
@click.argument("images", type=options.FOLDER)
@click.argument("labels", type=options.FOLDER)
@options.out
@click.option("--atlases", type=options.PATH, help="Use only those that `cluster` picked: its folder or atlases.csv.")
@options.declared(atlas.Options, atlas.Cached, atlas.Parallel, Reading)
@dask.scheduler
def segment(image: Path, images: Path, labels: Path, out: Path, scheduler: str | None, **chosen: Any) -> None:
    """Segment new scans with atlases.

    IMAGES and LABELS are folders of the atlases' images and their segmentations, matched by name. A scan needs no
    cropping. It gets a label map in its own format, and volumes.csv has each structure's volume and the Dice to
    expect. Run a folder again to resume. The exit status is 1 if any scan failed or is a probable miss.
    """
    with dask.cluster(scheduler, chosen["jobs"]) as executor, terminal.progress_bar() as progress:
        result = files.segment(
            image, images, labels, out, executor=executor, progress=progress, **options.given(chosen)
        )
    terminal.show(result, out)
    if reused := result.facts.get("reused"):
        terminal.say(f"{reused} of the scans had not changed since an earlier run, and were kept.")
    if result.facts.get("failed") or result.facts["probable_misses"]:
        raise ShapeOddsError(f"Not every scan was segmented with confidence: see {out / 'volumes.csv'}.")
