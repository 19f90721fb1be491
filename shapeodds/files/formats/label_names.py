"""What label values are called: in the headers of TotalSegmentator and MITK, and in label description files."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, NoReturn
from xml.etree import ElementTree

from ...errors import ShapeOddsError
from ...inputs import Color, Segment, Segmentation, color_name, is_default, is_label, name_key
from . import Raster

MITK_GROUPS = "org.mitk.multilabel.segmentation.labelgroups"
MAX_BYTES = 2**24
"""Of a description file. FreeSurfer's, with over a thousand labels, is a hundredth of that."""
IGNORED = ("ignore", "void", "unlabeled", "unlabelled")
VALUE_HEADINGS = ("labelvalue", "value", "index", "idx", "labelid", "classid", "id", "number", "label", "class")
NAME_HEADINGS = ("name", "labelname", "classname", "structure", "organ", "description", "label", "class")
"""The first of each that a table has counts."""
ITK_SNAP = re.compile(r'(?P<value>\d+)\s+(?P<r>\d+)\s+(?P<g>\d+)\s+(?P<b>\d+)\s+[\d.]+\s+[01]\s+[01]\s+"(?P<name>.*)"')
COLOR_TABLE = re.compile(r"(?P<value>\d+)\s+(?P<name>\S.*?)\s+(?P<r>\d+)\s+(?P<g>\d+)\s+(?P<b>\d+)(\s+\d+)?(\s*#.*)?")
"""A line of Slicer's .ctbl and of FreeSurfer's lookup table."""


class Label(NamedTuple):
    value: int
    name: str
    color: Color | None = None


def in_header(raster: Raster) -> list[list[Label]]:
    """Return the labels that a header names in each layer, or nothing."""
    fields = raster.fields
    try:
        if "LabelTable" in fields:
            return [[_caret_label(each) for each in ElementTree.fromstring(fields["LabelTable"]).iter("Label")]]
        if MITK_GROUPS in fields:
            groups = json.loads(fields[MITK_GROUPS]) or []
            return [[_mitk_label(each) for each in group.get("labels") or []] for group in groups]
        layers: dict[int, list[Label]] = {}
        for key, text in fields.items():
            if legacy := re.search(r"org\.mitk\.label_(\d+)_\d+$", key):
                layers.setdefault(int(legacy[1]), []).append(_legacy_mitk_label(ElementTree.fromstring(text)))
        return [layers.get(layer, []) for layer in range(raster.layers)] if layers else []
    except (ElementTree.ParseError, json.JSONDecodeError, AttributeError, TypeError) as error:
        raise ValueError("the names of its labels cannot be read") from error


def _caret_label(element: ElementTree.Element) -> Label:
    red, green, blue = (float(element.get(key, -1)) for key in ("Red", "Green", "Blue"))
    return Label(int(element.attrib["Key"]), element.text or "", (red, green, blue) if red >= 0 else None)


def _mitk_label(entry: dict[str, Any]) -> Label:
    color = entry.get("color")
    rgb = color.get("value") if isinstance(color, dict) else color
    red, green, blue = rgb or (-1, -1, -1)
    scale = 255 if max(red, green, blue) > 1 else 1
    return Label(
        int(entry["value"]), str(entry.get("name", "")), (red / scale, green / scale, blue / scale) if rgb else None
    )


def _legacy_mitk_label(element: ElementTree.Element) -> Label:
    """Before 2023, MITK stored each label as an XML list of properties."""
    found = {each.get("key"): each[0].attrib for each in element.iter("property") if len(each)}
    rgb = [float(found["color"][key]) for key in "rgb"] if "color" in found else None
    return _mitk_label({"value": found["value"]["value"], "name": found["name"]["value"], "color": rgb})


def named(segmentation: Segmentation, labels: Iterable[Label]) -> Segmentation:
    """Return a label map whose values have the names and colours of `labels`. A colour picture goes by the colours."""
    labels = [each._replace(name=each.name.strip()) for each in labels if each.value > 0 and _is_real(each.name)]
    uses = Counter(name_key(each.name) for each in labels)
    labels = [
        each._replace(name=f"{each.name} {each.value}") if uses[name_key(each.name)] > 1 else each for each in labels
    ]
    by_name = {f"label_{each.value}": each for each in labels}
    by_name |= {color_name(each.color): each for each in labels if each.color}
    if len(labels) == len(segmentation.segments) == 1:
        by_name.setdefault("label_255", labels[0]._replace(value=255))  # A binary mask.

    def segment(old: Segment) -> Segment:
        label = by_name.get(old.name) if is_label(old.name) else None
        return replace(old, name=label.name, color=label.color or old.color, label=label.value) if label else old

    names = {each.value: each.name for each in labels} | segmentation.label_names
    return replace(segmentation, segments=[*map(segment, segmentation.segments)], label_names=names)


def _is_real(name: str) -> bool:
    return not (is_default(name) or re.fullmatch(r"(new )?label ?\d*", name_key(name)))


