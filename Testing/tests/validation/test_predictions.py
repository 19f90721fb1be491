"""Finding and reading a model's files, and running over them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import SimpleITK as sitk
from click.testing import CliRunner
from scipy import ndimage
from sklearn.calibration import calibration_curve
from sklearn.metrics import brier_score_loss

from shapeodds import ShapeOddsError, files
from shapeodds.cli import main
from shapeodds.files.cohorts.predictions import find_predictions
from shapeodds.study.predictions import probability_segments
from shapeodds.study.validation import methods_paragraph
from Testing.tests.validation.models import CASES, RATERS, model, outline, rows, write


def validate(*arguments, **options):
    return files.validate(*arguments, **{"jobs": 1} | options)


def overlaps(result):
    return [row["dice"] for row in rows(result, "validation-cases")]


@pytest.fixture(scope="module")
def plain(study, tmp_path_factory):
    return overlaps(validate(study, model(tmp_path_factory.mktemp("plain"))))


@pytest.mark.parametrize("name", ["pred_{}.nrrd", "{}_seg.mha", "{}/mask.nii.gz", "{}/label_1.nii", "{}_0000.nii"])
def test_files_as_people_name_them(study, tmp_path, plain, name):
    (tmp_path / "dataset.json").write_text("{}")
    assert overlaps(validate(study, model(tmp_path, lambda case: 255 * outline(case), name))) == plain


def found(folder, names, cases, structures=()):
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).touch()
    [own] = find_predictions(folder, cases, structures).files.values()
    return {case: [(entry.path.name, entry.structure) for entry in entries] for case, entries in own.items()}


def test_a_case_does_not_take_the_file_of_another(tmp_path):
    names = ["10_fold_1.nii", "2_fold_1.nii", "3_fold_1.nii"]
    with pytest.raises(ShapeOddsError, match="unclear"):
        found(tmp_path, names, ["1", "2"])
    assert found(tmp_path, names, ["1", "2", "3"]) == {"2": [(names[1], "")], "3": [(names[2], "")]}


def test_a_file_for_each_structure(tmp_path):
    own = found(tmp_path, ["a_Liver.nii", "a_spleen.nii", "a_ct.nii", "b_liver.nii"], "ab", ["liver", "spleen"])
    assert own == {"a": [("a_Liver.nii", "liver"), ("a_spleen.nii", "spleen")], "b": [("b_liver.nii", "liver")]}


def test_a_softmax_of_a_crop_keeps_its_background_and_masks_in_channels_have_none():
    inside = np.float32([[[0, 0, 0.2, 0.9, 1, 0]]])
    cropped = np.array([1 - inside, inside]) * np.float32([0, 1, 1, 1, 1, 0])
    assert [each.mask.box.start for each in probability_segments(list(cropped))] == [(0, 0, 3)]
    assert [each.label for each in probability_segments(list(cropped.round()))] == [1, 2]


def test_a_manifest_lists_several_models(study, tmp_path, plain):
    model(tmp_path / "x"), model(tmp_path / "y", lambda case: outline(case, scale=0.5))
    lines = [f"{case.upper()};{name};{name}/{case}.nii.gz" for case in CASES for name in "xy"]
    (tmp_path / "list.csv").write_text("\n".join(["Case;Model;Prediction", *lines, "other;x;x/none.nii"]))
    result = validate(study, tmp_path / "list.csv")
    assert [row["dice"] for row in rows(result, "validation-cases", model="x")] == plain
    assert [row["verdict"] for row in rows(result)] == ["non-inferior", "inferior"]
    assert any('"other"' in note for note in result.notes)


def test_a_prediction_on_a_finer_flipped_grid(study, tmp_path, plain):
    for path in model(tmp_path).iterdir():
        image = sitk.Expand(sitk.ReadImage(path), [3, 3, 1], sitk.sitkNearestNeighbor)
        sitk.WriteImage(sitk.DICOMOrient(image, "RAI"), path)
    assert overlaps(validate(study, tmp_path)) == plain


def soft(case):
    """A map that is one half at the model's outline, and never quite 0."""
    inside = outline(case)
    distance = ndimage.distance_transform_edt(inside) - ndimage.distance_transform_edt(~inside)
    return (1 / (1 + np.exp(-1.3 * distance))).astype(np.float32)


def test_probability_maps_agree_with_scikit_learn(study, tmp_path, plain):
    result = validate(study, model(tmp_path, soft))
    assert overlaps(result) == plain
    votes = np.array([[outline(case, rater) for rater in RATERS] for case in CASES])
    maps = np.array([[soft(case)] * 3 for case in CASES], float)
    brier = {c: brier_score_loss(y.ravel(), p.ravel()) / y.mean() for c, y, p in zip(CASES, votes, maps, strict=True)}
    assert {row["case"]: row["brier"] for row in rows(result, "validation-cases")} == pytest.approx(brier, abs=1e-5)

    judged = (maps >= 0.01) | votes.any(axis=1, keepdims=True)
    observed, predicted = calibration_curve(votes[judged], maps[judged], n_bins=10)
    bins = result.table("reliability")
    assert (bins["observed"], bins["predicted"]) == (pytest.approx(observed), pytest.approx(predicted, abs=1e-5))
    counts = np.histogram(maps[judged], 10, (0, 1))[0]
    error = np.average(np.abs(observed - predicted), weights=counts[counts > 0])
    assert rows(result)[0]["calibration_error"] == pytest.approx(error, abs=1e-5)
    assert "reliability-label_1" in [chart.name for chart in result.charts] and "Brier" in methods_paragraph(result)


