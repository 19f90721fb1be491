import numpy as np
import pytest
import SimpleITK as sitk
from click.testing import CliRunner

import shapeodds
from shapeodds import ShapeOddsError, files
from shapeodds.cli.commands.consensus import score as command
from Testing.tests.study.cases import SPACING, ball, readers

NEW = ball() | ball(4, (12, 12, 18.4))


def save(mask, path, orientation="LPS"):
    image = sitk.GetImageFromArray(mask.astype(np.uint8))
    image.SetSpacing(SPACING[::-1])
    sitk.WriteImage(sitk.DICOMOrient(image, orientation), path)
    return path


@pytest.fixture
def folder(tmp_path):
    paths = [save(mask, tmp_path / f"reader{number}.nrrd") for number, mask in enumerate(readers())]
    # So little smoothness rounds many probabilities to exactly 0 or 1 in float32.
    files.consensus(paths, tmp_path / "result", smoothness=0.01)
    for path in paths:
        path.unlink()
    return tmp_path / "result"


def test_a_result_folder_alone_scores_a_file_exactly(folder, tmp_path):
    scored = files.score(folder, save(NEW, tmp_path / "net.nii.gz", "SRA"), tmp_path / "scores")
    assert scored.table("scores")["nll"][0] == pytest.approx(shapeodds.estimate(readers(), SPACING, 0.01).score(NEW))
    assert files.load_result(tmp_path / "scores").table("scores")["nll"] == scored.table("scores")["nll"]
    assert list((tmp_path / "scores").glob("departure-net-*.nrrd"))


def test_scores_never_replace_the_result(folder, tmp_path):
    with pytest.raises(ShapeOddsError, match="holds a result of consensus"):
        files.score(folder, [save(NEW, tmp_path / "net.nrrd")], folder)


def test_the_command_prints_the_verdict_the_raters_and_the_departures(folder, tmp_path):
    run = CliRunner().invoke(command, [str(folder), str(save(NEW, tmp_path / "net.nrrd"))], catch_exceptions=False)
    assert "plausible" in run.output and "It covers 100% of the consensus, and has 50% outside it" in run.output
    assert "reader3" in run.output and "added" in run.output
