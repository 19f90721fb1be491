import csv

import numpy as np
import pytest
import SimpleITK as sitk
from click.testing import CliRunner
from PIL import Image

from shapeodds import ShapeOddsError, clustering, files
from shapeodds.cli import main
from Testing.tests.clustering.shapes import flowers, same_groups, subject


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    for index, (mask, petals) in enumerate(zip(*flowers(4), strict=True)):
        image = sitk.GetImageFromArray(np.stack([mask] * 3).astype(np.uint8))
        image.SetSpacing((1, 1, 2))
        image.SetOrigin((10 * index, 0, 0))
        sitk.WriteImage(image, folder / f"{petals}-{index}&co.nii.gz")
    return folder


def test_the_commands_write_a_gallery_and_assign_to_the_saved_result(folder, tmp_path):
    run = CliRunner().invoke(main, ["cluster", str(folder), "-k", "2", "--smoothness", "1", "--out", str(tmp_path)])
    assert run.exit_code == 0, run.output
    assert f"Open {tmp_path / 'gallery.html'}" in run.output
    with (tmp_path / "shapes.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert same_groups([row["cluster"] for row in rows], [row["shape"][0] for row in rows])
    page = (tmp_path / "gallery.html").read_text(encoding="utf-8")
    ranked = sorted(rows, key=lambda row: (row["cluster"], int(row["rank"])))
    places = [page.index(f"<figcaption>{row['shape'].replace('&', '&amp;')}") for row in ranked]
    assert places == sorted(places)
    assert sitk.ReadImage(tmp_path / "gallery.png").GetWidth() > 500
    assert sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "probability-cluster-2.nrrd")).max() > 0.9

    run = CliRunner().invoke(main, ["assign", str(tmp_path), str(folder), "--out", str(tmp_path / "new")])
    assert run.exit_code == 0, run.output
    assert files.load_result(tmp_path / "new").table("shapes")["cluster"] == [int(row["cluster"]) for row in rows]
    with pytest.raises(ShapeOddsError, match="not of assign"):
        files.assign(tmp_path / "new", folder)


def test_a_folder_without_segmentations_and_a_file_given_twice_are_refused(folder, tmp_path):
    with pytest.raises(ShapeOddsError, match="holds no segmentation files"):
        files.cluster(tmp_path)
    with pytest.raises(ShapeOddsError, match="given twice"):
        files.cluster([folder, next(folder.iterdir())])


def compared(folder, tmp_path, text, **options):
    (tmp_path / "subjects.csv").write_bytes(text.encode())
    options = {"subjects": tmp_path / "subjects.csv", "group": "diagnosis", "n_clusters": 2, "smoothness": 1} | options
    return files.cluster(folder, **options)


def table_of(folder, row="{name},{kind},{age}\n", heading="id,diagnosis,age\n"):
    names = sorted(files.stem(path) for path in folder.iterdir())
    kinds = {"3": "control", "5": "<b>sick"}
    return heading + "".join(row.format(name=name, kind=kinds[name[0]], age=k % 3) for k, name in enumerate(names))


def test_the_command_compares_groups_and_draws_them(folder, tmp_path):
    (tmp_path / "subjects.csv").write_text(table_of(folder))
    options = ["--subjects", str(tmp_path / "subjects.csv"), "--group", "diagnosis", "--reference-group", "control"]
    run = CliRunner().invoke(main, ["cluster", str(folder), "-k", "2", *options, "--out", str(tmp_path / "out")])
    assert "The shapes of <b>sick and control differ" in run.output
    result = files.load_result(tmp_path / "out")
    # Four against four can be split in 35 ways, of which this is the most extreme.
    assert result.table("groups")["p_value"] == [pytest.approx(1 / 35, abs=0.015)]
    assert result.facts["clusters_by_group_p_value"] == pytest.approx(1 / 35, abs=0.015)
    assert np.ptp(result.surface("difference-<b>sick-vs-control").scalars[0].values) > 4
    assert np.allclose(clustering.mode_surfaces(result, 1, 2)[0].vertices, result.surface("mode-1-plus-2sd").vertices)
    page = (tmp_path / "out" / "gallery.html").read_text(encoding="utf-8")
    assert "<h3>&lt;b&gt;sick vs control" in page
    assert len([*(tmp_path / "out").glob("modes*.png"), *(tmp_path / "out").glob("difference*.png")]) == 4


