"""The verdicts of a validation on real readers, the coverage of its intervals, and whom a cohort calls outlying.

Run as `python -m Testing.benchmarks.validation [nodules] [intervals] [outliers]`.
"""

import sys
import tempfile
import time
from functools import cache
from itertools import combinations
from pathlib import Path

import numpy as np
from scipy import ndimage

from shapeodds import files
from shapeodds.inputs import Mask, Segment, Segmentation, dice
from shapeodds.study.cohort.statistics import outlier_test
from shapeodds.study.validation.verdict import judge
from shapeodds.tables import rows_of

from .harness import DATA, show

FACTORS = 1, 0.8, 0.5, 2


def rescaled(mask, spacing):
    """Return a mask at each of FACTORS times its volume, with its outline moved evenly."""
    box = mask.box.grown([0 if length == 1 and mask.box.size > 10**4 else 8 for length in mask.box.shape])
    inside = mask.on(box)
    distance = ndimage.distance_transform_edt(~inside, spacing) - ndimage.distance_transform_edt(inside, spacing)
    rank = distance.ravel().argsort(kind="stable").argsort().reshape(box.shape)
    return {factor: Mask.of(rank < factor * mask.count, box) for factor in FACTORS}


def paths_of(name):
    if name == "lidc":
        return {folder.name: files.list_images(folder) for folder in sorted((DATA / "lidc").glob("LIDC*"))}
    images = sorted((DATA / "neurons/images").iterdir())
    return {image.stem: sorted(DATA.glob(f"neurons/labels/*/{image.stem}*")) for image in images}


@cache
def overlaps(name):
    """Return by factor the Dice of each rater at that volume with each rater as drawn: (cases, raters, raters)."""
    found = {factor: [] for factor in FACTORS}
    for case in map(files.read_case, paths_of(name).values()):
        masks = list(case.structures[0].masks.values())
        versions = [rescaled(mask, case.grid.spacing) for mask in masks]
        for factor, own in found.items():
            own.append([[dice(each[factor], mask) for mask in masks] for each in versions])
    return {factor: np.array(own) for factor, own in found.items()}


def held_out(name, factor=1):
    """Return each held-out rater's Dice with the others, and theirs with each other, each as (cases, raters)."""
    own, plain = overlaps(name)[factor], overlaps(name)[1]
    n = plain.shape[1]
    others = plain.sum((1, 2))[:, None] - 2 * plain.sum(2) + 1 - (n - 1)
    return (own.sum(2) - own.diagonal(0, 1, 2)) / (n - 1), others / ((n - 1) * (n - 2))


def nodules(draws=1000):
    """Run the commands with a reader drawn at random from each nodule as the model, then repeat the draw."""
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        root, lines = Path(folder), ["case,path"]
        for number, (name, paths) in enumerate(paths_of("lidc").items()):
            reader = files.read_segmentation(paths.pop(rng.integers(4)))
            lines += [f"{name},{path}" for path in paths]
            masks = rescaled(reader.segments[0].mask, reader.grid.spacing)
            models = {"reader": masks[1], "half": masks[0.5], "double": masks[2]}
            for model, mask in (models | ({"two thirds": masks[1]} if number % 3 else {})).items():
                (root / model).mkdir(exist_ok=True)
                moved = Mask.of(mask.voxels)
                drawn = Segmentation(name, reader.grid.part(mask.box), [Segment("nodule", moved)])
                files.write_segmentation(drawn, root / model / f"{name}.nrrd")
        (root / "raters.csv").write_text("\n".join(lines))
        files.cohort(root / "raters.csv", root / "cohort", smoothness=0.5, jobs=1)
        start = time.process_time()
        result = files.validate(root / "cohort", [root / model for model in [*models, "two thirds"]], jobs=1)
        show("Four models on 60 nodules, CPU time", f"{time.process_time() - start:.1f} s")
    for row in rows_of(result.table("validation")):
        figures = f"{row['verdict']}, {row['difference']:+.3f} ({row['ci_low']:+.3f} to {row['ci_high']:+.3f})"
        show(row["model"], figures, "non-inferior" if row["model"] == "reader" else "inferior")

    for title, factor, missed in ("reader", 1, 0), ("half", 0.5, 0), ("double", 2, 0), ("two thirds", 1, 20):
        own, theirs = held_out("lidc", factor)
        verdicts = []
        for _ in range(draws):
            drawn, kept = (np.arange(60), rng.integers(4, size=60)), rng.permutation(60) >= missed
            verdicts.append(judge(own[drawn] * kept - theirs[drawn], theirs[drawn].mean(), 0.05)["verdict"])
        show(
            f"{title}, {draws} draws", ", ".join(f"{v} {verdicts.count(v) / draws:.1%}" for v in sorted(set(verdicts)))
        )


