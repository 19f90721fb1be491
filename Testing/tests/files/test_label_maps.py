"""Label maps as training sets and other programs have them: classes, names, an ignore value and skipped slices."""

import json
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

from shapeodds import ShapeOddsError, files
from shapeodds.files.formats import segnrrd
from shapeodds.inputs import Mask, Segment, Segmentation, assemble
from Testing.tests.files.helpers import DATA, needs_data, nifti, save
from Testing.tests.inputs.helpers import ball, grid, label_map

MASKS = Path(__file__).parent / "masks"
LEFT, RIGHT = ball((6, 8, 4), 3), ball((6, 8, 14), 2)


def paths(*patterns):
    return [path for pattern in patterns for path in sorted(MASKS.glob(pattern))]


def mean_sizes(case):
    return {each.name: round(np.mean([mask.count for mask in each.masks.values()])) for each in case.structures}


@pytest.mark.parametrize(
    ("pattern", "sizes"),
    [
        ("picture-border-class/classes_?.png", {"label_3": 12174, "label_4": 913}),
        ("picture-border-class/binary_?.png", {"label_1": 12478}),
        ("picture-border-class/all_ones.png", {"label_1": 14000}),
        ("ignore-255/rim_?.png", {"label_1": 1196}),
        ("header-names-shifted/*", {"back_muscle": 3071, "hip_muscle": 925}),
        ("mitk-names/[abs]*", {"Liver": 3645, "Spleen": 1178}),
        ("mitk-names/groups*", {"Liver": 3620, "Lesion": 190}),
        *((f"gif-masks/*.{kind}", {"label_1": 1387}) for kind in ("gif", "bmp", "jpg")),
        *((f"tiff-64bit/{kind}*", {"label_1": 1387}) for kind in ("float64", "int64", "uint32")),
    ],
)
def test_masks_from_other_programs_give_their_structures(pattern, sizes):
    assert mean_sizes(files.read_case(paths(pattern))) == sizes


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd"])
def test_a_class_that_fills_the_border_of_a_volume_is_a_class(tmp_path, suffix):
    [segment] = files.read_segmentation(save(tmp_path / f"a{suffix}", 1 - ball())).segments
    assert segment.mask.count == (1 - ball()).sum()


def test_a_black_on_white_volume_is_read_as_such_when_it_is_named(tmp_path):
    raters = [save(tmp_path / "ann.nrrd", ball() * 255), save(tmp_path / "bo.nrrd", 255 - ball() * 255)]
    assert mean_sizes(files.read_case(raters, invert="bo")) == {"label_1": ball().sum()}


def test_different_names_in_headers_are_different_structures():
    with pytest.raises(ShapeOddsError, match=r'No structure could be matched.*"CTV"'):
        files.read_case(paths("mitk-names/?tv.nrrd"))


def test_numbered_objects_get_the_advice_to_take_them_as_one_structure():
    raters = files.read_segmentations(paths("instance-ids/*"))
    for classes in False, True:
        with pytest.raises(ShapeOddsError, match=r'take all as one structure: map "\*"'):
            assemble(raters, classes=classes)
    assert mean_sizes(assemble(raters, mapping={"*": "cell"})) == {"cell": 7405}


def with_label_table(path, labels, names):
    table = "".join(
        f'<Label Key="{key}" Red="1" Green="0.5" Blue="0"><![CDATA[{name}]]></Label>' for key, name in names.items()
    )
    image = nifti(labels)
    content = f"<CaretExtension><LabelTable>{table}</LabelTable></CaretExtension>".encode()
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension(0, content))
    image.to_filename(path)
    return path


def test_a_named_label_is_drawn_empty_where_it_is_listed_and_matches_a_map_that_lost_its_names(tmp_path):
    names = {1: "spleen", 5: "liver", 9: "brain"}
    with_label_table(tmp_path / "a.nii.gz", LEFT + 5 * RIGHT, names)
    with_label_table(tmp_path / "b.nii.gz", LEFT, names)
    with_label_table(tmp_path / "c.nii.gz", 2 * LEFT, {2: "Spleen"})
    save(tmp_path / "d.nii.gz", LEFT + 5 * RIGHT)
    raters = files.read_segmentations(files.list_images(tmp_path))
    spleen, liver = assemble(raters).structures
    assert (spleen.name, spleen.label, spleen.color, list(spleen.masks)) == ("spleen", 1, (1, 0.5, 0), list("abcd"))
    assert {rater: mask.count for rater, mask in liver.masks.items()} == {"a": RIGHT.sum(), "b": 0, "d": RIGHT.sum()}
    assert [each.name for each in assemble(raters, structures="5").structures] == ["liver"]
    assert [each.name for each in assemble(raters, mapping={"label_5": "Leber"}).structures] == ["spleen", "Leber"]


