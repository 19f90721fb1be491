"""Reading and writing: what the checks let through on real files, memory for many large raters, and speed.

python -m Testing.benchmarks.inputs [accuracy] [sparse] [memory] [speed] [commands]
"""

import itertools
import resource
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import vtk
from scipy import ndimage

from shapeodds import ShapeOddsError, files, inputs
from shapeodds.files.formats.nrrd import write_nrrd
from shapeodds.inputs.abstention import find_gaps
from shapeodds.result import Image, Result
from shapeodds.surfaces import isosurface

from .harness import DATA, lesions, organ, show

CAP = 1_000_000_000
CAPPED = f"""
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, ({CAP}, {CAP}))
from shapeodds import files
case = files.read_case(sys.argv[2:])
def peak():
    return next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM"))
reading = peak()
del case
files.consensus(sys.argv[2:], sys.argv[1])
print(reading, peak())
"""


def refused(read, items):
    count = 0
    for item in items:
        try:
            read(item)
        except ShapeOddsError:
            count += 1
    return f"{count} of {len(items)}"


def accuracy():
    nodules = [files.read_segmentations(files.list_images(case)) for case in sorted(DATA.glob("lidc/LIDC*"))]
    folders = [*DATA.glob("kidney/case*/*"), DATA / "kidney" / "uncropped", *DATA.glob("cells/B*")]
    show("LIDC cases refused", refused(inputs.assemble, nodules))
    show("Kidney and cell cases refused", refused(files.read_case, [*map(files.list_images, folders)]))
    for kind in ("labels", "images"):
        paths = files.list_images(DATA / "hippocampus" / kind)
        show(f"Hippocampus {kind} refused as masks", refused(files.read_segmentation, paths))
    photographs = [*DATA.glob("neurons/images/*"), *DATA.glob("tissue/patches/*")]
    show("Micrographs refused as masks", refused(files.read_segmentation, photographs))
    mixed = [[*first[:3], second[3]] for first, second in itertools.combinations(nodules, 2)]
    show("LIDC cases with one reader of another patient refused", refused(inputs.assemble, mixed))


def sparse():
    """Keep every few slices of real masks, and see whether that is noticed and what interpolation gives back."""
    sets = [
        ("LIDC", "lidc/L*/*.nrrd", 0, 2),
        ("KiTS", "kidney/case*/*/*", 2, 5),
        ("Hippocampi", "hippocampus/labels/*", 0, 3),
    ]
    for name, pattern, axis, step in sets:
        read = files.read_segmentations(sorted(DATA.glob(pattern)))
        masks = [(segment.mask, each.grid) for each in read for segment in each.segments]
        false = sum(find_gaps(mask) is not None for mask, _ in masks)
        show(f"{name}, whole masks taken for sparse", f"{false} of {len(masks)}")
        masks, pairs = [(mask, grid) for mask, grid in masks if mask.box.shape[axis] >= 3 * step], []
        for mask, grid in masks:
            voxels = mask.voxels.copy()
            np.moveaxis(voxels, axis, 0)[np.arange(mask.box.start[axis], mask.box.stop[axis]) % step > 0] = False
            if gaps := find_gaps(thinned := inputs.Mask.of(voxels, mask.box)):
                pairs.append((gaps.filled(thinned, grid), mask))
        volume, dice = np.mean(
            [(filled.count / mask.count, inputs.dice(filled, mask)) for filled, mask in pairs], axis=0
        )
        show(
            f"{name}, one slice in {step}",
            f"{len(pairs)} of {len(masks)} noticed; volume {volume:.3f}, Dice {dice:.3f}",
        )


def memory(folder):
    masks = organ((100, 90, 80), raters=30)
    box = inputs.Box.of(masks[0].shape).shifted((250, 200, 100))
    paths = [folder / f"rater{number}.nrrd" for number in range(len(masks))]
    for path, mask in zip(paths, masks, strict=True):
        write_nrrd(path, mask, box, inputs.Grid((600, 512, 512), np.diag([0.8, 0.8, 1.0, 1.0])[:, inputs.KJI]))
    output = subprocess.check_output([sys.executable, "-c", CAPPED, folder / "out", *paths])
    for stage, kilobytes in zip(("reading", "the whole run"), output.split(), strict=True):
        figure = f"{int(kilobytes) / 1000:.0f} MB at its peak, under a 1 GB cap"
        show(f"30 raters at 512x512x600, {stage}", figure)


def whole_body(raters=3, shape=(300, 512, 512), seed=0):
    """Return raters' label maps of 110 structures: six large organs, smaller ones, and 30 that are long and thin."""
    rng, maps, margin = np.random.default_rng(seed), np.zeros((raters, *shape), np.uint8), np.array([0, 110, 70])
    sizes = [*rng.uniform(90, 150, (6, 3)), *rng.uniform(40, 80, (24, 3)), *rng.uniform(20, 40, (50, 3))]
    sizes += [rng.permutation([rng.uniform(80, 200), *rng.uniform(10, 16, 2)]) for _ in range(30)]
    for label, size in enumerate(np.array(sizes, int), 1):
        where = inputs.Box.of(size).shifted(rng.integers(margin, shape - margin - size)).within(inputs.Box.of(shape))
        maps[:, *where][np.array(organ(tuple(size), raters, apart=0.7, fill=0.9, knots=5, seed=label)) > 0] = label
    return maps


