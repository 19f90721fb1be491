"""From a picture's tones to segments: class indices, colours, or a two-tone mask that may be black on white."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy
from numpy.typing import NDArray

from ...errors import ShapeOddsError
from ...inputs import InvertedMask, Mask, Segment, Segmentation, label_segments, shared, union, white_ground
from .picture import Picture, is_grey

WHITES = ("label_255", "label_65280", "label_65535")
PAPERS = {"color_ffffff": 0xFFFFFF, "color_440154": 0x440154}
"""The colours besides black that serve as a background: white, and the 0 of matplotlib's default colour map."""
FEW_TONES = 16
MIN_CONTRAST = 100
"""Of 255, between a mask's two tones."""
MAX_EDGE_WIDTH = 3
"""In pixels: of the band around a mask in which tones lie in the middle half between its two. Resizing and JPEG leave
it narrower than that, and a probability map or a photograph does not. Set by hand on generated masks."""


def segments(picture: Picture, name: str) -> tuple[list[Segment], list[str]]:
    """Return a picture's segments with black as the background, and notes."""
    path, palette = str(picture.path), picture.palette
    if palette is not None and picture.indexed and not (palette[0, :3].any() and palette[0, 3]):
        used = palette[np.flatnonzero(np.bincount(picture.pixels.ravel()))]
        # A palette that starts with the background and goes on in colours shows class indices.
        if not is_grey(used) and (len(used) <= FEW_TONES or _two_tones(*_codes(picture.colors()), False) is None):
            found = label_segments(picture.pixels[..., 0], path, check_polarity=False)
            return [replace(each, color=_color(palette[each.label])) if each.label else each for each in found], []

    codes, colored = _codes(picture.colors())
    notes = []
    if (sharp := _two_tones(codes, colored, picture.lossy)) is not None:
        notes.append(f"{name} has soft edges or stray shades. Each pixel went to the nearer of its two main tones.")
        codes = sharp
    found = label_segments(codes, path, check_polarity=False)
    if picture.lossy and sharp is None and found[0].label and found[0].name not in WHITES:
        raise ShapeOddsError(f"{path} is a JPEG file whose compression has blurred its labels. Save it again as PNG.")
    return [_colored(each.mask, each.label) if colored and each.label else each for each in found], notes


def _codes(pixels: NDArray) -> tuple[NDArray, bool]:
    """Return one number for each pixel, and whether that is a packed RGB colour as opposed to a grey level."""
    if pixels.shape[-1] == 4 and np.ptp(alpha := pixels[..., 3]):
        opaque = alpha > alpha.max() / 2
        shown = pixels[opaque][:, :3]
        if (shown == shown[0]).all():
            return np.rint(alpha * np.float32(255 / alpha.max())).astype(np.uint8), False
        pixels = np.where(opaque[..., None], pixels, 0).astype(pixels.dtype)
    if is_grey(pixels):
        return pixels[..., 0], False
    if pixels.dtype != np.uint8 and not (pixels.dtype.kind in "iu" and pixels[..., :3].max() <= 255):
        pixels = (pixels / pixels[..., :3].max() * 255).round()
    red, green, blue = (pixels[..., channel].astype(np.int32) for channel in range(3))
    return red << 16 | green << 8 | blue, True


