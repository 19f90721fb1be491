"""From files to a report, an exported consensus and a validation, without typing."""

import importlib.util
import shutil

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
from PIL import Image

from shapeodds import files, reports, scene
from shapeodds.samples import lidc
from Testing.standin.fixtures import cells, choose, click, opening, reason, saving_as
from Testing.tests.dicom.made import Scan, cylinder
from Testing.tests.dicom.test_exports import export
from Testing.tests.panels.conftest import GRID, STUDY, VALIDATE, ball, first, map_in_view

pytestmark = pytest.mark.usefixtures("draft_figures")
NODULE = "LIDC-IDRI-0015"


@pytest.fixture
def study(panel, tmp_path):
    """The sample nodules in a folder, found by the panel."""
    source = shutil.copytree(lidc.FOLDER, tmp_path / "nodules")
    panel.jobs.currentIndex, panel.ui.automatic.checked = STUDY, False
    with opening(source):
        click(panel.ui.studyFolderButton)
    return source


def test_a_cases_folder_gives_the_command_lines_consensus_and_exports_it_as_it_is_now(panel, tmp_path):
    with opening(lidc.FOLDER / NODULE):
        click(panel.ui.folderButton)
    click(panel.ui.applyButton)
    output = panel.consensus.output
    assert output.name == NODULE
    assert output.result.conclusion == files.consensus(lidc.nodules()[NODULE], compare_raters=True).conclusion
    panel.ui.threshold.value = 0.8
    with saving_as(tmp_path / "consensus.nii.gz"):
        click(panel.ui.exportButton)
    written = files.read_segmentation(tmp_path / "consensus.nii.gz")
    volume = written.segments[0].mask.count * written.grid.voxel_volume
    assert volume == pytest.approx(output.result.table("structures")["consensus_volume"][0])
    with opening(tmp_path):
        click(panel.ui.reportButton)
    assert "threshold was moved" in (tmp_path / f"{NODULE} report" / "report.html").read_text(encoding="utf-8")


def test_a_file_that_cannot_be_read_is_named_and_nothing_is_loaded(panel, tmp_path):
    (tmp_path / "cut.nrrd").write_bytes(lidc.nodules()[NODULE][0].read_bytes()[:-200])
    with opening(lidc.nodules()[NODULE][1], tmp_path / "cut.nrrd"):
        click(panel.ui.filesButton)
    assert "cut.nrrd" in reason(panel, "filesButton")
    assert not panel.ui.raters.count


def test_a_picture_that_may_be_inverted_is_loaded_with_one_click(panel, tmp_path):
    cell = np.zeros((40, 40), np.uint8)
    cell[:28, :22] = 255
    Image.fromarray(255 - cell).save(tmp_path / "ann.png")
    with opening(tmp_path / "ann.png"):
        click(panel.ui.filesButton)
    click(panel.ui.answerButton)
    [node] = panel.raters.nodes.nodes
    assert scene.read_segmentation(node).segments[0].mask.count == 28 * 22


def test_a_study_in_files_is_shown_before_it_runs_and_saved_as_a_report(panel, study, tmp_path):
    assert [row[0] for row in cells(panel.ui.found)] == list(lidc.nodules())
    assert cells(panel.cases.matching.structures) == [["nodule", "3 of 3 cases"]]
    assert not (tmp_path / "nodules-shapeodds").exists()
    click(panel.ui.cohortButton)
    assert list(panel.study.view.output.cases) == [NODULE]
    choose(panel.ui.shownCase, "Case: LIDC-IDRI-0094")
    assert map_in_view() is panel.study.view.output.cases["LIDC-IDRI-0094"].images["probability-nodule"]
    with opening(tmp_path):
        click(panel.ui.cohortReportButton)
    assert "reader4" in (tmp_path / "nodules report" / "report.html").read_text(encoding="utf-8")

    click(panel.ui.cohortButton)
    assert panel.study.view.output.result.facts["reused"] == 3
    assert [each.analysis for each in scene.outputs(slicer.mrmlScene)] == ["cohort", "consensus"]


def test_a_whole_study_given_as_one_case_goes_to_its_own_job(panel):
    with opening(lidc.FOLDER):
        click(panel.ui.folderButton)
    assert (panel.jobs.currentIndex, len(cells(panel.ui.found))) == (STUDY, 3)


def test_a_folder_of_predictions_is_validated_and_its_worst_case_shown(panel, study, tmp_path):
    (model := tmp_path / "model").mkdir()
    for case in lidc.nodules():
        (study / case / "reader4.seg.nrrd").rename(model / f"{case}.seg.nrrd")
    click(panel.ui.checkButton)
    click(panel.ui.cohortButton)
    panel.jobs.currentIndex, panel.ui.validateSection.collapsed = VALIDATE, False
    with opening(model):
        click(panel.ui.predictionFolderButton)
    click(panel.ui.validateButton)
    result = panel.validation.view.output.result
    assert result.conclusion == files.validate(tmp_path / "nodules-shapeodds", model).conclusion
    assert panel.consensus.output.name == result.table("worst-cases")["case"][0]
    assert slicer.mrmlScene.GetFirstNodeByName(f"model ({panel.consensus.output.name})").GetDisplayVisibility()
    with opening(tmp_path):
        click(panel.ui.validateReportButton)
    assert reason(panel, "validateReportButton").startswith("Saved")


