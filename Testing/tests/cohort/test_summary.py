import numpy as np
import pytest

from shapeodds import ShapeOddsError, files, reports, study
from shapeodds.inputs import Case, Grid, Mask, Structure
from shapeodds.study import cohort
from shapeodds.study.cohort import methods_paragraph, statistics
from Testing.tests.cohort.studies import QUICK, blob, cells, save

RADII = np.array([[3, 3.3, 3.7], [5.2, 5, 5.9], [6.5, 7, 7.4], [4.2, 4, 4.6]])
VOLUMES = np.vectorize(lambda radius: blob(radius=radius).sum())(RADII).astype(float)
NAMES = ["anna", "ben", "carla"]


def analysed(masks, structure="nodule", to_world=None, **options):
    grid = Grid(next(iter(masks.values())).shape, np.eye(4) if to_world is None else to_world)
    drawn = Structure(structure, {rater: Mask.of(mask) for rater, mask in masks.items()})
    case = Case(dict.fromkeys(masks, ""), grid, [drawn])
    return study.analyse(case, **{"smoothness": 0.5, "compare_raters": True} | options)


def results(names=lambda case: NAMES, radii=RADII, structures=("nodule",) * 9):
    return {
        f"case{case}": cohort.tables_only(
            analysed({name: blob(radius=at) for name, at in zip(names(case), row, strict=False)}, structures[case])
        )
        for case, row in enumerate(radii)
    }


def summarise(outcomes, **options):
    return cohort.summarise(outcomes, cohort.Options(**options))


def suited(summary):
    [(form, value)] = [row[1:] for row in cells(summary, "cohort-icc", "suited", "form", "icc") if row[0]]
    return form, value


def test_named_raters_get_the_two_way_correlation_and_anonymous_ones_the_one_way():
    cases, raters = np.indices(RADII.shape).reshape(2, -1)
    named, anonymous = summarise(results()), summarise(results(), anonymous=True)
    assert suited(named) == ("ICC(2,1)", pytest.approx(statistics.two_way(VOLUMES.ravel(), cases, raters).icc))
    assert suited(anonymous) == ("ICC(1,1)", pytest.approx(statistics.one_way(VOLUMES.ravel(), cases).icc))
    assert not {"cohort-raters", "cohort-pairs"} & {table.name for table in anonymous.tables}
    assert "two-way" in methods_paragraph(named)
    assert "one-way" in methods_paragraph(anonymous)
    assert "outlying" not in methods_paragraph(anonymous)


def test_numbered_raters_are_not_taken_for_people_unless_the_user_says_so():
    numbered = results(lambda case: ["reader1", "reader2", "reader3"])
    assert suited(summarise(numbered))[0] == "ICC(1,1)"
    assert suited(summarise(numbered, anonymous=False))[0] == "ICC(2,1)"


def test_raters_who_never_recur_are_anonymous():
    assert summarise(results(lambda case: [f"{name}{case}" for name in NAMES])).facts["raters"] == "anonymous"


def test_spellings_of_one_name_are_pooled_across_cases():
    spelt = results(
        lambda case: ["ANNA" if case else "Anna", "ben"], structures=["Liver", "liver ", "label_1", "LIVER"]
    )
    summary = summarise(spelt)
    assert cells(summary, "cohort-raters", "rater", "cases") == [("Anna", 4), ("ben", 4)]
    assert list(summary.table("cohort-structures")["cases"]) == [4]


def test_different_structures_are_not_pooled():
    summary = summarise(results(structures=["liver", "liver", "spleen", "label_1"]))
    assert cells(summary, "cohort-structures", "structure", "cases") == [("label_1", 1), ("liver", 2), ("spleen", 1)]


def test_two_raters_get_the_classical_bland_altman_limits():
    summary = summarise(results(lambda case: NAMES[:2]))
    differences = 100 * (VOLUMES[:, 0] - VOLUMES[:, 1]) / VOLUMES[:, :2].mean(axis=1)
    bias, reach = differences.mean(), 1.96 * differences.std(ddof=1)
    anna = cells(summary, "cohort-bland-altman", "rater", "difference", "lower_limit", "upper_limit")[1]
    assert anna[1:] == pytest.approx((bias, bias - reach, bias + reach))
    assert summary.charts[0].series[0].y == pytest.approx(differences)


def test_a_rater_who_always_draws_too_much_is_named():
    radii = np.random.default_rng(0).uniform(4, 5, (6, 4)) + np.array([0, 0, 0, 3])
    summary = summarise(results(lambda case: [*NAMES, "dora"], radii))
    assert summary.facts["outlying"] == ["dora"]
    assert "dora is outlying: over 6 cases" in summary.conclusion


def test_a_number_is_outlying_too_but_is_not_taken_for_a_person():
    radii = np.random.default_rng(0).uniform(4, 5, (6, 4)) + np.array([0, 0, 0, 3])
    numbered = results(lambda case: ["r1", "r2", "r3", "r4"], radii)
    summary = summarise(numbered)
    assert summary.facts["outlying"] == ["r4"] and "need not be one person's" in summary.conclusion
    assert "one person's" not in summarise(numbered, anonymous=False).conclusion


def test_a_rater_who_is_a_copy_of_another_is_remarked_on():
    summary = summarise(results(radii=RADII[:, [0, 0, 2]]))
    assert summary.notes[0].startswith("anna and ben are identical in all 4")


def test_areas_are_never_mixed_with_volumes():
    flat = analysed({name: blob(radius=radius)[2:3] for name, radius in zip(NAMES, RADII[0], strict=True)})
    assert suited(summarise({"flat": flat} | results())) == suited(summarise(results()))
    assert "mean_area" in [column.name for column in summarise({"flat": flat}).table("cohort-structures").columns]


def test_a_cohort_without_rater_tables_still_lists_its_cases():
    summary = summarise({"only": analysed({"anna": blob()}, compare_raters=False), "bad": "Torn."})
    assert cells(summary, "cases", "case", "status", "message") == [("bad", "failed", "Torn."), ("only", "done", "")]
    assert "Dice" not in methods_paragraph(summary)


def test_one_structure_under_several_names_is_one_label_for_nnunet(tmp_path):
    for case, value in ("a", 1), ("b", 255):
        for rater, radius in ("anna", 5), ("ben", 6):
            save(tmp_path / "in" / case / f"{rater}.nrrd", blob(radius=radius) * np.uint8(value))
    result = files.cohort(tmp_path / "in", tmp_path / "out", nnunet=True, **QUICK)
    assert result.facts["nnunet"]["labels"] == {result.table("cohort-structures")["structure"][0]: 1}


def test_results_of_format_1_are_to_be_run_again_for_a_report(request, tmp_path):
    stored = request.path.parents[1] / "validation" / "version-1"
    with pytest.raises(ShapeOddsError, match="Run the cohort again"):
        reports.write_report(stored, tmp_path)
    with pytest.raises(ShapeOddsError, match="Run it again"):
        cohort.summarise({"case1": files.load_result(stored / "cases" / "case1")}, cohort.Options())
