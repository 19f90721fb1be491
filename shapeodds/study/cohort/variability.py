"""Where raters disagree over a cohort: the local SD by direction, each rater's offsets, and volume by agreement."""

import math
from collections.abc import Mapping

from ...result import Table
from ...tables import Row, grouped, rows_of
from ..variability import DIRECTIONS, OVERALL
from .tables import ALL, case_means, metric_row

SPREADS = "sd_mean sd_p95"


def summaries(stacked: Mapping[str, Table], measure: str, unit: str, *, anonymous: bool) -> dict[str, list[Row]]:
    """Return the rows of each table, given the cases' stacked ones."""
    spreads, offsets, curves = (
        rows_of(stacked.get(name), measure) for name in ("variability", "offsets", "volume-agreement")
    )

    def by_direction(rows: list[Row], key: str, **labels: str) -> list[Row]:
        sides = grouped(rows, "direction")
        return [
            labels | {"direction": direction} | metric_row(key, case_means(sides[direction], key), measure, unit)
            for direction in (OVERALL, *DIRECTIONS)
            if direction in sides
        ]

    return {
        "cohort-variability": [
            row
            for name, own in grouped(spreads, "structure").items()
            for key in SPREADS.split()
            for row in by_direction(own, key, structure=name)
        ],
        "cohort-offsets": [
            row
            for rater, drawn in sorted(grouped([] if anonymous else offsets, "rater").items())
            for name, own in ({ALL: drawn} | grouped(drawn, "structure")).items()
            for row in by_direction(own, "offset", rater=rater, structure=name)
        ],
        "cohort-volume-agreement": [
            {"structure": name, "agreement": level}
            | metric_row("relative_volume", _at_level(own, level), measure, unit)
            for name, own in grouped(curves, "structure").items()
            for level in sorted({round(row["agreement"], 9) for row in own})
        ],
    }


def _at_level(rows: list[Row], level: float) -> list[float]:
    """Return what at least this percentage of the raters drew in each case, however many raters it has."""
    return [
        next((row.get("relative_volume", math.nan) for row in own if row["agreement"] > level - 1e-6), math.nan)
        for own in grouped(rows, "case").values()
    ]
