"""The tables of a validation. docs/validation.md has the definitions."""

from ...tables import Heading, Schema
from ..cohort import tables
from ..tables import DETECTION

PAIRWISE = "dice surface_dice hd95 mean_distance added_path_length coverage excess pairwise_f1"
"""The metrics that are means over pairs: of the model and a rater, or of two raters."""
_COMPARISON = (
    f"model structure status raters difference {PAIRWISE} volume volume_bias {DETECTION} brier calibration_error "
    + " ".join(f"raters_{key}" for key in PAIRWISE.split())
)
_SHARED = tables.SCHEMA.columns
SCHEMA = tables.SCHEMA | Schema(
    {
        "validation": (
            "Each model against the raters",
            "model structure verdict margin cases dice raters_dice difference ci_low ci_high worst_case cases_needed "
            f"surface_dice hd95 added_path_length volume_bias coverage excess {DETECTION} misses absent_cases "
            "undefined_distances brier calibration_error",
        ),
        "validation-means": (
            "Means over the cases, for the model and for the raters",
            "model structure metric title unit cases mean sd median ci_low ci_high raters_mean raters_sd raters_ci_low "
            "raters_ci_high difference difference_sd difference_low difference_high",
        ),
        "model-comparison": ("Models against each other", "model other structure cases difference sd ci_low ci_high"),
        "worst-cases": (
            "Cases to review",
            "model rank case structure status dice raters_dice difference hd95 volume_bias missed extra",
        ),
        "validation-cases": ("Each case", f"case {_COMPARISON}"),
        "comparisons": ("Each model against the raters of one case", _COMPARISON),
        "reliability": ("Reliability", "model structure bin_low bin_high votes predicted observed"),
        "cases": ("Cases", "case status message"),
    },
    {
        "model": Heading("Model", "The model"),
        "other": Heading("Other model", "The model that it is compared with"),
        "verdict": Heading(
            "Verdict",
            "Non-inferior if the interval is above minus the margin, inferior if it is below",
        ),
        "worst_case": Heading(
            "Worst case", "The lowest difference that fits, allowing for rare misses that so few cases could hide"
        ),
        "cases_needed": Heading(
            "Cases needed", "If a model passes but its worst case does not: with about how many cases that would too"
        ),
        "margin": Heading("Margin", "How far the Dice may fall below the raters' and be non-inferior"),
        "rank": Heading("Rank", "1 is where the model falls furthest below the raters"),
        "status": Heading(
            "Status", "Of a case: done or failed. Of a prediction: drawn, empty, missing, unusable or absent"
        ),
        "dice": Heading("Dice", "The model's mean Dice with each rater. Two empty masks score 1"),
        "difference": Heading("Difference", "The model's figure minus that of the raters or the other model, by case"),
        "difference_sd": _SHARED["sd"],
        "difference_low": _SHARED["ci_low"],
        "difference_high": _SHARED["ci_high"],
        "volume_bias": Heading("Volume bias", "How much larger it is than the raters' mean volume", "%"),
        "misses": Heading("Blank cases", "In how many cases the prediction is empty, missing or unusable"),
        "absent_cases": Heading("Absent in", "In how many more cases the model and all raters drew nothing"),
        "undefined_distances": Heading("Undefined distances", "How many cases have no distances, as a mask is empty"),
    }
    | {
        f"raters_{key}": Heading(f"Raters' {title}", f"The same among the raters: {title}", _SHARED[key].unit)
        for key in [*PAIRWISE.split(), "mean", "sd", "ci_low", "ci_high"]
        for own in [_SHARED[key].title]
        for title in [own if own[1:2].isupper() or own.startswith(("Dice", "F1")) else own[0].lower() + own[1:]]
    },
)
