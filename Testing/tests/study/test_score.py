from dataclasses import replace

import numpy as np
import pytest

import shapeodds
from shapeodds import ShapeOddsError, consensus, study
from shapeodds.inputs import Box, Grid, Segmentation, assemble, label_segments
from Testing.tests.study.cases import SHAPE, SPACING, ball, case, grid, readers, rows, segmentation


@pytest.fixture(scope="module")
def result():
    return study.analyse(case(nodule=readers()), smoothness=2, compare_raters=True)


def scored(result, new, **options):
    return rows(study.score(result, [new], **options), "scores", role="new")[0]


def test_the_score_is_that_of_the_fit_and_stands_beside_the_raters_held_out_scores(result):
    new = ball() | ball(1, (0, 25, 23))
    found = study.score(result, [segmentation("net", nodule=new)])
    (row,) = rows(found, "scores", role="new")
    assert row["nll"] == pytest.approx(shapeodds.estimate(readers(), SPACING, 2).score(new), rel=1e-6)
    assert found.image("departure-net-nodule").values.sum() == pytest.approx(row["nll"], rel=5e-3)
    assert [row["held_out_nll"] for row in rows(found, "scores", role="rater")] == result.table("raters")["nll"]
    assert {each.unit for each in found.table("scores").columns if each.name.endswith("nll")} == {"nats"}


@pytest.mark.parametrize("exclusive", [False, True])
def test_a_result_that_compared_its_raters_scores_the_same_without_solving_again(exclusive, monkeypatch):
    left, right = readers(4, 3.5, (13, 7, 6)), readers(4, 3.5, (13, 17, 16))
    right[1] = np.zeros(SHAPE)
    options = {"smoothness": 0.5, "exclusive": exclusive}
    plain, compared = (
        study.analyse(case(left=left, right=right), compare_raters=on, **options) for on in (False, True)
    )
    new = [segmentation("net", left=ball(4, (13, 7, 7)) | ball(1, (0, 25, 23)), right=np.zeros(SHAPE))]

    def check(first, second):
        for own, other in zip(first.table("scores").columns, second.table("scores").columns, strict=True):
            numeric = not isinstance(own.values[0], str)
            assert own.values == (pytest.approx(other.values, rel=2e-4, nan_ok=True) if numeric else other.values)

    check(
        *(study.score(study.rethreshold(each, "left", None if exclusive else 0.9), new) for each in (plain, compared))
    )
    expected = study.score(plain, new)
    monkeypatch.delattr(consensus, "leave_one_out")
    check(study.score(compared, new), expected)


def test_a_typical_mask_is_plausible_and_a_bulging_or_empty_one_is_not(result):
    masks = {"good": ball(), "bulging": ball() | ball(5.2, (12, 12, 18.4)), "empty": np.zeros(SHAPE)}
    found = study.score(result, [segmentation(name, nodule=mask) for name, mask in masks.items()])
    assert [row["verdict"] for row in rows(found, "scores", role="new")] == ["as plausible", *["less plausible"] * 2]
    assert "good, nodule: as plausible as the raters." in found.conclusion
    place = rows(found, "departures", segmentation="bulging")[0]
    assert place["kind"] == "added"
    assert np.linalg.norm([place[axis] for axis in "RAS"] - grid().world((6, 12, 27))) < 2.5
    assert rows(found, "departures", segmentation="empty")[0]["kind"] == "missing"


def test_another_axis_order_crop_or_resolution_gives_the_same_score(result):
    new = ball(5.5, (12, 13, 10))
    turn = np.array([[0, 0, -1, SHAPE[0] - 1], [1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1]])
    turned = new[::-1].transpose(1, 2, 0)
    crop = Box((2, 5, 4), (11, 21, 22))
    finer = np.diag([0.5, 0.5, 0.5, 1])
    finer[:3, 3] = -0.25
    fine = np.kron(new, np.ones((2, 2, 2)))
    variants = [
        (new, grid()),
        (turned, Grid(turned.shape, grid().to_world @ turn)),
        (new[crop.within(grid().box)], grid().part(crop)),
        (fine, Grid(fine.shape, grid().to_world @ finer)),
    ]
    assert len({scored(result, segmentation("net", on, nodule=mask))["nll"] for mask, on in variants}) == 1


def test_foreground_beyond_the_results_grid_counts(result):
    wide = np.pad(ball(), ((0, 0), (0, 0), (0, 40)))
    plain = scored(result, segmentation("net", nodule=wide))["nll"]
    wide[6, 12, 60:63] = True
    found = study.score(result, [segmentation("net", nodule=wide)])
    assert found.table("scores")["nll"][0] == pytest.approx(plain - 3 * np.log(1e-6))
    assert rows(found, "departures", kind="separate part added")[0]["R"] == pytest.approx(grid().world((6, 12, 61))[0])


