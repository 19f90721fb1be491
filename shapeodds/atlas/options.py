"""The options of the estimator and of its error curve."""

from dataclasses import dataclass

from ..errors import ShapeOddsError
from ..options import Choice, FilePath, Flag, Integer, Mapped, Number, OptionSet, Seeded, Selected, option

MAX_CASES = 2000
FEW_STRUCTURES = 4
"""More are summed up, unless each one's maps and charts are asked for."""
KNN_OPTIONS = ("k", "distance", "weights")


@dataclass(frozen=True, kw_only=True)
class Cached(OptionSet):
    cache: str | None = option(
        None,
        FilePath(folder=True),
        "Keep the registration here for later runs. By default it lasts as long as the process, and goes into the "
        "result folder, where runs into the folders beside it find it too.",
    )


@dataclass(frozen=True, kw_only=True)
class Parallel(OptionSet):
    jobs: int | None = option(
        None,
        Integer(1),
        "How many scans of a folder to segment at once. By default, one for each core.",
        flags=["-j", "--jobs"],
    )


@dataclass(frozen=True, kw_only=True)
class Options(Mapped, Selected):
    """What defines the estimator."""

    fusion: str | None = option(
        None,
        Choice(["patch", "knn"]),
        "How the atlases vote: patch-wise with a local search, or by the k-nearest estimator. By default "
        "patch-wise, unless segment is given k, distance or weights.",
    )
    merge: bool = option(False, Flag(), "Treat the structures as one.")
    k: int = option(
        10,
        Integer(1, MAX_CASES),
        "For the k-nearest estimator: how many atlases vote at each voxel.",
        flags=["-k", "--k"],
    )
    distance: str = option(
        "patch",
        Choice(["patch", "image"]),
        "For the k-nearest estimator: compare the patch around each voxel, or whole images.",
    )
    patch_radius: int = option(2, Integer(0, 10), "How far a patch reaches from its centre, in the finest voxels.")
    weights: str = option(
        "uniform",
        Choice(["uniform", "decaying"]),
        "For the k-nearest estimator: whether the k atlases count alike, or the nearer ones more.",
    )
    registration: str = option(
        "diffeomorphic", Choice(["diffeomorphic", "affine", "none"]), "How the images are aligned with each other."
    )
    maps: bool | None = option(
        None,
        Flag(),
        f"Give each structure its own maps and charts. By default up to {FEW_STRUCTURES} structures get them, and no "
        "scan of a folder does.",
    )

    @property
    def min_atlases(self) -> int:
        return self.k

    def with_maps(self, structures: int) -> bool:
        return structures <= FEW_STRUCTURES if self.maps is None else self.maps

    def check_count(self, count: int) -> None:
        if count > MAX_CASES:
            raise ShapeOddsError(f"There are {count} atlases, where the limit is {MAX_CASES}. Use a sample of them.")
        if count < self.min_atlases:
            largest = count - (self.min_atlases - self.k)
            raise ShapeOddsError(
                f"Too few atlases: k = {self.k} needs at least {self.min_atlases}, and there are {count}. "
                + (f"Add more, or set k to {largest} or less." if largest > 0 else "Add more.")
            )


@dataclass(frozen=True, kw_only=True)
class CurveOptions(Seeded, Options):
    """Those of the estimator, and of the question put to its curve."""

    target_dice: float | None = option(
        None, Number(0, 1), "Say how many atlases give this mean Dice on new scans.", metavar="DICE"
    )
    target_error: float | None = option(
        None,
        Number(),
        "Say how many atlases bring the k-nearest estimator to this error: the label's summed squared error over the "
        "structure's mean volume.",
        metavar="MSE",
    )

    @property
    def min_atlases(self) -> int:
        """One is the target, and three parameters need three database sizes."""
        return self.k + 3
