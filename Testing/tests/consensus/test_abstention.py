import numpy as np
import pytest

from shapeodds import consensus
from shapeodds.inputs import Box, Mask
from Testing.benchmarks.harness import organ

SHAPE = (36, 38, 40)
SLICE, _, COLUMN = np.indices(SHAPE)
MASKS = np.array(organ(SHAPE, raters=4, apart=1.0, knots=6), bool)
ABSTENTIONS = {
    "one on half": {0: SLICE > 18},
    "one on two slices in three": {0: SLICE % 3 > 0},
    "each on a slab": {rater: rater == (SLICE - 6) // 6 for rater in range(4)},
}


def fit(abstained, labels, masks=MASKS, **options):
    regions = [COLUMN < 20, COLUMN >= 20] if labels else [True]
    voted = [mask & ~abstained.get(rater, np.False_) for rater, mask in enumerate(masks)]
    structures = [{rater: Mask.of(mask & region) for rater, mask in enumerate(voted)} for region in regions]
    silent = [{rater: Mask.of(where) for rater, where in abstained.items()}] * len(regions)
    return consensus.fit_labels(structures, (1, 1, 1), Box.of(SHAPE), abstained=silent, **options)


@pytest.mark.parametrize(("labels", "by_object"), [(False, True), (False, False), (True, True)])
@pytest.mark.parametrize("kind", ABSTENTIONS)
def test_voxels_without_a_vote_are_no_errors_in_the_search_for_the_smoothness(kind, labels, by_object):
    complete, partial = (fit(each, labels, by_object=by_object) for each in ({}, ABSTENTIONS[kind]))
    # Fewer votes rightly ask for somewhat more smoothness. As background they asked for 20 to 175 times as much.
    assert 0.7 < partial.smoothness / complete.smoothness < 2.5


def test_two_raters_of_whom_one_abstains_get_about_the_smoothness_of_complete_masks():
    complete, partial = (fit(each, False, MASKS[:2]) for each in ({}, ABSTENTIONS["one on half"]))
    assert 0.4 < partial.smoothness / complete.smoothness < 2.5


def test_raters_who_drew_different_slices_are_not_said_to_disagree():
    notes = fit({rater: rater != SLICE % 3 for rater in range(3)}, False).notes
    assert not any("same structure" in note for note in notes)
