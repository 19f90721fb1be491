"""`slicer.app`, its scene and its modules, for as long as a `with` block lasts."""

import importlib.util
import os
import sys
import tempfile
import threading
import types
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

import slicer
from PySide6 import QtCore, QtWidgets

from . import scripted, widgets
from .pythonqt import qt_module, unwrap, wrap
from .views import LayoutManager, MainWindow, allow_bundles, application_logic

ROOT = Path(__file__).resolve().parents[2]


class qSlicerScriptedLoadableModuleWidget(widgets.qMRMLWidget):
    def self(self):
        return self._panel


class Module(QtCore.QObject):
    """`slicer.modules.<name>`."""

    title, helpText, acknowledgementText, path = (
        widgets.stored(str, name, "") for name in ("title", "helpText", "acknowledgementText", "path")
    )
    categories, dependencies, contributors = (
        widgets.stored("QStringList", name, ()) for name in ("categories", "dependencies", "contributors")
    )
    _widget = None

    def __init__(self, path):
        super().__init__(objectName=path.stem)
        self.path = str(path)
        spec = importlib.util.spec_from_file_location(path.stem, path)
        sys.modules[path.stem] = self._source = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(self._source)
        self._instance = getattr(self._source, path.stem)(wrap(self))

    def widgetRepresentation(self):
        if self._widget is None:
            self._widget = qSlicerScriptedLoadableModuleWidget()
            QtWidgets.QVBoxLayout(self._widget)
            self._widget._panel = getattr(self._source, self.objectName() + "Widget")(wrap(self._widget))
            self._widget.setMRMLScene(slicer.mrmlScene)
            self._widget._panel.setup()
        return self._widget


class ModuleManager(QtCore.QObject):
    def module(self, name):
        return getattr(slicer.modules, name.lower(), None)


class Application(QtCore.QObject):
    startupCompleted = QtCore.Signal()
    lastWindowClosed = QtCore.Signal()
    applicationName = widgets.stored(str, "applicationName", "Slicer")

    def __init__(self, scene, main_window):
        super().__init__()
        self._logic, self._modules = application_logic(scene), ModuleManager()
        self._windows = [MainWindow()] if main_window else []
        self._layout = LayoutManager(self._logic) if main_window else None

    def applicationLogic(self):
        return self._logic

    def layoutManager(self):
        return self._layout

    def moduleManager(self):
        return self._modules

    def topLevelWidgets(self):
        return self._windows

    def testingEnabled(self):
        return True

    def pauseRender(self):
        """Nothing is rendered."""

    resumeRender = pauseRender

    def processEvents(self):
        QtWidgets.QApplication.processEvents()


def _module(name, members):
    module = types.ModuleType(name)
    vars(module).update(members)
    return module


def _named(*members):
    return {member.__name__: wrap(member) for member in members}


@contextmanager
def running(modules=(), *, main_window=True):
    """Start the application with modules, given by name or by the path of their file, and yield `slicer.app`.

    An exception in a slot, an observer or a thread is raised on leaving, and `slicer` is left as it was found.
    """
    os.environ["QT_QPA_PLATFORM"] = "offscreen"
    QtWidgets.QApplication.instance() or QtWidgets.QApplication(["Slicer", "-style", "fusion"])
    paths = [ROOT / module / f"{module}.py" if isinstance(module, str) else module for module in modules]
    scene, failures = slicer.vtkMRMLScene(), []
    bases = {name: base for name, base in vars(scripted).items() if name.startswith("ScriptedLoadableModule")}
    provided = {
        "qt": qt_module(**_named(widgets.QUiLoader)),
        "ctk": _module("ctk", _named(*widgets.CTK)),
        "SampleData": _module("SampleData", _named(scripted.SampleDataLogic)),
        "slicer.i18n": _module("slicer.i18n", _named(scripted.tr, scripted.translate)),
        "slicer.ScriptedLoadableModule": _module("slicer.ScriptedLoadableModule", bases),
    }
    attributes = {
        "mrmlScene": scene,
        "app": wrap(Application(scene, main_window)),
        "modules": types.SimpleNamespace(sampleDataSources={}),
        **_named(qSlicerScriptedLoadableModuleWidget, *widgets.QMRML),
    }
    with ExitStack() as stack:
        allow_bundles(scene, stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(mock.patch.dict(vars(slicer), attributes))
        stack.enter_context(mock.patch.object(sys, "path", [*sys.path, *(str(path.parent) for path in paths)]))
        stack.enter_context(mock.patch.object(sys, "excepthook", lambda _, error, __: failures.append(error)))
        stack.enter_context(mock.patch.object(threading, "excepthook", lambda hook: failures.append(hook.exc_value)))
        sys.modules.update(provided)
        stack.callback(_forget, [*provided, *(path.stem for path in paths)])
        for path in paths:
            module = Module(path)
            setattr(slicer.modules, path.stem.lower(), wrap(module))
            stack.callback(_unload, module)
        unwrap(slicer.app).startupCompleted.emit()
        try:
            yield slicer.app
            slicer.app.processEvents()
        finally:
            stack.close()
            if failures:
                raise ExceptionGroup("Slicer would only have printed these", failures)


def _unload(module):
    if module._widget is not None:
        module._widget._panel.cleanup()
        module._widget.hide()


def _forget(names):
    """Drop the provided modules, and the panels, which hold on to them."""
    for name in [*names, *(name for name in sys.modules if name.startswith("shapeodds.panels"))]:
        sys.modules.pop(name, None)
    if "shapeodds" in sys.modules:
        vars(sys.modules["shapeodds"]).pop("panels", None)
