"""What a user can say about files that they do not say themselves. The command line lists it without loading NumPy."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..options import Choice, FilePath, Flag, Integer, Number, OptionSet, Several, Text, option

EXPORT_FORMATS = ("nifti", "nrrd", "seg.nrrd", "metaimage", "png", "tiff", "rtstruct", "seg")


@dataclass(frozen=True)
class Lengths:
    def parse(self, value: Any) -> list[float] | None:
        if isinstance(value, str):
            try:
                value = [float(part) for part in re.split(r"\s*x\s*|\s+", value.strip())]
            except ValueError:
                return None
        lengths = [Number().parse(each) or 0.0 for each in (value if isinstance(value, Iterable) else [value])]
        return lengths if 1 <= len(lengths) <= 3 and all(lengths) else None

    def __str__(self) -> str:
        return 'a positive number, or one for each of x, y and z, such as "0.5x0.5x2"'


@dataclass(frozen=True, kw_only=True)
class Reading(OptionSet):
    pixel_size: Sequence[float] | None = option(
        None,
        Lengths(),
        "The size in mm of a picture's pixels, or of the voxels that a mesh becomes, such as 0.5 or 0.5x0.5x2. By "
        "default a picture's header gives it, or else lengths are in pixels.",
        metavar="MM",
    )
    label_file: str | None = option(
        None,
        FilePath(),
        "A file that names label values: from ITK-SNAP, Slicer, FreeSurfer or nnU-Net, or a table of values and names.",
        metavar="FILE",
    )
    ignore_value: int | None = option(
        None,
        Integer(-(2**31)),
        "The label value that marks voxels on which a rater gives no vote, or 0 for none. By default it is 255 where "
        "that stands beside small class indices.",
    )
    invert: Sequence[str] | None = option(
        None,
        Several(Text(), may_be_empty=True),
        'The files whose background is white, by name or pattern: "*" for all, "" for none. Of any other black and '
        "white picture, the border decides.",
        metavar="PATTERN",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        # Workers and later runs have other working folders.
        object.__setattr__(self, "label_file", self.label_file and str(Path(self.label_file).absolute()))


@dataclass(frozen=True, kw_only=True)
class Observed(OptionSet):
    observers: Sequence[str] | None = option(
        None,
        Several(Text()),
        "The raters are in one file, whose segments' names end or start with these, as GTV_ann does with ann. By "
        "default they are looked for where a scan has only one DICOM structure set or SEG.",
        flags=["--observer"],
        metavar="NAME",
    )


@dataclass(frozen=True, kw_only=True)
class ReadOptions(Reading, Observed):
    """How one case's files are read."""

    reference: str | None = option(
        None,
        FilePath(),
        "The scan, as a file or a DICOM series' folder, whose grid is then used. By default the raters' finest is.",
        metavar="SCAN",
    )
    segments_as_raters: bool = option(False, Flag(), "Take each segment of a single file as a rater.")


@dataclass(frozen=True, kw_only=True)
class Exporting(OptionSet):
    formats: Sequence[str] = option(
        (),
        Several(Choice(EXPORT_FORMATS), may_be_empty=True),
        "Write the consensus in these formats too, besides .seg.nrrd and the raters' own.",
        flags=["--format"],
    )
    soft_labels: bool = option(
        False, Flag(), "Also write the probabilities of the background and of all structures, stacked in one file."
    )


@dataclass(frozen=True, kw_only=True)
class CohortExporting(Exporting):
    nnunet: bool = option(
        False,
        Flag(),
        "Also write every case's consensus, and its scan if it has a reference, as a data set for nnU-Net.",
    )
