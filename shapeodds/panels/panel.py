"""The bases of a module's widget and logic, and what a module adds to the application when it starts."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import qt
import slicer
from slicer.i18n import tr as _
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleLogic, ScriptedLoadableModuleWidget
from slicer.util import VTKObservationMixin

from .. import scene
from ..errors import ShapeOddsError
from ..progress import Progress, part
from ..result import Result
from ..scene import Job, Output
from . import views
from .action import Action, Worker
from .controls import NodeList
from .results import ResultView
from .settings import Settings, Watch

T = TypeVar("T")


class Logic(ScriptedLoadableModuleLogic):
    """Remembers the result of each analysis that the panel shows, in its parameter node, and so in the saved scene."""

    def output(self, analysis: str) -> Output | None:
        """Return the latest or chosen output of an analysis, or None if there is none or it was deleted."""
        record = self.getParameterNode().GetNodeReference(f"output.{analysis}")
        return Output(record) if record and record.GetScene() else None

    def keep(self, job: Job, result: Result) -> Output:
        """Put a job's result in the scene, in place of the earlier one unless the user has edited that.

        A run on wholly other inputs is of another case, and so replaces nothing. Nor is a cohort's case replaced.
        """
        chosen, known = self.output(result.analysis), scene.outputs(slicer.mrmlScene, result.analysis)
        parts = {case for cohort in scene.outputs(slicer.mrmlScene, "cohort") for case in cohort.cases.values()}
        earlier = [each for each in reversed(known) if job.sources and set(each.sources) == set(job.sources)]
        if chosen and _is_same_case(chosen, job, result):
            earlier.insert(0, chosen)
        output = job.write(result, replace=next((each for each in earlier if each not in parts), None))
        self.choose(output)
        return output

    def choose(self, output: Output) -> None:
        self.getParameterNode().SetNodeReferenceID(f"output.{output.analysis}", output.record.GetID())

    def forget(self, analysis: str) -> None:
        """Leave the chosen output of an analysis in the scene, and choose none."""
        self.getParameterNode().RemoveNodeReferenceIDs(f"output.{analysis}")

    def run(self, job: Job, progress: Progress | None = None) -> Output:
        """Compute a job on this thread and keep its result."""
        return self.keep(job, job.compute(progress))


def _is_same_case(earlier: Output, job: Job, result: Result) -> bool:
    if job.sources or earlier.sources:
        return not set(earlier.sources).isdisjoint(job.sources)
    try:
        before = earlier.result
    except ShapeOddsError:
        return False
    paths = [{*each.inputs.values(), each.facts.get("source")} - {None, ""} for each in (before, result)]
    return paths[0] == paths[1] or not paths[0].isdisjoint(paths[1])


class Panel(ScriptedLoadableModuleWidget, VTKObservationMixin):
    """Loads Resources/UI/<module>.ui, keeps its settings, follows the scene, and runs its actions.

    A subclass sets `logicClass` and writes `build`. It may write `refresh` and `display`.
    """

    logicClass: type[Logic]

    def __init__(self, parent: Any = None) -> None:
        # Without a parent, Slicer's constructor calls setup(), so everything else must come first.
        VTKObservationMixin.__init__(self)
        self.actions: dict[str, Action] = {}
        self.results: dict[str, ResultView] = {}
        self._lists: list[NodeList] = []
        self._running: Action | None = None
        self._worker = Worker(part(None))
        self._left = False  # While the user is in another module, the panel costs nothing.
        ScriptedLoadableModuleWidget.__init__(self, parent)

    def build(self) -> None:
        """Bind the settings, and add the lists, actions and result views."""
        raise NotImplementedError

    def refresh(self) -> None:
        """Bring the panel's own widgets up to date, after any change of a setting or of the scene."""

    def display(self, output: scene.Output) -> None:
        """Show a new or newly chosen output in the slice and 3D views."""
        scene.show(output, keep_view=True)

    def addNodeList(self, widget: qt.QListWidget, *classes: str) -> NodeList:
        """Make `widget` a list of nodes to tick, which follows the scene and is a setting."""
        self._lists.append(NodeList(widget, classes) if classes else NodeList(widget))
        self.settings.bind(self._lists[-1])
        return self._lists[-1]

    def addAction(
        self,
        button: qt.QPushButton,
        work: Callable[[], object],
        obstacle: Callable[[], str] = str,
        under: qt.QWidget | None = None,
    ) -> None:
        """Make `button` call `work`, which may call `run` or `compute`, whenever `obstacle` returns no reason."""
        action = self.actions[button.objectName] = Action(button, work, obstacle, under)
        button.connect("clicked()", lambda: self._perform(action))
        action.cancel.connect("clicked()", self.cancel)

    def addResults(self, analysis: str, area: qt.QWidget, *favourites: str, chart: str = "") -> ResultView:
        """Describe the outputs of an analysis in `area`. They open on the first favourite table, and any `chart`."""
        view = self.results[analysis] = ResultView(area, analysis, self.choose, favourites, chart)
        self.addObserver(slicer.mrmlScene, slicer.mrmlScene.EndCloseEvent, view.forget_layout)
        return view

    def accordion(self, *sections: qt.QWidget) -> None:
        """Keep at most one of some collapsible sections open, so that the panel needs no scrolling."""

        def close_others(opened: qt.QWidget, collapsed: bool) -> None:
            for section in sections:
                if not collapsed and section is not opened:
                    section.collapsed = True
            for view in self.results.values():
                view.refit()

        for section in sections:
            section.collapsedHeight = 0
            section.connect("contentsCollapsed(bool)", partial(close_others, section))

    @views.drawn_once()
    def choose(self, output: scene.Output, show: bool = True, *, present: bool = True) -> None:
        """Turn the panel to an output. `show` puts it in the slice and 3D views, and `present` its table under them."""
        view = self.results[output.analysis]
        self.logic.choose(output)
        view.describe(output)
        if view.output and present and show:  # There is none if it cannot be read.
            view.present(output)
        elif present:
            view.arrange()
        if view.output and show:
            view.section.collapsed = False
            self.display(output)
        self.update()

    def reading(self, fraction: float, message: str) -> None:
        """Within an action, the progress callback for reading nodes, which has to happen on the main thread."""
        self._worker.reading(fraction, message)

    def compute(self, work: Callable[[Progress], T]) -> T:
        """Within an action, return `work(progress)` from the worker thread."""
        return self._worker.run(work)

    def run(self, job: scene.Job) -> scene.Output:
        """Within an action, compute a job, keep its result in the scene and show it."""
        assert self._running is not None
        result = self.compute(job.compute)
        self._running.show_finishing()
        with views.drawn_once():
            output = self.logic.keep(job, result)
            self.choose(output)
        return output

    def cancel(self, *_event: object) -> None:
        self._worker.cancel()

    def update(self) -> None:
        """Bring everything up to date now."""
        if self._running or self.settings.frozen:
            return
        if not self._left:
            self._watch.renew()
        for analysis, view in self.results.items():
            view.describe(self.logic.output(analysis))
            view.follow_views()
        for nodes in self._lists:
            nodes.update()
        self.refresh()
        for action in self.actions.values():
            action.show_idle()

    def _perform(self, action: Action) -> None:
        self.update()
        if self._running or not action.button.enabled:
            return
        self._running, self._worker = action, Worker(action.show_progress)
        for other in self.actions.values():
            other.button.enabled = False
            other.clear()
        try:
            with action.reporting():
                self.reading(0, _("Reading the inputs"))
                said = action.work()
                action.outcome = said if isinstance(said, str) else ""
        finally:
            self._running = None
            self.update()

    # Slicer calls the rest.

    def setup(self) -> None:
        ScriptedLoadableModuleWidget.setup(self)
        form = slicer.util.loadUI(self.resourcePath(f"UI/{self.moduleName}.ui"))
        self.layout.addWidget(form)
        self.ui: Any = slicer.util.childWidgetVariables(form)
        for selector in slicer.util.findChildren(form, className="qMRMLNodeComboBox"):
            selector.setMRMLScene(slicer.mrmlScene)
        self.logic: Any = self.logicClass()
        self.settings = Settings(self.logic.getParameterNode, self._onSetting)
        self._watch = Watch(self.update)
        self.build()
        mrml = slicer.mrmlScene
        self.addObserver(mrml, mrml.StartCloseEvent, self.cancel)
        self.addObserver(mrml, mrml.EndImportEvent, views.mend_opened_scene)
        self.addObserver(mrml, mrml.EndImportEvent, self._openResults)
        self._openResults()
        slicer.app.connect("lastWindowClosed()", self.cancel)
        self.settings.load()

    def enter(self) -> None:
        self._left = False
        self.update()

    def exit(self) -> None:
        self._left = True
        self._watch.stop()

    def cleanup(self) -> None:
        self.cancel()
        self.exit()
        self.removeObservers()
        self.settings.removeObservers()
        slicer.app.disconnect("lastWindowClosed()", self.cancel)

    def _openResults(self, *_event: object) -> None:
        for analysis, view in reversed(self.results.items()):  # In an accordion, the first stays open.
            if scene.outputs(slicer.mrmlScene, analysis):
                view.section.collapsed = False

    def _onSetting(self) -> None:
        for action in self.actions.values():
            action.clear()
        self.update()


def after_startup(work: Callable[[], None]) -> None:
    # A module that is dropped onto the application arrives after its start.
    if hasattr(slicer.modules, "sampledata"):
        work()
    else:
        slicer.app.connect("startupCompleted()", work)


def register_sample(name: str, load: Callable[[], object], thumbnail: str) -> None:
    """Add a button that calls `load` to Sample Data. Call it from the module's constructor."""

    def register() -> None:
        import SampleData  # Its folder may not be on the path any earlier.

        # Sample Data insists on an address, but uses none when it is given a downloader.
        SampleData.SampleDataLogic.registerCustomSampleDataSource(
            category="ShapeOdds",
            sampleName=name,
            uris="",
            customDownloader=lambda source: load(),
            thumbnailFileName=thumbnail,
        )

    after_startup(register)
