"""The accuracy of clustering: python -m Testing.benchmarks.clustering [PART...] [--silhouettes FOLDER]

The parts are supershapes, populations, silhouettes and organs. Silhouettes are pictures named CLASS-NUMBER.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage
from scipy.spatial.transform import Rotation
from sklearn.cluster import AgglomerativeClustering, KMeans
from sklearn.metrics import adjusted_rand_score

import shapeodds
from shapeodds import files
from shapeodds.inputs import union
from shapeodds.samples import supershapes

from .harness import DATA, show


def peers(masks, truth, spacings=None, *, scale=True):
    """Return the adjusted Rand index of k-means and of Ward on the masks, centred and if asked scaled."""
    ndim, rows = masks[0].ndim, []
    width = 64 if ndim == 2 else 24
    for index, mask in enumerate(masks):
        spacing = np.ones(ndim) if spacings is None else np.array(spacings[index])
        places = np.argwhere(mask)
        size = np.sqrt((places * spacing).var(axis=0).sum()) if scale else max(mask.shape) / 5
        steps = 5 * size / width / spacing
        offset = places.mean(axis=0) - steps * (width - 1) / 2
        rows.append(ndimage.affine_transform(mask, steps, offset, [width] * ndim, np.float32, order=1).ravel())
    count = len(set(truth))
    methods = KMeans(count, n_init=10, random_state=0), AgglomerativeClustering(count)
    return [adjusted_rand_score(truth, method.fit_predict(np.array(rows))) for method in methods]


def beside(scores):
    return "{:.2f} (k-means {:.2f}, Ward {:.2f})".format(*np.mean(scores, axis=0))


def posed(mask, spacing, rng, zoom=1.0):
    """Return a mask turned at random, on a grid of unit voxels, with lengths multiplied by `zoom`."""
    turn = (
        Rotation.from_quat(rng.standard_normal(4))
        if mask.ndim == 3
        else Rotation.from_rotvec([0, 0, rng.uniform(0, 7)])
    )
    forward = turn.as_matrix()[: mask.ndim, : mask.ndim] * spacing * zoom
    shape = np.ceil(abs(forward) @ mask.shape).astype(int) + 2
    back = np.linalg.inv(forward)
    offset = (np.array(mask.shape) - 1) / 2 - back @ (shape - 1) / 2
    return ndimage.affine_transform(mask.astype(np.float32), back, offset, shape, order=1) > 0.5


def run_supershapes(arguments):
    for turned, align in ((False, "translation"), (True, "rigid")):
        scores, right = [], 0
        for seed in range(20):
            masks, folds = supershapes.generate(posed=turned, seed=seed)
            clusters = shapeodds.cluster(masks, align=align, seed=seed)
            scores.append([adjusted_rand_score(folds, clusters.labels), *peers(masks, folds, scale=False)])
            right += scores[-1][0] == 1
        case = f"90 supershapes, {'in random poses' if turned else 'upright'}"
        show(f"{case}: 3 chosen, all right", f"{right} of 20 seeds", "20 of 20")
        show(f"{case}: adjusted Rand index", beside(scores))


def run_populations(arguments):
    def ellipse(rng):
        rows, columns = np.ogrid[-50:50, -50:50]
        return (rows / 15) ** 2 + (columns / rng.uniform(15, 45)) ** 2 <= 1

    def ellipses(seed):
        rng = np.random.default_rng(seed)
        return [ellipse(rng) for _ in range(60)]

    for case, masks_of, align in (
        (
            "30 supershapes of one symmetry",
            lambda seed: supershapes.generate(folds=[3 + seed % 3], seed=seed)[0],
            "translation",
        ),
        (
            "The same in random poses",
            lambda seed: supershapes.generate(folds=[3 + seed % 3], posed=True, seed=seed)[0],
            "rigid",
        ),
        ("60 ellipses, evenly from round to three times as long", ellipses, "translation"),
    ):
        ones = sum(shapeodds.cluster(masks_of(seed), align=align).n_clusters == 1 for seed in range(20))
        show(case, f"one cluster on {ones} of 20 seeds", "one cluster")
    if DATA.is_dir():
        show(
            "260 hippocampi",
            f"{files.cluster(DATA / 'hippocampus' / 'labels').facts['n_clusters']} cluster",
            "one cluster",
        )


def run_silhouettes(arguments):
    if arguments.silhouettes is None:
        return show("Silhouettes", "skipped: give --silhouettes FOLDER")
    classes = defaultdict(list)
    for path in sorted(arguments.silhouettes.iterdir()):
        if path.suffix.lower() in Image.registered_extensions():
            classes[path.stem.rsplit("-", 1)[0].lower()].append(path)
    # Of MPEG-7's classes in alphabetical order, the 2nd, 4th and so on set the method's constants.
    names = sorted(classes)[:: 2 if len(classes) == 70 else 1]
    scores = []
    for draw in range(arguments.draws):
        rng, masks, truth = np.random.default_rng(draw), [], []
        for name in rng.choice(names, 8, replace=False):
            for path in classes[name][:20]:
                mask = np.asarray(Image.open(path).convert("L")) > 127
                mask = ~mask if mask[[0, 0, -1, -1], [0, -1, 0, -1]].all() else mask
                masks.append(posed(mask[:: rng.choice([-1, 1])], 1.0, rng, rng.uniform(0.5, 1)))
                truth.append(name)
        clusters = shapeodds.cluster(masks, 8, align="similarity", mirror=True)
        scores.append([adjusted_rand_score(truth, clusters.labels), *peers(masks, truth)])
        show(f"  draw {draw}", f"{beside(scores[-1:])} {' '.join(dict.fromkeys(truth))}")
    show(f"Silhouettes, 8 classes of 20, mean of {len(scores)} draws", beside(scores), "at least 0.85")
    reached = sum(score[0] >= 0.85 for score in scores)
    return show("  draws that reach 0.85", f"{reached} of {len(scores)}, worst {min(scores)[0]:.2f}")


def run_organs(arguments):
    if not DATA.is_dir():
        return show("Organs", "skipped: no data")
    kinds = {
        "kidney": sorted(DATA.glob("kidney/case*/kidney*/annotation-1.nii.gz")),
        "tumour": sorted(DATA.glob("kidney/case*/tumor*/annotation-1.nii.gz")),
        "hippocampus": sorted(DATA.glob("hippocampus/labels/*.nii.gz"))[:20],
    }
    rng, masks, truth = np.random.default_rng(0), [], np.repeat(list(kinds), [len(paths) for paths in kinds.values()])
    paths = [path for each in kinds.values() for path in each]
    for path in paths:
        segmentation = files.read_segmentation(path)
        mask, spacing = union([segment.mask for segment in segmentation.segments]), segmentation.grid.spacing
        width = np.max(np.multiply(mask.box.shape, spacing))
        masks.append(posed(mask.on(mask.box.grown(1)), spacing, rng, rng.uniform(45, 70) / width))
    clusters = shapeodds.cluster(masks, align="similarity", mirror=True)
    scores = [[adjusted_rand_score(truth, clusters.labels), *peers(masks, truth)]]
    show(f"Organs in random poses, {clusters.n_clusters} clusters chosen", beside(scores), "kidneys, hippocampi apart")
    for label in range(clusters.n_clusters):
        members = truth[clusters.labels == label].tolist()
        show(f"  cluster {label + 1}", ", ".join(f"{members.count(kind)} {kind}" for kind in kinds if kind in members))
        for row in np.flatnonzero((clusters.labels == label) & (truth != max(members, key=members.count))):
            show("    the odd one", f"{paths[row].parent.relative_to(DATA)}, rank {clusters.ranks[row]}")
    return None


PARTS = {name.removeprefix("run_"): part for name, part in dict(globals()).items() if name.startswith("run_")}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), metavar="PART")
    parser.add_argument("--silhouettes", type=Path)
    parser.add_argument("--draws", type=int, default=20)
    arguments = parser.parse_args()
    for name in arguments.parts:
        PARTS[name](arguments)
