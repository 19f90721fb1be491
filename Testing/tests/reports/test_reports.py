"""Reports of a cohort and of a validation, and the slices that they show."""

import base64
import re
from html import unescape
from xml.etree import ElementTree

import matplotlib.image
import numpy as np
import pytest
import SimpleITK as sitk

from shapeodds import ShapeOddsError, files, reports, study
from shapeodds.inputs import Grid, Mask, Volume
from shapeodds.reports import charts, outlines, parts
from shapeodds.reports.sections import sections
from shapeodds.study import cohort
from shapeodds.tables import rows_of
from Testing.tests.study.cases import ball, grid, rows, segmentation

SHAPE, SPACING = (20, 30, 30), (1.5, 1.0, 1.0)


def blob(radius, up=0.0):
    return ball(radius, (14 + up, 14.4, 14.7), SHAPE, SPACING)


def save(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = sitk.GetImageFromArray(values.astype(np.uint8 if values.dtype == bool else np.float32))
    image.SetSpacing(SPACING[::-1])
    sitk.WriteImage(image, path)


def text(path):
    page = re.sub(r"<style>.*</style>|<[^>]*>", " ", path.read_text("utf-8"), flags=re.S)
    return " ".join(unescape(page).split())


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Six cases with a scan, in which Ben draws 2 mm too high and Carla too little, below a patient's name."""
    home, rng = tmp_path_factory.mktemp("Doe Jane"), np.random.default_rng(0)
    for case, radius in enumerate(np.linspace(6, 9, 6)):
        for rater, (wider, up) in {"anna": (0, 0), "ben": (0, 2), "carla": (-1.5, 0), "dev": (0.3, 0)}.items():
            save(home / f"trial/c{case}/{rater}.nrrd", blob(radius + wider + rng.normal(0, 0.1), up))
        save(home / f"trial/c{case}/ct.nrrd", 100.0 * blob(radius) - 50)
        if case:
            save(home / f"net/c{case}.nrrd", 0.9 * blob(radius, -3))
    files.cohort(
        home / "trial",
        home / "out",
        reference="ct.*",
        layout="case/rater",
        smoothness=1,
        jobs=1,
        extras=reports.write_report,
    )
    return home


def test_a_cohorts_page_starts_with_the_answer_and_shows_the_tables_figures(home):
    result, page = files.load_result(home / "out"), text(home / "out/report.html")
    (dice,) = rows(result, "cohort-means", rater="(all)", metric="pairwise_dice")
    assert f"overlap by {dice['mean']:.0%} on average" in page[:200]
    for row in [dice, *rows(result, "cohort-means", rater="ben", metric="dice")]:
        assert "{mean:.3f} ± {sd:.3f} {ci_low:.3f} to {ci_high:.3f}".format(**row) in page
    assert "local standard deviation" in page.partition("to adapt for a paper")[2]
    assert not re.search(r"\b(nan|None|True|False|inf)\b", page)


def test_a_cohort_sums_up_where_its_raters_disagree(home):
    result = files.load_result(home / "out")
    found = {row["direction"]: row for row in rows(result, "cohort-variability", metric="sd_mean")}
    by_case = [row["sd_mean"] for row in rows(result, "variability", direction="superior")]
    assert (found["superior"]["mean"], found["superior"]["sd"]) == pytest.approx(
        (np.mean(by_case), np.std(by_case, ddof=1))
    )
    assert found["superior"]["ci_low"] > found["left"]["ci_high"]
    assert np.mean(result.table("cohort-volume-agreement")["mean"]) == pytest.approx(100)


def test_a_raters_page_has_their_habits_and_no_other_raters_name(home):
    ben, carla = (text(home / f"out/raters/{name}.html") for name in ("ben", "carla"))
    assert "outside the consensus at the top" in ben
    assert "inside the consensus at the bottom" in ben
    assert "You draw less than the others" in carla
    labels = [text(each) for each in home.glob("out/figures/rater-ben*.svg")]
    assert not re.search("anna|carla|dev", " ".join([ben, *labels]))


def test_every_figure_is_a_drawing_and_a_picture_and_no_path_shows(home):
    shown = set()
    for page in (home / "out").rglob("*.html"):
        html = page.read_text("utf-8")
        embedded, links = re.findall(r'src="data:[^,]*,([^"]*)', html), re.findall(r'href="([^"]*)\.svg"', html)
        assert "Doe" not in text(page)
        for data, link in zip(embedded, links, strict=True):
            drawing = (page.parent / f"{link}.svg").resolve()
            assert base64.b64decode(data) == drawing.read_bytes()
            assert ElementTree.parse(drawing).findall(".//{*}text")
            shown.add(drawing)
    assert shown == {each.with_suffix(".svg").resolve() for each in home.glob("out/figures/*.png")}
    assert matplotlib.image.imread(home / "out/figures/pairwise_dice.png").shape[1] >= 3.5 * 300


def test_a_validations_page_gives_the_verdict_and_the_worst_cases(home):
    result = files.validate(home / "out", home / "net", home / "judged", jobs=1)
    page = text(reports.write_report(home / "judged", home / "paper", jobs=2))
    (row,) = rows_of(result.table("validation"))
    assert f'The model "net" {"is worse" if row["verdict"] == "inferior" else "may or may not"}' in page[:100]
    assert f"{row['ci_low']:+.3f} to {row['ci_high']:+.3f}".replace("-", "\N{MINUS SIGN}") in page
    assert ("c0 label_1 missing" in page, "Reliability diagram" in page, "Grey is" in page) == (True, True, False)
    assert len(list(home.glob("paper/figures/outlines-net-*.svg"))) == 5


def in_memory(structures, cases=2, raters="ab", slices=slice(None), **options):
    def analysed(case):
        drawn = [
            segmentation(rater, **{name: blob(5 + case + at / 2)[slices] for name in structures})
            for at, rater in enumerate(raters)
        ]
        return cohort.analyse_case(drawn, chosen.by_case(["c"])["c"], None, lambda *_: None)

    chosen = cohort.Options(smoothness=1, **options)
    results = {f"c{case}": analysed(case) for case in range(cases)}
    return cohort.summarise(results, chosen), results


@pytest.mark.parametrize(
    "design",
    [
        {"structures": ["cell"], "cases": 1, "slices": slice(9, 10)},
        {"structures": ["liver"], "raters": "a", "cases": 1},
        {"structures": ["liver"], "compare_raters": False, "variability": False, "cases": 1},
    ],
)
def test_small_and_partial_studies_in_memory_have_a_report(tmp_path, design):
    result, cases = in_memory(**design)
    page = text(reports.write_report(result, tmp_path, cases=cases))
    assert ("Grey is the raters' probability map" in page, "Superior" in page) == (True, False)
    assert not re.search(r"\bnan\b|95% CI|ICC\)", page)


def test_many_structures_share_their_figures(tmp_path):
    names = [f"rib {number}" for number in range(9)]
    page = text(reports.write_report(in_memory(names, anonymous=True)[0], tmp_path))
    assert ("Segmentations of 9 structures" in page, all(name in page for name in names)) == (True, True)
    assert not list(tmp_path.glob("figures/*rib*"))


def test_a_note_on_every_structure_of_every_case_is_given_once(tmp_path):
    result = in_memory(["a", "b", "c", "d"], slices=slice(10), anonymous=True)[0]
    assert sum("edge of the scan" in note for note in result.table("notes")["note"]) == 2
    result.facts["failed"] = {"torn": "It is torn."}
    result.notes[:0] = ["The raters have changed since.", "Case torn failed: It is torn."]
    page = text(reports.write_report(result, tmp_path))
    assert (page.count("It is torn."), page.count("changed since")) == (1, 1)
    assert (page.count("edge of the scan"), "All cases (4 structures)" in page) == (1, True)


def test_a_structure_that_all_left_empty_has_slices():
    raters = [segmentation(name, liver=blob(5), cyst=blob(5) & False) for name in "ab"]
    assert not any(cut.consensus.any() for cut in sections(study.consensus(raters, smoothness=1), "cyst"))


def test_a_scan_that_has_gone_leaves_the_map_and_says_so(home, tmp_path):
    result, cases = in_memory(["liver"], cases=1, anonymous=True)
    cases["c0"].settings["reference"] = str(tmp_path / "gone.nrrd")
    assert "since the scan could not be read" in text(reports.write_report(result, tmp_path, cases=cases))
    with pytest.raises(ShapeOddsError, match="takes a cohort or a validation"):
        reports.write_report(cases["c0"], tmp_path)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1), (1, 2, 0)])
