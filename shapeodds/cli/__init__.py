"""The `shapeodds` command: it gathers the subcommands, and turns what a user can mend into one message."""

import glob
import os
import signal
import threading
from importlib import import_module
from pathlib import Path
from types import FrameType
from typing import Any

import click

from ..errors import ShapeOddsError
from ..version import __version__

COMMANDS = {
    "demo": ("demo", "Try it on lung nodules that four radiologists outlined."),
    "consensus": ("consensus", "Fuse raters' segmentations of one scan."),
    "score": ("consensus", "Judge new segmentations beside the raters' own."),
    "cohort": ("cohort", "Analyse a whole inter-rater study, with a report."),
    "validate": ("cohort", "Tell whether a model is as good as a cohort's raters."),
    "cluster": ("clustering", "Find the kinds of shape among subjects, and how they vary."),
    "assign": ("clustering", "Assign new shapes to saved clusters."),
    "atlas-size": ("atlas", "Say how many atlases give the Dice that you need."),
    "segment": ("atlas", "Segment new scans with atlases."),
}
"""Each command's module, which loads on demand so that none pays for another's options, and its line in the help."""
WINDOWS = os.name == "nt"


class Interrupted(click.ClickException):
    exit_code = 128 + signal.SIGINT


class Application(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        return getattr(import_module(f"{__name__}.commands.{COMMANDS[cmd_name][0]}"), cmd_name.replace("-", "_"))

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def main(self, *args: Any, **kwargs: Any) -> Any:
        # ShapeOdds has threads of its own. OpenBLAS's would spin beside them, which is slow when a core is busy.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        # On Windows click would expand every wildcard, even the patterns of --ignore and the "*" of --map.
        return super().main(*args, windows_expand_args=False, **kwargs)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        return name, command, _expanded(command, rest) if command and WINDOWS else rest

    def invoke(self, ctx: click.Context) -> Any:
        # A batch system's request to stop unwinds as Ctrl-C does, so that unfinished files are removed.
        stops = [signal.SIGTERM] + [signal.SIGINT] * (signal.getsignal(signal.SIGINT) is signal.default_int_handler)
        earlier = {stop: signal.signal(stop, _interrupt) for stop in stops}
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # The reader has left, as `head` does. Click ends quietly.
        except ShapeOddsError as error:
            raise click.ClickException(str(error)) from error
        except OSError as error:
            message = f"{error.filename}: {error.strerror}." if error.filename else str(error)
            raise click.ClickException(message) from error
        except MemoryError as error:
            raise click.ClickException("Out of memory. Close other programs, or use a larger machine.") from error
        except KeyboardInterrupt:
            raise Interrupted("Interrupted. Finished results are kept, and nothing is left half-written.") from None
        finally:
            for stop, handler in earlier.items():
                signal.signal(stop, handler)


def _interrupt(stop: int, frame: FrameType | None) -> None:
    """Raise `KeyboardInterrupt`, but not during an import: a compiled library that is stopped as it loads can crash."""
    while frame and frame.f_globals.get("__name__") != "importlib._bootstrap":
        frame = frame.f_back
    if frame is None:
        raise KeyboardInterrupt
    threading.Timer(0.05, signal.raise_signal, [stop]).start()


def _expanded(command: click.Command, args: list[str]) -> list[str]:
    """Expand "~" as a Unix shell does and those of Windows do not, and wildcards in all but the values of options."""
    options = [each for each in command.params if isinstance(each, click.Option) and not each.is_flag]
    counts = {flag: each.nargs for each in options for flag in each.opts}
    expanded, values_left = [], 0
    for arg in map(os.path.expanduser, args):
        literal = values_left or Path(arg).exists()
        expanded += [arg] if literal else sorted(glob.glob(arg, recursive=True)) or [arg]  # noqa: PTH207
        values_left = values_left - 1 if values_left else counts.get(arg, 0)
    return expanded


@click.group(cls=Application, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="ShapeOdds")
def main() -> None:
    """Consensus, shape clusters and atlas counts from several segmentations of one thing.

    Start with `shapeodds demo`.
    """
