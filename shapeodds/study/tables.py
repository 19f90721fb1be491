"""The tables of a study: what each holds, and what each column means. docs/metrics.md has the definitions."""

from ..tables import SIZE, Heading, Schema

METRICS = "dice surface_dice hd95 mean_distance"
DETECTION = "found missed extra f1"
JUDGED = f"dice hd95 volume volume_bias coverage excess {DETECTION} surface_dice mean_distance pairwise_dice"
TABLES = {
    "structures": (
        "Structures",
        "structure consensus_volume mean_volume threshold raters counted left_out empty fused smoothness",
    ),
    "objects": (
        "Objects, and who drew each",
        "structure object kept raters drawn_by not_drawn_by consensus_volume mean_volume min_volume max_volume "
        "attached chance R A S",
    ),
    "smoothness": ("Cross-validation of the smoothness", "structure smoothness nll over_lowest chosen"),
    "raters": (
        "Each rater against the consensus of the others",
        f"structure rater {JUDGED} others_volume rank nll relative_nll",
    ),
    "ranking": (
        "Raters over all structures",
        f"rater rank {METRICS} coverage excess {DETECTION} structures mean_rank undefined_distances",
    ),
    "pairs": ("Pairwise Dice", "structure rater other dice"),
    "agreement": (
        "Agreement between raters",
        "structure raters pairwise_dice absent_pairs conformity_index fleiss_kappa kappa_region_volume volume_cv "
        f"{METRICS} undefined_distances",
    ),
    "reference": (
        "Each rater against the reference rater",
        f"structure rater reference {METRICS} volume_bias coverage excess {DETECTION}",
    ),
    "places": ("Places of greatest disagreement", "structure rank kind R A S volume reach disagreement drawn_by"),
    "variability": ("Local SD of the raters' surfaces", "structure direction sd_mean sd_p95 surface_share"),
    "offsets": ("Each rater's offset from the consensus", "structure rater direction offset"),
    "volume-agreement": ("Volume against agreement", "structure at_least agreement volume relative_volume"),
    "methods": ("Methods on held-out raters", "structure method nll relative_nll brier dice"),
    "methods-by-rater": (
        "Methods on each held-out rater",
        "structure method rater nll relative_nll brier dice setting",
    ),
    "staple": ("STAPLE's estimates of each rater", "structure rater sensitivity specificity"),
    "scores": (
        "New segmentations beside the held-out raters",
        f"structure segmentation role verdict {JUDGED} nll held_out_nll ratio brier calibration_error",
    ),
    "reliability": ("Reliability", "structure segmentation bin_low bin_high votes predicted observed"),
    "departures": ("Where the new segmentations depart", "structure segmentation rank kind R A S volume reach nll"),
}

