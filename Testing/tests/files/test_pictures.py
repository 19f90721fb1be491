import struct
import zlib

import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image
from scipy import ndimage

from shapeodds import ShapeOddsError, files
from shapeodds.inputs import InvertedMask
from Testing.tests.files.helpers import save
from Testing.tests.inputs.helpers import ball

DISC, OTHER = ball((20, 22), 12, (48, 64)), ball((30, 52), 6, (48, 64))


def coloured(labels, *colours):
    return Image.fromarray(np.array(colours, np.uint8)[labels])


def indexed(labels, *colours):
    picture = Image.fromarray(labels).convert("P")
    picture.putpalette(np.ravel(colours).tolist())
    return picture


def read(picture, path, **options):
    picture.save(path, **options)
    segmentation = files.read_segmentation(path)
    return {each.name: each.mask.on(segmentation.grid.box)[0] for each in segmentation.segments}


SAVED = {
    "0/1": Image.fromarray(DISC),
    "16 bits": Image.fromarray(DISC.astype(np.uint16) * 65535),
    "red on black": coloured(DISC, (0, 0, 0), (255, 0, 0)),
    "red on white": coloured(DISC, (255, 255, 255), (255, 0, 0)),
    "yellow on purple": coloured(DISC, (68, 1, 84), (253, 231, 37)),
    "palette": indexed(DISC, (0, 0, 0), (128, 0, 0)),
    "palette with white first": indexed(DISC, (255, 255, 255), (0, 0, 0)),
    "black on clear": coloured(DISC, (0, 0, 0, 0), (0, 0, 0, 255)),
    "faint red on clear white": coloured(DISC, (255, 255, 255, 0), (255, 0, 0, 90)),
} | {
    f"{mode} {polarity}": Image.fromarray(array * 255).convert(mode)
    for mode in ("1", "L", "LA", "P", "RGB", "RGBA")
    for polarity, array in (("white on black", DISC), ("black on white", 1 - DISC))
}


@pytest.mark.parametrize("suffix", [".png", ".TIF"])
@pytest.mark.parametrize("picture", SAVED.values(), ids=SAVED)
def test_a_mask_is_the_same_in_any_colours(tmp_path, picture, suffix):
    [mask] = read(picture, tmp_path / f"é a{suffix}").values()
    np.testing.assert_array_equal(mask, DISC)


def test_raters_in_different_formats_and_resolution_tags_line_up(tmp_path):
    SAVED["L white on black"].save(tmp_path / "a.png", dpi=(96, 96))
    SAVED["RGB black on white"].save(tmp_path / "b.tif", dpi=(300, 300), compression="tiff_lzw")
    SAVED["palette"].save(tmp_path / "c.png")
    Image.new("L", (64, 48), 255).save(tmp_path / "blank.png")
    case = files.read_case(files.list_images(tmp_path))
    [structure] = case.structures
    assert (structure.name, case.grid.spacing) == ("label_1", (1, 1, 1))
    assert [mask.count for mask in structure.masks.values()] == [DISC.sum(), DISC.sum(), 0, DISC.sum()]
    assert any("no pixel size" in note for note in case.notes)


@pytest.mark.parametrize(
    "colours", [((0, 0, 0), (255, 255, 255)), ((255, 255, 255), (0, 0, 0)), ((255,) * 3, (200, 0, 0))]
)
@pytest.mark.parametrize("kernel", [Image.Resampling.BOX, Image.Resampling.BILINEAR, Image.Resampling.LANCZOS])
def test_anti_aliased_edges_are_cut_halfway(tmp_path, colours, kernel):
    large = ball((81.5, 89.5), 48, (192, 256))
    [mask] = read(coloured(large, *colours).resize((64, 48), kernel), tmp_path / "a.png").values()
    assert np.count_nonzero(mask != DISC) <= 8


def test_stray_shades_do_not_become_labels_or_flip_the_mask(tmp_path):
    pixels = 255 - DISC * 255
    pixels[20, 22], pixels[0, 0], pixels[-1, -1] = 24, 250, 252
    [mask] = read(Image.fromarray(pixels), tmp_path / "a.png").values()
    np.testing.assert_array_equal(mask, DISC)


@pytest.mark.parametrize(
    ("colours", "names"),
    [
        ((0, 1, 2), ("label_1", "label_2")),
        ((0, 200, 255), ("label_200", "label_255")),
        ((0, 128, 255), ("label_128", "label_255")),
        (((0, 0, 0), (255, 0, 0), (0, 128, 0)), ("color_ff0000", "color_008000")),
        (((255, 255, 255), (0, 0, 0), (0, 0, 255)), ("color_000000", "color_0000ff")),
    ],
)
def test_areas_of_different_tone_are_labels(tmp_path, colours, names):
    masks = read(coloured(DISC + 2 * OTHER, *colours), tmp_path / "a.png")
    np.testing.assert_array_equal([masks.pop(name) for name in names], [DISC, OTHER])
    assert not masks


