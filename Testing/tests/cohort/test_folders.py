import itertools
from pathlib import Path

import numpy as np
import pytest

from shapeodds import ShapeOddsError, files
from shapeodds.files.cohorts.discovery import read_folders
from shapeodds.progress import part
from Testing.tests.cohort.studies import APART, NESTED, QUICK, blob, cells, save, scores, study

DATA = Path(__file__).resolve().parents[4] / "shared" / "data"
BY_RATER, BY_STRUCTURE = "{case}/{rater}/{structure}.nii.gz", "{case}/{structure}/{rater}.nrrd"


def test_both_nested_layouts_are_told_by_overlap_and_give_the_same_result(tmp_path):
    by_rater = files.cohort(study(tmp_path / "a", BY_RATER, structures=APART), **QUICK)
    by_structure = files.cohort(study(tmp_path / "b", BY_STRUCTURE, structures=APART), **QUICK)
    assert (by_rater.facts["layout"], by_structure.facts["layout"]) == ("case/rater/structure", "case/structure/rater")
    assert scores(by_rater) == scores(by_structure)
    assert scores(by_rater)[0][:4] == ("case0", "liver", "anna", 2 * blob(*APART["liver"]).sum())


@pytest.mark.parametrize("pattern", [BY_RATER, BY_STRUCTURE])
def test_nested_structures_overlap_either_way_so_the_layout_is_asked_for(tmp_path, pattern):
    with pytest.raises(ShapeOddsError, match=r"is the rater .* Give the layout"):
        files.cohort(study(tmp_path, pattern, structures=NESTED), **QUICK)


def test_a_given_layout_is_followed(tmp_path):
    result = files.cohort(study(tmp_path, BY_RATER, structures=NESTED), layout="case/rater/structure", **QUICK)
    assert list(result.table("cohort-structures")["structure"]) == ["inner", "outer"]


def test_names_such_as_observer_settle_what_overlap_cannot(tmp_path):
    study(tmp_path, BY_STRUCTURE, structures=NESTED, raters={"Observer 1": 0, "Observer 2": 0.4})
    assert files.cohort(tmp_path, **QUICK).facts["layout"] == "case/structure/rater"


def test_names_that_contradict_the_overlap_are_not_followed(tmp_path):
    study(tmp_path, BY_RATER, structures={f"reader{n}": each for n, each in enumerate(APART.values())})
    with pytest.raises(ShapeOddsError, match="Give the layout"):
        files.cohort(tmp_path, **QUICK)


@pytest.mark.parametrize(
    "pattern", ["{case}/{case}_{rater}.nrrd", "{case}/{rater}/mask.nrrd", "{case}/{rater}/export by {rater} 2.mha"]
)
def test_one_file_a_rater_is_read_however_it_is_named(tmp_path, pattern):
    clean = files.cohort(study(tmp_path / "a"), **QUICK)
    assert scores(files.cohort(study(tmp_path / "b", pattern), **QUICK)) == scores(clean)


def test_raters_who_each_drew_a_different_structure_are_not_fused(tmp_path):
    study(tmp_path, BY_RATER, structures=APART, raters={"anna": 0, "ben": 0.4})
    (tmp_path / "case1/anna/liver.nii.gz").unlink()
    (tmp_path / "case1/ben/spleen.nii.gz").unlink()
    assert "No structure could be matched" in files.cohort(tmp_path, **QUICK).facts["failed"]["case1"]


def test_a_missing_file_is_left_out_and_an_empty_one_counts(tmp_path):
    study(tmp_path, BY_STRUCTURE, structures=APART)
    (tmp_path / "case0/liver/ben.nrrd").unlink()
    save(tmp_path / "case1/liver/ben.nrrd", np.zeros_like(blob()))
    result = files.cohort(tmp_path, **QUICK)
    livers = [row[2:] for row in cells(result, "structures", "structure", "case", "left_out", "empty")[:2]]
    assert livers == [("ben", ""), ("", "ben")]
    assert cells(result, "cohort-structures", "structure", "undefined_distances") == [("liver", 1), ("spleen", 0)]


def test_one_structure_that_lost_its_origin_fails_its_case(tmp_path):
    study(tmp_path, BY_STRUCTURE, structures=APART)
    save(tmp_path / "case1/liver/ben.nrrd", blob(*APART["liver"]), origin=(400, 0, 0))
    assert "do not overlap" in files.cohort(tmp_path, **QUICK).facts["failed"]["case1"]


def test_a_scan_beside_the_masks_is_ignored_or_made_the_reference_but_never_a_rater(tmp_path):
    clean = files.cohort(study(tmp_path), **QUICK)
    for case in "case0", "case1":
        save(tmp_path / case / "CT.nii.gz", np.random.default_rng(0).integers(0, 255, blob().shape))
    with pytest.raises(ShapeOddsError, match=r"CT\.nii\.gz"):
        files.cohort(tmp_path, **QUICK)
    assert scores(files.cohort(tmp_path, ignore="ct.*", **QUICK)) == scores(clean)
    assert scores(files.cohort(tmp_path, reference="ct.*", **QUICK)) == scores(clean)


