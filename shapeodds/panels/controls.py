"""The widgets that all panels use: labels, rows, combo boxes, tables and lists to tick."""

import html
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import qt
import slicer
from slicer.i18n import tr as _

from .. import scene, tables
from ..result import Table
from ..scene.mrml import lineage, parent_of
from ..scene.tables import readable

WARNING = "color: #d9480f"
MAX_ROWS = 6
"""The most rows that a list or a table shows without scrolling."""
MIN_WIDTH = 360
"""The width in pixels that a table can count on in the module panel."""


@contextmanager
def quietly(widget: qt.QWidget) -> Iterator[None]:
    """Change a widget without its signals."""
    blocked = widget.blockSignals(True)
    try:
        yield
    finally:
        widget.blockSignals(blocked)


def label() -> qt.QLabel:
    """Return a hidden label for sentences."""
    made = qt.QLabel()
    made.wordWrap = True
    made.setTextInteractionFlags(qt.Qt.TextSelectableByMouse)
    made.visible = False
    return made


def say(target: qt.QLabel, text: str) -> None:
    """Show `text`, or hide the label if there is none. It stays text even if a name in it looks like markup."""
    target.setTextFormat(qt.Qt.PlainText)
    target.text = text
    target.visible = bool(text)


def combo_box(tooltip: str) -> qt.QComboBox:
    """Return a combo box that long entries do not widen."""
    made = qt.QComboBox()
    made.toolTip = tooltip
    made.setSizeAdjustPolicy(qt.QComboBox.AdjustToMinimumContentsLengthWithIcon)
    return made


def plain_tooltip(text: str) -> str:
    """Return a tooltip that stays text even if a name in it looks like markup."""
    return "<p>" + html.escape(text).replace("\n", "<br>") + "</p>"


def ask_folder(title: str) -> Path | None:
    path = qt.QFileDialog.getExistingDirectory(slicer.util.mainWindow(), title)
    return Path(path) if path else None


def ask_paths(title: str) -> list[Path]:
    return [Path(path) for path in qt.QFileDialog.getOpenFileNames(slicer.util.mainWindow(), title)]


def ask_manifest() -> Path | None:
    path = qt.QFileDialog.getOpenFileName(slicer.util.mainWindow(), _("A manifest"), "", _("CSV files (*.csv)"))
    return Path(path) if path else None


def ask_save_path(title: str, name: str, kinds: str) -> Path | None:
    path = qt.QFileDialog.getSaveFileName(slicer.util.mainWindow(), title, name, kinds)
    return Path(path) if path else None


def button(text: str, tooltip: str) -> qt.QPushButton:
    made = qt.QPushButton(text)
    made.toolTip = tooltip
    return made


def row(*widgets: qt.QWidget) -> qt.QWidget:
    """Return widgets side by side. The first takes the spare width."""
    made = qt.QWidget()
    layout = qt.QHBoxLayout(made)
    layout.setContentsMargins(0, 0, 0, 0)
    for index, widget in enumerate(widgets):
        layout.addWidget(widget, int(index == 0))
    return made


def column(*widgets: qt.QWidget, within: qt.QWidget | None = None) -> qt.QWidget:
    """Return widgets one under the other, in a new widget or `within` an empty one."""
    made = qt.QWidget() if within is None else within
    layout = qt.QVBoxLayout(made)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(4)
    for widget in widgets:
        layout.addWidget(widget)
    return made


def insert_after(anchor: qt.QWidget, *widgets: qt.QWidget) -> None:
    """Put widgets under `anchor`, which lies directly in its parent's vertical layout."""
    layout = anchor.parentWidget().layout()
    for widget in reversed(widgets):
        layout.insertWidget(layout.indexOf(anchor) + 1, widget)


