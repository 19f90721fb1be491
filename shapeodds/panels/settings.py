"""Keeping a panel and the scene in step: its settings in the parameter node, and a watch on the nodes."""

import json
from collections.abc import Callable
from typing import Any

import qt
import slicer
import vtk
from slicer.util import VTKObservationMixin

from ..options import Choice, Flag, Integer, Number, OptionSet
from ..scene.mrml import references
from ..scene.tables import superscripts
from .controls import NodeList, TickList, name_items

# The property that holds a widget's value, and the signal of its change.
VALUES = {
    "QAbstractButton": ("checked", "toggled(bool)"),
    "QSpinBox": ("value", "valueChanged(int)"),
    "QDoubleSpinBox": ("value", "valueChanged(double)"),
    "QLineEdit": ("text", "textChanged(QString)"),
    "ctkSliderWidget": ("value", "valueChanged(double)"),
    "ctkPathLineEdit": ("currentPath", "currentPathChanged(QString)"),
}
_FORMAT_1_CHOICES = {
    "identity": ("automatic", "named", "anonymous"),
    "subjectSource": ("nodes", "folder"),
    "newSource": ("nodes", "folder"),
    "align": ("none", "translation", "rigid", "similarity"),
    "source": ("nodes", "folders"),
    "registration": ("diffeomorphic", "affine", "none"),
    "distance": ("patch", "image"),
    "weights": ("uniform", "decaying"),
}
"""Format 1 stored a combo box's index. By the box's name, these were its entries then."""
_UNBOUNDED = 1_000_000_000
"""Where a spin box ends if its option has no upper limit."""
SEGMENT_EVENTS = ("SegmentAdded", "SegmentRemoved", "SegmentModified", "SourceRepresentationModified")


class OptionWidgets:
    """Widgets that stand for declared options, from which they take their range, default, choices and tooltip.

    A check box stands for a `Flag`, a spin box for an `Integer` or a `Number`, and a combo box for a `Choice`, whose
    titles the form lists in order. A spin box with a `specialValueText` shows that for None, below its range.
    """

    def __init__(self, options: type[OptionSet], widgets: dict[str, Any]) -> None:
        self._widgets = widgets
        for name, widget in widgets.items():
            option = options.declared()[name]
            widget.toolTip = superscripts(option.help)
            if isinstance(option.domain, Choice):
                name_items(widget, option.domain.choices)
                widget.currentIndex = widget.findData(option.default)
            elif isinstance(option.domain, Integer | Number):
                _limit(widget, option.domain, option.unit)
                if option.default is not None or widget.specialValueText:
                    widget.value = widget.minimum if option.default is None else option.default
            elif isinstance(option.domain, Flag):
                widget.checked = option.default

    def values(self) -> dict[str, Any]:
        """Return the options as keywords."""
        return {name: _option_value(widget) for name, widget in self._widgets.items()}


def _limit(spin_box: Any, domain: Integer | Number, unit: str) -> None:
    low, high = domain.min, domain.max
    step = 1 if isinstance(domain, Integer) else 10.0**-spin_box.decimals
    if isinstance(domain, Number):
        low, high = low if domain.closed else low + step, high - step
    spin_box.setRange(low - step if spin_box.specialValueText else low, min(high, _UNBOUNDED))
    if unit:
        spin_box.suffix = f" {superscripts(unit)}"


def _option_value(widget: Any) -> Any:
    if widget.inherits("QComboBox"):
        return widget.currentData
    if widget.inherits("QAbstractSpinBox"):
        return None if widget.specialValueText and widget.value == widget.minimum else widget.value
    value = getattr(widget, _field(widget)[0])
    return None if value == "" else value


def _field(widget: Any) -> tuple[str, str]:
    return next(entry for kind, entry in VALUES.items() if widget.inherits(kind))