def test_results_and_system_files_inside_the_cohort_are_not_cases(tmp_path):
    study(tmp_path)
    save(tmp_path / "__MACOSX/case0/anna.nrrd", blob())
    (tmp_path / "case0/._anna.nrrd").write_bytes(b"\0")
    files.consensus(files.list_images(tmp_path / "case0"), tmp_path / "case0/fused", smoothness=1)
    for out in "first", "first", "second":
        result = files.cohort(tmp_path, tmp_path / out, **QUICK)
        assert cells(result, "cases", "case", "raters") == [("case0", 3), ("case1", 3)]


def test_a_case_that_holds_an_earlier_consensus_is_still_a_case(tmp_path):
    clean = files.cohort(study(tmp_path), **QUICK)
    files.consensus(files.list_images(tmp_path / "case0"), tmp_path / "case0", smoothness=1)
    assert scores(files.cohort(tmp_path, **QUICK)) == scores(clean)


@pytest.mark.parametrize("out", [".", "cases"])
def test_results_are_not_written_among_the_masks(tmp_path, out):
    with pytest.raises(ShapeOddsError, match="among the inputs"):
        files.cohort(study(tmp_path / "cases"), tmp_path / out, **QUICK)


@pytest.mark.parametrize(
    ("pattern", "raters", "doubt"),
    [
        ("{case}/{rater}_{structure}.nrrd", {"anna": 0, "ben": 0.4}, "barely overlap"),
        ("{case}/{structure}.nrrd", {"anna": 0}, "barely overlap"),
    ],
)
def test_files_that_are_not_raters_are_not_fused_unless_the_user_insists(tmp_path, pattern, raters, doubt):
    study(tmp_path, pattern, raters=raters, structures=APART)
    with pytest.raises(ShapeOddsError, match=doubt):
        files.cohort(tmp_path, **QUICK)
    assert files.cohort(tmp_path, layout="case/rater", **QUICK).facts["cases"] == 2


def test_one_case_of_disjoint_raters_casts_no_doubt_on_the_layout(tmp_path):
    study(tmp_path, raters={"anna": 0, "ben": 0.4})
    save(tmp_path / "case0/ben.nrrd", blob((22, 22), 3))
    assert files.cohort(tmp_path, **QUICK).facts["cases"] == 2


def test_a_sole_file_or_subfolder_names_the_structure_unless_its_name_is_generic(tmp_path):
    def structure(pattern):
        return files.cohort(study(tmp_path / str(len(pattern)), pattern), **QUICK).table("structures")["structure"][0]

    assert structure("{case}/{rater}/tumour.nrrd") == "tumour"
    assert structure("{case}/segmentations/{rater}.nrrd") == "label_1"


def test_labels_within_a_structures_files_are_its_parts(tmp_path):
    study(tmp_path, BY_RATER, structures=APART, cases=1)
    for rater in "anna", "ben":
        save(tmp_path / f"case0/{rater}/liver.nii.gz", 1 * blob(*APART["liver"]) + blob((8, 8), 2))
    found = cells(files.cohort(tmp_path, **QUICK), "structures", "structure", "raters", "empty")
    assert found == [("liver label_1", 3, ""), ("liver label_2", 3, "carla"), ("spleen", 3, "")]


def test_a_rater_in_a_format_that_cannot_be_read_is_not_dropped_in_silence(tmp_path):
    (study(tmp_path) / "case1/dora.jpg").touch()
    assert "dora.jpg" in files.cohort(tmp_path, **QUICK).notes[-1]


def test_a_folder_of_one_case_points_to_consensus(tmp_path):
    with pytest.raises(ShapeOddsError, match="use consensus"):
        files.cohort(study(tmp_path) / "case0")


@pytest.mark.parametrize(
    ("name", "layout", "cases", "files_in_first"),
    [
        ("lidc", "case/rater", 60, 4),
        ("cells", "case/rater", 5, 10),
        ("neurons/labels", "rater/case", 12, 5),
        ("tissue/masks", "rater/case", 10, 2),
        ("kidney", "case/structure/rater", 9, 9),
    ],
)
def test_public_cohorts_are_found_as_they_lie(name, layout, cases, files_in_first):
    if not (DATA / name).is_dir():
        pytest.skip("The real data is absent.")
    listing = read_folders(DATA / name, None, layout=None, ignore=[], reference=None, progress=part(None))
    first = next(iter(listing.cases.values()))
    assert (listing.layout, len(listing.cases), len(first)) == (layout, cases, files_in_first)


@pytest.mark.parametrize("pattern", ["{case}/{rater}.nrrd", "{case}/{case}_{rater}.nrrd", "{case}/{rater}/mask.nrrd"])
@pytest.mark.parametrize("cases", ["123", "abc"])
def test_a_rater_keeps_a_number_or_letter_that_is_also_the_cases(tmp_path, pattern, cases):
    raters = [f"rater_{case}" for case in cases]
    for case, rater in itertools.product(cases, raters):
        save(tmp_path / pattern.format(case=case, rater=rater), blob())
    assert {case: [each.rater for each in own] for case, own in found(tmp_path).cases.items()} == dict.fromkeys(
        cases, raters
    )