def offer(box: qt.QComboBox, choices: Mapping[str, str], chosen: str | None = None) -> None:
    """Quietly fill a combo box with a text for each key, and select `chosen`, else the same key, else the first."""
    chosen = box.currentData if chosen is None else chosen
    with quietly(box):
        if [(box.itemData(index), box.itemText(index)) for index in range(box.count)] != list(choices.items()):
            box.clear()
            for key, text in choices.items():
                box.addItem(text, key)
        box.currentIndex = max(box.findData(chosen), 0)


def name_items(box: qt.QComboBox, names: Sequence[str]) -> None:
    """Give the entries that a form lists their names, in order. A scene stores the name, which is `currentData`."""
    for index, name in zip(range(box.count), names, strict=True):
        box.setItemData(index, name)


def fill(
    table: qt.QTableWidget, headings: Sequence[str], rows: Iterable[Sequence[object]], max_rows: int = MAX_ROWS
) -> None:
    """Quietly show rows in a read-only table that is as high as they are, up to a limit."""
    rows, scrolled = list(rows), table.verticalScrollBar().value
    with quietly(table):
        table.rowCount = 0
        table.columnCount, table.rowCount = len(headings), len(rows)
        table.setHorizontalHeaderLabels(list(headings))
        for index, cells in enumerate(rows):
            for place, cell in enumerate(cells):
                text = tables.readable(cell) if isinstance(cell, float) else str(cell)
                table.setItem(index, place, qt.QTableWidgetItem(text))
    table.setEditTriggers(qt.QAbstractItemView.NoEditTriggers)
    table.setSelectionBehavior(qt.QAbstractItemView.SelectRows)
    table.setSelectionMode(qt.QAbstractItemView.SingleSelection)
    table.wordWrap = False
    top, side = table.horizontalHeader(), table.verticalHeader()
    side.visible = top.highlightSections = top.stretchLastSection = False
    side.defaultSectionSize = top.sizeHint.height()
    table.resizeColumnsToContents()
    scroll_bar = table.horizontalScrollBar().sizeHint.height() if top.length() > MIN_WIDTH else 0
    top.stretchLastSection = True
    table.setFixedHeight((min(len(rows), max_rows) + 1) * side.defaultSectionSize + scroll_bar + 2 * table.frameWidth)
    table.verticalScrollBar().value = scrolled


def fill_table(widget: qt.QTableWidget, table: Table, keys: Sequence[str], max_rows: int = MAX_ROWS) -> None:
    """Show those of some columns that a result's table has, in their order, with titles, units and few digits."""
    columns = {
        each.name: each
        for each in readable(replace(table, columns=[c for c in table.columns if c.name in keys])).columns
    }
    shown = [columns[key] for key in keys if key in columns]
    headings = [tables.heading(each) for each in shown]
    fill(widget, headings, zip(*(each.values for each in shown), strict=True), max_rows)
    for index, each in enumerate(shown):
        widget.horizontalHeaderItem(index).setToolTip(each.description)


def section_of(widget: qt.QWidget) -> qt.QWidget:
    """Return the collapsible section that holds a widget."""
    return widget if widget.inherits("ctkCollapsibleButton") else section_of(widget.parentWidget())


def spare_height(widget: qt.QWidget) -> int:
    """Return how much the module panel around a widget can grow without scrolling. It is negative if it scrolls."""
    area = widget
    while area is not None and not area.inherits("QScrollArea"):
        qt.QApplication.sendPostedEvents(None, qt.QEvent.LayoutRequest)  # A change climbs one layout at a time.
        area = area.parentWidget()
    if area is None:
        return 0
    room, layout = area.maximumViewportSize(), area.widget().layout()
    return room.height() - max(layout.totalHeightForWidth(room.width()), layout.totalSizeHint().height())