def test_black_on_white_is_read_where_it_touches_the_edge_and_refused_where_unclear(tmp_path):
    touching = ball((20, 3), 8, DISC.shape)
    [mask] = read(Image.fromarray(255 - touching * 255), tmp_path / "a.png").values()
    np.testing.assert_array_equal(mask, touching)
    with pytest.raises(ShapeOddsError, match="black on white"):
        read(Image.fromarray(255 - ball((0, 0), 20, DISC.shape) * 255), tmp_path / "b.png")


@pytest.mark.parametrize(
    "pixels",
    [
        ndimage.gaussian_filter(DISC * 255, 2.5),
        np.random.default_rng(0).integers(0, 255, DISC.shape, np.uint8),
        np.random.default_rng(0).integers(0, 255, (*DISC.shape, 3), np.uint8),
    ],
)
def test_a_photograph_or_probability_map_is_refused(tmp_path, pixels):
    with pytest.raises(ShapeOddsError, match="intensity image or a scaled probability map"):
        read(Image.fromarray(pixels), tmp_path / "a.png")


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("kind", ["L white on black", "RGB white on black", "1 white on black", "palette"])
@pytest.mark.parametrize("kept", [0, 0.1, 0.6, 0.85])
def test_a_truncated_picture_is_refused(tmp_path, suffix, kind, kept):
    SAVED[kind].save(path := tmp_path / f"a{suffix}")
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(ShapeOddsError, match="truncated or corrupt"):
        files.read_segmentation(path)


