"""The accuracy of outliers, modes and groups: python -m Testing.benchmarks.variation [PART...] [--hearts FOLDER]

The parts are outliers, splits, dents, modes, millimetres and hearts. The hearts are the label maps of ACDC's 100
training patients at end diastole, in the order of their numbers.
"""

import argparse
from functools import cache
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score

import shapeodds
from shapeodds import files
from shapeodds.inputs import union

from .harness import DATA, show

HIPPOCAMPI = DATA / "hippocampus" / "labels"
ALIGNMENTS = ("translation", "rigid")


@cache
def masks_of(folder, labels):
    """Return the masks of some labels in a folder's files, with room around them, and their spacing."""
    subjects = [files.read_segmentation(path) for path in files.list_images(folder)]
    masks = [union([each.mask for each in subject.segments if each.label in labels]) for subject in subjects]
    return [np.pad(mask.voxels, 12) for mask in masks], subjects[0].grid.spacing


def resized(mask, spacing, factor):
    """Return a mask eroded or dilated evenly to a multiple of its volume."""
    depth = ndimage.distance_transform_edt(~mask, spacing) - ndimage.distance_transform_edt(mask, spacing)
    depth += 1e-3 * ndimage.gaussian_filter(depth, 1)
    return depth <= np.quantile(depth, factor * mask.mean())


def run_outliers(arguments):
    organs = {"hippocampus": (HIPPOCAMPI, (1, 2), {"its anterior part": (1,), "its posterior part": (2,)})}
    if hearts := arguments.hearts:
        organs["myocardium"] = hearts, (2,), {"right ventricle": (1,), "left cavity": (3,)}
        organs["left cavity"] = hearts, (3,), {"right ventricle": (1,), "myocardium": (2,)}
    for name, (folder, labels, wrong) in organs.items():
        masks, spacing = masks_of(folder, labels)
        new = {"real": masks[1::2], "4 mm cube": [np.ones(np.ceil(np.divide(4, spacing)).astype(int) + 1)]}
        new |= {f"x{each}": [resized(mask, spacing, each) for mask in masks[1:100:2]] for each in (0.1, 0.3, 2, 3)}
        new |= {other: masks_of(folder, each)[0][1:100:2] for other, each in wrong.items()}
        for align in ALIGNMENTS:
            clusters = shapeodds.cluster(masks[::2], spacing=spacing, align=align)
            shares = [f"{kind} {clusters.evaluate(each).outliers.mean():.0%}" for kind, each in new.items()]
            show(f"Flagged, {name}, {align}", ", ".join(shares), "real at most 5%, others at least 95%")


def run_splits(arguments):
    masks, _ = masks_of(HIPPOCAMPI, (1, 2))
    volumes = [mask.sum() for mask in masks]
    for align, covariates in zip(ALIGNMENTS, ({}, {"volume": volumes}), strict=True):
        clusters = shapeodds.cluster(masks, align=align)
        splits = (np.random.default_rng(seed).permutation(len(masks)) % 2 for seed in range(200))
        found = [clusters.compare_groups(each, covariates)[0] for each in splits]
        overall, marked = np.mean([(each.p_value < 0.05, each.significant.any()) for each in found], axis=0)
        case = f"200 random splits, {align}{', adjusted for volume' * bool(covariates)}"
        show(case, f"p < 0.05 in {overall:.1%}, a mark in {marked:.1%}", "2 to 8%")


def dented(mask, along, direction, radius=5):
    """Return a hippocampus less its outermost millimetre around a place, and that place from its centroid."""
    voxels, edge = np.argwhere(mask), np.argwhere(mask & ~ndimage.binary_erosion(mask))
    place = voxels[voxels[:, 1] == int(voxels[:, 1].min() + along * np.ptp(voxels[:, 1]))].mean(axis=0)
    while mask[*np.rint(place).astype(int)]:
        place += 0.3 * np.array(direction)
    mask = mask.copy()
    mask[*edge[np.linalg.norm(edge - place, axis=1) <= radius].T] = False
    return mask, place - voxels.mean(axis=0)