@pytest.mark.parametrize("sign", [1, -1])
def test_planes_are_shown_as_radiologists_view_them_on_their_scan_however_they_are_stored(order, sign):
    # Slices run up, rows back, and columns to the patient's left. A corner of the block is cut off.
    mask = np.zeros((9, 12, 14), bool)
    mask[2:6, 3:9, 3:11] = True
    mask[5, 3:9, 3] = mask[2:6, 3, 3] = mask[5, 3, 3:11] = False
    usual = np.array([[0, 0, -1, 0], [0, -1, 0, 0], [2, 0, 0, 0], [0, 0, 0, 1.0]])
    stored, to_world = mask.transpose(order)[::sign, ::sign, ::sign], usual[:, [*order, 3]] * [sign, sign, sign, 1]
    to_world[:3, 3] = (sign < 0) * usual[:3, :3] @ np.subtract(mask.shape, 1)
    result = study.consensus([segmentation("anna", Grid(stored.shape, to_world), block=stored)], smoothness=0.01)
    cuts = sections(result, "block", Volume("ct", Grid(mask.shape, usual), 500.0 * mask - 100))
    assert [(cut.plane, cut.pixel) for cut in cuts] == [("Axial", (1, 1)), ("Coronal", (2, 1)), ("Sagittal", (2, 1))]
    for cut, shape in zip(cuts, [(6, 8), (4, 8), (4, 6)], strict=True):
        shown = Mask.of(cut.raters["anna"]).voxels
        assert (shown.shape, np.argwhere(~shown).tolist()) == (shape, [[0, 0]])
        assert ((cut.scan > 0.5) == cut.raters["anna"]).all()


