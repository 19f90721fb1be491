"""The test of non-inferiority. docs/validation.md has the formulas, and how often it errs."""

import math
from collections.abc import Iterable

import numpy as np
import scipy

from ...tables import Row
from ..cohort.statistics import SIGNIFICANCE, describe

MAX_CASES = 10_000
"""No estimate of the cases needed goes beyond this."""


def judge(differences: Iterable[float], raters_dice: float, margin: float) -> Row:
    """Return the `verdict` on each case's difference in Dice, with `ci_low`, `ci_high` and `worst_case`.

    Where a model passes but its worst case does not, `cases_needed` says with how many like these that would too.
    """
    found = describe(differences, 1)
    low, high, cases = found["ci_low"], found["ci_high"], found["cases"]

    def worst(cases: int) -> float:
        return worst_case(found["mean"], found["sd"], cases, raters_dice)

    row = {"ci_low": low, "ci_high": high, "worst_case": min(worst(cases), low) if cases > 1 else math.nan}
    if low > -margin >= row["worst_case"]:
        more = np.unique(np.geomspace(cases, max(cases, MAX_CASES), 100).astype(int)).tolist()
        row |= next(({"cases_needed": count} for count in more if worst(count) > -margin), {})
    return row | {"verdict": "non-inferior" if low > -margin else "inferior" if high < -margin else "inconclusive"}


def worst_case(mean: float, sd: float, cases: int, raters_dice: float) -> float:
    """Return the lowest mean difference that fits the cases, if the model can also miss a case altogether.

    No interval knows of a failure that no case showed. A model that misses a share p of all cases shows none of those
    with the chance (1 - p)^n. What is left of the significance level then bounds its mean on the rest. Without any
    spread, this is the rule of three: p is about 3 / n.
    """
    unseen = SIGNIFICANCE ** np.linspace(0, 1, 200, endpoint=False)
    share = 1 - unseen ** (1 / cases)
    rest = mean + sd / math.sqrt(cases) * scipy.special.stdtrit(cases - 1, SIGNIFICANCE / unseen)
    return max(float(np.min((1 - share) * rest - share * raters_dice)), -1.0)
