"""Cohorts from DICOM exports, as archives and planning systems lay them out."""

import shutil
from itertools import product

import pytest
from click.testing import CliRunner
from pydicom import uid

from shapeodds import ShapeOddsError, files
from shapeodds.cli import main
from Testing.tests.cohort.studies import QUICK, cells
from Testing.tests.dicom.made import Scan, cylinder, edit

RADII = {"ann": 5, "bo": 5.6, "cy": 6.3}
PATIENTS = ["MRN4711", "MRN4712", "MRN4713"]


def export(root, images, sets, header=None):
    """Write three patients with three observers each. The patterns name the folders and files."""
    for case, patient in enumerate(PATIENTS):
        scan, words = Scan(patient=patient), {"case": f"p{case}", "n": case}
        scan.write(root / images.format(**words), f"CT.{uid.generate_uid()}.{{}}.dcm")
        for number, name in enumerate([*RADII][case:] + [*RADII][:case]):
            path = root / sets.format(**words, name=name, number=number, uid=uid.generate_uid())
            attributes = {key: text.format(name=name, patient=patient) for key, text in (header or {}).items()}
            scan.rtstruct(path, {"GTV": cylinder(RADII[name] + case)}, **attributes)
    return root


def ordered_by_volume(result):
    by_case = {}
    for case, _, rater in cells(result, "raters", "case", "volume", "rater"):
        by_case.setdefault(case, []).append(rater)
    return by_case


@pytest.mark.parametrize(
    ("images", "sets", "header", "cases"),
    [
        ("{case}/CT", "{case}/{name}.dcm", None, ["p0", "p1", "p2"]),
        ("all/{case}/study/1-CT", "all/{case}/study/{name}/1-1.dcm", None, ["p0", "p1", "p2"]),
        ("scans/{case}", "{name}/{case}.dcm", None, ["p0", "p1", "p2"]),
        (".", "{case}_{name}.dcm", None, ["p0", "p1", "p2"]),
        ("DICOM/{case}", "DICOM/{case}/IM{number}", {"OperatorsName": "{name}"}, ["p0", "p1", "p2"]),
        (".", "RS.{uid}.dcm", {"SeriesDescription": "{patient} {name}"}, ["case 1", "case 2", "case 3"]),
    ],
)
def test_patients_series_and_observers_are_found_in_any_layout(tmp_path, images, sets, header, cases):
    result = files.cohort(export(tmp_path, images, sets, header), **QUICK)
    assert ordered_by_volume(result) == {case: [*RADII] for case in cases}
    assert (result.facts["layout"], result.facts["raters"]) == ("dicom", "named")
    assert set(cells(result, "found", "kind", "structures", "scan", "slices")) == {("RTSTRUCT", "GTV", "CT", 8)}
    assert any("3 patients, 3 image series, and 9 RTSTRUCT files" in note for note in result.notes)


def test_observers_whom_nothing_names_are_numbered_and_no_identifier_is_written(tmp_path):
    source = export(tmp_path / "in", ".", "RS.{uid}.dcm", {"StructureSetName": "{name}{patient}"})
    ran = CliRunner().invoke(
        main, ["cohort", str(source), "--out", str(tmp_path / "out"), "--no-compare-methods", "--jobs", "1"]
    )
    assert ran.exit_code == 0, ran.output
    assert files.read_summary(tmp_path / "out")["facts"]["raters"] == "numbered"
    written = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert sum(path.name == "consensus.dcm" for path in written) == 3
    texts = [ran.output.encode(), *(bytes(path) + path.read_bytes() for path in written if path.suffix != ".dcm")]
    assert not any(secret.encode() in text for secret in [*PATIENTS, "Erika", "ACC99887"] for text in texts)


def test_copies_results_lone_observers_and_damaged_files_do_not_become_raters(tmp_path):
    source = export(tmp_path / "in", "{case}/CT", "{case}/{name}.dcm")
    files.cohort(source, source / "results", **QUICK)
    shutil.copy(source / "results/cases/p0/consensus.dcm", source / "p0")
    shutil.copy(source / "p1/ann.dcm", source / "p1/copy.dcm")
    (source / "p2/cy.dcm").write_bytes((source / "p2/cy.dcm").read_bytes()[:-500])
    (lone := Scan(patient="x")).write(source / "p3/CT")
    lone.rtstruct(
        source / "p3/ann.dcm",
        {"Lung_L": cylinder(3), "Lung_R": cylinder(3), "PTV_60": cylinder(5), "PTV_70": cylinder(4)}
        | {"Heart_whole": cylinder(6), "Heart_chambers": cylinder(5)},
    )
    result = files.cohort(source, source / "results", **QUICK)
    assert ordered_by_volume(result) == {"p0": [*RADII], "p1": [*RADII], "p2": ["ann", "bo"]}
    assert (list(result.facts["failed"]), result.facts["reused"]) == (["p2/cy.dcm"], 2)
    assert any("only one observer" in note and "p3" in note for note in result.notes)


def test_a_copy_is_told_by_its_outlines_and_not_by_its_uid_or_size(tmp_path):
    (scan := Scan()).write(tmp_path / "p0")
    for name, radius in RADII.items():
        scan.rtstruct(
            tmp_path / f"p0/{name}.dcm", {"GTV": cylinder(radius)}, SOPInstanceUID="1.2", SeriesInstanceUID="1"
        )
    assert (tmp_path / "p0/ann.dcm").stat().st_size == (tmp_path / "p0/bo.dcm").stat().st_size
    edit(
        shutil.copy(tmp_path / "p0/cy.dcm", tmp_path / "p0/sent.dcm"), lambda each: each.update({"StationName": "PACS"})
    )
    assert ordered_by_volume(files.cohort(tmp_path, **QUICK)) == {"p0": [*RADII]}