class Settings(VTKObservationMixin):
    """Values are kept as JSON, and nodes as references, which follow a node whose ID changes on import."""

    def __init__(self, node: Callable[[], slicer.vtkMRMLScriptedModuleNode], changed: Callable[[], None]) -> None:
        super().__init__()
        self._node, self._changed = node, changed
        self._loaders: list[Callable[[], None]] = []
        self.frozen = True
        """While true, as it is until the first `load`, the widgets' changes are not the user's, and are not kept."""
        # While a scene is opened or closed the node selectors refill themselves, which is no choice of the user's.
        mrml = slicer.mrmlScene
        self.addObserver(mrml, mrml.StartBatchProcessEvent, self._freeze, priority=100)
        self.addObserver(mrml, mrml.EndBatchProcessEvent, self.load, priority=-100)

    def get(self, name: str, default: Any = None) -> Any:
        text = self._node().GetParameter(name)
        return json.loads(text) if text else default

    def set(self, name: str, value: Any) -> None:
        """Keep any JSON value."""
        if not self.frozen:
            self._node().SetParameter(name, json.dumps(value))
            self._changed()

    def bind(self, *controls: Any) -> None:
        """Keep each widget's or tick list's value under its object name. What it shows now is its default."""
        for control in controls:
            if isinstance(control, TickList):
                self._bind_list(control.widget.objectName, control)
            elif control.inherits("qMRMLNodeComboBox"):
                self._bind_selector(control.objectName, control)
            elif control.inherits("QComboBox"):
                self._bind_choice(control.objectName, control)
            else:
                self._bind_value(control.objectName, control)

    def bind_options(self, options: type[OptionSet], **widgets: Any) -> OptionWidgets:
        """Make each widget stand for the declared option that its keyword names, and keep its value."""
        bound = OptionWidgets(options, widgets)
        self.bind(*widgets.values())
        return bound

    def load(self, *_event: object) -> None:
        """Show the kept values."""
        self.frozen = True
        try:
            for load in self._loaders:
                load()
        finally:
            self.frozen = False
        self._changed()

    def _freeze(self, *_event: object) -> None:
        self.frozen = True

    def _bind_value(self, name: str, widget: Any) -> None:
        field, signal = _field(widget)
        default = getattr(widget, field)
        widget.connect(signal, lambda: self.set(name, getattr(widget, field)))
        self._loaders.append(lambda: setattr(widget, field, self.get(name, default)))

    def _bind_choice(self, name: str, box: Any) -> None:
        default = box.currentData
        assert default is not None, f"The entries of {name} need names: see controls.name_items."

        def load() -> None:
            kept = self.get(name, default)
            index = box.findData(_FORMAT_1_CHOICES[name][kept] if isinstance(kept, int) else kept)
            box.currentIndex = index if index >= 0 else box.findData(default)

        box.connect("currentIndexChanged(int)", lambda: self.set(name, box.currentData))
        self._loaders.append(load)

    def _bind_selector(self, name: str, selector: Any) -> None:
        selector.connect("currentNodeChanged(vtkMRMLNode*)", lambda node: self._set_nodes(name, [node] if node else []))
        self._loaders.append(lambda: selector.setCurrentNode(self._node().GetNodeReference(name)))

    def _bind_list(self, name: str, ticks: TickList) -> None:
        if isinstance(ticks, NodeList):
            ticks.listeners.append(lambda: self._set_nodes(name, ticks.nodes))
            self._loaders.append(lambda: ticks.tick_nodes(references(self._node(), name)))
        else:
            ticks.listeners.append(lambda: self.set(name, ticks.keys))
            self._loaders.append(lambda: ticks.tick(self.get(name, [])))

    def _set_nodes(self, name: str, nodes: list[slicer.vtkMRMLNode]) -> None:
        if not self.frozen:
            self._node().RemoveNodeReferenceIDs(name)
            for node in nodes:
                self._node().AddNodeReferenceID(name, node.GetID())
            self._changed()


class Watch:
    """Calls back soon after nodes come, go, change or are put in the views. Many events give one call."""

    def __init__(self, callback: Callable[[], None]) -> None:
        self._observers: list[tuple[vtk.vtkObject, int]] = []
        self._timer = qt.QTimer()
        self._timer.setSingleShot(True)
        self._timer.connect("timeout()", callback)

    def renew(self) -> None:
        """Forget the changes so far, and follow the nodes that there are now."""
        self.stop()
        mrml = slicer.mrmlScene
        self._observe(mrml, mrml.NodeAddedEvent, mrml.NodeRemovedEvent)
        for node in mrml.GetNodes():
            if node.IsA("vtkMRMLSegmentationNode"):
                self._observe(node, *(getattr(slicer.vtkSegmentation, event) for event in SEGMENT_EVENTS))
            if node.IsA("vtkMRMLSegmentationNode") or node.IsA("vtkMRMLVolumeNode"):
                self._observe(node, vtk.vtkCommand.ModifiedEvent, node.TransformModifiedEvent)
            if node.IsA("vtkMRMLLabelMapVolumeNode"):
                self._observe(node, node.ImageDataModifiedEvent)
            if node.IsA("vtkMRMLSliceCompositeNode"):
                self._observe(node, vtk.vtkCommand.ModifiedEvent)
            if node.IsA("vtkMRMLSubjectHierarchyNode"):
                self._observe(node, node.SubjectHierarchyItemReparentedEvent, node.SubjectHierarchyItemModifiedEvent)

    def stop(self) -> None:
        self._timer.stop()
        for source, tag in self._observers:
            source.RemoveObserver(tag)
        self._observers = []

    def _observe(self, source: vtk.vtkObject, *events: int) -> None:
        self._observers += [(source, source.AddObserver(event, lambda *_: self._timer.start())) for event in events]
