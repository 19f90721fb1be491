"""Shape clustering: a mixture of parameter maps, fitted by EM over clusters and poses. `fitting.fit` has the steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from .. import lazy
from ..errors import ShapeOddsError
from ..options import Choice, FilePath, Flag, Integer, OptionSet, Seeded, Selected, Several, Smoothed, Text, option

if TYPE_CHECKING:
    from .analysis import DRAWN_MODES as DRAWN_MODES
    from .analysis import analyse as analyse
    from .analysis import assign as assign
    from .analysis import cluster as cluster
    from .analysis import group_map_name as group_map_name
    from .analysis import map_name as map_name
    from .analysis import mode_surfaces as mode_surfaces
    from .analysis import posed as posed
    from .design import SubjectTable as SubjectTable
    from .design import group_sizes as group_sizes
    from .groups import Comparison as Comparison
    from .model import Clusters as Clusters
    from .modes import Modes as Modes
    from .pose import Patch as Patch
    from .storage import load_grid as load_grid
    from .storage import load_patch as load_patch
    from .storage import structures_of as structures_of

__getattr__, __dir__, __all__ = lazy.attach(__name__, __file__)

ALIGNMENTS = ("none", "translation", "rigid", "similarity")
STRUCTURES = "representative-structures"
"""The name of the segmentation that has each structure of each cluster."""


@dataclass(frozen=True, kw_only=True)
class FitOptions(Seeded, Smoothed):
    """The options that plain arrays take too."""

    n_clusters: int | None = option(
        None,
        Integer(1),
        "The number of clusters. By default it is the largest whose clusters are all distinct.",
        flags=["--n-clusters", "--clusters", "-k"],
    )
    align: str = option("translation", Choice(ALIGNMENTS), "Remove nothing, position, rotation too, or size too.")
    mirror: bool = option(False, Flag(), "Count mirror images, such as left and right organs, as the same shape.")
    max_clusters: int = option(12, Integer(1), "The largest number of clusters that is tried.")
    restarts: int = option(10, Integer(0), "How many seeded starts to try besides Ward's.")
    n_modes: int = option(10, Integer(1, 100), "How many modes of variation to give scores for.")
    n_atlases: int | None = option(
        None,
        Integer(1),
        "How many atlases to pick. By default 20, and at least one for each cluster.",
        flags=["--n-atlases", "--atlases"],
    )


@dataclass(frozen=True, kw_only=True)
class ShapeOptions(Selected):
    """Which segments make up a shape."""

    merge_structures: bool = option(
        False,
        Flag(),
        "Merge each subject's structures into one shape. By default they are kept apart, as a ventricle and its wall.",
    )
    segments_as_shapes: bool | None = option(
        None,
        Flag(),
        "Take each segment as a shape of its own. By default that is done if the clusters are of one file or node.",
        flags=["--segments-as-shapes/--files-as-shapes"],
    )


@dataclass(frozen=True, kw_only=True)
class GroupOptions(OptionSet):
    """Which groups of subjects to compare."""

    subjects: str | None = option(
        None, FilePath(), "A CSV table with a row for each subject, and a column of their names.", metavar="CSV"
    )
    group: str | None = option(None, Text(), "The column of that table whose groups to compare.", metavar="COLUMN")
    covariates: Sequence[str] = option(
        (),
        Several(Text(), may_be_empty=True),
        'Columns to adjust the comparison for, such as age. "volume" needs no column.',
        flags=["--covariate"],
        metavar="COLUMN",
    )
    reference_group: str | None = option(
        None,
        Text(),
        "The group to compare each other with, such as the controls. By default every pair is compared.",
        metavar="NAME",
    )
    permutations: int = option(1000, Integer(100, 100_000), "How many permutations give the p-values.")


@dataclass(frozen=True, kw_only=True)
class Options(GroupOptions, FitOptions, ShapeOptions):
    """The options of clustering files or nodes."""

    def __post_init__(self) -> None:
        super().__post_init__()
        asked = self.subjects or self.group or self.covariates or self.reference_group
        if asked and not (self.subjects and self.group):
            raise ShapeOddsError("To compare groups, give both subjects (a CSV table) and group (one of its columns).")
