"""Figures 6 and 7 of Elhabian et al. Figure 7 needs SHAPEODDS_ATRIA, a folder of left-atrium segmentations."""

import os

import numpy as np
from sklearn.metrics import adjusted_rand_score

from shapeodds import clustering, files
from shapeodds.reports.gallery import gallery_png, gallery_rows
from shapeodds.samples import supershapes

from ..harness import show


def reproduce(out, atria=None):
    result = clustering.analyse(supershapes.segmentations())
    (out / "figure-6.png").write_bytes(gallery_png(gallery_rows(result)))
    shapes = result.table("shapes")
    index = adjusted_rand_score([name[0] for name in shapes["shape"]], shapes["cluster"])
    show(
        "Figure 6: 90 supershapes", f"{result.facts['n_clusters']} clusters, adjusted Rand index {index:.2f}", "3, 1.00"
    )

    if not (atria := atria or os.environ.get("SHAPEODDS_ATRIA")):
        show("Figure 7: 62 left atria", "skipped: set SHAPEODDS_ATRIA to their folder")
        return
    paths = files.list_images(atria)[:62]
    for align in ("translation", "similarity"):
        result = files.cluster(paths, n_clusters=4, align=align)
        (out / f"figure-7-{align}.png").write_bytes(gallery_png(gallery_rows(result)))
        clusters, separation = result.table("clusters"), result.table("evidence")["separation"]
        volumes = ", ".join(f"{volume / 1000:.0f}" for volume in clusters["volume"])
        show(f"Figure 7: {len(paths)} left atria, {align}", f"sizes {clusters['size']}, {volumes} mL")
        show(
            "  separation of 4 clusters, and the best of any count",
            f"{separation[3]:.1f}, {np.nanmax(separation):.1f}",
            "11 if distinct",
        )