def test_a_header_that_claims_a_huge_picture_is_refused(tmp_path):
    SAVED["0/1"].save(path := tmp_path / "a.png")
    content = path.read_bytes()
    chunk = b"IHDR" + struct.pack(">II", 60000, 60000) + content[24:29]
    path.write_bytes(content[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + content[33:])
    with pytest.raises(ShapeOddsError, match="too large"):
        files.read_segmentation(path)


def test_pictures_cannot_be_aligned_with_another_size_or_a_placed_image(tmp_path):
    SAVED["0/1"].save(tmp_path / "a.png")
    Image.fromarray(DISC[2:]).save(tmp_path / "b.png")
    with pytest.raises(ShapeOddsError, match="one size"):
        files.read_case([tmp_path / "a.png", tmp_path / "b.png"])
    with pytest.raises(ShapeOddsError, match="no spacing or origin"):
        files.read_case([tmp_path / "a.png", save(tmp_path / "c.nrrd", DISC[None])])


def case_of(tmp_path, *pictures, **options):
    for number, picture in enumerate(pictures):
        (picture if isinstance(picture, Image.Image) else Image.fromarray(picture)).save(tmp_path / f"{number}.png")
    return files.read_case(files.list_images(tmp_path), **options)


def counts(case):
    return {each.name: [mask.count for mask in each.masks.values()] for each in case.structures}


@pytest.mark.parametrize("quality", [20, 50, 75, 95, 100])
@pytest.mark.parametrize("colours", [(0, 255), (255, 0), ((0, 0, 0), (255, 0, 0)), ((68, 1, 84), (253, 231, 37))])
def test_a_mask_that_was_once_jpeg_is_a_mask(tmp_path, quality, colours):
    [mask] = read(coloured(DISC | OTHER, *colours), tmp_path / "a.jpg", quality=quality).values()
    assert np.count_nonzero(mask != DISC | OTHER) <= (6 if np.ndim(colours) == 1 else 40)
    with Image.open(tmp_path / "a.jpg") as picture:
        [again] = read(picture, tmp_path / "a.png").values()
    np.testing.assert_array_equal(again, mask)


@pytest.mark.parametrize("colours", [(0, 1, 2), (0, 128, 255), ((0, 0, 0), (255, 0, 0), (0, 255, 0))])
def test_several_labels_that_jpeg_has_blurred_are_refused(tmp_path, colours):
    with pytest.raises(ShapeOddsError, match=r"blurred its labels|intensity image"):
        read(coloured(DISC + 2 * OTHER, *colours), tmp_path / "a.jpg")


@pytest.mark.parametrize("power", [1, 2, 4, 12])
def test_a_tight_crop_is_an_ordinary_mask_and_a_picture_is_the_whole_scan(tmp_path, power):
    y, x = np.abs(np.mgrid[-1:1:41j, -1:1:61j])
    crop = (x**power + y**power <= 1.05).astype(np.uint8)
    case = case_of(tmp_path, crop * 255, crop * 255)
    assert (counts(case), case.grid.shape, case.scan) == ({"label_1": [crop.sum()] * 2}, (1, 41, 61), case.grid.box)


def test_the_raters_of_a_case_have_one_background(tmp_path):
    small, large = (ball((24, 0), radius, DISC.shape) for radius in (6, 16))
    # Alone, the first would be black on white, and the second unclear.
    with pytest.raises(InvertedMask, match="give invert"):
        case_of(tmp_path, 255 - 255 * small, 255 - 255 * large)
    assert counts(case_of(tmp_path, invert="*")) == {"label_1": [small.sum(), large.sum()]}
    assert counts(case_of(tmp_path, invert="")) == {"label_1": [(1 - small).sum(), (1 - large).sum()]}
    found = counts(case_of(tmp_path, 255 - 255 * DISC, 255 - 255 * large, 255 - 255 * DISC))
    assert found == {"label_1": [DISC.sum(), large.sum(), DISC.sum()]}


def test_an_unclear_picture_shows_what_a_clear_one_of_the_other_polarity_shows(tmp_path):
    corner = ball((0, 0), 20, DISC.shape)
    assert counts(case_of(tmp_path, 255 * corner, 255 - 255 * corner)) == {"label_1": [corner.sum()] * 2}


def test_a_palette_gives_class_indices_with_their_colours_and_its_void(tmp_path):
    labels = np.where(ball((20, 22), 13, DISC.shape) > DISC, np.uint8(255), 15 * DISC + 2 * OTHER)
    colours = [(0, 0, 0), *[(128, index, 0) for index in range(1, 255)], (224, 224, 192)]
    case = case_of(tmp_path, indexed(labels, *colours), indexed(labels, *colours))
    assert [(each.name, each.label, each.color[1]) for each in case.structures] == [
        ("label_2", 2, 2 / 255),
        ("label_15", 15, 15 / 255),
    ]
    assert case.structures[0].abstained["0"].count == np.sum(labels == 255)


def test_palettes_in_different_orders_and_plain_colours_match_by_colour(tmp_path):
    black, red, green = (0, 0, 0), (255, 0, 0), (0, 128, 0)
    pictures = indexed(DISC + 2 * OTHER, black, red, green), indexed(2 * DISC + OTHER, black, green, red)
    for more in [], [coloured(DISC + 2 * OTHER, black, red, green)]:
        found = counts(case_of(tmp_path, *pictures, *more))
        assert found == {
            "color_ff0000": [DISC.sum()] * (2 + len(more)),
            "color_008000": [OTHER.sum()] * (2 + len(more)),
        }


def test_class_indices_in_16_bit_colour_are_not_lost(tmp_path):
    sitk.WriteImage(
        sitk.GetImageFromArray(np.dstack([3 * DISC.astype(np.uint16)] * 3), isVector=True), tmp_path / "a.png"
    )
    assert counts(files.read_case([tmp_path / "a.png"])) == {"label_3": [DISC.sum()]}


def test_several_greys_on_white_are_asked_about(tmp_path):
    cup = ball((20, 22), 5, DISC.shape)
    with pytest.raises(InvertedMask, match="around other greys"):
        case_of(tmp_path, coloured(DISC + cup, 255, 128, 0))
    assert counts(case_of(tmp_path, invert="0.png")) == {
        "label_128": [DISC.sum() - cup.sum()],
        "label_255": [cup.sum()],
    }
    assert counts(case_of(tmp_path, invert=""))["label_255"] == [(1 - DISC).sum()]


def test_a_picture_that_invert_does_not_name_is_still_judged_by_its_border(tmp_path):
    assert counts(case_of(tmp_path, 255 - 255 * DISC, 255 - 255 * DISC, invert="1")) == {"label_1": [DISC.sum()] * 2}


@pytest.mark.parametrize("ground", [(128, 128, 128), (0, 0, 255)])
def test_black_on_a_grey_or_coloured_ground_is_asked_about(tmp_path, ground):
    with pytest.raises(InvertedMask, match="around black"):
        case_of(tmp_path, coloured(DISC, ground, (0, 0, 0)))
    assert list(counts(case_of(tmp_path, invert="*")).values()) == [[DISC.sum()]]
    assert list(counts(case_of(tmp_path, invert="")).values()) == [[(1 - DISC).sum()]]