@pytest.mark.parametrize(
    "names", [("Spinal_Cord", "Spinal_Canal"), ("Bowel_Bag", "Bowel_Small"), ("GTV_ann", "GTV_STAPLE")]
)
def test_anatomy_and_fusions_are_not_observers(tmp_path, names):
    (scan := Scan()).write(tmp_path / "p0")
    scan.rtstruct(tmp_path / "p0/rs.dcm", dict(zip(names, [cylinder(5), cylinder(6)], strict=True)))
    with pytest.raises(ShapeOddsError, match="more than one observer"):
        files.cohort(tmp_path, **QUICK)


def one_set(root, case, name):
    (scan := Scan(patient=case)).write(root / case)
    rois = {
        name.format(structure, who): cylinder(radius / size, centre)
        for who, radius in RADII.items()
        for structure, size, centre in [("GTV", 1, (12, 20)), ("Parotid_L", 2, (22, 6))]
    }
    return scan.rtstruct(
        root / case / "rs.dcm", {"BODY": cylinder(14), "Lung_L": cylinder(3), "Lung_R": cylinder(3), **rois}
    )


@pytest.mark.parametrize("name", ["{0}_{1}", "{1} {0}"])
def test_observers_may_be_rois_of_one_structure_set(tmp_path, name):
    paths = [one_set(tmp_path / "in", case, name) for case in ("p0", "p1")]
    result = files.consensus(paths[0], tmp_path / "out", smoothness=1)
    assert (list(result.inputs), result.table("structures")["structure"]) == ([*RADII], ["GTV", "Parotid_L"])
    assert (tmp_path / "out/consensus.dcm").exists()
    again = files.consensus(result.inputs.values(), **result.settings)
    assert again.conclusion == result.conclusion
    assert list(files.consensus(paths[0], observers=["ann", "cy"], smoothness=1).inputs) == ["ann", "cy"]
    assert ordered_by_volume(files.cohort(tmp_path / "in", structures="GTV", **QUICK)) == {
        "p0": [*RADII],
        "p1": [*RADII],
    }


def test_numbers_are_taken_for_observers_only_on_request(tmp_path):
    (scan := Scan()).write(tmp_path / "p0")
    scan.rtstruct(tmp_path / "p0/rs.dcm", {"GTV-1": cylinder(5), "GTV-2": cylinder(6)})
    with pytest.raises(ShapeOddsError, match="give those observers"):
        files.cohort(tmp_path, **QUICK)
    assert ordered_by_volume(files.cohort(tmp_path, observers=[1, 2], **QUICK)) == {"p0": ["1", "2"]}


def test_a_case_folder_may_mix_structure_sets_label_maps_and_its_series(tmp_path):
    source = export(tmp_path, "{case}/CT", "{case}/{name}.dcm")
    expected = cells(files.cohort(source, **QUICK), "raters", "case", "rater", "volume")
    for path in source.glob("*/cy.dcm"):
        files.write_segmentation(files.read_segmentation(path), path.with_suffix(".nii.gz"))
        path.unlink()
    for options in ({}, {"reference": "CT"}):
        found = cells(files.cohort(source, **options, **QUICK), "raters", "case", "rater", "volume")
        assert [row[:2] for row in found] == [row[:2] for row in expected]
        assert [row[2] for row in found] == pytest.approx([row[2] for row in expected])


def test_shapes_are_clustered_from_structure_sets_beside_their_series(tmp_path):
    source = export(tmp_path, ".", "{case}_{name}.dcm")
    assert len(files.cluster(source, n_clusters=2, smoothness=1).inputs) == 9


def test_an_observer_may_have_a_seg_for_each_structure(tmp_path):
    for case in ("p0", "p1"):
        ct = (scan := Scan(patient=case)).write(tmp_path / "in" / case / "ct")
        for who, structure in product(RADII, ("GTV", "Node")):
            contours = cylinder(RADII[who]) if structure == "GTV" else cylinder(RADII[who] / 2, (24, 5))
            read = files.read_segmentation(
                scan.rtstruct(tmp_path / "rs.dcm", {structure: contours}), reference=files.read_grid(ct)
            )
            (path,) = files.write_segmentation(read, ct.parent / uid.generate_uid() / "1-1.dcm", like=ct)
            edit(path, lambda each, who=who: each.update({"Manufacturer": "Tests", "ContentCreatorName": who}))
    result = files.cohort(tmp_path / "in", tmp_path / "out", nnunet=True, **QUICK)
    assert set(cells(result, "raters", "structure", "rater")) == {
        (name, who) for name in ("GTV", "Node") for who in RADII
    }
    written = files.read_segmentation(tmp_path / "out/cases/p1/consensus.dcm")
    assert {each.name for each in written.segments} == {"GTV", "Node"}
    assert '"0": "CT"' in (tmp_path / "out/nnunet/Dataset001_Consensus/dataset.json").read_text()


def test_a_structure_set_and_its_conversion_to_seg_are_not_two_observers(tmp_path):
    path = one_set(tmp_path, "p0", "{0}_{1}")
    (seg,) = files.write_segmentation(files.read_segmentation(path), path.with_name("seg.dcm"), format="seg", like=path)
    edit(seg, lambda each: each.update({"Manufacturer": "Tests"}))
    with pytest.raises(ShapeOddsError, match="ignore one kind"):
        files.cohort(tmp_path, **QUICK)
    assert ordered_by_volume(files.cohort(tmp_path, ignore="rs.dcm", structures="GTV", **QUICK)) == {"p0": [*RADII]}
