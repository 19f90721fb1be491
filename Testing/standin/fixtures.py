"""What a user does to a panel, for tests."""

from contextlib import contextmanager
from unittest import mock

import slicer
from PySide6 import QtCore, QtTest, QtWidgets

from . import running, unwrap
from .widgets import ctkCollapsibleButton


@contextmanager
def opened(module):
    """Start the application, switch to a module and yield its panel."""
    with running([module]):
        slicer.util.selectModule(module)
        yield slicer.util.getModuleWidget(module)


def is_folded(widget):
    """Say whether a PySide widget lies in a collapsed section, where the real one hides it."""
    parent = widget.parentWidget()
    return parent is not None and ((isinstance(parent, ctkCollapsibleButton) and parent.collapsed) or is_folded(parent))


def click(button):
    """Click a button with the mouse, which a user can only do if it is shown and enabled."""
    slicer.app.processEvents()
    assert button.visible, f"{button.text} is not shown"
    assert not is_folded(unwrap(button)), f"{button.text} is in a closed section"
    assert button.enabled, f"{button.text} is disabled"
    QtTest.QTest.mouseClick(unwrap(button), QtCore.Qt.LeftButton, pos=QtCore.QPoint(8, button.height // 2))


def texts(ticks):
    """Return the rows of a QListWidget."""
    slicer.app.processEvents()
    return [ticks.item(index).text() for index in range(ticks.count)]


def cells(table):
    """Return the rows of a QTableWidget."""
    slicer.app.processEvents()
    return [[table.item(row, column).text() for column in range(table.columnCount)] for row in range(table.rowCount)]


def click_cell(table, row):
    slicer.app.processEvents()
    assert table.visible
    raw = unwrap(table)
    raw.scrollToItem(raw.item(row, 0))
    QtTest.QTest.mouseClick(raw.viewport(), QtCore.Qt.LeftButton, pos=raw.visualItemRect(raw.item(row, 0)).center())


def reason(panel, button):
    """Return what stands under the action button of this name."""
    slicer.app.processEvents()
    return panel.actions[button].status.text


def tick(ticks, *rows, state=QtCore.Qt.Checked):
    """Tick the rows of a QListWidget that have these texts."""
    for text in rows:
        unwrap(ticks).item(texts(ticks).index(text)).setCheckState(state)


def choose(box, text):
    """Choose the entry of a combo box that has this text."""
    index = box.findText(text)
    assert index >= 0, f"{text} is not among {[box.itemText(entry) for entry in range(box.count)]}"
    box.currentIndex = index
    box.activated.emit(index)


def soon(work):
    """Call `work` as soon as the application is responsive, say during a run."""
    QtCore.QTimer.singleShot(0, work)


def saving_as(path):
    """Answer the file dialog within a `with` block."""
    return mock.patch.object(QtWidgets.QFileDialog, "getSaveFileName", lambda *_: str(path))


def opening(*paths):
    """Answer the dialogs that ask for a folder, a file or several files within a `with` block."""
    names = [str(path) for path in paths]
    return mock.patch.multiple(
        QtWidgets.QFileDialog,
        getExistingDirectory=lambda *_: names[0],
        getOpenFileName=lambda *_: names[0],
        getOpenFileNames=lambda *_: names,
    )
