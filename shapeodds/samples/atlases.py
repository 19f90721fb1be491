"""A generated pilot database: noisy scans of a made-up organ, each in its own pose, size and brightness.

The organ holds a faint nucleus. One side has lobes that differ from case to case and show in the image, so more
atlases help there. On the other the label strays from the image, as a tracing does, which puts a floor under the error.
"""

from pathlib import Path

import numpy as np
import scipy
from numpy.typing import NDArray

from ..inputs import Grid, Mask, Segment, Segmentation, Volume
from ..threads import simple_itk

COUNT = 60
TARGET_DICE = 0.85
"""One that is worth asking about for the default sample."""


def pilot(count: int = COUNT, *, dimensions: int = 2, seed: int = 0) -> tuple[list[Volume], list[Segmentation]]:
    """Return the images and the segmentations of `count` cases, in 2D or 3D."""
    cases = [case(number, dimensions=dimensions, seed=seed) for number in range(1, count + 1)]
    return [volume for volume, _ in cases], [segmentation for _, segmentation in cases]


def write_pilot(folder: str | Path, count: int = COUNT) -> tuple[Path, Path]:
    """Write a pilot as NRRD files, and return its folders of images and of labels."""
    images, labels = Path(folder, "images"), Path(folder, "labels")
    for volume, label in zip(*pilot(count), strict=True):
        for into, values in ((images, volume.values), (labels, label.segments[0].mask.on(label.grid.box).view("u1"))):
            into.mkdir(parents=True, exist_ok=True)
            with simple_itk() as sitk:
                sitk.WriteImage(sitk.GetImageFromArray(values), into / f"{volume.name}.nrrd")
    return images, labels


def case(number: int, *, dimensions: int = 2, seed: int = 0) -> tuple[Volume, Segmentation]:
    """Return one case. Number 0 is in no pilot, so it serves as a new image."""
    random = np.random.default_rng([seed, number])
    width = 64 if dimensions == 2 else 28
    shape = tuple((width + random.integers(-3, 4, dimensions)).tolist())

    def wobble(size: float) -> NDArray:
        field = scipy.ndimage.gaussian_filter(random.standard_normal(shape), size * width, mode="wrap")
        return (field - field.mean()) / field.std()

    centred = (np.moveaxis(np.indices(shape), 0, -1) - np.divide(shape, 2)) / (width / 2)
    pose = np.eye(dimensions) + 0.06 * random.standard_normal((dimensions, dimensions))
    points = centred @ pose + random.uniform(-0.08, 0.08, dimensions)
    points += 0.02 * np.stack([wobble(0.12) for _ in range(dimensions)], axis=-1)

    def depth(centre: list[float], radii: list[float]) -> NDArray:
        return 1 - np.linalg.norm((points - centre[-dimensions:]) / radii[-dimensions:], axis=-1)

    def body(depths: NDArray) -> NDArray:
        return scipy.special.expit(depths * 25)

    lobed = scipy.special.expit(12 * (0.12 - points[..., -1]))
    nucleus = depth([0, 0.1, 0.12], [0.4, 0.32, 0.42]) + 0.43 * lobed * wobble(0.04)
    values = (
        body(depth([0, 0, 0], [0.75, 0.72, 0.85]))
        + 0.9 * body(depth([0.1, -0.42, -0.2], [0.3, 0.14, 0.3]))
        - 0.7 * body(depth([-0.1, 0.1, -0.58], [0.3, 0.28, 0.12]))
        + 0.14 * body(nucleus)
    )
    values = (values + 0.01 * random.standard_normal(shape)) * 10 ** random.uniform(2, 3)
    label = nucleus + 0.21 * (1 - 0.7 * lobed) * wobble(1.28 / width) > 0

    full = (1,) * (3 - dimensions) + shape
    to_world = np.eye(4)[:, [2, 1, 0, 3]]
    to_world[:dimensions, 3] = random.uniform(-5, 5, dimensions) - width / 2
    grid, name = Grid(full, to_world), f"case{number:02}"
    segment = Segment("nucleus", Mask.of(label.reshape(full)), (0.95, 0.75, 0.2))
    volume = Volume(name, grid, values.astype(np.float32).reshape(full))
    return volume, Segmentation(name, grid, [segment], grid.box)