def _two_tones(codes: NDArray, colored: bool, lossy: bool) -> NDArray | None:
    """Return a mask that resizing or JPEG has degraded in its two main tones, and None for any other picture."""
    low, high = codes.min(), codes.max()
    if codes.dtype.kind == "f" or int(high) - int(low) < MIN_CONTRAST or ((codes == low) | (codes == high)).all():
        return None
    tones, counts = np.unique(codes, return_counts=True)
    offsets = ((tones[:, None] >> [16, 8, 0]) & 255 if colored else tones[:, None]).astype(float)
    offsets -= offsets[main := counts.argmax()].copy()
    distances = np.linalg.norm(offsets, axis=1)
    # Ringing overshoots, so the second tone is the commonest far one, not the farthest.
    span = offsets[far := np.argmax(counts * (distances > 0.75 * distances.max()))]
    shares = offsets @ span / (span @ span)
    errors = np.minimum(np.abs(shares), np.abs(shares - 1))
    foreign = np.linalg.norm(offsets - shares[:, None] * span, axis=1) > 0.25 * np.linalg.norm(span)
    # Much of a mask still has its very tones. The dark ground of a photograph is spread over many.
    exact, blurred = counts[errors < 0.006].sum() / codes.size, counts[errors > 1 / 8].sum() / codes.size
    if np.abs(span).max() < MIN_CONTRAST or exact < 1 / 3 or blurred > 1 / 4:
        return None

    places = np.searchsorted(tones, codes)
    second, stray = (shares > 0.5)[places], (places != main) & (places != far)
    flat = stray & (scipy.ndimage.maximum_filter(codes, (1, 3, 3)) == scipy.ndimage.minimum_filter(codes, (1, 3, 3)))
    # Compression leaves several shades of the lighter tone. Class indices beside 255 leave one.
    lighter = np.count_nonzero((shares > 0.5) == (tones[far] > tones[main]))
    if not lossy and (len(tones) == 3 or lighter == 1):
        is_mask = not (stray[..., 1:] & (codes[..., 1:] == codes[..., :-1])).any()
    elif not lossy and len(tones) <= FEW_TONES:
        is_mask = not (foreign.any() or flat.any())
    else:
        areas = scipy.ndimage.minimum_filter(foreign[places], (1, 3, 3)) | (flat & (errors > 1 / 8)[places])
        is_mask = not areas.any()
    outline = np.count_nonzero(second[:, 1:] != second[:, :-1]) + np.count_nonzero(second[..., 1:] != second[..., :-1])
    # Counting along the axes makes a round outline 4 / pi times its length.
    if not is_mask or counts[errors > 1 / 4].sum() > MAX_EDGE_WIDTH * outline * np.pi / 4:
        return None
    if not colored:
        return np.where(second == (tones[far] > tones[main]), np.uint8(255), np.uint8(0))
    return np.where(second, _snapped(tones[far]), _snapped(tones[main]))


def _snapped(code: int) -> int:
    """Return the background colour that a colour is a shade of, or else that colour."""
    near = (each for each in (0, *PAPERS.values()) if np.abs(np.subtract(_rgb(each), _rgb(code))).max() <= 16)
    return next(near, code)


def _rgb(code: int) -> tuple[int, ...]:
    return tuple(int(code).to_bytes(3))


def _color(rgb: Sequence[int] | NDArray) -> tuple[float, float, float]:
    return int(rgb[0]) / 255, int(rgb[1]) / 255, int(rgb[2]) / 255


def _colored(mask: Mask, code: int) -> Segment:
    return Segment(f"color_{code:06x}", mask, _color(_rgb(code)), label=code or 1 << 24)


def with_backgrounds(segmentations: Sequence[Segmentation], known: Sequence[bool | None]) -> list[Segmentation]:
    """Return segmentations in which those with a white background are inverted, whether that is `known` or not.

    Pictures that agree on most pixels have one background, which their borders decide together. If that is unclear,
    they are taken to show what the others of their size show.
    """
    groups: dict[tuple, list[list[tuple[Segmentation, Mask]]]] = defaultdict(list)
    said = dict(zip(segmentations, known, strict=True))
    inverted = {each for each in segmentations if said[each]}
    for each in sorted(segmentations, key=lambda each: each.source):
        if each.has_geometry or said[each] is not None:
            continue
        if not (white := _white(each)):
            _check_ground(each)
            continue
        size, colored = each.grid.box.size, white.name in PAPERS
        if colored and len(each.segments) <= 2 and sum(segment.mask.count for segment in each.segments) == size:
            inverted.add(each)  # One colour on white.
            continue
        alike = groups[each.grid.shape, colored]
        for group in alike:
            if group[0][1].count + white.mask.count - 2 * shared(group[0][1], white.mask) < size / 2:
                group.append((each, white.mask))
                break
        else:
            alike.append([(each, white.mask)])

    for (_, colored), alike in groups.items():
        whole = alike[0][0][0].grid.box
        # A blank picture follows the others.
        telling = [[mask for _, mask in group if mask.count < whole.size] or [group[0][1]] for group in alike]
        verdicts = [white_ground(masks, whole) for masks in telling]
        for group, verdict in zip(alike, verdicts, strict=True):
            if verdict is None and not colored and False not in verdicts:
                raise _unclear(group[0][0], "much of its border, but not all")
            if verdict or (verdict is None and not colored):
                inverted.update(each for each, _ in group)
    return [invert(each) if each in inverted else each for each in segmentations]


