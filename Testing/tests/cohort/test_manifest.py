import pytest

from shapeodds import ShapeOddsError, files
from shapeodds.files.cohorts.manifest import read_manifest
from Testing.tests.cohort.studies import APART, QUICK, RATERS, cells, scores, study

CLEAN = "case,rater,path\nc1,Zoë,m/a 1.nrrd\nc1,ben,m/b.nrrd\n"
SAVED = {
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "semicolons": CLEAN.replace(",", ";"),
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "headings": CLEAN.replace("case,rater,path", " Case ID ,OBSERVER,Mask_Path"),
    "title and blank rows": "My study, 2nd round,\n,,\n" + CLEAN.replace("\n", "\n,,\n\n"),
    "spaces and quotes": CLEAN.replace(",", ", ").replace("m/b.nrrd", '"m/b.nrrd" '),
    "backslashes": CLEAN.replace("/", "\\"),
    "other columns": 'path,Comment,rater,case,,\nm/a 1.nrrd,"good, I think",Zoë,c1,,\nm/b.nrrd,,ben,C1\n',
    "two files joined": CLEAN.replace("c1,ben", "case,rater,path\nc1,ben"),
}


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "cases.csv").write_bytes(text.encode(encoding))
    return read_manifest(tmp_path / "cases.csv")


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_manifest_reads_the_same_however_a_spreadsheet_saved_it(tmp_path, text):
    [(case, entries)] = read(tmp_path, text).cases.items()
    found = [(case, entry.rater, entry.path) for entry in entries]
    assert found == [("c1", "Zoë", tmp_path / "m" / "a 1.nrrd"), ("c1", "ben", tmp_path / "m" / "b.nrrd")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        ("c1,anna,a.nrrd\n", "no header"),
        ("case,rater,path\n", "no rows"),
        (CLEAN + ",carla,c.nrrd\n", "line 4: the case is blank"),
        (CLEAN + "c1,,c.nrrd\n", "line 4: the rater is blank"),
        (CLEAN + "c1,carla,c,d.nrrd\n", "line 4: there are more cells"),
        ("case,path,path\nc1,a,b\n", "several columns"),
    ],
)
def test_an_unclear_manifest_gets_a_message_that_names_the_cause(tmp_path, text, message):
    with pytest.raises(ShapeOddsError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_says_how_to_save_it(tmp_path, encoding):
    with pytest.raises(ShapeOddsError, match="CSV UTF-8"):
        read(tmp_path, CLEAN, encoding)


def test_a_manifest_gives_the_result_of_the_folder_that_it_lists(tmp_path):
    study(tmp_path / "masks", "{case}/{structure}/{rater}.nrrd", structures=APART)
    rows = [f"case{n};{r};{s};masks/case{n}/{s}/{r}.nrrd" for n in (0, 1) for r in RATERS for s in APART]
    (tmp_path / "m.csv").write_text("\n".join(["Case;Rater;Structure;File", *rows, "case1;dora;liver;"]))
    result = files.cohort(tmp_path / "m.csv", **QUICK)
    assert scores(result) == scores(files.cohort(tmp_path / "masks", **QUICK))
    assert "Line 14 of the manifest (case1) names no file, and was left out." in result.notes


def test_a_missing_or_repeated_file_fails_only_its_case(tmp_path):
    study(tmp_path, cases=3)
    rows = [f"case{n},case{n}/{rater}.nrrd" for n in range(3) for rater in RATERS]
    (tmp_path / "m.csv").write_text("\n".join(["case,path", *rows, "case1,gone.nrrd", "case2,case2/ben.nrrd"]))
    result = files.cohort(tmp_path / "m.csv", **QUICK)
    assert "gone.nrrd does not exist" in result.facts["failed"]["case1"]
    assert "given twice" in result.facts["failed"]["case2"]
    assert cells(result, "raters", "case", "rater") == [("case0", rater) for rater in RATERS]


def table(*headings):
    rows = [
        f"c{n},{rater},{organ},{n}{rater}{organ}.nrrd"
        for n in (1, 2)
        for rater in "ab"
        for organ in ("liver", "spleen")
    ]
    return "\n".join([",".join(headings), *rows])


@pytest.mark.parametrize(
    "headings", [("patient", "Radiologist", "label", "file"), ("case", "expert_id", "Class name", "label")]
)
def test_other_words_for_rater_and_structure_are_understood(tmp_path, headings):
    entries = read(tmp_path, table(*headings)).cases["c1"]
    assert [(each.rater, each.structure) for each in entries[:3]] == [("a", "liver"), ("a", "spleen"), ("b", "liver")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (table("case", "Befunder", "structure", "path"), 'no column rater, but "Befunder"'),
        (table("case", "rater", "Gewebe", "path"), 'no column structure, but "Gewebe"'),
        ("case,rater,label,path\nc1,a,0,a.nrrd\nc2,a,1,b.nrrd", 'does the column "label" name the structure'),
        ("case,rater,label,path\nc1,a,benign,a.nrrd\nc1,b,malignant,b.nrrd", 'does the column "label" name'),
        ("case,tissue,path\nc1,normal,a.nrrd\nc1,normal,b.nrrd\nc2,tumour,c.nrrd", 'does the column "tissue" name'),
    ],
)
def test_a_column_in_doubt_is_asked_about(tmp_path, text, message):
    with pytest.raises(ShapeOddsError, match=message):
        read(tmp_path, text)


def test_a_column_that_tells_no_files_apart_is_only_named(tmp_path):
    listing = read(tmp_path, "case,rater,site,path\nc1,a,Oslo,a.nrrd\nc1,b,Oslo,b.nrrd\nc2,a,Rome,c.nrrd")
    assert listing.notes == ['The manifest has no column structure. Not used: "site".']