def ignore_value(labels: Sequence[Label]) -> int | None:
    """Return the value that a description sets aside, as nnU-Net's "ignore" label does. It is 0 if 255 is a class."""
    otherwise = 0 if any(each.value == 255 for each in labels) else None
    return next((each.value for each in labels if each.value and name_key(each.name) in IGNORED), otherwise)


def read_description(path: Path) -> list[Label]:
    """Read a label description file of ITK-SNAP, Slicer, FreeSurfer, nnU-Net or BIDS, or a plain list of labels."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ShapeOddsError(f"{path} is too large for a list of labels: the limit is {MAX_BYTES:,} bytes.")
        text = path.read_text("utf-8-sig")
        labels = list(_json_labels(json.loads(text)) if text.lstrip().startswith("{") else _listed_labels(text, path))
    except OSError as error:
        raise ShapeOddsError(f"{path} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise ShapeOddsError(f"{path} is not UTF-8 text. Save it as that.") from error
    except (json.JSONDecodeError, csv.Error, RecursionError) as error:
        raise ShapeOddsError(f"{path} is truncated or corrupt: {error}.") from error
    if not any(each.value for each in labels):
        raise ShapeOddsError(
            f'{path} names no labels. Give each a line with its value and its name, such as "1,liver".'
        )
    names: dict[int, str] = {}
    for each in labels:
        if name_key(names.setdefault(each.value, each.name)) != name_key(each.name):
            raise ShapeOddsError(f'{path} calls the value {each.value} both "{names[each.value]}" and "{each.name}".')
    return labels


def _json_labels(content: dict[str, Any]) -> Iterator[Label]:
    """nnU-Net 2 lists values by name, and nnU-Net 1 and the Decathlon names by value. Regions have no one value."""
    listed = next((each for key, each in content.items() if key.lower() == "labels"), content)
    for key, entry in listed.items() if isinstance(listed, dict) else ():
        [entry] = entry if isinstance(entry, list) and len(entry) == 1 else [entry]
        if (value := _number(str(entry))) is not None:
            yield Label(value, key)
        elif (value := _number(key)) is not None and isinstance(entry, str):
            yield Label(value, entry)


def _listed_labels(text: str, path: Path) -> Iterator[Label]:
    lines = [(number, line.strip()) for number, line in enumerate(text.splitlines(), 1)]
    # A line such as "#N/A,liver" is a spreadsheet's error, and no comment.
    lines = [
        (number, line)
        for number, line in lines
        if line.strip(',;|"\t ') and not re.match(r"#(?![A-Z/0]+[!?]?[,;\t])", line)
    ]
    for separator in ",;\t|":
        rows = [
            [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
            for _, line in lines
        ]
        for start, row in enumerate(rows):
            keys = [re.sub(r"[\W_]", "", cell.casefold()) for cell in row]
            values = [keys.index(key) for key in VALUE_HEADINGS if key in keys]
            names = [keys.index(key) for key in NAME_HEADINGS if key in keys and [keys.index(key)] != values[:1]]
            if values and names:
                for (number, line), cells in zip(lines[start + 1 :], rows[start + 1 :], strict=True):
                    if cells != row:  # Tables that were joined repeat their headings.
                        label = _tabled(dict(zip(keys, cells, strict=False)), keys[values[0]], keys[names[0]])
                        yield label or _refuse(path, number, line)
                return
    for number, line in lines:
        if found := ITK_SNAP.fullmatch(line) or COLOR_TABLE.fullmatch(line):
            name = found["name"] if found.re is ITK_SNAP else found["name"].strip("'")
            yield Label(int(found["value"]), name, _color(found["r"], found["g"], found["b"]))
        elif found := re.fullmatch(r'"?(\d+)(?:\.0*)?"?\s*[\s,;:=|]\s*"?([^",;\t|]+)"?[\s,;|]*', line):
            yield Label(int(found[1]), found[2])
        else:
            _refuse(path, number, line)


def _tabled(cells: dict[str, str], value_key: str, name_key: str) -> Label | None:
    value = _number(cells.get(value_key, ""))
    rgb = [cells.get(f"color{key[0]}") or cells.get(key) or cells.get(key[0], "") for key in ("red", "green", "blue")]
    return None if value is None or name_key not in cells else Label(value, cells[name_key], _color(*rgb))


def _number(text: str) -> int | None:
    """Return a whole number however a spreadsheet writes it, such as 12, 12,0 or 1.2E+01."""
    found = re.fullmatch(r"\s*-?\d{1,10}([.,]\d*)?([eE]\+?0?\d)?\s*", text)
    return int(number) if found and (number := float(text.replace(",", "."))).is_integer() else None


def _color(*texts: str) -> Color | None:
    red, green, blue = (-1 if (number := _number(text)) is None else number / 255 for text in texts)
    return (red, green, blue) if 0 <= min(red, green, blue) <= max(red, green, blue) <= 1 else None


def _refuse(path: Path, number: int, line: str) -> NoReturn:
    raise ShapeOddsError(
        f"{path}, line {number}: {line[:60]!r} is not a label. Give each a line with its value and its name, such as "
        '"1,liver", or put the headings "value" and "name" above a table.'
    )
