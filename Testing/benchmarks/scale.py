"""Clustering and atlases at ten times the usual size, as CPU time and peak memory from the command line.

    python -m Testing.benchmarks.scale WORK [JOB...]

WORK keeps the generated inputs. No constant was chosen on them.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage, spatial

from .harness import DATA, organ, smooth_noise

HIPPOCAMPI = DATA / "hippocampus"


def save(values, path, spacing=(1, 1, 1)):
    image = sitk.GetImageFromArray(values)
    image.SetSpacing(spacing)
    path.parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(image, path, True, 1)


def read(path):
    return sitk.GetArrayFromImage(sitk.ReadImage(path))


def deformed(values, voxels, rng):
    """Return an array under a smooth random displacement of about so many voxels. Any leading axis is of channels."""
    shape = values.shape[-3:]
    places = np.indices(shape, np.float32) + [voxels * smooth_noise(shape, 5, rng) for _ in range(3)]
    return values[..., *np.rint(places).astype(int).clip(0, np.reshape(shape, (3, 1, 1, 1)) - 1)]


def scanned(labels, rng):
    """Return a noisy image in which each label has a grey of its own."""
    greys = np.r_[0, np.random.default_rng(0).uniform(200, 1000, 255)].astype(np.float32)
    return (ndimage.uniform_filter(greys[labels], 2) + 40 * rng.standard_normal(labels.shape, "f4")).astype(np.int16)


def parcellation(shape, count):
    """Return an ellipsoid that is divided into regions."""
    places = np.moveaxis(np.indices(shape, np.float32), 0, -1) / shape - 0.5
    inside, labels = np.linalg.norm(places, axis=-1) < 0.4, np.zeros(shape, np.uint8)
    seeds = np.random.default_rng(0).choice(places[inside], count, replace=False)
    labels[inside] = spatial.KDTree(seeds).query(places[inside])[1] + 1
    return labels


def hippocampi(folder, rng):
    """Ten deformed copies of each hippocampus, in five groups."""
    rows = ["subject,group,age"]
    for path in sorted((HIPPOCAMPI / "labels").iterdir()):
        labels = np.pad(read(path).astype(np.uint8), 2)
        for _ in range(10):
            save(deformed(labels, 0.8, rng), folder / "labels" / f"s{len(rows)}.nii.gz")
            rows.append(f"s{len(rows)},{'abcde'[rng.integers(5)]},{rng.integers(20, 80)}")
    (folder / "subjects.csv").write_text("\n".join(rows))


def atlases(folder, rng):
    """Ten deformed and noisy copies of 200 hippocampi with their images, and the other 60 as new scans."""
    for number, path in enumerate(sorted((HIPPOCAMPI / "images").iterdir())):
        pair = np.array([read(path), read(HIPPOCAMPI / "labels" / path.name)], np.float32)
        for copy in range(10 * (number < 200)):
            image, labels = deformed(pair, 1.5, rng)
            noise = 0.2 * image.std() * rng.standard_normal(image.shape, "f4")
            save(image + noise, folder / "images" / f"s{number}-{copy}.nrrd")
            save(labels.astype(np.uint8), folder / "labels" / f"s{number}-{copy}.nrrd")
        if number >= 200:
            save(pair[0], folder / "new" / path.name)


def organs(folder, rng):
    """Four kinds of lumpy organ in 188 x 143 x 149, each varied by about 4 voxels."""
    for kind in range(4):
        for number, mask in enumerate(organ(raters=15, apart=4, fill=0.6, knots=6, seed=kind)):
            save(np.roll(mask, rng.integers(-10, 11, 3), (0, 1, 2)), folder / f"s{kind}-{number}.nii.gz")


def brains(folder, rng):
    """Thirteen scans of 96 x 128 x 112 with 110 structures. The first is a new scan."""
    regions = parcellation((96, 128, 112), 110)
    for case in range(13):
        labels = deformed(regions, 2, rng)
        save(scanned(labels, rng), folder / ("images" if case else "new") / f"s{case}.nii.gz")
        save(labels, folder / ("labels" if case else "truth") / f"s{case}.nii.gz")


def bodies(folder, rng):
    """Six scans of 200 x 512 x 512, in which one region of 60 is labelled. The first is a new scan."""
    regions = parcellation((100, 128, 128), 60)
    for case in range(6):
        labels = deformed(regions, 1.5, rng).repeat(2, 0).repeat(4, 1).repeat(4, 2)
        one, spacing = (labels == regions[50, 50, 50]).astype(np.uint8), (0.8, 0.8, 1.6)
        save(scanned(labels, rng), folder / ("images" if case else "new") / f"s{case}.nii.gz", spacing)
        save(one, folder / ("labels" if case else "truth") / f"s{case}.nii.gz", spacing)


TWELVE = " ".join(f"--structure {label}" for label in range(1, 13))
JOBS = {
    "cluster-260": (None, "cluster {real}/labels"),
    "cluster-2600": (hippocampi, "cluster {made}/labels --subjects {made}/subjects.csv --group group --covariate age"),
    "assign-2600": (hippocampi, "assign {work}/cluster-260 {made}/labels"),
    "cluster-large": (organs, "cluster {made}"),
    "cluster-12-structures": (brains, f"cluster {{made}}/labels {TWELVE}"),
    "cluster-110-structures": (brains, "cluster {made}/labels"),
    "segment-2000-atlases": (atlases, "segment {made}/new {made}/images {made}/labels -j 1"),
    "segment-110-structures": (brains, "segment {made}/new {made}/images {made}/labels -j 1"),
    "segment-body": (bodies, "segment {made}/new {made}/images {made}/labels -j 1"),
    "atlas-size-110-structures": (brains, "atlas-size {made}/images {made}/labels -k 3"),
    "atlas-size-260": (None, "atlas-size {real}/images {real}/labels --merge"),
    "atlas-size-260-again": (None, "atlas-size {real}/images {real}/labels --merge -k 5"),
}


def run(name, work):
    generate, command = JOBS[name]
    made = generate and work / generate.__name__
    if made and not made.exists():
        # In a process of its own, since a child's peak memory starts at its parent's size.
        if not os.fork():
            generate(made, np.random.default_rng(0))
            os._exit(0)
        os.wait()
    for registration in [] if name.endswith("again") else work.glob("*/registration-*.npz"):
        registration.unlink()
    words = [word.format(real=HIPPOCAMPI, made=made, work=work) for word in command.split()]
    child = subprocess.Popen([sys.executable, "-m", "shapeodds", *words, "--out", work / name], stdout=sys.stderr)
    _, status, usage = os.wait4(child.pid, 0)
    peak = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    print(f"{name:<28} {usage.ru_utime + usage.ru_stime:6.1f} s {peak:6.0f} MB{' FAILED' * bool(status)}", flush=True)


if __name__ == "__main__":
    for each in sys.argv[2:] or JOBS:
        run(each, Path(sys.argv[1]).absolute())
