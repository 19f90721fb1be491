import itertools
import shutil

import numpy as np
import pytest
from scipy import stats

from shapeodds import files
from shapeodds.study.validation import methods_paragraph
from shapeodds.study.validation.verdict import judge
from Testing.tests.cohort.studies import QUICK, blob, save
from Testing.tests.validation.models import CASES, RATERS, dice, model, outline, rows, write

EMPTY = np.zeros_like(blob())


def validate(*arguments, **options):
    return files.validate(*arguments, jobs=1, **options)


def cohort(root, cases, **options):
    for case, masks in cases.items():
        for rater, mask in masks.items():
            save(root / "in" / case / f"{rater}.nrrd", mask)
    return files.cohort(root / "in", root / "cohort", **QUICK, **options)


def test_one_more_rater_passes_and_half_double_and_missing_fail(study, tmp_path):
    models = [
        model(tmp_path / "peer"),
        model(tmp_path / "half", lambda case: outline(case, scale=0.5)),
        model(tmp_path / "double", lambda case: outline(case, scale=2)),
        model(tmp_path / "forgetful", cases=CASES[::2]),
    ]
    result = validate(study, models)
    peer, half, double, forgetful = rows(result)
    assert [row["verdict"] for row in rows(result)] == ["non-inferior", "inferior", "inferior", "inferior"]
    assert (half["coverage"], half["volume_bias"], double["excess"]) == pytest.approx((0.5, -50, 1), rel=0.1)
    assert (forgetful["misses"], forgetful["found"], forgetful["missed"], forgetful["cases"]) == (6, 6, 6, 12)
    assert {row["case"] for row in rows(result, "worst-cases", model="forgetful")[:6]} == set(CASES[1::2])
    [between] = rows(result, "model-comparison", model="peer", other="half")
    assert between["difference"] == pytest.approx(peer["dice"] - half["dice"]) and between["ci_low"] > 0
    assert result.conclusion.splitlines()[1].startswith('The model "peer" is non-inferior on label_1')
    assert result.conclusion.splitlines()[1].endswith(f"would take about {peer['cases_needed']} cases like these.")
    assert peer["worst_case"] < -0.05 < peer["ci_low"] and 30 < peer["cases_needed"] < 70
    assert "No correction" in methods_paragraph(result) and "Brier" not in methods_paragraph(result)


def test_the_difference_is_of_like_with_like(study, tmp_path):
    result = validate(study, model(tmp_path))
    own = [np.mean([dice(outline(case), outline(case, rater)) for rater in RATERS]) for case in CASES]
    pairs = list(itertools.combinations(RATERS, 2))
    theirs = [np.mean([dice(outline(case, a), outline(case, b)) for a, b in pairs]) for case in CASES]
    [row], student = rows(result), stats.ttest_rel(own, theirs).confidence_interval()
    assert (row["dice"], row["raters_dice"]) == pytest.approx((np.mean(own), np.mean(theirs)))
    assert row["ci_low"] <= student.low + 1e-12 and row["ci_high"] >= student.high - 1e-12
    assert row["ci_low"] == pytest.approx(student.low) or row["ci_high"] == pytest.approx(student.high)


def test_a_rater_who_makes_it_easy_to_pass_is_named(tmp_path):
    masks = {
        case: {rater: outline(case, rater) for rater in RATERS} | {"dan": outline(case, "dan", 0.3)}
        for case in CASES[:5]
    }
    result = validate(cohort(tmp_path, masks), model(tmp_path / "model", cases=masks))
    assert any(note.startswith('The cohort found "dan" outlying') for note in result.notes)


def test_the_margin_decides(study, tmp_path):
    folder = model(tmp_path, lambda case: outline(case, scale=0.5))
    gap = -rows(validate(study, folder))[0]["difference"]
    found = [rows(validate(study, folder, margin=margin))[0]["verdict"] for margin in (gap, 0.5)]
    assert found == ["inconclusive", "non-inferior"]


def test_an_empty_prediction_is_as_much_a_miss_as_none(study, tmp_path):
    missing = model(tmp_path / "a", cases=CASES[1:])
    write(model(tmp_path / "b") / "case1.nii.gz", EMPTY)
    first, second = rows(validate(study, [missing, tmp_path / "b"]))
    assert first | {"model": "b", "brier": 0, "calibration_error": 0} == second | {"brier": 0, "calibration_error": 0}
    assert (first["misses"], first["undefined_distances"]) == (1, 1)


def test_a_rater_who_is_given_as_the_model_is_not_compared_with_themself(study, tmp_path):
    result = validate(study, model(tmp_path, lambda case: outline(case, "anna")))
    expected = np.mean([dice(outline(case, "anna"), outline(case, other)) for case in CASES for other in RATERS[1:]])
    assert rows(result)[0]["dice"] == pytest.approx(expected)
    assert any("equals anna" in note for note in result.notes)


def test_negative_controls_do_not_dilute_the_verdict_but_a_false_alarm_counts(tmp_path):
    masks = {case: {rater: outline(case, rater) for rater in RATERS} for case in CASES[:4]}
    study = cohort(tmp_path, masks | dict.fromkeys(CASES[4:], dict.fromkeys(RATERS, EMPTY)))
    quiet = model(tmp_path / "quiet", lambda case: outline(case) & (case in masks))
    result = validate(study, [quiet, model(tmp_path / "loud")])
    quiet, loud = rows(result)
    assert (quiet["cases"], quiet["absent_cases"], quiet["extra"]) == (4, 8, 0)
    assert (loud["cases"], loud["extra"], loud["verdict"]) == (12, 8, "inferior")
    assert rows(result, "model-comparison")[0]["difference"] == pytest.approx(8 / 12)