def intervals(trials=3000):
    """Draw cohorts of a model that lies exactly at the margin, and of one that is just another rater."""
    rng = np.random.default_rng(1)
    nodules, half, neurons = (
        [np.tile(each.ravel(), 400) for each in held_out(*which)] for which in (["lidc"], ["lidc", 0.5], ["neurons"])
    )
    organs = rng.normal(0.95, 0.008, 10**5), rng.normal(0.95, 0.006, 10**5)
    populations = [
        ("normal", rng.normal(0.8, 0.08, 10**5), np.full(10**5, 0.8), 0),
        ("nodule readers at half the volume", *half, 0),
        ("neuron experts", *neurons, 0),
        *((f"nodule readers who miss {share:.0%}", *nodules, share) for share in (0, 0.03, 0.06, 0.15)),
        *((f"readers of an organ who miss {share:.0%}", *organs, share) for share in (0.01, 0.05)),
    ]

    def drawn(differences, theirs, cases):
        samples = rng.integers(len(theirs), size=(trials, cases))
        found = [judge(differences[at], theirs[at].mean(), 0.05) for at in samples]
        truth = differences.mean()
        covered = np.mean([row["ci_low"] <= truth <= row["ci_high"] for row in found])
        passed = np.mean([row["verdict"] == "non-inferior" for row in found])
        at_worst = np.mean([row["worst_case"] > -0.05 for row in found])
        return f"{cases}: passes {passed:.1%} ({at_worst:.1%} at worst), covers {covered:.1%}"

    for title, own, theirs, share in populations:
        found = rng.random(len(own)) >= share
        moved = (own + (-0.05 - np.mean(own * found - theirs)) / found.mean()) * found - theirs
        show(f"At the margin: {title}", "; ".join(drawn(moved, theirs, cases) for cases in (20, 30, 60, 200)))
    for title, own, theirs in (
        ("nodule", *nodules),
        ("better nodule", nodules[0] + 0.03, nodules[1]),
        ("organ", *organs),
    ):
        show(f"One more {title} reader", "; ".join(drawn(own - theirs, theirs, cases) for cases in (20, 30, 60, 200)))


def outliers(trials=200):
    """Draw cohorts of real cases with the raters shuffled, and change the first rater."""
    rng = np.random.default_rng(2)
    for name in "lidc", "neurons":
        plain = overlaps(name)[1]
        for title, factor, missed in [(f"at {f} of the volume", f, 0) for f in FACTORS] + [
            ("misses a third", 1, 1 / 3)
        ]:
            shares = []
            for cases in 6, 10, 20, 60:
                flagged = []
                for _ in range(trials):
                    rows = []
                    for case, drawn in enumerate(rng.choice(len(plain), cases)):
                        order, found = rng.permutation(plain.shape[1]), rng.random() >= missed
                        for one, two in combinations(range(len(order)), 2):
                            value = overlaps(name)[1 if one else factor][drawn, order[one], order[two]]
                            pair = {"rater": one, "other": two, "dice": value * (one > 0 or found)}
                            rows.append({"case": case, "structure": ""} | pair)
                    flagged.append([row["outlying"] for row in outlier_test(rows).values()])
                first, other = np.mean(flagged, axis=0)[0], np.array(flagged)[:, 1:].any(axis=1).mean()
                shares.append(f"{cases} cases {first:.0%} (another {other:.0%})")
            show(f"{name}, a rater {title}", ", ".join(shares))


if __name__ == "__main__":
    parts = {each.__name__: each for each in (nodules, intervals, outliers)}
    for name in sys.argv[1:] or parts:
        parts[name]()
