"""A segment's terminology and colour, between DICOM's form and Slicer's."""

import re
from typing import Any

import numpy as np
from pydicom import Dataset

from ...colors import Color
from .writing import item, text

TERMINOLOGY, ANATOMY = "Segmentation category and type - DICOM master list", "Anatomic codes - DICOM master list"
"""Slicer's names for the lists of codes."""
RGB_TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])
"""Of sRGB. Colours are relative to its white, as in dcmqi and highdicom."""


def terminology(category: Any, kind: Any, region: Any = None) -> str | None:
    """Return Slicer's TerminologyEntry for the code sequences of a category, a type and an anatomic region."""

    def code(items: Any, modifier: str | None = None) -> str:
        items = items and (items[0].get(modifier) if modifier else items)
        item = items[0] if items else Dataset()
        value = item.get("CodeValue") or item.get("LongCodeValue")
        parts = item.get("CodingSchemeDesignator"), value, item.get("CodeMeaning")
        return "^".join(re.sub(r"[~^|]", " ", str(each or "")) for each in parts)

    types = code(kind), code(kind, "SegmentedPropertyTypeModifierCodeSequence")
    regions = code(region), code(region, "AnatomicRegionModifierSequence")
    return "~".join([TERMINOLOGY, code(category), *types, ANATOMY, *regions]) if kind else None


def code_sequences(entry: str | None) -> tuple[list[Dataset], list[Dataset], list[Dataset]]:
    """Return the code sequences of a TerminologyEntry's category, type and anatomic region. Any may be empty."""
    parts = [*(entry or "").split("~"), *[""] * 7]
    category, kind, modifier, region, side = (code(*parts[index].split("^")[:3]) for index in (1, 2, 3, 5, 6))
    if kind and modifier:
        kind[0].SegmentedPropertyTypeModifierCodeSequence = modifier
    if region and side:
        region[0].AnatomicRegionModifierSequence = side
    return category, kind, region


def code(scheme: str = "", value: str = "", meaning: str = "") -> list[Dataset]:
    coded = {"CodeValue" if len(value) <= 16 else "LongCodeValue": value}
    return (
        [item(CodingSchemeDesignator=scheme, CodeMeaning=text(meaning or value), **coded)] if scheme and value else []
    )


def from_lab(scaled: Any) -> Color | None:
    """Return the sRGB colour of DICOM's CIELab, whose three values are scaled to 16 bits."""
    if np.size(scaled) != 3:
        return None
    lightness, a, b = np.array(scaled) / 65535 * [100, 255, 255] - [0, 128, 128]
    roots = (lightness + 16) / 116 + np.array([a / 500, 0, -b / 200])
    xyz = np.where(roots > 6 / 29, roots**3, (roots - 4 / 29) * 108 / 841) * RGB_TO_XYZ.sum(axis=1)
    linear = np.linalg.solve(RGB_TO_XYZ, xyz).clip(0, 1)
    rgb = np.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, 12.92 * linear)
    return tuple((np.rint(rgb * 255) / 255).tolist())


def to_lab(color: Color) -> list[int]:
    rgb = np.clip(color, 0, 1)
    linear = np.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    xyz = RGB_TO_XYZ @ linear / RGB_TO_XYZ.sum(axis=1)
    x, y, z = np.where(xyz > (6 / 29) ** 3, np.cbrt(xyz), xyz * 841 / 108 + 4 / 29)
    lab = np.array([116 * y - 16, 500 * (x - y) + 128, 200 * (y - z) + 128])
    return np.rint(lab / [100, 255, 255] * 65535).clip(0, 65535).astype(int).tolist()