def test_mitk_labels_have_their_colours_in_its_old_and_new_headers(tmp_path):
    color = {"type": "ColorProperty", "value": [0.0, 1.0, 0.5]}
    groups = [{"labels": [{"name": "Liver", "value": 3, "color": color}, {"name": "Label 4", "value": 4}]}]
    legacy = (
        '<Label><property key="color" type="ColorProperty"><color r="0" g="1" b="0.5"/></property>'
        '<property key="name" type="StringProperty"><string value="Liver"/></property>'
        '<property key="value" type="UShortProperty"><unsignedshort value="3"/></property></Label>'
    )
    for fields in (
        {"org.mitk.multilabel.segmentation.labelgroups": json.dumps(groups)},
        {"org.mitk.label_000_00001": legacy},
    ):
        read = files.read_segmentation(save(tmp_path / "a.nrrd", 3 * LEFT + 4 * RIGHT, fields=fields))
        assert [(each.name, each.color) for each in read.segments] == [("Liver", (0, 1, 0.5)), ("label_4", None)]


@needs_data
def test_two_versions_of_totalsegmentator_match_by_name():
    case = files.read_case(files.list_images(DATA / "formats" / "totalsegmentator"))
    assert {"liver", "spleen", "kidney_left"} <= {each.name for each in case.structures}
    assert not any(each.name.startswith("label_") for each in case.structures)


DESCRIPTIONS = {
    "ITK-SNAP": '# IDX\n 0 0 0 0 0 0 0 "Clear Label"\n 2 255 0 0 1 1 1 "left lung"\n 7 0 9 0 0.5 1 1 "heart"',
    "Slicer": "# Color table file\n0 Background 0 0 0 0\n2 left_lung 255 0 0 255\n7 heart 0 9 0 255\n",
    "Slicer CSV": '"LabelValue","Name","Color_R","Color_G","Color_B"\n2,"left lung",255,0,0\n7,"heart",0,9,0\n',
    "nnU-Net 2": '{"labels": {"background": 0, "left lung": 2, "chest": [2, 7], "heart": 7}, "numTraining": 3}',
    "nnU-Net 1": '{"labels": {"0": "background", "2": "left lung", "7": "heart"}}',
    "BIDS": "index\tname\tabbreviation\n2\tleft lung\tLL\n7\theart\tH\n",
    "spreadsheet": "\ufeffMy labels;\r\n;\r\nStructure;Label ID\r\nleft lung ;0,2E+01\r\nheart;7,0\r\n;\r\n",
    "list": "2: left lung\n7 heart\n",
}


@pytest.mark.parametrize("text", DESCRIPTIONS.values(), ids=DESCRIPTIONS)
def test_a_description_file_names_the_labels(tmp_path, text):
    (tmp_path / "labels").write_bytes(text.encode())
    read = files.read_segmentation(save(tmp_path / "a.nrrd", 2 * LEFT + 7 * RIGHT), label_file=tmp_path / "labels")
    assert [(each.name.replace("_", " "), each.label) for each in read.segments] == [("left lung", 2), ("heart", 7)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "names no labels"), ("1,a\nb\n", "line 2"), ("1,a\n1,b", "both"), ('{"labels": {"a": 1', "truncated")],
)
def test_an_unclear_description_file_is_refused(tmp_path, text, cause):
    (tmp_path / "labels").write_text(text)
    with pytest.raises(ShapeOddsError, match=f"labels.*{cause}"):
        files.read_segmentation(save(tmp_path / "a.nrrd", LEFT), label_file=tmp_path / "labels")


def test_a_description_names_the_colours_of_a_picture(tmp_path):
    (tmp_path / "labels.txt").write_text(DESCRIPTIONS["ITK-SNAP"])
    colors = np.array([(0, 0, 0), (255, 0, 0), (0, 9, 0)], np.uint8)
    Image.fromarray(colors[(LEFT + 2 * RIGHT)[6]]).save(tmp_path / "a.png")
    read = files.read_segmentation(tmp_path / "a.png", label_file=tmp_path / "labels.txt")
    assert {each.name: each.label for each in read.segments} == {"left lung": 2, "heart": 7}


def abstained(case):
    return {rater: mask.count for rater, mask in case.structures[0].abstained.items()}


def test_255_beside_class_indices_is_no_vote_unless_the_user_says_so():
    case = files.read_case(paths("ignore-255/?.png"))
    assert ([each.name for each in case.structures], abstained(case)) == (["label_1"], {"c": 900})
    assert list(mean_sizes(files.read_case(paths("ignore-255/rim*"), ignore_value=0))) == ["label_1", "label_255"]