def found(root, layout=None, reference=None):
    return read_folders(root, None, layout=layout, ignore=[], reference=reference, progress=part(None))


def scattered(root, pattern, structures=("liver",), cases=("017", "042", "108")):
    """Write cases whose anatomy lies in different places, under names that say nothing of what they are."""
    for (number, case), (shift, rater), (place, structure) in itertools.product(
        *map(enumerate, (cases, "AB", structures))
    ):
        mask = blob((6 + 14 * place, 5 + 8 * number), 3.5 + 0.4 * shift)
        save(
            root / pattern.format(case=case, rater={"A": "anna", "B": "ben"}[rater], structure=structure, n=shift + 1),
            mask,
        )
    return root


@pytest.mark.parametrize("layout", ["rater/case/structure", "rater/structure/case", "case/rater/structure"])
def test_folders_of_raters_are_told_by_overlap_and_give_the_same_result(tmp_path, layout):
    pattern = "/".join(f"{{{level}}}" for level in layout.split("/")) + ".nrrd"
    result = files.cohort(scattered(tmp_path / "a", pattern, ["liver", "spleen"]), **QUICK)
    assert result.facts["layout"] == layout
    assert scores(result) == scores(files.cohort(scattered(tmp_path / "b", BY_STRUCTURE, ["liver", "spleen"]), **QUICK))


@pytest.mark.parametrize(
    "pattern", ["{rater}/{case}.nrrd", "{rater}/{case}_{rater}.nrrd", "{rater}/{case}_manual{n}.nrrd"]
)
def test_one_folder_a_rater_is_read_however_its_files_are_marked(tmp_path, pattern):
    listing = found(scattered(tmp_path, pattern))
    raters = {case: [each.rater for each in own] for case, own in listing.cases.items()}
    assert (listing.layout, raters) == ("rater/case", {case: ["anna", "ben"] for case in ("017", "042", "108")})


def test_where_folders_may_be_cases_or_raters_the_layout_is_asked_for(tmp_path):
    for (small, folder), (large, file) in itertools.product(enumerate(["x1", "x2"]), enumerate(["y1", "y2"])):
        save(tmp_path / folder / f"{file}.nrrd", blob(radius=7 + 0.2 * small + large))
    with pytest.raises(ShapeOddsError, match=r'is "x1" the case or the rater.*Give the layout'):
        found(tmp_path)
    assert list(found(tmp_path, "rater/case").cases) == ["y1", "y2"]


def test_aligned_subjects_with_a_file_for_each_structure_are_not_taken_for_raters(tmp_path):
    with pytest.raises(ShapeOddsError, match="Give the layout"):
        found(scattered(tmp_path, "{rater}/{case}.nrrd", cases=["liver", "spleen"]))


def test_folders_of_structures_are_asked_about_and_then_read(tmp_path):
    study(tmp_path, "{structure}/{rater}/{case}.nrrd", structures=APART)
    with pytest.raises(ShapeOddsError, match="Give the layout"):
        found(tmp_path)
    entries = found(tmp_path, "structure/rater/case").cases["case0"]
    assert {(each.structure, each.rater) for each in entries} == set(itertools.product(APART, ["anna", "ben", "carla"]))


def test_scans_in_a_folder_of_their_own_are_the_references(tmp_path):
    scattered(tmp_path, "{rater}/{case}.nrrd")
    for case in "017", "042":
        save(tmp_path / "images" / f"{case}_0000.nii.gz", blob())
    listing = found(tmp_path, reference="images/{case}_*")
    assert {case: path.name for case, path in listing.references.items()} == {
        n: f"{n}_0000.nii.gz" for n in ("017", "042")
    }
    assert (len(listing.cases["017"]), list(listing.failures)) == (2, ["108"])


def test_255_means_the_same_in_every_case(tmp_path):
    for rater in "anna", "ben":
        save(tmp_path / f"case0/{rater}.nrrd", blob() + 255 * blob((3, 3), 2))
        save(tmp_path / f"case1/{rater}.nrrd", 255 * blob((3, 3), 2))
    assert "Give ignore_value" in files.cohort(tmp_path, **QUICK).facts["failed"]["case1"]
    result = files.cohort(tmp_path, ignore_value=255, **QUICK)
    assert [row for row in cells(result, "structures", "case", "mean_volume") if row[1]] == [
        ("case0", 2 * blob().sum())
    ]


def test_a_scan_is_found_without_the_ending_that_all_masks_have(tmp_path):
    study(tmp_path, "{rater}/{case}_mask.nrrd")
    scans = [save(tmp_path / "images" / f"case{case}.nrrd", blob()) for case in range(2)]
    options = {"layout": "rater/case", "ignore": (), "reference": "images/{case}.nrrd", "progress": lambda *_: None}
    assert list(read_folders(tmp_path, None, **options).references.values()) == scans
