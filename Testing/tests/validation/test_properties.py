"""What holds for any raters who miss, add and shrink."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shapeodds import study
from shapeodds.inputs import Grid, Mask, Segment, Segmentation
from shapeodds.study.validation import Design, validate_case
from shapeodds.tables import rows_of
from Testing.tests.cohort.studies import blob

GRID = Grid(blob().shape, np.diag([2.0, 1, 1, 1]))
DESIGN = Design({"lesion": "lesion"}, [], {}, False, None, 1.0)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.sampled_from([0, 3, 4.2, 5]), st.booleans()), min_size=4, max_size=4))
def test_over_all_choices_of_one_rater_as_the_model_the_difference_is_zero(habits):
    raters = []
    for number, (radius, adds) in enumerate(habits):
        mask = blob((9 + 0.5 * number, 9), radius) | blob((21, 19 + number), 2.5 * adds)
        raters.append(Segmentation(f"r{number}", GRID, [Segment("lesion", Mask.of(mask))], source=str(number)))
    differences = []
    for model in raters:
        others = study.consensus([each for each in raters if each is not model], smoothness=0.5)
        [row] = rows_of(validate_case(others, {"model": [model]}, DESIGN, lambda *_: None).table("comparisons"))
        if row["status"] != "absent":
            differences.append([row["difference"], row["pairwise_f1"] - row["raters_pairwise_f1"]])
    assert np.sum(differences, axis=0) == pytest.approx(0, abs=1e-12)
