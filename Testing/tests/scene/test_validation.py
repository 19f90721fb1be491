import numpy as np
import pytest

from shapeodds import ShapeOddsError, files, reports, scene
from shapeodds.inputs import Volume
from shapeodds.scene import exports
from Testing.tests.cohort.studies import QUICK, blob, save
from Testing.tests.validation.models import CASES, RATERS, model, outline, rows

FEW = CASES[:3]


@pytest.fixture
def study(tmp_path):
    """A cohort in a scene, its cases' folders, and the Dice that the same study gives on files."""
    mrml_scene = scene.new_scene()
    folders = {case: scene.add_folder(mrml_scene, case) for case in FEW}
    for case in FEW:
        for rater in RATERS:
            path = save(tmp_path / "in" / case / f"{rater}.nrrd", outline(case, rater))
            scene.add_segmentation(mrml_scene, files.read_segmentation(path), folder=folders[case])
    on_disk = files.cohort(tmp_path / "in", tmp_path / "cohort", **QUICK)
    expected = rows(files.validate(on_disk, model(tmp_path / "net", cases=FEW), jobs=1))[0]["dice"]
    yield scene.cohort(mrml_scene, smoothness=0.5), folders, expected


def add(cohort, path, name, folder=None):
    node = scene.add_segmentation(cohort.mrml_scene, files.read_segmentation(path), folder=folder)
    node.SetName(name)
    return node


def found(output):
    return [(row["model"], row["dice"]) for row in rows(output.result)]


def test_nodes_go_to_the_case_that_holds_them_or_that_they_name(study, tmp_path):
    cohort, folders, expected = study
    paths = {case: tmp_path / f"net/{case}.nii.gz" for case in FEW}
    held = [add(cohort, paths[case], name, folders[case]) for case, name in zip(FEW, ["a", "a_1", "a_2"], strict=True)]
    named = [add(cohort, paths[case], f"{case}_b") for case in FEW]
    output = scene.validate(cohort, held + named)
    assert found(output) == [("a", expected), ("b", expected)]
    assert output.tables["validation"].GetNumberOfRows() == 2
    assert found(scene.validate(cohort, {"c": dict(zip(FEW, held, strict=True))})) == [("c", expected)]
    with pytest.raises(ShapeOddsError, match="unclear which case 'stray'"):
        scene.validate(cohort, add(cohort, paths["case1"], "stray"))


def test_a_folder_against_a_cohort_on_nodes_or_on_files(study, tmp_path):
    cohort, _, expected = study
    assert found(scene.validate(cohort, tmp_path / "net")) == [("net", expected)]
    on_disk = scene.write(files.load_result(tmp_path / "cohort"), cohort.mrml_scene)
    assert found(scene.validate(on_disk, [tmp_path / "net"])) == [("net", expected)]


def test_scalar_volumes_are_probability_maps(study, tmp_path):
    cohort, _, expected = study
    grid = files.read_grid(tmp_path / "net/case1.nii.gz")
    nodes = [scene.add_volume(cohort.mrml_scene, Volume(case, grid, np.float32(0.8) * outline(case))) for case in FEW]
    [row] = rows(scene.validate(cohort, nodes).result)
    assert (row["model"], row["dice"]) == ("model", expected) and 0.05 < row["calibration_error"] < 0.25


def test_classes_in_a_scene_are_those_on_files(tmp_path):
    mrml_scene, cases = scene.new_scene(), {}
    for case, values in zip(FEW, [(1, 2), (1, 1), (2, 2)], strict=True):
        paths = [
            save(tmp_path / case / f"{r}.nrrd", v * outline(case, r)) for r, v in zip(RATERS, values, strict=False)
        ]
        cases[case] = [scene.add_segmentation(mrml_scene, files.read_segmentation(path)) for path in paths]
    own, expected = scene.cohort(cases, smoothness=0.5).result, files.cohort(tmp_path, **QUICK)
    assert own.table("cohort-structures")["pairwise_dice"] == expected.table("cohort-structures")["pairwise_dice"]
    assert own.table("cohort-structures")["disputed_cases"] == [1, 1]


def test_score_takes_a_scalar_volume(study, tmp_path):
    cohort, grid = study[0], files.read_grid(tmp_path / "net/case1.nii.gz")
    node = scene.add_volume(cohort.mrml_scene, Volume("net", grid, np.float32(0.8) * outline("case1")))
    output = scene.score(cohort.cases["case1"], node)
    assert 0 < rows(output.result, "scores")[0]["brier"] < 0.3 and "reliability-label_1" in output.charts


def test_255_means_the_same_in_every_case_of_a_scene(tmp_path):
    mrml_scene, cases, void = scene.new_scene(), {}, 255 * blob((3, 3), 2)
    for case, labels in {"first": blob() + void, "second": void}.items():
        paths = [save(tmp_path / case / f"{rater}.nrrd", labels) for rater in RATERS]
        cases[case] = [scene.add_volume(mrml_scene, files.read_volume(path)) for path in paths]
    assert "Give ignore_value" in scene.cohort(cases, smoothness=0.5).result.facts["failed"]["second"]
    assert scene.cohort(cases, smoothness=0.5, ignore_value=255).result.facts["absent"] == {"second": ["label_1"]}


def test_a_name_that_fits_two_cases_is_refused(study, tmp_path):
    with pytest.raises(ShapeOddsError, match="just one case"):
        scene.validate(study[0], add(study[0], tmp_path / "net/case1.nii.gz", "case2_net_case1"))


def test_the_worst_cases_are_kept_as_they_were_judged_and_the_report_draws_them(study, reopened, tmp_path, monkeypatch):
    cohort, grid = study[0], files.read_grid(tmp_path / "net/case1.nii.gz")
    shifted = {case: np.roll(outline(case), 2 + index, -1) for index, case in enumerate(FEW)}
    nodes = [scene.add_volume(cohort.mrml_scene, Volume(case, grid, np.float32(0.8) * shifted[case])) for case in FEW]
    scene.validate(cohort, nodes)
    saved = reopened(cohort.mrml_scene)
    output = scene.latest(saved, "validate")
    assert list(output.segmentations) == [f"model ({case})" for case in output.result.table("worst-cases")["case"]]
    node = output.segmentations["model (case1)"]
    assert scene.read_segmentation(node).segments[0].mask.count == shifted["case1"].sum()
    assert not (node.GetDisplayVisibility() or output.edited)
    monkeypatch.setattr("shapeodds.reports.drawing.DPI", 20)
    reports.write_report(folder=tmp_path / "report", **exports.report_inputs(output)())
    assert len(list((tmp_path / "report").glob("figures/outlines-*.png"))) == len(FEW)