def test_another_patient_is_refused(result):
    elsewhere = grid().to_world.copy()
    elsewhere[:3, 3] += 500
    with pytest.raises(ShapeOddsError, match="do not overlap"):
        scored(result, segmentation("net", Grid(SHAPE, elsewhere), nodule=ball()))


def test_structures_match_by_name_or_by_a_mapping_and_never_by_guess():
    both = study.analyse(case(wall=readers(radius=8), cavity=readers(radius=4)), smoothness=1)
    named = study.score(both, [segmentation("net", CAVITY=ball(4), rib=ball(2))])
    assert set(named.table("scores")["structure"]) == {"cavity"}
    assert named.notes == ['net has no "wall", so that was not scored.', 'net also has "rib", which the result lacks.']

    labels = Segmentation("net", grid(), label_segments(ball(4) * 2, "net"))
    with pytest.raises(ShapeOddsError, match="map its segments"):
        scored(both, labels)
    expected = named.table("scores")["nll"][0]
    assert scored(both, labels, mapping={"*": "cavity"})["nll"] == expected
    assert scored(replace(both, settings={"mapping": {"2": "cavity", "a:7": "wall"}}), labels)["nll"] == expected
    with pytest.raises(ShapeOddsError, match="mapping names"):
        scored(both, labels, mapping={"heart": "wall"})


def test_a_label_map_is_taken_for_the_only_structure(result):
    labels = Segmentation("net", grid(), label_segments(ball() * 255, "net"))
    assert scored(result, labels) == scored(result, segmentation("net", nodule=ball()))


def test_one_rater_gives_a_score_but_no_verdict():
    row = scored(study.analyse(case(nodule=[ball()]), smoothness=1), segmentation("net", nodule=ball(5)))
    assert row["nll"] > 0 and row["verdict"] == "cannot tell"


def test_only_a_consensus_result_can_score(result):
    new = segmentation("net", nodule=ball())
    with pytest.raises(ShapeOddsError, match="consensus result"):
        study.score(study.score(result, [new]), [new])


def test_a_2d_mask_scores_the_same_whatever_thickness_its_file_states():
    flat = study.analyse(case(cell=[mask[6:7] for mask in readers()]), smoothness=1)
    new = ball()[6:7]
    thick = segmentation("net", grid(new.shape, (7.0, *SPACING[1:])), cell=new)
    assert scored(flat, thick) == scored(flat, segmentation("net", cell=new))


def test_a_raters_own_mask_is_known_for_what_it_is(result):
    found = study.score(result, [segmentation("net", nodule=readers()[1])])
    assert found.notes == ["net's nodule equals that of b, who helped to make the map."]


@pytest.mark.parametrize("mapping", [None, {"1": "left", "2": "right"}], ids=["by value", "mapped"])
def test_a_label_map_that_misses_a_structure_is_scored_as_a_miss(mapping):
    def labelled(name, left, right):
        return Segmentation(name, grid(), label_segments(left + 2 * right.astype(int), name), source=name)

    drawn = zip("abc", readers(3, 3.5, (13, 7, 6)), readers(3, 3.5, (13, 17, 16)), strict=True)
    both = study.analyse(assemble([labelled(*each) for each in drawn], mapping=mapping), smoothness=0.1)
    left, nothing = ball(3.5, (13, 7, 6)), np.zeros(SHAPE, bool)
    found = study.score(both, [labelled("half", left, nothing), labelled("blank", nothing, nothing)], mapping=mapping)
    assert [row["volume"] > 0 for row in rows(found, "scores", segmentation="half")] == [True, False]
    assert [row["dice"] for row in rows(found, "scores", segmentation="blank")] == [0, 0]
    with pytest.raises(ShapeOddsError, match="map its segments"):
        study.score(both, [labelled("binary", left * 255, nothing)], mapping=mapping)


def test_one_generous_rater_does_not_make_an_empty_mask_plausible():
    generous = study.analyse(case(nodule=[*readers(3, 4), ball(8)]), smoothness=1)
    found = study.score(generous, [segmentation("net", nodule=np.zeros(SHAPE))])
    (row,) = rows(found, "scores", role="new")
    assert row["held_out_nll"] < max(found.table("scores")["held_out_nll"])
    assert row["verdict"] == "less plausible" and "mean Dice with them is 0.00" in found.conclusion
