"""DICOM: volumes against the polygons', what other programs read from a written structure set, and speed.

python -m Testing.benchmarks.dicom [PYTHON]

PYTHON is an interpreter that has rt-utils, by default this one. Plastimatch is used if it is installed.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import highdicom
import numpy as np
import pydicom
import SimpleITK as sitk

from shapeodds import files
from shapeodds.files.dicom.cohort import read_export
from shapeodds.inputs import Mask, Segment, Segmentation
from Testing.tests.dicom.made import Scan, cylinder

from .harness import DATA, show, smooth_noise
from .inputs import compare, cpu_seconds

OURS = """
import sys
from shapeodds import files
files.read_segmentations(sys.argv[2:], reference=files.read_grid(sys.argv[1]))
"""
THEIRS = """
import sys
from rt_utils import RTStructBuilder
sets = (RTStructBuilder.create_from(sys.argv[1], path) for path in sys.argv[2:])
for each in sets:
    for name in each.get_roi_names():
        each.get_roi_mask_by_name(name)
"""
READ_BACK = """
import sys, numpy
from rt_utils import RTStructBuilder
numpy.save(sys.argv[3], RTStructBuilder.create_from(*sys.argv[1:3]).get_roi_mask_by_name("a").transpose(2, 0, 1))
"""


def volumes():
    for path in sorted(DATA.glob("rtstruct/*/*RS*.dcm")):
        read, area = files.read_segmentation(path), 0
        for contour in pydicom.dcmread(path).ROIContourSequence[0].ContourSequence:
            x, y, _ = np.array(contour.ContourData, float).reshape(-1, 3).T
            area += abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2
        ratio = read.segments[0].mask.count * read.grid.voxel_volume / (area * read.grid.spacing[0])
        show(f"Volume of {path.parent.name}/{path.name}", f"{ratio - 1:+.2%} of the polygons'")


def other_readers(folder, python):
    """The mask has holes, islands in them and single voxels."""
    series, rng = (
        Scan(shape=(12, 128, 128), spacing=(2.5, 0.9765625, 0.9765625)).write(folder / "ct"),
        np.random.default_rng(0),
    )
    mask = smooth_noise((12, 128, 128), 14, rng) + 0.3 * rng.standard_normal((12, 128, 128)) > -0.2
    written = Segmentation("consensus", files.read_grid(series), [Segment("a", Mask.of(mask))])
    (path,) = files.write_segmentation(written, folder / "consensus.dcm", format="rtstruct", like=series)
    subprocess.run([python, "-c", READ_BACK, series, path, folder / "read.npy"], check=True)
    found = {"rt-utils": np.load(folder / "read.npy")}
    if shutil.which("plastimatch"):
        command = [
            "plastimatch",
            "convert",
            "--input",
            path,
            "--referenced-ct",
            series,
            "--output-prefix",
            folder / "p",
        ]
        subprocess.run(command, check=True, capture_output=True)
        found["Plastimatch"] = sitk.GetArrayFromImage(sitk.ReadImage(folder / "p/a.mha")) > 0
    for name, read in found.items():
        show(f"A written RTSTRUCT, read by {name}", f"{np.sum(read != mask)} of {mask.sum():,} voxels differ")


def planning_case(folder):
    """Write 300 slices of 512 x 512, and five sets of a body, four large organs and 25 smaller ones."""
    scan, rng = Scan(shape=(300, 512, 512), spacing=(1.5, 0.9765625, 0.9765625)), np.random.default_rng(0)
    radii = np.array([(150, 120, 190), *rng.uniform(45, 75, (4, 3)), *rng.uniform(6, 35, (25, 3))])
    centres = np.array([(149.5, 256, 256), *rng.uniform((80, 200, 150), (220, 310, 360), (29, 3))])

    def contours(radius, centre, body):
        for k in range(300):
            if (share := 1 if body else 1 - ((k - centre[0]) / radius[0]) ** 2) > 0:
                # Planning systems put a point about every two voxels.
                angles = np.linspace(0, 2 * np.pi, max(8, int(np.pi * radius[1:].mean() * share**0.5)), endpoint=False)
                wobble = share**0.5 * (1 + 0.04 * np.sin(5 * angles + rng.uniform(0, 7)))
                yield k, centre[1:] + radius[1:] * wobble[:, None] * np.column_stack([np.sin(angles), np.cos(angles)])

    def rois():
        return {f"ROI {n}": list(contours(*each, n == 0)) for n, each in enumerate(zip(radii, centres, strict=True))}

    return [scan.write(folder / "ct"), *(scan.rtstruct(folder / f"{n}.dcm", rois()) for n in range(5))]


def cost(python, script, arguments):
    """Return the CPU seconds and the peak megabytes of a whole process."""
    process = subprocess.Popen([python, "-c", script, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def speed(folder, python):
    paths = planning_case(folder)
    (ours, memory), (theirs, their_memory) = cost(sys.executable, OURS, paths), cost(python, THEIRS, paths)
    case = f"300 slices, 5 sets of 30 ROIs ({paths[1].stat().st_size / 1e6:.0f} MB each)"
    show(case, f"{ours:.1f} s of CPU, rt-utils {theirs:.1f} s: {theirs / ours:.1f}x")
    show(case, f"{memory:.0f} MB, rt-utils {their_memory:.0f} MB")

    read, grid = files.read_segmentation(paths[1]), files.read_grid(paths[0])
    for kind in ("rtstruct", "seg"):
        write = partial(files.write_segmentation, read, folder / f"{kind}.dcm", format=kind, like=paths[0])
        show(f"Write 30 ROIs as {kind.upper()}", f"{cpu_seconds(write, 1):.1f} s of CPU")
    ours = partial(files.read_segmentation, folder / "seg.dcm", reference=grid)
    compare("Read that SEG", ours, "highdicom", partial(read_by_highdicom, folder / "seg.dcm"), 1)


def read_by_highdicom(path):
    seg = highdicom.seg.segread(path)
    for number in seg.segment_numbers:
        seg.get_volume(segment_numbers=[number])


def export(folder, python):
    """Sort 40 patients' files into cases and observers."""
    for number in range(40):
        (scan := Scan(shape=(120, 64, 64), patient=f"P{number}")).write(folder / f"p{number}/ct")
        for radius, name in enumerate(("ann", "bo", "cy"), 8):
            scan.rtstruct(folder / f"p{number}/{name}.dcm", {"GTV": cylinder(radius, (32, 32), range(30, 90))})
    paths = sorted(folder.rglob("*.dcm"))

    def headers_by_pydicom():
        return [pydicom.dcmread(path, stop_before_pixels=True).SeriesInstanceUID for path in paths]

    ours = partial(read_export, folder, paths, None, lambda *_: None)
    compare(f"Sort an export of {len(paths):,} files", ours, "pydicom's headers alone", headers_by_pydicom, 1)


if __name__ == "__main__":
    volumes()
    for measure in (other_readers, speed, export):
        with tempfile.TemporaryDirectory() as scratch:
            measure(Path(scratch), sys.argv[1] if sys.argv[1:] else sys.executable)
