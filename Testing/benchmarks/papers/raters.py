"""Figures 4 and 5 of the first paper, on public raters in place of its left atria."""

import numpy as np

from shapeodds import consensus, files, study
from shapeodds.reports.charts import figure
from shapeodds.study.baselines import Baselines
from shapeodds.tables import grouped, rows_of
from Testing.benchmarks.harness import DATA, show
from Testing.benchmarks.papers.page import COLORS, clipped_log_odds, picture, spread, write_rows

DATA_SETS = {
    "Lung nodules": "lidc/*/",
    "Kidneys": "kidney/case_*/kidney*/",
    "Kidney tumours": "kidney/case_*/tumor*/",
    "Cells": "cells/*/",
}


def read(folder):
    return files.read_case(files.list_images(folder))


def held_out_scores(data_set):
    rows = []
    for folder in sorted(DATA.glob(DATA_SETS[data_set])):
        # The comparison tunes the smoothness afresh without each rater, so the run's own needs no search.
        found = rows_of(study.analyse(read(folder), smoothness=1, compare_methods=True).table("methods"))
        rows += [{"data": data_set, "case": folder.relative_to(DATA).as_posix()} | row for row in found]
    return rows


def figure_4(cases, out):
    write_rows(cases, out / "figure-4-cases.csv")
    rows = []
    for data_set, own in grouped(cases, "data").items():
        by_method = grouped(own, "method")
        ours = [row["nll"] for row in by_method["ShapeOdds"]]
        for method, scores in by_method.items():
            row = {"data": data_set, "method": method, "cases": len(ours)}
            row |= spread([each["relative_nll"] for each in scores])
            row |= {key: np.mean([each[key] for each in scores]) for key in ("brier", "dice")}
            row["lost_to_shapeodds"] = int(np.greater([each["nll"] for each in scores], ours).sum())
            found = "NLL {mean:.4f}, Dice {dice:.3f}, lost {lost_to_shapeodds} of {cases}".format(**row)
            show(f"{data_set}: {method}", found, "above ShapeOdds" if method == "STAPLE" else "none")
            rows.append(row)
    write_rows(rows, out / "figure-4.csv")
    with figure(10.5, 2.9) as page:
        groups = grouped(rows, "data")
        for axes, (data_set, own) in zip(page.subplots(1, len(groups), sharey=True), groups.items(), strict=True):
            methods, means, deviations = ([row[key] for row in own] for key in ("method", "mean", "sd"))
            axes.barh(methods, means, xerr=deviations, color=[COLORS[method] for method in methods], capsize=2)
            axes.set(title=f"{data_set} ({own[0]['cases']})", xlim=(0, None), ylim=(len(methods) - 0.4, -0.6))
        page.supxlabel("Held-out negative log-likelihood per voxel of the structure: mean and deviation", fontsize=9)
        page.savefig(out / "figure-4.png")


def figure_5(case, out):
    """Draw the slice of greatest disagreement of one tumour, under the maps that lack each rater in turn."""
    masks, spacing = list(case.structures[0].masks.values()), case.grid.spacing
    box = consensus.working_box(masks, spacing, case.grid.box, case.scan)
    votes = consensus.count_votes(masks, box)
    # These files hold their slices along the last array axis.
    at = np.s_[..., np.argmax((votes * (len(masks) - votes)).sum(axis=(0, 1)))]
    with figure(7.5, 7.8) as page:
        panels = page.subplots(3, len(masks))
        for number, (column, held) in enumerate(zip(panels.T, masks, strict=True), 1):
            others = [mask for mask in masks if mask is not held]
            maps = {
                "ShapeOdds": consensus.fit_masks(others, spacing, box, scan=box).probability,
                "STAPLE": Baselines(box, spacing, [box]).fit("staple", others).probability,
            }
            picture(column[0], held.on(box)[at].T, f"Rater {number}", colors="gray")
            for axes, (method, probability) in zip(column[1:], maps.items(), strict=True):
                nll = consensus.score_field(clipped_log_odds(probability), box, held)
                shown = picture(axes, probability[at].T, f"{method} without rater {number}\n{nll:,.0f} nats")
                axes.contour(held.on(box)[at].T, [0.5], colors="#e8384f", linewidths=0.8)
                show(f"Figure 5: {method} without rater {number}", f"{nll:,.0f} nats")
        page.colorbar(shown, ax=panels[1:], label="Probability. The held-out rater is outlined", shrink=0.7)
        page.savefig(out / "figure-5.png")


def reproduce(out):
    if not DATA.is_dir():
        print(f"Figures 4 and 5 need the raters' data in {DATA}.")
        return
    figure_4([row for data_set in DATA_SETS for row in held_out_scores(data_set)], out)
    figure_5(read(DATA / "kidney" / "case_00003" / "tumor_instance-1"), out)