@pytest.mark.parametrize("consent", [False, True])
def test_what_the_report_needs_is_installed_only_with_consent(panel, raters, tmp_path, monkeypatch, consent):
    installed, written, find = [], [], importlib.util.find_spec
    monkeypatch.setattr(reports, "write_report", lambda folder, **_: written.append(folder), raising=False)
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *rest: None if name == "jinja2" else find(name, *rest)
    )
    monkeypatch.setattr(slicer.util, "confirmOkCancelDisplay", lambda text: consent)
    monkeypatch.setattr(slicer.util, "pip_install", installed.append)
    click(panel.ui.applyButton)
    with opening(tmp_path):
        click(panel.ui.reportButton)
    assert (installed, len(written)) == ([["jinja2"]] * consent, consent)


@pytest.mark.parametrize("kind", ["RTSTRUCT", "DICOM SEG"])
def test_structure_sets_are_loaded_on_their_series_and_the_consensus_goes_back_as_dicom(panel, tmp_path, kind):
    scan = Scan()
    scan.write(tmp_path / "CT")
    for name, radius in {"ann": 5, "bo": 6}.items():
        scan.rtstruct(tmp_path / f"{name}.dcm", {"GTV": cylinder(radius)})
    with opening(tmp_path / "ann.dcm", tmp_path / "bo.dcm"):
        click(panel.ui.filesButton)
    click(panel.ui.applyButton)
    assert (first("vtkMRMLSliceCompositeNode").GetNodeReference("backgroundVolume").GetName()) == "Scan"
    assert panel.ui.exportFormat.currentText == "RTSTRUCT"
    choose(panel.ui.exportFormat, kind)
    with saving_as(tmp_path / "consensus.dcm"):
        click(panel.ui.exportButton)
    [written] = files.read_segmentation(tmp_path / "consensus.dcm").segments
    assert (written.name, written.mask.count) == (
        "GTV",
        panel.consensus.output.result.segmentations[0].segments[0].mask.count,
    )


def test_a_dicom_export_is_a_study(panel, tmp_path):
    panel.jobs.currentIndex, panel.ui.automatic.checked = STUDY, False
    with opening(export(tmp_path / "export", "{case}/CT", "{case}/{name}.dcm")):
        click(panel.ui.studyFolderButton)
    assert cells(panel.ui.found) == [[f"p{case}", "ann, bo, cy", "yes"] for case in range(3)]
    click(panel.ui.cohortButton)
    assert (panel.consensus.output.name, panel.ui.exportFormat.currentText) == ("p0", "RTSTRUCT")


def test_a_manifests_spellings_and_then_a_models_name_are_matched_with_one_click(panel, tmp_path):
    rows = ["case,rater,structure,path"] + [
        f"{case},{rater},{name},{path}"
        for case, paths in lidc.nodules().items()
        for rater, name, path in zip(("Ann", "Bo", "Cy"), ("Tumor", "Tumor", "tumour"), paths, strict=False)
    ]
    (tmp_path / "study.csv").write_text("\n".join(rows), encoding="utf-8")
    panel.jobs.currentIndex, panel.ui.automatic.checked = STUDY, False
    with opening(tmp_path / "study.csv"):
        click(panel.ui.manifestButton)
    click(panel.cases.matching.accept[0])
    click(panel.ui.cohortButton)
    assert panel.study.view.output.result.table("structures")["raters"] == [3, 3, 3]

    (model := tmp_path / "model").mkdir()
    for case, paths in lidc.nodules().items():
        shutil.copy(paths[3], model / f"{case}.seg.nrrd")
    panel.jobs.currentIndex, panel.ui.validateSection.collapsed = VALIDATE, False
    with opening(model):
        click(panel.ui.predictionFolderButton)
    assert [each.mapping for each in panel.validation.matching.offers] == [{"model:nodule": "Tumor"}]
    click(panel.validation.matching.accept[0])
    click(panel.ui.validateButton)
    assert panel.validation.view.output.result.table("validation")["dice"][0] > 0.7


def test_a_scan_among_a_folders_masks_is_loaded_as_the_scan(panel, tmp_path):
    for name, values in {
        "ct": np.random.default_rng(0).normal(0, 300, GRID.shape),
        "ann": ball(9, 4),
        "bo": ball(9, 5),
    }.items():
        values = values if name == "ct" else values.on(GRID.box)
        sitk.WriteImage(sitk.GetImageFromArray(values.astype(np.int16)), tmp_path / f"{name}.nii.gz")
    with opening(tmp_path):
        click(panel.ui.folderButton)
    assert ([node.GetName() for node in panel.raters.nodes.nodes], map_in_view().GetName()) == (["ann", "bo"], "ct")


def test_files_that_are_added_in_several_goes_are_one_case_until_it_has_a_result(panel):
    def add(*numbers):
        with opening(*(lidc.nodules()["LIDC-IDRI-0015"][number - 1] for number in numbers)):
            click(panel.ui.filesButton)
        return [node.GetName() for node in panel.raters.nodes.nodes]

    add(1)
    assert add(1, 2) == ["reader1", "reader2"]
    assert add(3) == ["reader1", "reader2", "reader3"]
    click(panel.ui.applyButton)
    panel.ui.ratersSection.collapsed = False
    assert add(4) == ["reader4"]
