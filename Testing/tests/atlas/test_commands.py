"""The ways in from files: `shapeodds.files` and the command line."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
import SimpleITK as sitk

from shapeodds import ShapeOddsError, atlas, files
from shapeodds.atlas import store
from shapeodds.atlas.atlases import Atlases
from shapeodds.samples import atlases as sample
from Testing.benchmarks.harness import DATA


@pytest.fixture
def folders(tmp_path):
    """Six atlases as pictures, and a new image."""
    images, labels = tmp_path / "my images", tmp_path / "labels"
    images.mkdir(), labels.mkdir()
    for number in range(7):
        volume, label = sample.case(number)
        pixels = np.interp(volume.values[0], (volume.values.min(), volume.values.max()), (0, 255)).astype(np.uint8)
        mask = label.segments[0].mask.on(label.grid.box)[0].astype(np.uint8) * 255
        sitk.WriteImage(sitk.GetImageFromArray(pixels), (images if number else tmp_path) / f"scan{number}.png")
        sitk.WriteImage(sitk.GetImageFromArray(mask), (labels if number else tmp_path) / f"mask{number}.png")
    return images, labels


def run(*arguments):
    runner = pytest.importorskip("click.testing").CliRunner()  # Slicer's own Python has no command line.
    from shapeodds.cli import main

    return runner.invoke(main, [str(argument) for argument in arguments])


def test_a_new_process_finds_the_registration_in_the_result_beside_its_own(folders, tmp_path, monkeypatch):
    first = run("atlas-size", *folders, "--out", tmp_path / "first", "-k", 2, "--target-error", 0.9)
    assert first.exit_code == 0, first.output
    assert "needs" in first.output
    assert f"Open {next((tmp_path / 'first').glob('dice.png'))}" in first.output
    assert len(list((tmp_path / "first").glob("curve-*.png"))) == 1

    monkeypatch.setattr(store, "_recent", {})
    monkeypatch.setattr(Atlases, "align", lambda *_: pytest.fail("It registered again."))
    for out in ("first", "second"):
        store._recent.clear()
        assert run("atlas-size", *folders, "--out", tmp_path / out, "-k", 3, "--target-error", 0.9).exit_code == 0
    assert [path.parent.name for path in tmp_path.rglob("registration-*")] == ["first"]
    stored = files.load_result(tmp_path / "first")
    assert files.atlas_size(*folders, **stored.settings).conclusion == stored.conclusion
    assert atlas.retarget(stored, 0.9).conclusion == stored.conclusion

    store._recent.clear()
    assert run("segment", tmp_path / "scan0.png", *folders, "--out", tmp_path / "new", "-k", 3).exit_code == 0
    paths = tmp_path / "new" / "segmentation.seg.nrrd", tmp_path / "mask0.png"
    found, truth = (sitk.GetArrayFromImage(sitk.ReadImage(path)).squeeze() > 0 for path in paths)
    assert 2 * (found & truth).sum() / (found.sum() + truth.sum()) > 0.75


def test_a_damaged_or_stale_registration_costs_only_time(folders, tmp_path):
    def again():
        store._recent.clear()
        return files.atlas_size(*folders, cache=tmp_path / "kept", k=2, registration="none")

    wanted = again().conclusion
    [kept] = (tmp_path / "kept").iterdir()
    whole = kept.read_bytes()
    for damaged in (b"", whole[:500], whole[:2000] + b"oops" + whole[2004:]):
        kept.write_bytes(damaged)
        result = again()
        assert (result.conclusion, result.facts["registration_reused"]) == (wanted, False)
    assert again().facts["registration_reused"]
    sitk.WriteImage(sitk.ReadImage(folders[0] / "scan1.png") // 2, folders[0] / "scan1.png")
    assert not again().facts["registration_reused"]


def test_nothing_is_written_where_the_user_did_not_ask(folders, tmp_path, monkeypatch):
    for name in ("HOME", "XDG_CACHE_HOME", "LOCALAPPDATA"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.chdir(tmp_path)
    before = set(tmp_path.rglob("*"))
    files.atlas_size(*folders, k=2, registration="none")
    with pytest.raises(ShapeOddsError, match="Cannot keep registrations"):
        files.atlas_size(*folders, k=2, cache=tmp_path / "scan0.png")
    assert set(tmp_path.rglob("*")) == before


def test_segment_takes_the_atlases_that_clustering_picked(folders, tmp_path):
    picked = files.cluster(folders[1], tmp_path / "clusters", n_clusters=2, n_atlases=3).table("atlases")["shape"]
    for source in (tmp_path / "clusters", tmp_path / "clusters" / "atlases.csv", picked):
        result = files.segment(tmp_path / "scan0.png", *folders, atlases=source, registration="none")
        assert result.table("cases")["case"] == sorted(picked)
        assert result.settings["k"] == 3


def test_a_file_without_a_partner_is_one_message_and_no_result(folders, tmp_path):
    (folders[1] / "mask4.png").unlink()
    failed = run("atlas-size", *folders, "--out", tmp_path / "out", "-k", 1)
    assert failed.exit_code != 0
    assert '"scan4"' in failed.output
    assert not (tmp_path / "out").exists()


def test_swapped_folders_are_refused(folders):
    with pytest.raises(ShapeOddsError, match="intensity image"):
        files.atlas_size(*reversed(folders), k=2)


@pytest.mark.skipif(not (DATA / "hippocampus").is_dir(), reason="needs the hippocampus data")
def test_hippocampi_work_as_they_lie(tmp_path):
    for kind in ("images", "labels"):
        (tmp_path / kind).mkdir()
        for path in sorted((DATA / "hippocampus" / kind).iterdir())[::65]:
            (tmp_path / kind / path.name).symlink_to(path)
    result = files.atlas_size(tmp_path / "images", tmp_path / "labels", k=1, registration="affine")
    assert result.facts["atlases"] == 4
    assert [0.1 < each["error"] < 0.7 for each in result.facts["structures"].values()] == [True, True]


@pytest.fixture
def scans(tmp_path):
    """Two good scans in different formats, a mirrored one, one with two organs, noise and a damaged file."""
    (folder := tmp_path / "scans").mkdir()
    values = {name: sample.case(n)[0].values[0] for n, name in enumerate(["a.nii.gz", "b.mha", "mirror.nrrd"], 30)}
    values["mirror.nrrd"] = values["mirror.nrrd"][:, ::-1]
    values |= {"twins.nrrd": np.tile(values["b.mha"], 2), "noise.nrrd": np.random.default_rng(0).random((60, 60))}
    for name, own in values.items():
        image = sitk.GetImageFromArray(own)
        image.SetOrigin((7, -3))
        sitk.WriteImage(image, folder / name)
    (folder / "damaged.nii.gz").write_bytes(b"oops")
    return folder, *sample.write_pilot(tmp_path / "pilot", 8)


def test_a_folder_of_scans_goes_on_past_failures_and_resumes(scans, tmp_path):
    out = tmp_path / "out"
    ran = run("segment", *scans, "--out", out, "-j", 2)
    assert ran.exit_code == 1
    assert "3 of 6 scans were segmented" in ran.output
    assert 'PROBABLE MISS, to be looked at: "twins"' in ran.output
    table = files.load_result(out).table("volumes")
    statuses = dict(zip(table["scan"], table["status"], strict=True))
    assert statuses == {"a": "ok", "b": "ok", "mirror": "mirrored", "twins": "probable miss"} | dict.fromkeys(
        ["damaged", "noise"], "failed"
    )
    assert sorted(path.name for path in (out / "labels").iterdir()) == ["a.nii.gz", "b.mha", "mirror.nrrd"]
    assert [path.name for path in (out / "probable-misses").iterdir()] == ["twins-probable-miss.nrrd"]
    assert not list(out.rglob("probability-*"))
    label, scan = (sitk.ReadImage(folder / "a.nii.gz") for folder in (out / "labels", scans[0]))
    assert (label.GetSize(), label.GetOrigin()) == (scan.GetSize(), scan.GetOrigin())
    assert sitk.GetArrayFromImage(label).sum() == table["area"][0]
    assert files.segment(scans[0] / "a.nii.gz", *scans[1:]).facts["area"] == {"label_1": table["area"][0]}

    sitk.WriteImage(sitk.ReadImage(scans[0] / "b.mha") * 2, scans[0] / "b.mha")
    (scans[0] / "twins.nrrd").unlink()
    assert files.segment(*scans, out, jobs=1).facts["reused"] == 2
    assert not list(out.glob("probable-misses/*"))
    assert files.segment(*scans, out, jobs=1, patch_radius=1).facts["reused"] == 0
    with pytest.raises(ShapeOddsError, match="among the inputs"):
        files.segment(*scans, scans[0])


def test_a_folder_of_scans_runs_on_workers_that_start_with_nothing(scans, tmp_path):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        remote = files.segment(*scans, tmp_path / "out", executor=executor)
    assert remote.table("volumes")["area"][:2] == files.segment(*scans, jobs=1).table("volumes")["area"][:2]


def test_a_refused_scan_does_not_discard_the_registration(scans, tmp_path):
    store._recent.clear()
    with pytest.raises(ShapeOddsError, match="nothing in it looks like them"):
        files.segment(scans[0] / "noise.nrrd", *scans[1:], tmp_path / "out")
    store._recent.clear()
    result = files.segment(scans[0] / "a.nii.gz", *scans[1:], tmp_path / "out")
    assert result.facts["registration_reused"]
    assert (tmp_path / "out" / "a-segmentation.nii.gz").exists()


def test_dicom_series_with_structure_sets_are_atlases_and_a_series_gets_a_seg(tmp_path):
    pydicom = pytest.importorskip("pydicom")
    from Testing.tests.dicom import made

    for number, radius in enumerate([6.2, 7.2, 6.7]):
        scan, outline = made.Scan(), made.cylinder(radius)
        folder = scan.write(tmp_path / ("images" if number < 2 else "new") / f"case{number}")
        scan.rtstruct(drawn := tmp_path / ("labels" if number < 2 else "truth") / f"case{number}.dcm", {"GTV": outline})
        volume = files.read_volume(folder)
        mask = files.read_segmentation(drawn, reference=volume.grid).segments[0].mask.on(volume.grid.box)
        for path in folder.iterdir():
            plane = pydicom.dcmread(path)
            k = next(k for k in range(len(mask)) if scan.instance(k) == plane.SOPInstanceUID)
            plane.PixelData = (1000 + 300 * mask[k]).astype("<u2").tobytes()
            plane.save_as(path)
    result = files.segment(tmp_path / "new", tmp_path / "images", tmp_path / "labels", tmp_path / "out", jobs=1)
    assert result.table("volumes")["status"] == ["ok"]
    found = files.read_segmentation(tmp_path / "out" / "labels" / "case2.dcm").segments[0]
    assert (found.name, found.mask.count) == ("GTV", pytest.approx(mask.sum(), rel=0.1))