def _check_ground(picture: Segmentation) -> None:
    """Refuse a picture whose border has a tone that may be a class as well as the paper. Only the user can tell."""
    last, whole = picture.segments[-1], picture.grid.box
    if last.name == WHITES[0] and not last.color and white_ground([last.mask], whole):
        raise _unclear(picture, "its border, around other greys")
    is_tone = last.name.startswith("color_") or (not last.color and MIN_CONTRAST <= (last.label or 0) < 255)
    if is_tone and len(picture.segments) == 1 and last.mask.count < whole.size and white_ground([last.mask], whole):
        raise _unclear(picture, "its border, around black", "a colour" if last.color else "grey")


def _unclear(segmentation: Segmentation, extent: str, tone: str = "white") -> InvertedMask:
    return InvertedMask(
        segmentation.name,
        f"{segmentation.source} may be inverted (black on white): {tone} fills {extent}. If that is the background, "
        'give invert="*" (--invert "*"). If it is a structure, give invert="".',
    )


def _white(segmentation: Segmentation) -> Segment | None:
    """Return the segment that may be the background. A class index never is."""
    first, *others = segmentation.segments
    if not others and first.name in WHITES and first.color is None:
        return first
    return next((segment for segment in segmentation.segments if segment.name in PAPERS), None)


def invert(segmentation: Segmentation) -> Segmentation:
    """Return a label map in which white, or else the highest value, is the background, and black takes its place."""
    segments, whole = segmentation.segments, segmentation.grid.box
    if not all(each.label is not None for each in segments):
        raise ShapeOddsError(f"{segmentation.source} holds named segments, which cannot be inverted.")
    white = _white(segmentation) or max(segments, key=lambda each: each.label or 0)
    covered = union([*(each.mask for each in segments), segmentation.abstained or Mask.empty()])
    black = Mask.of(~covered.on(whole))
    found = [each for each in segments if each is not white]
    if black.count:
        new = _colored(black, 0) if white.name.startswith("color_") else replace(white, mask=black)
        found.append(new if white.label else Segment("label_255", black, label=255))
    notes = [*segmentation.notes, "A mask was inverted, since its background is not black, as in black on white."]
    return replace(segmentation, segments=found or [Segment("empty", Mask.empty(), label=0)], notes=notes)


def with_common_classes(segmentations: Sequence[Segmentation]) -> list[Segmentation]:
    """Return segmentations in which a palette's classes go by their colours, if their indices cannot be compared.

    That is so beside a picture in plain colours, and where a program has put a palette in another order.
    """
    found = [segment for each in segmentations if not each.has_geometry for segment in each.segments if segment.color]
    indices = {(segment.color, segment.name) for segment in found if segment.name.startswith(("label_", "color_"))}
    if len({color for color, _ in indices}) == len(indices):
        return list(segmentations)

    def by_color(segment: Segment) -> Segment:
        if not (segment.color and segment.name.startswith("label_")):
            return segment
        return _colored(segment.mask, int.from_bytes(bytes(round(255 * part) for part in segment.color)))

    return [
        each if each.has_geometry else replace(each, segments=[*map(by_color, each.segments)]) for each in segmentations
    ]
