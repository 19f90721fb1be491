"""A clustering as tables, charts and sentences."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..colors import chart_color
from ..inputs import quoted
from ..result import Chart, Series, Table
from ..tables import SIZE, Heading, Schema, from_columns
from . import FitOptions
from .design import Design
from .em import MIN_SMOOTHNESS
from .groups import ALPHA, Comparison, holm
from .initialization import MIN_MEMBERS, MIN_SEPARATION, choose_count
from .model import Assignment, Clusters
from .shapes import Shape
from .storage import all_modes

SCHEMA = Schema(
    {
        "shapes": ("Shapes", "shape cluster log_likelihood margin outlier rank atlas_rank x y distance reason specks"),
        "clusters": ("Clusters", "cluster size weight volume most_typical"),
        "atlases": ("Atlases to pick", "rank shape cluster"),
        "evidence": ("Evidence for each count", "clusters separation chosen"),
        "modes": ("Modes of variation", "population mode variance_share cumulative_share standard_deviation"),
        "groups": (
            "Comparisons of groups",
            "comparison p_value p_adjusted significant_share mean_difference largest_difference p_local "
            "group reference n_group n_reference",
        ),
    },
    {
        "shape": Heading("Shape", "The subject"),
        "cluster": Heading("Cluster", "Numbered from the largest"),
        "log_likelihood": Heading("Log-likelihood", "Under its cluster's map, fitted without it", "nats"),
        "margin": Heading("Margin", "How much likelier its cluster is than the next, once it is left out", "nats"),
        "rank": Heading("Rank", "1 is the most typical, or the first to pick"),
        "outlier": Heading("Outlier", "Whether its size, thickness or shape is far outside its cluster's"),
        "distance": Heading("Distance from the mean", "Of its surface from its cluster's mean shape, as an RMS", "mm"),
        "reason": Heading("Why an outlier", "The measurement that is furthest from the usual"),
        "specks": Heading("Specks", "How many stray specks were left out of it"),
        "atlas_rank": Heading("Atlas rank", "The first n are the n atlases to pick"),
        "x": Heading("Scatter x", "Position in the scatter"),
        "y": Heading("Scatter y", "Position in the scatter"),
        "size": Heading("Members", "The number of members"),
        "weight": Heading("Share", "The share of all shapes"),
        "volume": Heading("Mean volume", "The members' mean, before any scaling", SIZE),
        "most_typical": Heading("Most typical", "The member of rank 1"),
        "clusters": Heading("Clusters", "A count of clusters"),
        "separation": Heading("Separation", f"Of the two least distinct clusters; distinct from {MIN_SEPARATION:g}"),
        "chosen": Heading("Chosen", "Whether this is the count of the result"),
        "population": Heading("Shapes", "Whose variation this is: all shapes', or one cluster's"),
        "mode": Heading("Mode", "Numbered from the largest"),
        "variance_share": Heading("Share of variance", "The share of all variation that the mode explains"),
        "cumulative_share": Heading("Cumulative share", "With the modes before it"),
        "standard_deviation": Heading(
            "Standard deviation", "Of the scores: how far the surface moves, as an RMS", "mm"
        ),
        "comparison": Heading("Comparison", "The groups that are compared"),
        "group": Heading("Group", "From the table of subjects"),
        "reference": Heading("Reference", "The group that it is compared with"),
        "n_group": Heading("Subjects", "How many subjects the group has"),
        "n_reference": Heading("Reference subjects", "How many the reference has"),
        "p_value": Heading("p", "By permutation, of the hypothesis that the groups have the same shapes"),
        "p_adjusted": Heading("Adjusted p", "For the number of pairs that were compared, by Holm's method"),
        "p_local": Heading("Least local p", "At any place, corrected for the whole surface"),
        "significant_share": Heading("Significant share", f"Of the surface: where the corrected p is under {ALPHA}"),
        "mean_difference": Heading("Mean difference", "How far the group lies outside the reference, on average", "mm"),
        "largest_difference": Heading("Largest difference", "At a significant place; negative is inward", "mm"),
    },
)
ASSIGNED = SCHEMA | Schema(
    {"shapes": ("Shapes", "shape cluster log_likelihood margin outlier distance reason specks")}, {}
)
MAX_NAMED = 5
GREY = (0.5, 0.5, 0.5)


def shape_table(schema: Schema, shapes: Sequence[Shape], found: Assignment, **more: Any) -> Table:
    more |= {"cluster": found.labels + 1, "log_likelihood": found.log_likelihood, "margin": found.margin}
    more |= {"distance": found.distance, "reason": found.reasons, "specks": found.specks}
    return schema.table("shapes", from_columns(shape=[shape.name for shape in shapes], outlier=found.outliers, **more))


def tables(shapes: Sequence[Shape], clusters: Clusters, n_atlases: int, design: Design | None) -> list[Table]:
    names, labels = np.array([shape.name for shape in shapes], object), clusters.labels
    sizes, typical = np.bincount(labels), np.flatnonzero(clusters.ranks == 1)
    atlases, (x, y) = clusters.pick_atlases(n_atlases), clusters.scatter.T
    evidence = {1: np.nan} | clusters.evidence
    rows = {
        "clusters": from_columns(
            cluster=np.arange(len(sizes)) + 1,
            size=sizes,
            weight=clusters.weights,
            volume=np.bincount(labels, [shape.volume for shape in shapes]) / sizes,
            most_typical=names[typical[np.argsort(labels[typical])]],
        ),
        "atlases": from_columns(rank=np.arange(n_atlases) + 1, shape=names[atlases], cluster=labels[atlases] + 1),
        "evidence": [{"clusters": n, "separation": value, "chosen": n == len(sizes)} for n, value in evidence.items()],
    }
    rows["modes"] = [
        row
        for number, modes in enumerate(all_modes(clusters))
        for row in from_columns(
            population=[f"cluster {number}" if number else "all"] * len(modes.variance_shares),
            mode=np.arange(len(modes.variance_shares)) + 1,
            variance_share=modes.variance_shares,
            cumulative_share=np.cumsum(modes.variance_shares),
            standard_deviation=modes.standard_deviations,
        )
    ]
    ranks = np.argsort(clusters.atlas_order) + 1
    made = [shape_table(SCHEMA, shapes, clusters, rank=clusters.ranks, atlas_rank=ranks, x=x, y=y)]
    made += [SCHEMA.table(name, each, _measure(shapes)) for name, each in rows.items()]
    known = {"shape": names, "cluster": labels + 1} | ({"group": design.groups} if design else {})
    made.append(_score_table("scores", "Scores on the modes", known, clusters.modes.scores))
    if clusters.n_clusters > 1:
        scores = np.full((len(shapes), max(each.scores.shape[1] for each in clusters.cluster_modes)), np.nan)
        for label, modes in enumerate(clusters.cluster_modes):
            scores[labels == label, : modes.scores.shape[1]] = modes.scores
        made.append(_score_table("cluster_scores", "Scores on each cluster's own modes", known, scores))
    return made


def _score_table(name: str, title: str, known: dict[str, Any], scores: NDArray) -> Table:
    modes = {f"mode_{number}": values for number, values in enumerate(scores.T, 1)}
    headings = {key: Heading(f"Mode {key[5:]}", "Its score, which is 0 for the mean shape", "mm") for key in modes}
    schema = SCHEMA | Schema({name: (title, " ".join(known | modes))}, headings)
    return schema.table(name, from_columns(**known, **modes))


def group_tables(shapes: Sequence[Shape], clusters: Clusters, design: Design, found: list[Comparison]) -> list[Table]:
    rows = []
    for each, adjusted in zip(found, _adjusted(found), strict=True):
        marked, difference = each.significant, each.difference
        row = {"comparison": each.title, "group": each.group, "reference": each.reference, "p_value": each.p_value}
        row |= {"p_adjusted": adjusted, "p_local": each.p_values.min(), "significant_share": each.areas[marked].sum()}
        row |= {"mean_difference": each.areas @ difference, "largest_difference": _largest(each)}
        sizes = each.sizes if each.group else [sum(each.sizes)]
        rows.append(row | dict(zip(("n_group", "n_reference"), sizes, strict=False)))
    keys = [f"cluster_{label + 1}" for label in range(clusters.n_clusters)]
    headings = {key: Heading(f"In cluster {key[8:]}", "How many of the group's subjects") for key in keys}
    layout = {"clusters_by_group": ("Clusters by group", " ".join(["group n_group volume", *keys]))}
    volumes, counts = np.array([shape.volume for shape in shapes]), []
    for name in design.names:
        members = design.groups == name
        spread = dict(zip(keys, np.bincount(clusters.labels[members], minlength=len(keys)), strict=True))
        counts.append({"group": name, "n_group": members.sum(), "volume": volumes[members].mean()} | spread)
    schema = SCHEMA | Schema(layout, headings)
    return [schema.table("groups", rows), schema.table("clusters_by_group", counts, _measure(shapes))]


def _adjusted(found: list[Comparison]) -> list[float]:
    """Return the p-values with those of pairs adjusted. That of all groups at once, which comes first, needs none."""
    return [each.p_value for each in found if not each.group] + list(holm([e.p_value for e in found if e.group]))


def _largest(comparison: Comparison) -> float:
    return max(comparison.difference[comparison.significant].tolist(), key=abs, default=np.nan)


def _measure(shapes: Sequence[Shape]) -> str:
    return "area" if shapes[0].ndim == 2 else "volume"


def _mode_charts(clusters: Clusters, design: Design | None) -> list[Chart]:
    shares, scores = clusters.modes.variance_shares, clusters.modes.scores
    if len(shares) < 2:
        return []
    kinds = {f"Cluster {label + 1}": clusters.labels == label for label in range(clusters.n_clusters)}
    if design:
        kinds = {name: design.groups == name for name in design.names}
    points = [
        Series(name, scores[rows, 0], scores[rows, 1], "points", chart_color(index))
        for index, (name, rows) in enumerate(kinds.items())
    ]
    x_label, y_label = (f"Mode {mode + 1}, {shares[mode]:.0%} of variance (mm)" for mode in (0, 1))
    numbers = np.arange(len(shares)) + 1
    series = [
        Series("Each mode", numbers, 100 * shares, color=chart_color(0)),
        Series("Cumulative", numbers, 100 * np.cumsum(shares), "dashed", GREY),
    ]
    return [
        Chart("scores", f"Scores by {'group' if design else 'cluster'}", x_label, y_label, points),
        Chart("variance", "Variance explained", "Mode", "Share of variance (%)", series),
    ]


def charts(clusters: Clusters, design: Design | None) -> list[Chart]:
    (x, y), count = clusters.scatter.T, clusters.n_clusters
    members = clusters.labels == np.arange(count)[:, None]
    points = [Series(f"Cluster {k + 1}", x[rows], y[rows], "points", chart_color(k)) for k, rows in enumerate(members)]
    made = [Chart("scatter", "Shapes by cluster", "First axis of difference", "Second axis of difference", points)]
    if evidence := clusters.evidence:
        series = [
            Series("Least distinct pair", list(evidence), list(evidence.values()), color=chart_color(0)),
            Series("Distinct above this", [1, max(evidence)], [MIN_SEPARATION] * 2, "dashed", GREY),
            Series("This result", [count], [evidence.get(count, MIN_SEPARATION)], "points", chart_color(1)),
        ]
        made.append(Chart("evidence", "Evidence for each count", "Number of clusters", "Separation", series))
    if curve := clusters.smoothness_curve:
        series = [Series("Held out", list(curve), list(curve.values()), color=chart_color(0))]
        labels = "Smoothness (mm4)", "Negative log-likelihood (nats)"
        made.append(Chart("smoothness", "Choice of smoothness", *labels, series, log_x=True))
    return made + _mode_charts(clusters, design)


def conclusion(shapes: Sequence[Shape], clusters: Clusters, options: FitOptions) -> str:
    sizes = np.bincount(clusters.labels).tolist()
    if len(sizes) == 1:
        found = f"{_shapes(sizes[0])} in one cluster{'' if options.n_clusters else ': no distinct kinds were found'}."
    else:
        how = "" if options.n_clusters else ": the most clusters that are all distinct"
        listed = f"{', '.join(map(str, sizes[:-1]))} and {sizes[-1]}"
        found = f"{_shapes(sum(sizes))} in {len(sizes)} clusters of {listed} members{how}."
    lines = [f"{found} {_outliers(shapes, clusters)}"]
    if len(shares := clusters.modes.variance_shares[:3]) == 3:
        first, second, third = (f"{share:.0%}" for share in shares)
        lines.append(f"The first three modes explain {first}, {second} and {third} of the variation.")
    return "\n".join(lines)


def assigned(shapes: Sequence[Shape], found: Assignment) -> str:
    shares = [f"{size} to cluster {label + 1}" for label, size in enumerate(np.bincount(found.labels)) if size]
    return f"{_shapes(len(found.labels))} assigned: {', '.join(shares)}. {_outliers(shapes, found)}"


def _outliers(shapes: Sequence[Shape], found: Assignment) -> str:
    named = [f"{shape.name} ({reason})" for shape, reason in zip(shapes, found.reasons, strict=True) if reason]
    if not named:
        return "None is an outlier."
    listed = ", ".join(named[:MAX_NAMED]) + (f" and {len(named) - MAX_NAMED} more" if named[MAX_NAMED:] else "")
    return f"{'1 is an outlier' if len(named) == 1 else f'{len(named)} are outliers'}: {listed}."


def compared(found: list[Comparison], design: Design, linked: float | None, unit: str) -> str:
    """Say whether the groups differ. `linked` is the p-value of the clusters against them, if there are several."""
    first, adjusted = found[0], f", adjusted for {', '.join(design.adjusted_for)}" if design.adjusted_for else ""
    who = f"{first.group} and {first.reference}" if first.group else f"the {len(design.names)} groups"
    verdict = "differ" if first.p_value < ALPHA else "show no clear difference"
    text = f"The shapes of {who} {verdict} (p = {first.p_value:.2g}{adjusted})."
    if not first.group:
        pairs = [each.title for each, p in zip(found[1:], _adjusted(found)[1:], strict=True) if p < ALPHA]
        listed = f": {', '.join(pairs)}" if 0 < len(pairs) <= MAX_NAMED else ""
        text += f" Pairs that differ: {len(pairs)} of {len(found) - 1}{listed}."
    elif first.significant.any():
        share, largest = first.areas[first.significant].sum(), _largest(first)
        text += (
            f" On {_percent(share)} of the surface the difference is significant, with {first.group} up to "
            f"{abs(largest):.2g} {unit} {'outside' if largest > 0 else 'inside'} {first.reference}."
        )
    elif first.p_value < ALPHA:
        text += " No single place stands out."
    if linked is not None:
        text += f" The clusters {'go' if linked < ALPHA else 'do not clearly go'} with the groups (p = {linked:.2g})."
    return text


def group_notes(shapes: Sequence[Shape], clusters: Clusters, design: Design) -> list[str]:
    if not (rows := np.flatnonzero(clusters.outliers & (design.groups != "")).tolist()):
        return []
    names = quoted(shapes[row].name for row in rows)
    return [f"The comparison includes the outliers {names}. Clear the group of any that is a faulty segmentation."]


def speck_notes(shapes: Sequence[Shape]) -> list[str]:
    if not (specked := [shape for shape in shapes if shape.specks[0]]):
        return []
    most = max(shape.specks[1] / (shape.volume + shape.specks[1]) for shape in specked)
    return [
        f"Stray specks were left out of {quoted(shape.name for shape in specked)}: {sum(e.specks[0] for e in specked)} "
        f"in all, and {_percent(most)} of the {_measure(shapes)} at worst."
    ]


def notes(shapes: Sequence[Shape], clusters: Clusters, options: FitOptions) -> list[str]:
    def named(rows: Any) -> str:
        return quoted(shapes[row].name for row in rows)

    found = [f"These are duplicates of one shape: {named(rows)}." for rows in clusters.duplicates]
    if (alone := np.flatnonzero(np.bincount(clusters.labels)[clusters.labels] == 1)).size:
        found.append(f"Alone in a cluster, and so scored under a map of itself: {named(alone)}.")
    if (doubtful := np.flatnonzero((clusters.margin < 0) & ~np.isin(np.arange(len(shapes)), alone))).size:
        found.append(f"Another cluster's map suits these better once they are left out: {named(doubtful)}.")
    frame = clusters.model.mixture.frame
    coarse = [max(shape.size / 2, 2 * shape.pixel) * frame.zoom(shape) < 1 for shape in shapes]
    if small := np.flatnonzero(coarse).tolist():
        found.append(
            f"The maps need voxels of {frame.step:.3g} mm to hold every shape, which is too coarse for {named(small)}. "
            "Remove position or size, or leave out the largest shapes."
        )
    if options.n_clusters is None and len(shapes) < 2 * MIN_MEMBERS:
        found.append(f"It takes {2 * MIN_MEMBERS} shapes to tell clusters apart. Give the number of clusters.")
    elif options.n_clusters is None and clusters.n_clusters == options.max_clusters:
        found.append(f"No more than {options.max_clusters} clusters were tried. Raise max_clusters to look for more.")
    elif clusters.evidence.get(clusters.n_clusters, np.inf) < MIN_SEPARATION:
        supported = choose_count(clusters.evidence)
        found.append(f"No clear gap parts some of these clusters. The evidence is for {supported}.")
    if clusters.smoothness_curve and clusters.smoothness < 1.01 * MIN_SMOOTHNESS * clusters.spacing[0] ** 4:
        found.append("The smoothness is the least that is tried, since each cluster's members are nearly identical.")
    return found


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.1 else f"{100 * share:.1f}%" if share >= 0.001 else "under 0.1%"


def _shapes(number: int) -> str:
    return "1 shape" if number == 1 else f"{number} shapes"