def test_a_table_as_people_save_it_gives_the_same_comparison(folder, tmp_path):
    clean = compared(folder, tmp_path, table_of(folder), covariates="age").table("groups")
    heading, *rows = table_of(folder, "{age},0; {kind} ;C:\\data\\{name}.nii.gz\r\n", "\ufeffAge;Diagnosis;\r\n").split(
        "\n"
    )
    text = "\n".join([heading, *rows[::-1], ";;", "1;control;nobody"]).replace("control", "CONTROL", 1)
    result = compared(folder, tmp_path, text, covariates="age")
    assert [each.values for each in result.table("groups").columns[:5]] == [each.values for each in clean.columns[:5]]
    assert 'not among the shapes: "nobody"' in " ".join(result.notes)


def test_row_numbers_are_not_taken_for_the_names_of_numbered_subjects():
    given = [subject(str(number), mask) for number, mask in enumerate(flowers(3)[0], 1)]
    table = {"column 1": list("123456"), "id": list("142536"), "kind": list("ababab")}
    with pytest.raises(ShapeOddsError, match='both "column 1" and "id"'):
        clustering.analyse(given, table, subjects="s.csv", group="kind")


def test_pictures_are_assigned_only_in_the_unit_of_their_clusters(tmp_path):
    for index, mask in enumerate(flowers(2)[0]):
        Image.fromarray(mask).save(tmp_path / f"{index}.png")
    in_mm, in_pixels = (files.cluster(tmp_path, smoothness=1, pixel_size=size) for size in (0.5, None))
    assert not any(files.assign(in_mm, tmp_path, pixel_size=0.5).table("shapes")["outlier"])
    with pytest.raises(ShapeOddsError, match="Give pixel_size"):
        files.assign(in_mm, tmp_path)
    with pytest.raises(ShapeOddsError, match="in pixels"):
        files.assign(in_pixels, tmp_path, pixel_size=0.5)


def test_subjects_without_a_group_are_named_and_left_out(folder, tmp_path):
    result = compared(folder, tmp_path, table_of(folder).replace("control", "NA", 1))
    assert result.table("groups")["n_group"] == [3]
    assert 'for want of a group: "3-0&co"' in " ".join(result.notes)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (str, {"group": "disease"}, 'no column "disease".*"diagnosis"'),
        (str, {"group": None}, "give both"),
        (str, {"group": "id"}, "two groups of 3"),
        (str, {"reference_group": "healthy"}, 'no group "healthy"'),
        (str, {"subjects": "nowhere.csv"}, "cannot be read"),
        (lambda text: text.replace("&co", "x"), {}, "No column .* holds the shapes' names"),
        (lambda text: text + "3-0&co,<b>sick,0\n", {}, 'several values of "diagnosis" for "3-0&co"'),
        (lambda text: text.replace(",2\n", ",>90\n", 1), {"covariates": "age"}, '">90" for "3-2&co"'),
        (lambda text: text.replace(",2\n", ',"1,050"\n'), {"covariates": "age"}, "thousands or decimals"),
        (lambda text: text.replace(",2\n", ",2,5\n", 1), {}, "more cells"),
        (lambda text: "", {}, "needs a row of headings"),
    ],
)
def test_a_faulty_table_is_explained(folder, tmp_path, change, options, message):
    with pytest.raises(ShapeOddsError, match=message):
        compared(folder, tmp_path, change(table_of(folder)), **options)