class TickList:
    """A QListWidget of things to tick, each known by a key. With many of them, it gains All and None buttons."""

    def __init__(self, widget: qt.QListWidget, *, buttons: bool = True) -> None:
        self.widget, self._has_buttons = widget, buttons
        self.max_rows = MAX_ROWS - 1
        self.listeners: list[Callable[[], None]] = []
        self._texts: dict[str, str] = {}
        self._ticked: set[str] = set()
        everything = button(_("All"), _("Tick the whole list."))
        nothing = button(_("None"), _("Untick the whole list."))
        everything.connect("clicked()", lambda: self.tick(self._texts))
        nothing.connect("clicked()", lambda: self.tick([]))
        self._buttons = row(qt.QWidget(), everything, nothing)
        insert_after(widget, self._buttons)
        widget.iconSize = qt.QSize(12, 12)
        widget.setTextElideMode(qt.Qt.ElideMiddle)
        widget.connect("itemChanged(QListWidgetItem*)", self._read)
        self._draw()

    @property
    def keys(self) -> list[str]:
        """The ticked keys, in the list's order."""
        return [key for key in self._texts if key in self._ticked]

    def items(self) -> dict[str, qt.QListWidgetItem]:
        return {key: self.widget.item(index) for index, key in enumerate(self._texts)}

    def offer(self, texts: Mapping[str, str]) -> None:
        """List a text for each key. Keys that stay keep their ticks."""
        if list(texts.items()) != list(self._texts.items()):
            self._texts = dict(texts)
            self._draw()

    def tick(self, keys: Iterable[str]) -> None:
        """Tick these and no others."""
        self._ticked = set(keys)
        self._draw()
        if self.keys:
            self.widget.scrollToItem(self.items()[self.keys[-1]])
        self._tell()

    def _read(self) -> None:
        self._ticked = {key for key, item in self.items().items() if item.checkState() == qt.Qt.Checked}
        self._tell()

    def _tell(self) -> None:
        for listener in self.listeners:
            listener()

    def _draw(self) -> None:
        with quietly(self.widget):
            self.widget.clear()
            self.widget.addItems(list(self._texts.values()))
            height = self.widget.sizeHintForRow(0) + 3  # Room for a color beside the text.
            for key, item in self.items().items():
                item.setSizeHint(qt.QSize(0, height))
                item.setCheckState(qt.Qt.Checked if key in self._ticked else qt.Qt.Unchecked)
        self.widget.visible = bool(self._texts)
        self._buttons.visible = self._has_buttons and len(self._texts) > 4
        self.widget.setFixedHeight(min(len(self._texts), self.max_rows) * height + 6)


class NodeList(TickList):
    """The scene's nodes of some classes, by default those that hold masks. ShapeOdds' own outputs are left out."""

    def __init__(
        self,
        widget: qt.QListWidget,
        classes: Sequence[str] = ("vtkMRMLSegmentationNode", "vtkMRMLLabelMapVolumeNode"),
    ) -> None:
        super().__init__(widget)
        self._classes = classes
        self.without: Callable[[], Sequence[slicer.vtkMRMLNode]] = tuple
        """Returns further nodes to leave out."""

    @property
    def nodes(self) -> list[slicer.vtkMRMLNode]:
        """The ticked nodes."""
        return [node for key in self.keys if (node := slicer.mrmlScene.GetNodeByID(key))]

    def tick_nodes(self, nodes: Iterable[slicer.vtkMRMLNode]) -> None:
        """Tick these and no others."""
        self.update()
        self.tick(node.GetID() for node in nodes)

    def update(self) -> None:
        """Follow the scene."""
        without = {*self.without(), *(node for output in scene.outputs(slicer.mrmlScene) for node in output.nodes)}
        nodes = [node for node in slicer.mrmlScene.GetNodes() if node.GetClassName() in self._classes]
        nodes = [node for node in nodes if not (node.GetHideFromEditors() or node in without)]
        names = Counter(node.GetName() for node in nodes)
        self.offer({node.GetID(): _title(node) if names[node.GetName()] > 1 else node.GetName() for node in nodes})


def _title(node: slicer.vtkMRMLNode) -> str:
    """Tell a node from its namesakes by the folders, study and patient that it is in."""
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    places = lineage(hierarchy, parent_of(node))[:-1]
    return " / ".join([*map(hierarchy.GetItemName, reversed(places)), node.GetName()])
