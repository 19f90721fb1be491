"""Raters who differ on what is there: `python -m Testing.benchmarks.disagreement [neurons] [single] [tissue] ...`.

The plain model is `by_object=False`.
"""

import sys
from dataclasses import replace

import numpy as np
from scipy import ndimage

import shapeodds
from shapeodds import consensus, files, solver, study
from shapeodds.inputs import Mask, Segment, Segmentation, dice, reframe, union
from shapeodds.study.baselines import Baselines, Map
from shapeodds.study.comparison import held_out_scores
from shapeodds.tables import rows_of
from Testing.benchmarks.harness import DATA, lesions, seconds, show
from Testing.benchmarks.study import nodules


def pictures(folder, first_rater):
    """Return the cases of a folder with one subfolder a rater."""
    return [files.read_case(sorted(folder.glob(f"*/{path.name}"))) for path in sorted((folder / first_rater).iterdir())]


def object_f1(found, drawn):
    """Return the F1 of connected components that match at an intersection over union above one half."""
    box = union([found, drawn]).box
    (ours, count), (theirs, other_count) = ndimage.label(found.on(box)), ndimage.label(drawn.on(box))
    pairs, shared = np.unique(
        [ours[(ours > 0) & (theirs > 0)], theirs[(ours > 0) & (theirs > 0)]], axis=1, return_counts=True
    )
    joint = np.bincount(ours.ravel())[pairs[0]] + np.bincount(theirs.ravel())[pairs[1]] - shared
    return 2 * np.sum(2 * shared > joint) / (count + other_count)


def held_out(cases, baselines=()):
    """Return each method's mean NLL, Brier score, Dice and object F1, with each rater held out in turn."""
    scores = {}
    for case in cases:
        masks, spacing, view = list(case.structures[0].masks.values()), case.grid.spacing, case.grid.box
        box = consensus.working_box(masks, spacing, view, case.scan)
        other_methods, size = (
            Baselines(box, spacing, consensus.islands(masks, spacing, box)),
            np.mean([each.count for each in masks]),
        )
        for mask in masks:
            others = [each for each in masks if each is not mask]
            maps = {name: other_methods.fit(name, others) for name in baselines}
            for name, by_object in (("by object", True), ("plain", False)):
                fit = consensus.fit_masks(others, spacing, view, scan=case.scan, by_object=by_object)
                maps[name] = Map(solver.sigmoid(fit.field), fit.box, fit.mask)
            for name, fitted in maps.items():
                row = held_out_scores(fitted, mask, size)
                scores.setdefault(name, []).append(
                    [row["relative_nll"], row["brier"], row["dice"], object_f1(fitted.mask, mask)]
                )
    return {name: np.mean(own, axis=0) for name, own in scores.items()}


def figures(scores):
    return "NLL {:.4f}, Brier {:.4f}, Dice {:.4f}, F1 {:.3f}".format(*scores)


def neurons():
    scores = held_out(pictures(DATA / "neurons" / "labels", "expert_1"), ["staple", "smoothed-mean"])
    for name, own in scores.items():
        show(f"Neurons: {name}", figures(own))
    show("NLL by object over the plain model's", f"{scores['by object'][0] / scores['plain'][0]:.3f}", "at most 0.85")


def single():
    """Where raters drew one thing, little may change."""
    for name, folders in (("Nodules", "lidc/*/"), ("Kidneys and tumours", "kidney/case_*/*/"), ("Cells", "cells/*/")):
        for model, own in held_out(
            [files.read_case(files.list_images(each)) for each in sorted(DATA.glob(folders))]
        ).items():
            show(f"{name}: {model}", figures(own), "none" if model == "plain" else "no worse than plain")


