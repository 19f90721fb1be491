"""What the scene costs beside the same masks as arrays, and whether repeated runs leak.

python -m Testing.benchmarks.scene [speed] [memory] [--cpu]
"""

import gc
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

from shapeodds import scene
from shapeodds.inputs import Grid, Mask, Segment, Segmentation, Volume
from Testing.benchmarks.harness import fuse, organ, show

CLOCK = time.process_time if "--cpu" in sys.argv else time.perf_counter


def as_nodes(masks, *, label_maps=False):
    """Return a scene, and a node for each mask that stores the whole scan, as a loaded file does."""
    mrml_scene, grid = scene.new_scene(), Grid(masks[0].shape, np.eye(4)[:, [2, 1, 0, 3]])
    if label_maps:
        nodes = [scene.add_volume(mrml_scene, Volume("rater", grid, mask)) for mask in masks]
    else:
        raters = [Segmentation("rater", grid, [Segment("organ", Mask.of(mask))]) for mask in masks]
        nodes = [scene.add_segmentation(mrml_scene, rater) for rater in raters]
    return mrml_scene, nodes


def in_scan(masks, shape=(270, 512, 512)):
    return [
        np.pad(mask, [(60, whole - 60 - own) for own, whole in zip(mask.shape, shape, strict=True)]) for mask in masks
    ]


def from_nodes(nodes, smoothness):
    """Return the output, shown as a panel shows it."""
    output = scene.consensus(nodes, smoothness=smoothness)
    scene.show(output)
    return output


def timed(work):
    start = CLOCK()
    returned = work()
    return CLOCK() - start, returned


def speed():
    large = organ()
    cases = {
        "188x143x149": (large, False),
        "188x143x149, label maps": (large, True),
        "100x80x80 organ in 512x512x270": (in_scan(organ((100, 80, 80))), False),
        "4000x4000, one slice": ([mask[None] for mask in organ((4000, 4000), apart=8)], False),
    }
    for name, (masks, label_maps) in cases.items():
        _mrml_scene, nodes = as_nodes(masks, label_maps=label_maps)
        for smoothness in (10.0, None) if len(masks[0]) > 1 else (None,):
            arrays, through_nodes = [], []
            for _ in range(3):  # In turn, so that both meet the same machine.
                arrays.append(timed(partial(fuse, masks, None, smoothness))[0])
                took, output = timed(partial(from_nodes, nodes, smoothness))
                through_nodes.append(took)
                output.remove()
            figure = (
                f"{min(through_nodes):.2f} s against {min(arrays):.2f} s: {min(through_nodes) / min(arrays) - 1:+.0%}"
            )
            show(f"{name}, {'given' if smoothness else 'automatic'} smoothness", figure)

    _mrml_scene, nodes = as_nodes(large)
    output = scene.consensus(nodes, smoothness=10.0)
    show("188x143x149: is it edited?", f"{timed(lambda: output.edited)[0]:.3f} s")
    for surface in (False, True):
        label = "with a 3D surface" if surface else "slices only"
        show(f"188x143x149: show, {label}", f"{timed(partial(scene.show, output, surface=surface))[0]:.3f} s")
        took = min(timed(partial(scene.set_threshold, output, "organ", level))[0] for level in (0.3, 0.6))
        show(f"188x143x149: new threshold, {label}", f"{took:.3f} s")


def resident_megabytes():
    """Linux only."""
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6


def memory():
    mrml_scene, nodes = as_nodes(organ((90, 80, 80)))
    output, sizes, counts = None, [], []
    for _ in range(30):
        output = scene.consensus(nodes, smoothness=10.0, log_odds=True, replace=output)
        scene.show(output)
        scene.set_threshold(output, "organ", 0.4)
        sizes.append(resident_megabytes())
        counts.append(mrml_scene.GetNumberOfNodes())
    growth = (min(sizes[-5:]) - min(sizes[5:10])) / 20
    one_map = output.result.images[0].values.nbytes / 1e6
    show("Run, show, cut and replace: growth in memory", f"{growth:.2f} MB a run (one map is {one_map:.1f} MB)")
    show("Run, show, cut and replace: growth in nodes", f"{counts[-1] - counts[0]} in 30 runs")


if __name__ == "__main__":
    chosen = [part for part in (speed, memory) if part.__name__ in sys.argv]
    for part in chosen or (speed, memory):
        part()
