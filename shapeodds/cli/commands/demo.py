"""`shapeodds demo`."""

from pathlib import Path

import click

from .. import options


@click.command()
@click.option(
    "--out", type=options.NEW_FOLDER, metavar="DIR", default="shapeodds-demo", show_default=True, help="Where to write."
)
def demo(out: Path) -> None:
    """Try it on lung nodules that four radiologists outlined."""
    from ..demo import run

    run(out)