COLUMNS = {
    "structure": Heading("Structure", "The structure"),
    "rater": Heading("Rater", "The rater"),
    "other": Heading("Other rater", "The other rater of the pair"),
    "reference": Heading("Reference", "The reference rater"),
    "segmentation": Heading("Segmentation", "The segmentation that was scored"),
    "role": Heading("Role", "Whether it is new or one of the raters'"),
    "method": Heading("Method", "The way of fusing the masks"),
    "fused": Heading("Has consensus", "Whether the structure has a map and a consensus"),
    "raters": Heading("Raters", "How many raters counted"),
    "counted": Heading("Counted", "The raters who counted"),
    "left_out": Heading("Left out by", "The raters who have no such structure. They do not count"),
    "empty": Heading("Empty in", "The raters who drew it empty. They count, as having missed it"),
    "structures": Heading("Structures", "How many structures the rater was judged on"),
    "smoothness": Heading("Smoothness", "Lambda, the weight of the smoothness prior", "mm4"),
    "chosen": Heading("Chosen", "Whether this smoothness was used. Its score may be interpolated"),
    "setting": Heading(
        "Setting", "What was tuned on the other raters: lambda (mm4), Gaussian width (mm) or slope (1/mm)"
    ),
    "rank": Heading("Rank", "1 is the rater with the highest pairwise Dice, or the greatest place"),
    "mean_rank": Heading("Mean rank", "The mean of the rater's ranks, each scaled from 0 (first) to 1 (last)"),
    "nll": Heading("NLL", "Negative log-likelihood. Lower is more likely", "nats"),
    "relative_nll": Heading("Relative NLL", "Negative log-likelihood over the raters' mean voxel count", "nats/voxel"),
    "held_out_nll": Heading("Held-out NLL", "Negative log-likelihood under a map that lacks one rater", "nats"),
    "ratio": Heading("NLL ratio", "The held-out negative log-likelihood over the raters' mean"),
    "verdict": Heading(
        "Verdict",
        "Whether its pairwise Dice is at least the lowest rater's, and it misses and adds no more objects than a rater",
    ),
    "brier": Heading("Brier score", "Summed squared error of the probabilities over the raters' mean voxel count"),
    "dice": Heading("Dice", "Dice overlap"),
    "pairwise_dice": Heading(
        "Pairwise Dice", "The mean Dice overlap of pairs of raters, or of this mask with each other rater"
    ),
    "surface_dice": Heading("Surface Dice", "The share of both surfaces that lies within the tolerance of the other"),
    "hd95": Heading("HD95", "The larger of the two 95th percentiles of surface distance", "mm"),
    "mean_distance": Heading("Mean distance", "The mean distance of both surfaces from the other", "mm"),
    "undefined_distances": Heading(
        "Undefined distances",
        "How many comparisons had an empty or partly unknown mask, and so are not in the mean distances",
    ),
    "coverage": Heading("Coverage", "The share of what it is compared with that it covers"),
    "excess": Heading("Excess", "What it has outside what it is compared with, as a share of that"),
    "added_path_length": Heading("Added path length", "How much contour has to be drawn to correct it", "mm"),
    "found": Heading("Found", "How many it drew of the objects that at least half of the raters drew"),
    "missed": Heading("Missed", "How many of those objects it did not draw"),
    "extra": Heading("Extra", "How many other objects it drew"),
    "f1": Heading("F1", "Twice the objects found, over that plus the missed and the extra ones"),
    "pairwise_f1": Heading("Pairwise F1", "The mean F1 against the objects of each rater in turn"),
    "volume": Heading("Volume", "Its volume", SIZE),
    "mean_volume": Heading("Mean volume", "The raters' mean volume", SIZE),
    "consensus_volume": Heading("Consensus volume", "The volume of the consensus", SIZE),
    "others_volume": Heading("Others' volume", "The volume of the consensus of the other raters", SIZE),
    "volume_bias": Heading("Volume bias", "How much larger it is than what it is compared with", "%"),
    "volume_cv": Heading("Volume CV", "The sample standard deviation of the raters' volumes over their mean", "%"),
    "conformity_index": Heading("Conformity index", "All pairwise intersections over all pairwise unions"),
    "fleiss_kappa": Heading(
        "Fleiss' kappa", "Fleiss' kappa over the voxels that anyone drew, and as many that nobody did"
    ),
    "kappa_region_volume": Heading("Volume of kappa region", "The volume of those voxels", SIZE),
    "not_drawn_by": Heading("Not drawn by", "The raters who did not"),
    "object": Heading("Object", "Its number within the structure, by falling volume"),
    "kept": Heading("Kept", "Whether the consensus has it, to at least half of its mean volume"),
    "attached": Heading("Attached", "Whether it was only ever drawn as part of another object"),
    "chance": Heading("Chance", "The chance that one more rater draws it"),
    "min_volume": Heading("Smallest volume", "The least that any of its raters drew", SIZE),
    "max_volume": Heading("Largest volume", "The most that any of its raters drew", SIZE),
    "threshold": Heading(
        "Threshold", "The probability at which the consensus was cut. Undefined if it has the raters' mean volume"
    ),
    "over_lowest": Heading(
        "Ratio to lowest", "The held-out negative log-likelihood over that at the chosen smoothness"
    ),
    "absent_pairs": Heading("Pairs absent", "How many pairs of raters agree that it is absent. They have no Dice"),
    "sensitivity": Heading("Sensitivity", "STAPLE's estimate of the share of the structure that the rater drew"),
    "specificity": Heading(
        "Specificity", "STAPLE's estimate of the share of the working box's background that the rater left"
    ),
    "bin_low": Heading("From", "The lower end of the bin of probabilities"),
    "bin_high": Heading("To", "Its upper end"),
    "votes": Heading("Votes", "The voxels in the bin, times the raters"),
    "predicted": Heading("Predicted", "Their mean probability"),
    "observed": Heading("Observed", "The share of the votes that are for the structure"),
    "calibration_error": Heading("Calibration error", "The mean gap between predicted and observed, over the votes"),
    "direction": Heading("Direction", "The direction of the patient that this part of the consensus faces most"),
    "sd_mean": Heading("Mean local SD", "The standard deviation of the raters' surfaces, averaged over the area", "mm"),
    "sd_p95": Heading("95th percentile of local SD", "It is no greater on 95% of the area", "mm"),
    "surface_share": Heading("Share of surface", "How much of the consensus surface was measured for this row", "%"),
    "offset": Heading("Offset", "How far outside the consensus the rater's surface lies, on average", "mm"),
    "at_least": Heading("Drawn by at least", "The number of raters: 1 is the union, and all the intersection"),
    "agreement": Heading("Agreement", "That number as a share of the raters", "%"),
    "relative_volume": Heading("Relative volume", "That volume as a share of the raters' mean", "%"),
    "kind": Heading("Kind", "What is at this place"),
    "R": Heading("R", "Position, towards the right", "mm"),
    "A": Heading("A", "Position, towards the front", "mm"),
    "S": Heading("S", "Position, towards the head", "mm"),
    "reach": Heading("Reach", "How far from the consensus outline it reaches", "mm"),
    "disagreement": Heading(
        "Disagreement", "The volume by which the average rater differs here, weighted by distance from the outline"
    ),
    "drawn_by": Heading("Drawn by", "The raters who drew it"),
}
SCHEMA = Schema(TABLES, COLUMNS)