def saved(values, path):
    sitk.WriteImage(sitk.GetImageFromArray(values), path, True)
    return path


def cpu_seconds(work, repeats):
    return min(timeit.repeat(work, timer=time.process_time, number=1, repeat=repeats))


def compare(case, ours, peer, theirs, repeats=2):
    show(case, f"{cpu_seconds(ours, repeats):.2f} s of CPU, {peer} {cpu_seconds(theirs, repeats):.2f} s")


def stencil_by_vtk(path):
    (reader := vtk.vtkSTLReader()).SetFileName(str(path))
    reader.Update()
    stencil = vtk.vtkPolyDataToImageStencil()
    stencil.SetInputData(reader.GetOutput())
    stencil.SetOutputWholeExtent(0, 359, 0, 329, 0, 259)
    stencil.Update()


def speed(folder):
    [large], [body] = organ((260, 330, 360), raters=1, fill=0.9), whole_body(raters=1)
    for case, path in {
        "an organ that fills 260x330x360, .nii.gz": saved(large, folder / "organ.nii.gz"),
        "the same, a TIFF stack": saved(large, folder / "organ.tif"),
        "110 structures in 300x512x512, .nii.gz": saved(body, folder / "body.nii.gz"),
        "the same, .seg.nrrd": files.write_segmentation(
            read := files.read_segmentation(folder / "body.nii.gz"), folder / "body.seg.nrrd"
        )[0],
    }.items():
        ours = partial(files.read_segmentation, path)
        compare(f"Read {case}", ours, "SimpleITK", partial(sitk.ReadImage, path))
    ours = partial(files.write_segmentation, read, folder / "out.nii.gz")
    compare("Write them as .nii.gz", ours, "SimpleITK", partial(saved, body, folder / "peer.nii.gz"))

    some = []
    for each in read.segments[::11]:
        values = ndimage.gaussian_filter(each.mask.on(box := each.mask.box.grown(8)) * np.float32(1), 2)
        some.append(Image(each.name, "probability", values, read.grid, box))

    def write_by_itk():
        for each in some:
            image = sitk.GetImageFromArray(inputs.reframe(each.values, each.box, read.grid.box))
            sitk.WriteImage(image, folder / f"{each.name}.nrrd", True, 1)

    def load_by_itk():
        for each in some:
            sitk.ReadImage(folder / "out" / f"{each.name}.nrrd")

    ours = partial(files.write_result, Result("consensus", "", some), folder / "out")
    compare("Write ten of their probability maps", ours, "SimpleITK", write_by_itk, 1)
    compare("Load those", partial(files.load_result, folder / "out"), "SimpleITK", load_by_itk, 1)

    grid, mesh = files.read_grid(folder / "organ.nii.gz"), folder / "organ.stl"
    surface = isosurface("", large, grid, 0.5)
    records = np.zeros(len(surface.faces), [("vectors", "<f4", (4, 3)), ("spare", "<u2")])
    records["vectors"][:, 1:] = surface.vertices[surface.faces] * [-1, -1, 1]
    mesh.write_bytes(bytes(80) + len(records).to_bytes(4, "little") + records.tobytes())
    ours = partial(files.read_segmentation, mesh, reference=grid)
    compare(f"Voxelise an STL mesh of {len(records):,} triangles", ours, "VTK", partial(stencil_by_vtk, mesh))


def commands(folder):
    """Time `shapeodds consensus` on large inputs, and the share of it that reads and writes files."""
    cases = {
        "110 structures in 300x512x512": whole_body,
        "300 lesions in 200x400x400": lambda: lesions(300, (200, 400, 400))[0],
    }
    for case, make in cases.items():
        paths = [saved(each.astype(np.uint8), folder / f"{number}.nii.gz") for number, each in enumerate(make())]
        start = resource.getrusage(resource.RUSAGE_CHILDREN)
        command = [sys.executable, "-m", "shapeodds", "consensus", *paths, "--out", folder / case]
        subprocess.run(command, check=True, capture_output=True)
        total = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(start[:2])
        reading = cpu_seconds(partial(files.read_case, paths), 1)
        writing = cpu_seconds(partial(files.write_result, files.load_result(folder / case), folder / "again"), 1)
        show(case, f"{total:.1f} s of CPU: {reading:.1f} to read, {writing:.1f} to write")


if __name__ == "__main__":
    for name in sys.argv[1:] or ["accuracy", "sparse", "memory", "speed", "commands"]:
        if name in ("accuracy", "sparse"):
            globals()[name]()
            continue
        with tempfile.TemporaryDirectory() as scratch:
            globals()[name](Path(scratch))
