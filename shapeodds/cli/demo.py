"""The demo: the sample nodules, fused in an embedded MRML scene if there is one, with a picture and a summary."""

import shlex
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from .. import files, reports, scene
from ..progress import Progress, parts
from ..reports.outlines import picture
from ..reports.sections import sections
from ..result import Result, Table
from ..samples import lidc
from ..tables import Heading, Row, Schema
from . import terminal

PICTURE, SCENE, STRUCTURE, VALIDATION = "outlines.png", "nodules.mrb", "nodule", "validation"
OVERVIEW = Schema(
    {"nodules": ("The sample nodules", "nodule readers consensus dice smoothness")},
    {
        "nodule": Heading("Nodule", "The case's name in LIDC-IDRI."),
        "readers": Heading("Readers", "The smallest and the largest volume that a reader drew.", "mm3"),
        "consensus": Heading("Consensus", "The volume of the consensus.", "mm3"),
        "dice": Heading("Dice", "The mean Dice coefficient of two readers."),
        "smoothness": Heading("Smoothness", "Lambda, as cross-validation chose it.", "mm4"),
    },
)


def run(out: Path) -> None:
    """Analyse the samples, write everything into `out`, and say what is there."""
    files.check_destination(out, "demo")
    nodules = lidc.nodules()
    terminal.echo(f"ShapeOdds demo: {len(nodules)} lung nodules, each outlined by four radiologists", bold=True)
    with terminal.progress_bar() as progress:
        starting, *fusing, validating, ending = parts(progress, [1] * (len(nodules) + 3))
        starting(0, "Starting the scene")
        mrml_scene, results = scene.new_scene() if _has_mrml() else None, {}
        for (name, paths), step in zip(nodules.items(), fusing, strict=True):
            results[name] = _fuse(name, paths, mrml_scene, step)
            files.write_result(results[name], out / name)
        validated = _validate(nodules, out / VALIDATION, validating)
        table = OVERVIEW.table("nodules", (_overview(name, result) for name, result in results.items()))
        overview = Result("demo", f"The consensus of {len(results)} lung nodules.", tables=[table], notes=[lidc.CREDIT])
        files.write_result(overview, out, extras=partial(_illustrate, results, mrml_scene, ending))
    _print_summary(table, validated, out)


def _fuse(name: str, paths: list[Path], mrml_scene: Any, progress: Progress) -> Result:
    """Return a nodule's result. Given a scene, its readers and its consensus are left in a folder of that."""
    if mrml_scene is None:
        return files.consensus(paths, compare_raters=True, progress=progress)
    folder = scene.add_folder(mrml_scene, name)
    readers = [scene.load_segmentation(mrml_scene, path, folder=folder) for path in paths]
    result = scene.consensus(readers, compare_raters=True, progress=progress).result
    return replace(result, inputs={reader.GetName(): str(path) for reader, path in zip(readers, paths, strict=True)})


def _validate(nodules: dict[str, list[Path]], folder: Path, progress: Progress) -> Result:
    """Let the fourth reader of each nodule stand in for a model, and validate that against the other three."""
    studying, validating = parts(progress, [3, 1])
    model = folder / "fourth-reader"
    model.mkdir(parents=True, exist_ok=True)
    for name, paths in nodules.items():
        shutil.copyfile(paths[-1], model / f"{name}.seg.nrrd")
    study = files.cohort(lidc.FOLDER, folder / "three-readers", ignore="reader4*", jobs=1, progress=studying)
    return files.validate(study, model, folder / "result", jobs=1, extras=reports.write_report, progress=validating)


def _overview(name: str, result: Result) -> Row:
    volumes, structures = result.table("raters")["volume"], result.table("structures")
    return {
        "nodule": name,
        "readers": f"{min(volumes):,.0f} to {max(volumes):,.0f}",
        "consensus": structures["consensus_volume"][0],
        "dice": result.table("agreement")["pairwise_dice"][0],
        "smoothness": structures["smoothness"][0],
    }


def _illustrate(results: dict[str, Result], mrml_scene: Any, progress: Progress, folder: Path) -> None:
    progress(0, "Drawing the outlines")
    cuts = {name: sections(result, STRUCTURE)[0] for name, result in results.items()}
    (folder / PICTURE).write_bytes(picture(cuts, caption=lidc.CREDIT))
    progress(0.4, "Saving the scene")
    if mrml_scene is not None:
        _save_scene(mrml_scene, folder / SCENE)


def _has_mrml() -> bool:
    try:
        import slicer
    except ImportError:
        return False
    return hasattr(slicer, "vtkMRMLScene")  # An unrelated package has the same name.


def _save_scene(mrml_scene: Any, path: Path) -> None:
    """Save the scene with the first nodule on show."""
    outputs = scene.outputs(mrml_scene)
    for output in reversed(outputs):
        scene.show(output)
        for reader in output.sources:
            reader.SetDisplayVisibility(output is outputs[0])
    for output in outputs:
        for node in [*output.sources, *output.segmentations.values()]:
            # Slicer would otherwise pad each small mask to the whole scan, which takes seconds.
            node.AddDefaultStorageNode()
            node.GetStorageNode().SetCropToMinimumExtent(True)
    scene.save_mrb(mrml_scene, path)


def _print_summary(overview: Table, validated: Result, out: Path) -> None:
    terminal.echo()
    terminal.show_table(overview)
    terminal.echo()
    terminal.say(
        "Each nodule now has a map of the probability that another radiologist would include a voxel. Its consensus "
        "keeps every voxel that all four drew, and has their mean volume. Dice is the mean overlap of two readers, and "
        "cross-validation chose the smoothness."
    )
    terminal.echo("\nIs a model as good as the readers? Here the fourth reader stands in for one", bold=True)
    terminal.say(validated.conclusion.splitlines()[-1] + " For a real validation, plan on about 60 cases.")
    terminal.echo(f"\nWritten to {out}", bold=True)
    written = {
        PICTURE: "the readers' outlines over each map: look at this first",
        SCENE: "the MRML scene that this ran in: drag it into 3D Slicer",
        "LIDC-IDRI-*": f"each nodule's probability-{STRUCTURE}.nrrd, consensus.seg.nrrd and tables",
        VALIDATION: f"the fourth reader against the other three: open {out / VALIDATION / 'result' / 'report.html'}",
    }
    if not (out / SCENE).exists():
        written[SCENE] = "not written: for this 3D Slicer scene, `pip install slicer-core` and run again"
    for name, meaning in written.items():
        terminal.echo(f"  {name:<14}{meaning}")
    terminal.echo("\nNext", bold=True)
    terminal.echo("  shapeodds consensus anna.seg.nrrd ben.nii.gz carla.nrrd --out result")
    terminal.echo(f"  shapeodds cohort {shlex.quote(str(lidc.FOLDER))} --out study")
    terminal.echo("  shapeodds validate study predictions/ --out validation\n")
    terminal.say(lidc.CREDIT)
