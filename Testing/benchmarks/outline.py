"""The time of an automatic consensus beside STAPLE's, above all where a structure fills its scan or branches.

`python -m Testing.benchmarks.outline [arrays] [nodules] [study] [methods]`
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from shapeodds import files
from shapeodds.inputs import Box

from .harness import DATA, fuse, organ, peak_bytes, seconds, show, staple_seconds, vessel_tree

LARGE = 260, 330, 360


def compare(case, work, masks, target="none", repeats=3):
    """Show the median times, and those of the first calls, which wait for the system to find memory."""
    first, first_peer = seconds(work, 1), staple_seconds(masks, 1)
    ours, peer = seconds(work, repeats), staple_seconds(masks)
    show(case, f"{ours:.2f} s / {peer:.2f} s = {ours / peer:.2f}x, at first {first / first_peer:.2f}x", target)


def kidney_masks():
    images = [sitk.ReadImage(path) for path in sorted((DATA / "kidney/case_00003/kidney_instance-1").iterdir())]
    crops = [sitk.GetArrayFromImage(image).astype(np.uint8) for image in images]
    spare = np.subtract((512, 512, 270), crops[0].shape)
    masks = [np.pad(crop, np.transpose([spare // 3, spare - spare // 3])) for crop in crops]
    return masks, images[0].GetSpacing()[::-1]


def arrays():
    fuse(organ((60, 60, 60)))  # Loads what is imported on first use.
    tree = vessel_tree()[0]
    for case, masks, spacing, target in (
        ("A kidney in 512x512x270", *kidney_masks(), 0.2),
        ("A vessel tree through 200x300x300", tree, None, 1.5),
        ("An organ in 188x143x149", organ(seed=1), None, 1),
        ("An organ that fills 260x330x360", organ(LARGE, fill=0.9), None, 0.8),
        ("The same, with raters half a voxel apart", organ(LARGE, apart=0.5, fill=0.9), None, "none"),
        ("3000x3000 picture", organ((3000, 3000), fill=0.9), None, 1.5),
    ):
        compare(case, partial(fuse, masks, spacing), masks, target)
    show("The vessel tree's peak memory", f"{peak_bytes(lambda: fuse(tree)) / 1e6:.0f} MB")


def nodules():
    times = []
    for folder in sorted((DATA / "lidc").iterdir()):
        case = files.read_case(files.list_images(folder))
        masks = case.structures[0].masks.values()
        box = Box.around(mask.box for mask in masks).grown(20)
        times.append(seconds(partial(fuse, [mask.on(box) for mask in masks], case.grid.spacing), 1))
    show(f"One of {len(times)} LIDC nodules", f"median {np.median(times):.3f} s")


def _large_organ(folder):
    """Return three raters' masks of the large organ, their files, and the file of a fourth."""
    masks = organ(LARGE, raters=4, fill=0.9)
    paths = [Path(folder, f"rater{number}.nii.gz") for number in range(4)]
    for mask, path in zip(masks, paths, strict=True):
        sitk.WriteImage(sitk.GetImageFromArray(mask), path)
    return masks[:3], paths[:3], paths[3:]


def study():
    with tempfile.TemporaryDirectory() as folder:
        masks, raters, new = _large_organ(folder)
        compared = partial(files.consensus, raters, compare_raters=True)
        compare("With compare_raters", compared, masks, 3)
        compare("score", partial(files.score, compared(), new), masks, 1.5)
        compare("score, on a result without compare_raters", partial(files.score, files.consensus(raters), new), masks)


def methods():
    with tempfile.TemporaryDirectory() as folder:
        masks, raters, _ = _large_organ(folder)
        compare("With compare_methods", partial(files.consensus, raters, compare_methods=True), masks, 15, repeats=1)


if __name__ == "__main__":
    parts = {each.__name__: each for each in (arrays, nodules, study, methods)}
    for name in sys.argv[1:] or parts:
        parts[name]()
