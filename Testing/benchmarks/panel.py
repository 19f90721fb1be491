r"""The panels on large jobs, beside the same job on files: the CPU time and the longest freeze of each step.

Slicer --no-splash --testing --additional-module-paths ShapeOddsConsensus ShapeOddsClustering ShapeOddsAtlasSize \
    --python-code "from Testing.benchmarks import panel; panel.main()"

Run that from the checkout's root. `main` takes the names of some of the `PARTS`.
"""

import tempfile
import time
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import qt
import slicer

from shapeodds import files, scene
from shapeodds.inputs import Box, Grid, Mask, Segment, Segmentation
from Testing.tests.dicom.made import Scan

from .harness import DATA, lesions, organ

ONE_CASE, STUDY, VALIDATE = range(3)


def step(name, work):
    """Time `work` and the events that it leaves behind. A freeze is the CPU time in which no event was answered."""
    ticks, timer = [time.process_time()], qt.QTimer()
    timer.connect("timeout()", lambda: ticks.append(time.process_time()))
    timer.start(0)
    returned = work()
    for _ in range(3):
        slicer.app.processEvents()
    timer.stop()
    print(f"  {name:<44} {ticks[-1] - ticks[0]:7.2f} s   freeze {np.diff(ticks).max():6.2f} s", flush=True)
    return returned


def opened(module):
    slicer.mrmlScene.Clear()
    slicer.util.selectModule(module)
    return slicer.util.getModuleWidget(module)


def press(panel, button, answer=None):
    """Press an action's button, answering any dialog that asks for a folder."""
    action = panel.actions[button]
    with mock.patch("shapeodds.panels.controls.ask_folder", lambda title: answer):
        assert action.button.enabled, action.status.text
        step(f"Press {action.button.text}", action.button.click)
    assert action.error is None, action.outcome


def pick(name, box, index):
    box.currentIndex = index
    step(name, lambda: box.activated(index))


def save_and_reopen(folder):
    path = str(folder / "scene.mrb")
    step("Save the scene", lambda: slicer.mrmlScene.WriteToMRB(path))
    step("Close it", slicer.mrmlScene.Clear)
    step("Open it", lambda: slicer.mrmlScene.ReadFromMRB(path, True))


def grid(shape, spacing=1.5):
    return Grid(shape, np.diag([spacing] * 3 + [1])[:, [2, 1, 0, 3]])


def save(path, scan, masks):
    path.parent.mkdir(parents=True, exist_ok=True)
    segments = [Segment(name, mask) for name, mask in masks.items()]
    files.write_segmentation(Segmentation(path.stem, scan, segments, scan.box), path)


def one_case(folder, scan, raters):
    for number, masks in enumerate(raters):
        save(folder / "case" / f"rater{number}.seg.nrrd", scan, masks)
    paths = sorted((folder / "case").iterdir())
    step("files.consensus", lambda: files.consensus(paths, compare_raters=True))
    panel = opened("ShapeOddsConsensus")
    panel.jobs.currentIndex = ONE_CASE
    nodes = step("Slicer loads the raters", lambda: [slicer.util.loadSegmentation(str(path)) for path in paths])
    step("Tick them", lambda: panel.raters.nodes.tick_nodes(nodes))
    press(panel, "applyButton")
    step("Any other change of the scene", panel.update)
    for level in (0.3, 0.6):
        step("Move the threshold", partial(setattr, panel.ui.threshold, "value", level))
    pick("Choose a structure", panel.ui.structure, panel.ui.structure.count - 1)
    save_and_reopen(folder)
    for level in (0.3, 0.7):
        step("Move the threshold again", partial(setattr, panel.ui.threshold, "value", level))


def kidney(folder):
    """One organ in 512 x 512 x 270."""
    masks = [Mask.of(mask, Box.of(mask.shape).shifted([40, 180, 180])) for mask in organ()]
    one_case(folder, grid((270, 512, 512), 0.8), [{"organ": mask} for mask in masks])


def body(folder, count=110):
    """A whole body of 110 structures in 256 x 256 x 400."""
    rng, raters = np.random.default_rng(0), [{}, {}, {}]
    for number, cell in enumerate(list(np.ndindex(8, 4, 4))[:count]):
        shape = tuple(rng.integers((20, 20, 20), (50, 64, 64)))
        for masks, mask in zip(raters, organ(shape, apart=1, knots=6, seed=number), strict=True):
            masks[f"structure {number}"] = Mask.of(mask, Box.of(shape).shifted(np.multiply(cell, (50, 64, 64))))
    one_case(folder, grid((400, 256, 256)), raters)


def metastases(folder):
    """300 lesions in 160 x 160 x 160."""
    one_case(folder, grid((160, 160, 160)), [{"lesions": Mask.of(mask)} for mask in lesions()[0]])


def nodules(folder, count):
    """Write three raters and a model for each case."""
    for case in range(count):
        *raters, model = (Mask.of(mask) for mask in organ((20, 24, 24), raters=4, apart=0.7, knots=5, seed=case))
        for number, mask in enumerate(raters):
            save(folder / "study" / f"case{case:03}" / f"rater{number}.nrrd", grid((20, 24, 24)), {"nodule": mask})
        save(folder / "model" / f"case{case:03}.nrrd", grid((20, 24, 24)), {"nodule": model})