def tissue():
    """Where all raters agree on a class, how often it is the likeliest, and its mean probability."""
    for exclusive in (False, True):
        found = []
        for case in pictures(DATA / "tissue" / "masks", "expert"):
            result, box = study.analyse(case, exclusive=exclusive), case.grid.box
            maps = np.array([reframe(each.values, each.box, box) for each in result.images])
            agreed = np.array(
                [np.all([mask.on(box) for mask in each.masks.values()], axis=0) for each in case.structures]
            )
            likeliest = maps >= np.maximum(maps.max(axis=0), 1 - maps.sum(axis=0))
            found.append([likeliest[agreed].mean(), maps[agreed].mean()])
        worst = "likeliest on {:.1%}, mean probability {:.2f}".format(*np.min(found, axis=0))
        show(f"Tissue, exclusive={exclusive}: the worst case", worst, "at least 99%, 0.7")


def resized(mask, factor, spacing):
    """Return a mask with its outline moved in or out until it has `factor` times the volume."""
    box = mask.box.grown(12)
    inside = mask.on(box)
    depth = ndimage.gaussian_filter(
        ndimage.distance_transform_edt(inside, spacing) - ndimage.distance_transform_edt(~inside, spacing), 0.5
    )
    return Mask.of(depth >= np.sort(depth, axis=None)[-round(factor * mask.count)], box)


def with_masks(case, masks):
    (structure,) = case.structures
    return replace(case, raters=dict.fromkeys(masks, ""), structures=[replace(structure, masks=masks)])


def verdicts():
    """Score each reader of each nodule beside the other three."""
    passed = {}
    for case in nodules():
        (structure,) = case.structures
        for reader, mask in structure.masks.items():
            result = study.analyse(
                with_masks(case, {name: each for name, each in structure.masks.items() if name != reader})
            )
            new = {"real": mask, "blank": Mask.empty()} | {
                name: resized(mask, factor, case.grid.spacing) for name, factor in (("half", 0.5), ("double", 2))
            }
            given = [
                Segmentation(name, case.grid, [Segment(structure.name, each)], case.scan) for name, each in new.items()
            ]
            for row in rows_of(study.score(result, given).table("scores"))[: len(new)]:
                passed.setdefault(row["segmentation"], []).append(row["verdict"] == "as plausible")
    for name, target in (("real", "at least 65%"), ("half", "at most 30%"), ("double", "at most 30%"), ("blank", "0")):
        show(f"A fourth reader passes: {name}", f"{np.mean(passed[name]):.1%} of {len(passed[name])}", target)


def lone():
    """Spoil the third of three readers, and compare the consensus with the clean one."""
    cases, found = nodules(), {}
    for case, other in zip(cases, cases[1:] + cases[:1], strict=True):
        *two, third = list(case.structures[0].masks.values())[:3]
        far = next(iter(other.structures[0].masks.values()))
        far = Mask(far.voxels, far.box.shifted(np.subtract(third.box.stop, far.box.start) + 8))
        trials = {
            "is empty": (two, Mask.empty()),
            "drew another nodule": (two, far),
            "drew both": ([*two, third], union([third, far])),
        }
        for name, (clean, spoilt) in trials.items():
            before, after = (
                consensus.fit_masks(each, case.grid.spacing, case.grid.box, scan=case.grid.box.grown(500))
                for each in (clean, [*two, spoilt])
            )
            found.setdefault(name, []).append(
                [dice(before.mask, after.mask), abs(np.log(after.smoothness / before.smoothness))]
            )
    for name, own in found.items():
        overlap, change = np.transpose(own)
        figure = f"least Dice {overlap.min():.3f}; lambda within 10% in {np.sum(change < 0.1)} of {len(own)}"
        show(f"One reader of three {name}", figure, "Dice at least 0.95")


def speed():
    for shape in ((112, 112, 112), (160, 160, 160), (200, 320, 320), (400, 400), (1024, 1024)):
        masks = lesions(300, shape)[0]
        ours, plain = (
            seconds(lambda masks=masks, each=each: shapeodds.estimate(masks, by_object=each).consensus)
            for each in (True, False)
        )
        show(
            f"300 lesions in {shape}, over the plain model",
            f"{ours / plain:.2f}x ({ours:.2f} s / {plain:.2f} s)",
            "at most 1.5x",
        )


if __name__ == "__main__":
    parts = {each.__name__: each for each in (neurons, single, tissue, verdicts, lone, speed)}
    for name in sys.argv[1:] or parts:
        parts[name]()
