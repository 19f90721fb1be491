"""`shapeodds cluster` and `shapeodds assign`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from ... import files
from ...clustering import Options, ShapeOptions
from ...files.options import Reading
from .. import options, terminal


@click.command()
@click.argument("paths", metavar="FILE_OR_FOLDER...", nargs=-1, type=options.PATH)
@options.out
@options.declared(Options, Reading)
@click.option("--sample", is_flag=True, help="Use 90 generated supershapes in place of files.")
def cluster(paths: tuple[Path, ...], out: Path, sample: bool, **chosen: Any) -> None:
    """Find the kinds of shape among subjects, how they vary, and whether groups differ.

    Give one file for each subject, or folders of them, or one file whose segments are the shapes. Open gallery.html
    to see each cluster's map and members, the modes of variation and any group differences.
    """
    if bool(paths) == sample:
        raise click.UsageError("Give either files and folders, or --sample.")
    from ...reports.gallery import write_gallery

    with terminal.progress_bar() as progress:
        if sample:
            from ... import clustering
            from ...files.commands.clustering import read_subject_table
            from ...samples import supershapes

            files.check_destination(out, "cluster")
            listed = read_subject_table(chosen["subjects"]) if chosen["subjects"] else None
            result = clustering.analyse(supershapes.segmentations(), listed, progress=progress, **options.given(chosen))
            files.write_result(result, out, extras=lambda folder: write_gallery(result, folder))
        else:
            result = files.cluster(paths, out, extras=write_gallery, progress=progress, **options.given(chosen))
    for table in result.tables:
        if table.name in ("clusters", "groups"):
            terminal.show_table(replace(table, columns=table.columns[:6]))
            terminal.echo()
    terminal.show(result, out, "gallery.html")


@click.command()
@click.argument("result", type=options.FOLDER, metavar="RESULT_DIR")
@click.argument("paths", type=options.PATH, metavar="FILE_OR_FOLDER...", nargs=-1, required=True)
@click.option("--out", type=options.NEW_FOLDER, metavar="DIR", help="A folder for the table.")
@options.declared(ShapeOptions, Reading)
def assign(result: Path, paths: tuple[Path, ...], out: Path | None, **chosen: Any) -> None:
    """Assign new shapes to saved clusters.

    RESULT_DIR is a folder that `shapeodds cluster` wrote, and is left as it is. The shapes are aligned as they were
    there.
    """
    with terminal.progress_bar() as progress:
        assigned = files.assign(result, paths, out, progress=progress, **options.given(chosen))
    terminal.show_table(assigned.table("shapes"))
    terminal.echo()
    terminal.show(assigned, out)