def test_a_model_that_picks_the_other_class_is_wrong_twice(tmp_path):
    value = {case: 1 + number % 2 for number, case in enumerate(CASES[:4])}
    study = cohort(tmp_path, {case: {rater: value[case] * outline(case, rater) for rater in RATERS} for case in value})
    result = validate(study, model(tmp_path / "benign", cases=value))
    benign, malignant = sorted(rows(result), key=lambda row: row["structure"])
    assert (benign["found"], benign["extra"], malignant["found"], malignant["missed"]) == (2, 2, 0, 2)
    assert malignant["dice"] == 0


@pytest.mark.parametrize(
    ("first", "second"),
    [({}, {"structures": 2}), ({"structures": 2}, {}), ({"structures": "mass", "mapping": {"2": "mass"}}, {})],
)
def test_the_organ_does_not_pass_for_the_tumour_that_a_model_missed(tmp_path, first, second):
    def labels(case, rater="model"):
        return outline(case, rater) * (1 + outline(case, rater, 0.4) * (rater != "model" or case != "case1"))

    study = cohort(tmp_path, {case: {rater: labels(case, rater) for rater in RATERS} for case in CASES[:3]}, **first)
    result = validate(study, model(tmp_path / "model", labels, cases=CASES[:3]), **second)
    assert [row["status"] for row in rows(result, "validation-cases")] == ["empty", "drawn", "drawn"]


def test_lesions_are_found_missed_and_extra(tmp_path):
    first, second, third = blob((6, 6), 3), blob((20, 20), 3), blob((6, 21), 2)
    study = cohort(tmp_path, {"case1": {"anna": first | second, "ben": first | np.roll(second, 1, 1), "carla": first}})
    [row] = rows(validate(study, model(tmp_path / "model", lambda _: first | third, cases=["case1"])))
    assert (row["found"], row["missed"], row["extra"], row["f1"], row["verdict"]) == (1, 1, 1, 0.5, "inconclusive")


def test_a_cohort_stored_in_format_1_can_be_validated(tmp_path, request):
    stored = shutil.copytree(request.path.with_name("version-1"), tmp_path / "cohort")
    [row] = rows(validate(stored, model(tmp_path / "model", cases=CASES[:2])))
    assert row["dice"] == pytest.approx(np.mean([dice(outline(c), outline(c, r)) for c in CASES[:2] for r in RATERS]))


DIFFERENCES = {
    "normal": lambda rng, size: rng.normal(0, 0.08, size),
    "overlaps": lambda rng, size: rng.beta(8, 2, size) - rng.beta(16, 4, size),
    "failures": lambda rng, size: rng.normal(0, 0.06, size) - 0.8 * ((rng.random(size) < 0.15) - 0.15),
}


@pytest.mark.parametrize("kind", DIFFERENCES)
@pytest.mark.parametrize("cases", [20, 60])
def test_intervals_cover_and_a_model_at_the_margin_rarely_passes(kind, cases):
    found = [judge(own, 0.8, 0.05) for own in DIFFERENCES[kind](np.random.default_rng(0), (1500, cases)) - 0.05]
    assert 0.93 <= np.mean([row["ci_low"] < -0.05 < row["ci_high"] for row in found]) <= 0.975
    assert np.mean([row["verdict"] == "non-inferior" for row in found]) <= 0.06


@pytest.mark.parametrize(
    ("cases", "missed", "sd"), [(20, 0.06, 0.06), (20, 0.01, 0.01), (45, 0.06, 0.005), (100, 0.02, 0)]
)
def test_the_worst_case_of_a_model_that_is_at_the_margin_by_rare_misses_rarely_passes(cases, missed, sd):
    rng = np.random.default_rng(0)
    usual = rng.normal((0.9 * missed - 0.05) / (1 - missed), sd, (400, cases))
    found = [judge(own, 0.9, 0.05) for own in np.where(rng.random(usual.shape) < missed, -0.9, usual)]
    assert np.mean([row["worst_case"] > -0.05 for row in found]) <= 0.06


def test_without_any_spread_the_worst_case_is_the_rule_of_three():
    assert judge([0.0] * 300, 0.9, 0.05)["worst_case"] == pytest.approx(-0.9 * 3 / 300, rel=0.02)
    needed = judge([0.0] * 10, 0.9, 0.05)["cases_needed"]
    assert [judge([0.0] * cases, 0.9, 0.05)["worst_case"] > -0.05 for cases in (needed - 3, needed)] == [False, True]


def test_slices_that_a_rater_skipped_count_against_nobody(tmp_path):
    whole = np.tile(outline("case1")[2], (13, 1, 1))
    sparse = whole & (np.arange(13) % 4 == 0)[:, None, None]
    study = cohort(tmp_path, {"case1": {"anna": whole, "ben": whole, "carla": sparse}})
    [row] = rows(validate(study, model(tmp_path / "model", lambda _: np.roll(whole, 1, 1), cases=["case1"])))
    assert (row["dice"], row["raters_dice"]) == pytest.approx((dice(whole, np.roll(whole, 1, 1)), 1))
    assert (row["volume_bias"], row["found"], row["extra"]) == (0, 1, 0)


def test_the_interval_of_a_difference_in_dice_stays_within_one(tmp_path):
    study = cohort(tmp_path, {case: {rater: outline(case, rater) for rater in RATERS} for case in CASES[:3]})
    (row,) = rows(validate(study, model(tmp_path / "net", lambda case: outline(case) & (case != CASES[0]))))
    assert row["ci_low"] == -1 and row["ci_high"] <= 1