def test_the_scale_bar_is_true_to_the_outlines_in_all_planes():
    mask = np.zeros((20, 60, 40), bool)
    mask[5:10, 10:50, 10:30] = True  # A cube of 20 mm.
    result = study.consensus([segmentation("a", grid(mask.shape, (4, 0.5, 1)), cube=mask)], smoothness=0.01)
    with charts.figure() as page:
        outlines.draw_planes(page, sections(result, "cube"), outlines.colors("a"))
        page.draw_without_rendering()
        (axes,) = page.axes
        (bar,), (label,) = (
            axes.lines,
            [each.get_text() for each in axes.texts if re.fullmatch(r"\d+ mm", each.get_text())],
        )
        per_mm = np.ptp(axes.transData.transform(bar.get_xydata())[:, 0]) / int(label.split()[0])
        for lines in axes.collections:
            assert np.ptp(axes.transData.transform(lines.get_segments()[0]), axis=0) / per_mm == pytest.approx([20, 20])


@pytest.mark.parametrize(
    ("value", "like", "shown"),
    [(0.8123, 0.5, "0.812"), (180234.4, None, "180,234"), (5.126e-5, None, "0.0000513"), (-1e-5, 0.5, "0.000")],
)
def test_numbers_have_three_digits_at_any_size(value, like, shown):
    assert parts.number(value, like) == shown