def test_a_rater_who_marked_only_voxels_to_ignore_drew_nothing_but_a_binary_mask_is_asked_about(tmp_path):
    raters = [save(tmp_path / "a.nrrd", LEFT + 255 * RIGHT), save(tmp_path / "b.nrrd", 255 * RIGHT)]
    case = files.read_case(raters)
    assert (case.structures[0].masks["b"].count, abstained(case)) == (0, dict.fromkeys("ab", RIGHT.sum()))
    with pytest.raises(ShapeOddsError, match="255 seems to mark the structure in c"):
        files.read_case([*raters, save(tmp_path / "c.nrrd", 255 * LEFT)])


@pytest.mark.parametrize("value", [3, -1, -100, 255])
def test_any_ignore_value_can_be_given_or_come_from_a_description(tmp_path, value):
    raters = [save(tmp_path / "a.nii", LEFT + value * RIGHT.astype(np.int16)), save(tmp_path / "b.nii", LEFT)]
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": {"background": 0, "lung": 1, "ignore": value}}))
    for options in {"ignore_value": value}, {"label_file": tmp_path / "dataset.json"}:
        case = files.read_case(raters, **options)
        assert (len(case.structures), abstained(case)) == (1, {"a": RIGHT.sum()})


def test_a_rater_abstains_in_skipped_slices_and_votes_in_drawn_ones():
    raters = files.read_segmentations(paths("sparse-slices/full_[ab]*", "sparse-slices/same_c*"))
    case = assemble(raters)
    [structure], whole = case.structures, case.grid.box
    drawn, skipped = structure.masks["same_c"].on(whole), structure.abstained["same_c"].on(whole)
    full = files.read_segmentation(*paths("sparse-slices/full_c*")).segments[0].mask.on(whole)
    assert list(structure.abstained) == ["same_c"]
    np.testing.assert_array_equal(full & ~skipped, drawn)
    assert not (skipped.any(axis=(1, 2)) & drawn.any(axis=(1, 2))).any()
    assert not assemble(raters, sparse=False).structures[0].abstained


def test_if_all_skipped_slices_the_user_is_asked_and_then_they_are_interpolated():
    raters = files.read_segmentations(paths("sparse-slices/same*"))
    with pytest.raises(ShapeOddsError, match="Were those skipped"):
        assemble(raters)
    assert mean_sizes(assemble(raters, sparse=True))["label_1"] == pytest.approx(24575, rel=0.01)
    assert mean_sizes(assemble(raters, sparse=False))["label_1"] < 6000


def test_separate_thin_lesions_are_not_taken_for_skipped_slices(tmp_path):
    lesions = np.zeros((12, 16, 20), np.uint8)
    for number in range(4):
        lesions[3 * number, 2:6, 5 * number : 5 * number + 4] = 1
    assert not files.read_case([save(tmp_path / f"{name}.nrrd", lesions) for name in "ab"]).structures[0].abstained


def test_labels_keep_their_values_in_a_written_segmentation(tmp_path):
    masks = [Mask.of(each) for each in (LEFT, RIGHT, ball((1, 1, 10), 1))]
    segments = [
        Segment(name, mask, label=label) for name, mask, label in zip("abc", masks, (700, None, 1), strict=True)
    ]
    segnrrd.write(Segmentation("s", grid(), segments), tmp_path / "s.seg.nrrd")
    stored = sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "s.seg.nrrd"))
    assert [np.unique(stored[mask.on(grid().box)]).tolist() for mask in masks] == [[700], [2], [1]]


def test_a_small_structure_of_a_sparse_label_map_is_sparse_too(tmp_path):
    full = ball(radius=5) + ball(radius=2)
    sparse = full * (np.arange(12) % 3 == 0)[:, None, None].astype(np.uint8)
    case = files.read_case([save(tmp_path / "a.nrrd", full), save(tmp_path / "b.nrrd", sparse)])
    assert case.structures[1].masks["b"].box.shape[0] == 1
    assert case.structures[1].abstained["b"].on(case.grid.box)[[4, 5, 7, 8], 8, 10].all()


def test_255_can_be_mapped_away_or_asked_for():
    assert list(mean_sizes(assemble(files.read_segmentations(paths("ignore-255/rim*")), mapping={"255": None}))) == [
        "label_1"
    ]
    with pytest.raises(ShapeOddsError, match="give ignore_value=0"):
        files.consensus(paths("ignore-255/rim*"), structures="255")
    nodes = [label_map(name, LEFT + 255 * RIGHT) for name in "ab"]
    assert list(mean_sizes(assemble(nodes))) == ["label_1"]
    assert list(mean_sizes(assemble(nodes, mapping={"255": "rim"}))) == ["label_1", "rim"]
