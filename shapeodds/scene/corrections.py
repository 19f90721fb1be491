"""The consensus as it is in its node, where the user may have corrected it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ..errors import ShapeOddsError
from ..inputs import Segmentation
from ..progress import Progress
from ..result import Result
from ..study import corrections
from .mrml import Node
from .output import Output, load_output
from .read import read_segmentation, segment_ids
from .volumes import segment_id

REVISED = "ShapeOdds.Revised"
"""Set on the record of a consensus that has been corrected or cut anew, so that its cohort need not load it to know."""


def judge(result: Output | Node, *, progress: Progress | None = None) -> Output:
    """Judge the raters against a consensus as it is now, after corrections by hand or a new threshold.

    This adds the table "judged" to the result, and puts the corrected volumes in its table "structures".

    Parameters
    ----------
    result : Output or node
        A consensus: what `consensus` returned, or any of its nodes.
    progress : callable, optional
        Called with the fraction done and a message. It can raise `Cancelled`.
    """
    output = load_output(result)
    output.update(judging(output)(progress))
    return output


def judging(output: Output) -> Callable[[Progress | None], Result]:
    """Read the consensus, and return the work that is left of `judge`. That is safe on any thread."""
    return partial(corrections.judge, output.result, _structures(output))


def follow_edits(output: Output) -> None:
    """Bring the volumes of a consensus result up to date with its node."""
    if (result := corrections.follow(output.result, _structures(output))) is not output.result:
        output.update(result)
    output.record.SetAttribute(REVISED, "1" if result.facts.get("corrected") or moved_thresholds(result) else None)


def moved_thresholds(result: Result) -> list[str]:
    """Return the structures whose threshold is no longer that of the run."""
    run = result.settings.get("threshold")
    return [name for name, facts in result.facts["structures"].items() if facts["threshold"] != run]


def current(output: Output) -> Segmentation:
    """Return the consensus as its node holds it."""
    if "consensus" not in output.segmentations:
        raise ShapeOddsError("This result has no consensus in the scene. Run the analysis again.")
    return read_segmentation(output.segmentations["consensus"])


def _structures(output: Output) -> Segmentation:
    """Return the segments that stand for the result's structures, under those names whatever they are called now."""
    now = current(output)
    by_id = dict(zip(segment_ids(output.segmentations["consensus"]), now.segments, strict=True))
    names = {segment_id(index): each.name for index, each in enumerate(output.result.segmentations[0].segments)}
    return replace(now, segments=[replace(each, name=names[key]) for key, each in by_id.items() if key in names])
