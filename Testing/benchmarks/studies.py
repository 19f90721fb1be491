"""The CPU time of studies at ten times the usual size: `python -m Testing.benchmarks.studies [nodules] [body] ...`."""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from shapeodds import files, reports
from Testing.tests.dicom.made import Scan

from .harness import DATA, lesions, organ, show

EVERYTHING = {"compare_raters": True, "variability": True, "uncertainty": True, "contours": ["union", "2"]}


def timed(title, work):
    start = time.process_time()
    result = work()
    show(title, f"{time.process_time() - start:.1f} s of CPU")
    return result


def study(title, root, single=True):
    """Time each job on the cases in root/in, and on the predictions in root/model."""
    if single:
        raters = files.list_images(min((root / "in").iterdir()))
        timed(f"{title}: one case", lambda: files.consensus(raters))
        result = timed(f"{title}: one case with every table", lambda: files.consensus(raters, **EVERYTHING))
        timed(f"{title}: score", lambda: files.score(result, min((root / "model").iterdir())))
    result = timed(f"{title}: cohort", lambda: files.cohort(root / "in", root / "cohort", jobs=1))
    timed(f"{title}: its report", lambda: reports.write_report(result, root / "cohort-report"))
    result = timed(f"{title}: validate", lambda: files.validate(root / "cohort", root / "model", root / "out", jobs=1))
    timed(f"{title}: its report", lambda: reports.write_report(result, root / "validation-report"))


def save(root, case, maps):
    """Write the label maps of three raters and a model."""
    paths = [*(root / "in" / case / name for name in ("anna", "ben", "carla")), root / "model" / case]
    for path, labels in zip(paths, maps, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        image = sitk.GetImageFromArray(labels.astype(np.uint8))
        image.SetSpacing((1.5, 1.5, 1.5))
        sitk.WriteImage(image, f"{path}.nii.gz")


def nodules(root, cases=500):
    folders = sorted((DATA / "lidc").glob("LIDC*"))
    (root / "model").mkdir()
    for number in range(cases):
        paths = files.list_images(folders[number % len(folders)])
        shutil.copy(paths.pop(number // len(folders) % 4), root / "model" / f"case{number}.seg.nrrd")
        (folder := root / "in" / f"case{number}").mkdir(parents=True)
        for rater, path in zip(("anna", "ben", "carla"), paths, strict=True):
            shutil.copy(path, folder / f"{rater}.seg.nrrd")
    study(f"{cases} nodules", root, single=False)


def body(root, cases=2):
    for case in range(cases):
        maps, rng = np.zeros((4, 330, 200, 250), np.uint8), np.random.default_rng(case)
        for label, cell in enumerate(list(np.ndindex(6, 4, 5))[:110], 1):
            shape = rng.integers(20, 50, 3)
            where = (
                slice(start, start + length)
                for start, length in zip(np.multiply(cell, (55, 50, 50)), shape, strict=True)
            )
            maps[:, *where] = label * np.array(organ(tuple(shape), 4, 0.8, 0.8, 5, 1000 * case + label))
        save(root, f"case{case}", maps)
    study(f"110 structures, {cases} cases", root)


def metastases(root, cases=2):
    for case in range(cases):
        save(root, f"case{case}", lesions(raters=4, seed=case)[0])
    study(f"300 lesions, {cases} cases", root)


def dicom(root, cases=5):
    """Each patient has a CT series of 120 slices, and three structure sets of eight organs."""
    rng, angles = np.random.default_rng(0), np.linspace(0, 2 * np.pi, 80, endpoint=False)

    def contours(centre, radius):
        for k in range(120):
            if (share := 1 - ((k - centre[0]) * 2.5 / radius) ** 2) > 0:
                wobble = radius * share**0.5 * (1 + 0.04 * np.sin(5 * angles + rng.uniform(0, 7)))
                yield k, centre[1:] + wobble[:, None] * np.column_stack([np.sin(angles), np.cos(angles)])

    for case in range(cases):
        scan = Scan(shape=(120, 512, 512), spacing=(2.5, 0.9765625, 0.9765625), patient=f"P{case}")
        scan.write(root / "in" / f"P{case}" / "ct")
        organs = list(zip(rng.uniform((40, 150, 150), (80, 360, 360), (8, 3)), rng.uniform(10, 60, 8), strict=True))
        for rater in ("anna", "ben", "carla"):
            rois = {f"organ {n}": list(contours(at, size + rng.normal())) for n, (at, size) in enumerate(organs)}
            scan.rtstruct(root / "in" / f"P{case}" / f"{rater}.dcm", rois)
    result = timed(f"DICOM, {cases} patients: cohort", lambda: files.cohort(root / "in", root / "cohort", jobs=1))
    timed(f"DICOM, {cases} patients: its report", lambda: reports.write_report(result, root / "cohort-report"))


if __name__ == "__main__":
    parts = {each.__name__: each for each in (nodules, body, metastases, dicom)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))
