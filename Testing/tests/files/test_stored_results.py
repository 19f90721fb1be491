"""The folders in version-2 are results in format 2. They are never made anew, since users have such folders."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

from shapeodds import atlas, clustering, files, reports, study
from shapeodds.files.folder import checksums
from shapeodds.inputs import reframe
from Testing.tests.files.helpers import save


def ball(centre, radii):
    return (
        sum(
            ((axis - at) / radius) ** 2 for axis, at, radius in zip(np.indices((7, 14, 20)), centre, radii, strict=True)
        )
        <= 1
    )


def drawn(case, rater):
    organ = ball((3, 6 + case / 2, 6), np.multiply((2, 3, 3), 1 + case / 5 + rater / 10))
    return (organ + 2 * ball((3, 4 + 5 * case, 16), (1, 1.6, 1.6 + rater / 4))).astype(np.uint8)


def shape(number):
    radii = (2, 2.5 + number / 5, 8) if number % 2 else (2, 4, 3.5 + number / 5)
    return ball((3, 7, 10), radii)[3:4].astype(np.uint8)


@pytest.fixture
def stored(tmp_path):
    return Path(shutil.copytree(Path(__file__).with_name("version-2"), tmp_path / "stored"))


def voxels(path):
    return sitk.GetArrayFromImage(sitk.ReadImage(path))


def dice(first, second):
    return 2 * np.sum(first & second) / (first.sum() + second.sum())


@pytest.mark.parametrize("name", ["cohort", "cohort/cases/case0", "clusters", "atlas-size"])
def test_every_part_opens_and_is_written_again_as_it_was(stored, tmp_path, name):
    summary, result = files.read_summary(stored / name), files.load_result(stored / name)
    assert summary["format_version"] == 2
    assert summary["files"].items() <= checksums(stored / name).items()
    again = files.write_result(result, tmp_path / "again")
    for entry, image in zip(summary["images"], result.images, strict=True):
        whole = reframe(image.values, image.box, image.grid.box, image.outside)
        np.testing.assert_array_equal(whole, voxels(stored / name / entry["file"]))
    for entry in summary["segmentations"]:
        assert np.array_equal(voxels(again / entry["file"]), voxels(stored / name / entry["file"]))
    for entry in summary["tables"]:
        first, second = (
            [*csv.reader((each / entry["file"]).read_text("utf-8").splitlines())] for each in (again, stored / name)
        )
        assert first == second
    for entry in summary["surfaces"]:
        assert (again / entry["file"]).read_bytes() == (stored / name / entry["file"]).read_bytes()
    assert len(result.arrays) == len(np.load(stored / name / "data.npz")) - 1


def test_a_stored_consensus_scores_a_new_mask_and_takes_another_threshold(stored, tmp_path):
    folder, new = stored / "cohort/cases/case0", drawn(0, 3)
    scores = files.score(folder, save(tmp_path / "new.nii.gz", new)).table("scores")
    found = [value for value, role in zip(scores["dice"], scores["role"], strict=True) if role == "new"]
    assert found == pytest.approx(
        [dice(voxels(folder / "consensus.nii.gz") == label, new == label) for label in (1, 2)]
    )
    cut = study.rethreshold(files.load_result(folder), "label_1", 0.3).segmentations[0].segments[0]
    assert cut.mask.count == np.sum(voxels(folder / "probability-label_1.nrrd") >= 0.3)


def test_a_stored_cohort_validates_a_model_and_gives_its_report(stored, tmp_path):
    for case in (0, 1):
        save(tmp_path / f"model/case{case}.nii.gz", drawn(case, 1))
    validated = files.validate(stored / "cohort", tmp_path / "model", jobs=1)
    assert (validated.facts["failed"], list(validated.table("validation")["cases"][:2])) == ({}, [2, 2])
    assert min(validated.table("validation")["dice"]) > 0.8
    assert "case1" in reports.write_report(stored / "cohort", tmp_path / "report", jobs=1).read_text("utf-8")


def test_stored_clusters_take_their_shapes_again_and_give_their_modes(stored, tmp_path):
    paths = [save(tmp_path / f"shape{number}.nrrd", shape(number)) for number in range(8)]
    result = files.load_result(stored / "clusters")
    clusters = files.assign(stored / "clusters", paths).tables[0]["cluster"]
    assert list(clusters) == list(result.table("shapes")["cluster"]) == list(clusters[:2]) * 4
    assert clusters[0] != clusters[1]
    assert len(clustering.mode_surfaces(result, 1, 2, None)[0].faces)


def test_a_stored_atlas_size_result_answers_for_another_target(stored):
    result = files.load_result(stored / "atlas-size")
    assert "0.05" not in result.conclusion
    assert "0.05" in atlas.retarget(result, 0.05).conclusion
    answer = atlas.retarget(result, target_dice=0.77).conclusion
    assert ("0.77" if atlas.dice_forecasts(result) else "no forecast of the Dice") in answer