def run_study(source=None):
    panel = slicer.util.getModuleWidget("ShapeOddsConsensus")
    panel.jobs.currentIndex = STUDY
    if source:
        press(panel, "studyFolderButton", source)
    else:
        step("Tick the cases", lambda: panel.cases.tick(list(scene.hierarchy_cases(slicer.mrmlScene))))
    press(panel, "cohortButton")
    step("Any other change of the scene", panel.update)
    pick("Choose a case", panel.ui.shownCase, panel.ui.shownCase.count - 1)
    return panel


def validate(panel):
    panel.jobs.currentIndex = VALIDATE
    press(panel, "validateButton")
    step("Choose a bad case", lambda: panel.validation.lists.jump(2))
    tables = panel.validation.view.tables
    pick("Show the table of cases", tables, tables.findData("validation-cases"))


def study(folder, count=500):
    """A study of 500 nodules in a folder, and a model's validation."""
    nodules(folder, count)
    cohort = step("files.cohort", lambda: files.cohort(folder / "study", folder / "out", jobs=1))
    step("files.validate", lambda: files.validate(cohort, folder / "model", folder / "validation", jobs=1))
    opened("ShapeOddsConsensus")
    panel = run_study(folder / "study")
    step("Add the model's folder", lambda: panel.validation.add(folder / "model"))
    validate(panel)
    save_and_reopen(folder)


def nodes(folder, count=50):
    """A study of 50 nodules that are nodes, and a model's validation."""
    nodules(folder, count)
    step("files.cohort", lambda: files.cohort(folder / "study", jobs=1))
    opened("ShapeOddsConsensus")
    load = partial(scene.load_segmentation, slicer.mrmlScene)
    with scene.batch(slicer.mrmlScene):
        models = [load(path) for path in sorted((folder / "model").iterdir())]
        for case in sorted((folder / "study").iterdir()):
            item = scene.add_folder(slicer.mrmlScene, case.name)
            for path in sorted(case.iterdir()):
                load(path, folder=item).SetDisplayVisibility(False)
        for node in models:
            node.SetDisplayVisibility(False)
    panel = run_study()
    step("Tick the model's nodes", lambda: panel.validation.nodes.tick_nodes(models))
    validate(panel)
    save_and_reopen(folder)


def dicom(folder, count=10):
    """A DICOM export of 10 patients, each with 60 slices of 256 x 256 and three sets of five structures."""
    rng, angles = np.random.default_rng(0), np.linspace(0, 2 * np.pi, 60, endpoint=False)
    circle = np.column_stack([np.sin(angles), np.cos(angles)])

    def outline(column):
        radii = rng.uniform(16, 19) * np.sin(np.linspace(0.3, 2.8, 16))
        return [(20 + k, radius * circle + (128, column)) for k, radius in enumerate(radii)]

    for patient in range(count):
        scan, home = Scan((60, 256, 256), (2.5, 1, 1), patient=f"P{patient}"), folder / "export" / str(patient)
        scan.write(home)
        for rater in "ABC":
            scan.rtstruct(home / f"{rater}.dcm", {f"organ {n}": outline(40 + 44 * n) for n in range(5)})
    step("files.cohort", lambda: files.cohort(folder / "export", folder / "out", jobs=1))
    opened("ShapeOddsConsensus")
    run_study(folder / "export")


def clustering(folder, count=100):
    """100 organs of 80 x 64 x 64, of four kinds."""
    for kind in range(4):
        for number, mask in enumerate(organ((80, 64, 64), count // 4, apart=1.5, knots=6, seed=kind)):
            save(folder / "shapes" / f"{kind}-{number}.nrrd", grid(mask.shape), {"organ": Mask.of(mask)})
    step("files.cluster", lambda: files.cluster(folder / "shapes"))
    panel = opened("ShapeOddsClustering")
    ui = panel.ui
    ui.subjectSource.currentIndex, ui.subjectFolder.currentPath = 1, str(folder / "shapes")
    press(panel, "applyButton")
    step("Choose a shape", lambda: ui.members.setCurrentCell(count - 1, 0))
    pick("Turn to the modes", ui.topic, ui.topic.findData("modes"))
    for deviations in (1, 2):
        step("Move along a mode", partial(setattr, ui.deviations, "value", deviations))
    save_and_reopen(folder)


def atlases(folder, count=20):
    """A hippocampus, segmented with 20 atlases."""
    *pilot, new = sorted((DATA / "hippocampus" / "images").iterdir())[: count + 1]
    for kind in ("images", "labels"):
        (folder / kind).mkdir()
        for path in pilot:
            (folder / kind / path.name).write_bytes((path.parents[1] / kind / path.name).read_bytes())
    step("files.segment", lambda: files.segment(new, folder / "images", folder / "labels", cache=folder / "first"))
    panel = opened("ShapeOddsAtlasSize")
    ui = panel.ui
    ui.source.currentIndex, ui.cacheFolder.currentPath = 1, str(folder / "second")
    ui.imageFolder.currentPath, ui.labelFolder.currentPath = str(folder / "images"), str(folder / "labels")
    ui.newImage.setCurrentNode(scene.add_volume(slicer.mrmlScene, files.read_volume(new)))
    press(panel, "segmentButton")
    press(panel, "applyButton")
    step("Change the target Dice", partial(setattr, ui.targetDice, "value", 0.8))


PARTS = {part.__name__: part for part in (kidney, body, metastases, study, nodes, dicom, clustering, atlases)}


def main(*names, **size):
    for name in names or PARTS:
        print(PARTS[name].__doc__, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            PARTS[name](Path(folder), **size)
    slicer.mrmlScene.Clear()