def run_dents(arguments):
    masks, _ = masks_of(HIPPOCAMPI, (1, 2))
    sides = [sign * axis for axis in np.eye(3)[::2] for sign in (1, -1)]
    for align in ALIGNMENTS:
        found, near = [], []
        for trial in range(60):
            chosen = [masks[row] for row in np.random.default_rng(trial).permutation(len(masks))[:60]]
            site = (0.25, 0.5, 0.75)[trial % 3], sides[trial % 4]
            changed, places = zip(*(dented(mask, *site) for mask in chosen[30:]), strict=True)
            clusters = shapeodds.cluster([*chosen[:30], *changed], align=align)
            [test] = clusters.compare_groups(np.arange(60) // 30)
            # The dent has a radius of 5 mm, and its place varies by about 3 mm from one subject to another.
            on_it = np.linalg.norm(test.surfaces[0].vertices - np.mean(places, axis=0), axis=1) < 9
            found.append(test.p_value < 0.05 and (test.significant & on_it & (test.difference < 0)).any())
            near += on_it[test.significant].tolist()
        figure = f"found in {np.mean(found):.0%}; {np.mean(near):.0%} of marks within 9 mm"
        show(f"A 1 mm dent at 12 places, 30 against 30, {align}", figure, "at least 90%")


def run_modes(arguments):
    def bean(scores, places):
        x, y, z = places
        x = x / (22 + 3 * scores[0])
        y = y - (7 + 2 * scores[1]) * x**2
        return x**2 + (y**2 + (z / 0.8) ** 2) / (10 + (4 + 1.2 * scores[2]) * x) ** 2 < 1

    def ellipsoid(scores, places):
        return ((places.T / ([22, 15, 10] + scores * [3, 2, 1.2])) ** 2).T.sum(axis=0) < 1

    def shell(scores, places):
        radius = np.linalg.norm(places.T / [1.4 + 0.1 * scores[0], 1, 0.8], axis=-1).T
        return abs(radius - 16 - 1.5 * scores[1]) < 2.5 + 0.5 * scores[2]

    rng, grid = np.random.default_rng(0), np.indices([76] * 3, np.float32) - 38
    for shape in (bean, ellipsoid, shell):
        for align in ALIGNMENTS:
            truth, masks = rng.standard_normal((60, 3)).clip(-2.5, 2.5), []
            for scores in truth:
                turn = Rotation.from_quat(rng.standard_normal(4)).as_matrix() if align == "rigid" else np.eye(3)
                masks.append(shape(scores, np.tensordot(turn, grid + rng.random((3, 1, 1, 1)), 1)))
            scores = shapeodds.cluster(masks, align=align).modes.scores[:, :3]
            explained = ", ".join(f"{LinearRegression().fit(scores, each).score(scores, each):.1%}" for each in truth.T)
            show(
                f"Three known modes: {shape.__name__}, {'random poses' if align == 'rigid' else 'upright'}",
                explained,
                "95%",
            )


def run_millimetres(arguments):
    rng, grid = np.random.default_rng(0), np.indices([64] * 3) - 32.0
    radii = np.tile(rng.uniform(14, 26, 20), 2)
    masks = []
    for row, radius in enumerate(radii):
        distance = np.linalg.norm(grid + rng.random((3, 1, 1, 1)), axis=0)
        masks.append((radius - 4 - (row >= 20) < distance) & (distance < radius))
    [test] = shapeodds.cluster(masks, 1).compare_groups(np.arange(40) // 20)
    inner = np.linalg.norm(test.surfaces[0].vertices, axis=1) < np.exp(np.log(radii).mean()) - 2.25
    figure = f"{test.difference[inner].mean():.2f} mm inside, {test.difference[~inner].mean():.2f} mm outside"
    show("Shells of radius 14 to 26 mm, whose 4 mm wall grows 1 mm inward", figure, "1 and 0")


def run_hearts(arguments):
    if arguments.hearts is None:
        return show("Hearts", "skipped: give --hearts FOLDER")
    diagnoses, folds = np.arange(100) // 20, RepeatedStratifiedKFold(n_repeats=20, random_state=0)

    def accuracy(values):
        return f"{cross_val_score(LinearDiscriminantAnalysis(), values, diagnoses, cv=folds).mean():.1%}"

    volumes = np.array([[mask.sum() for mask in masks_of(arguments.hearts, (label,))[0]] for label in (1, 2, 3)]).T
    volumes = volumes * np.prod(masks_of(arguments.hearts, (1,))[1]) / 1000
    for block, means in enumerate(volumes.reshape(5, 20, 3).mean(axis=1)):
        show(f"Hearts {20 * block + 1} to {20 * block + 20}: right, wall and left", f"{means.round()} mL")
    show("Diagnosis from the three volumes, and from their logs", f"{accuracy(volumes)}, {accuracy(np.log(volumes))}")
    for align in (*ALIGNMENTS, "similarity"):
        table = files.cluster(arguments.hearts, align=align, n_modes=20).table("scores")
        scores = np.array([table[f"mode_{mode + 1}"] for mode in range(20)]).T
        figure = ", ".join(accuracy(scores[:, :count]) for count in (5, 10, 20))
        show(f"Diagnosis from 5, 10 and 20 scores, {align}", figure, "above the volumes")
    return None


PARTS = {name.removeprefix("run_"): part for name, part in dict(globals()).items() if name.startswith("run_")}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), metavar="PART")
    parser.add_argument("--hearts", type=Path)
    arguments = parser.parse_args()
    for name in arguments.parts:
        PARTS[name](arguments)