def test_the_threshold_moves_the_outline_and_not_the_calibration(study, tmp_path):
    usual, low = (rows(validate(study, model(tmp_path, soft), threshold=level))[0] for level in (None, 0.05))
    assert low["volume_bias"] > usual["volume_bias"] + 30 and low["brier"] == usual["brier"]


@pytest.mark.parametrize("form", ["softmax", "8 bits", "nnU-Net"])
def test_probabilities_as_models_save_them(study, tmp_path, plain, form):
    [expected] = rows(validate(study, model(tmp_path / "float", soft)))
    if form == "softmax":
        model(tmp_path / form, lambda case: np.stack([1 - soft(case), soft(case)], -1), "{}.nrrd")
    elif form == "8 bits":
        model(tmp_path / form, lambda case: np.rint(255 * soft(case)).astype(np.uint8))
    else:
        for case in CASES:
            write(tmp_path / form / f"{case}.nii.gz", outline(case))
            np.savez_compressed(tmp_path / form / f"{case}.npz", probabilities=[1 - soft(case), soft(case)])
    result = validate(study, tmp_path / form)
    assert overlaps(result) == plain
    assert rows(result)[0]["brier"] == pytest.approx(expected["brier"], rel=0.01)


@pytest.mark.parametrize(
    ("predict", "name", "message"),
    [
        (lambda case: 20 * soft(case) - 10, "{}.nii", "12 of the 12 predictions .* cannot be used"),
        (lambda case: 3 * outline(case) + outline(case, scale=0.5), "{}.nii", "none of the cohort's structures"),
        (outline, "x{}x.nii", "Nothing in .* is named after a case"),
    ],
)
def test_files_that_are_at_fault_get_a_message_and_no_verdict(study, tmp_path, predict, name, message):
    with pytest.raises(ShapeOddsError, match=message):
        validate(study, model(tmp_path, predict, name))


def test_other_results_and_unknown_names_are_refused(study, tmp_path):
    with pytest.raises(ShapeOddsError, match="For one case, use score"):
        validate(study / "cases/case1", model(tmp_path))
    with pytest.raises(ShapeOddsError, match='no structure "liver"'):
        validate(study, tmp_path, structures="liver")
    with pytest.raises(ShapeOddsError, match="holds a result of cohort"):
        validate(study, tmp_path, study)


def test_it_resumes_and_runs_on_processes_and_executors(study, tmp_path, plain):
    folder, out = model(tmp_path / "model"), tmp_path / "out"
    before = {path: path.stat().st_mtime_ns for path in study.rglob("*") if path.is_file()}
    assert overlaps(validate(study, folder, out, jobs=2)) == plain == overlaps(files.load_result(out))
    assert validate(study, folder, out, margin=0.1).facts["reused"] == 12
    write(folder / "case3.nii.gz", outline("case3", scale=2))
    with ThreadPoolExecutor(2) as executor:
        changed = files.validate(study, folder, out, executor=executor)
    assert (changed.facts["reused"], overlaps(changed)) == (11, overlaps(validate(study, folder)))
    assert before == {path: path.stat().st_mtime_ns for path in study.rglob("*") if path.is_file()}


def test_the_command_counts_a_torn_file_as_a_miss_and_says_so(study, tmp_path):
    torn = model(tmp_path / "net-1.2") / "case2.nii.gz"
    torn.write_bytes(torn.read_bytes()[:100])
    ran = CliRunner().invoke(
        main, ["validate", str(study), str(torn.parent), "--out", str(tmp_path / "out"), "-j", "1"]
    )
    assert ran.exit_code == 1 and "case2.nii.gz is truncated" in ran.output
    [worst, *_] = rows(files.load_result(tmp_path / "out"), "worst-cases")
    assert (worst["model"], worst["case"], worst["status"], worst["dice"]) == ("net-1.2", "case2", "unusable", 0)


def test_score_takes_a_probability_map_as_validate_does(study, tmp_path):
    path = model(tmp_path / "soft", soft) / "case1.nii.gz"
    scored = files.score(
        study / "cases/case1", [path, write(tmp_path / "hard.nii", outline("case1"))], tmp_path / "out"
    )
    own, hard = rows(scored, "scores", role="new")
    [expected] = rows(validate(study, path.parent), "validation-cases", case="case1")
    assert (own["brier"], own["calibration_error"]) == (expected["brier"], expected["calibration_error"])
    assert (own["dice"], own["verdict"]) == (hard["dice"], hard["verdict"]) and np.isnan(hard["brier"])
    assert set(scored.table("reliability")["segmentation"]) == {"case1"} and "Brier" in scored.conclusion
    assert rows(files.score(study / "cases/case1", path, threshold=0.05), "scores")[0]["volume"] > 1.3 * own["volume"]


def test_where_a_scored_mask_abstains_it_misses_nothing(study, tmp_path):
    labels = outline("case1").astype(np.uint8)
    labels[:, :13] = 255
    [own] = rows(
        files.score(study / "cases/case1", write(tmp_path / "a.nii", labels), ignore_value=255), "scores", role="new"
    )
    assert own["coverage"] > 0.8 and own["volume"] < 0.6 * 2 * outline("case1").sum()
