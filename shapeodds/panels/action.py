"""A button that starts work, and the thread that does it while the application stays responsive."""

import importlib
import importlib.util
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from subprocess import CalledProcessError
from typing import TypeVar

import qt
import slicer
from slicer.i18n import tr as _

from ..errors import Cancelled, ShapeOddsError
from ..progress import Progress
from . import controls

T = TypeVar("T")
_REPAINT_SECONDS = 0.5
"""Each repaint redraws the whole window, which without a graphics card can cost as much as the analysis."""


@dataclass
class Action:
    """Under the button stands why it is disabled, the progress and Cancel, or why the last run gave no result."""

    button: qt.QPushButton
    work: Callable[[], object]
    """If it returns text, that is shown as the outcome."""
    obstacle: Callable[[], str]
    """Says what the user must do first, or returns "" when the work can start."""
    under: qt.QWidget | None = None
    """The row that holds the button, if it does not lie directly in a vertical layout."""
    outcome: str = ""
    error: Exception | None = None
    """What the last run failed with."""

    def __post_init__(self) -> None:
        self.status = controls.label()
        self.bar = qt.QProgressBar()
        self.cancel = controls.button(_("Cancel"), _("Stop, and leave the scene as it was."))
        self._progress = controls.row(self.bar, self.cancel)
        controls.insert_after(self.button if self.under is None else self.under, self._progress, self.status)

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Make a failure of the block the outcome. Only a bug goes on to the console."""
        try:
            yield
        except Cancelled as why:
            self.error = why
            self.outcome = str(why) or _("Cancelled. Nothing was added to the scene.")
        except (ShapeOddsError, OSError, MemoryError) as error:
            self.outcome = _("There is not enough memory for this.") if isinstance(error, MemoryError) else str(error)
            self.error = error
            logging.info(self.outcome)
        except Exception as error:
            self.error = error
            self.outcome = _("This failed unexpectedly: {error}. See the Python console.").format(error=repr(error))
            raise

    def clear(self) -> None:
        self.outcome, self.error = "", None

    def show_idle(self) -> None:
        obstacle = self.obstacle()
        self.button.enabled = not obstacle
        self._progress.visible = False
        self.status.styleSheet = controls.WARNING if self.error else ""
        controls.say(self.status, "\n".join(filter(None, (self.outcome, obstacle))))

    def show_progress(self, fraction: float, message: str) -> None:
        if self._progress.isHidden():
            self._progress.visible = self.cancel.enabled = True
            self.status.styleSheet = ""
        self.bar.value = round(100 * fraction)
        if message != self.status.text:
            controls.say(self.status, message)

    def show_finishing(self) -> None:
        """Say so now, without handling events: from here on nothing may cancel the work or change the scene."""
        self.show_progress(1, _("Adding the result to the scene"))
        self.cancel.enabled = False
        self._progress.repaint()
        self.status.repaint()


def install(packages: Sequence[str], purpose: str) -> None:
    """Within an action, install those of some Python packages that are missing, if the user consents."""
    if missing := [name for name in packages if importlib.util.find_spec(name) is None]:
        text = _("{purpose} needs the Python packages {names}. Download and install them in Slicer now?")
        if not slicer.util.confirmOkCancelDisplay(text.format(purpose=purpose, names=" and ".join(missing))):
            raise Cancelled(_("Nothing was installed. Everything else works without them."))
        try:
            slicer.util.pip_install(missing)
        except CalledProcessError as error:
            raise ShapeOddsError(
                _("They could not be installed. Is there a network? The log has pip's words.")
            ) from error
        importlib.invalidate_caches()


class Worker:
    """One run. `show` gets its progress, on the main thread."""

    def __init__(self, show: Progress) -> None:
        self._show = show
        self.cancelled = False
        self._latest = (0.0, "")
        self._shown_at = -math.inf

    def cancel(self) -> None:
        self.cancelled = True

    def _check(self) -> None:
        if self.cancelled:
            raise Cancelled

    def _tell(self, fraction: float, message: str) -> None:
        if time.monotonic() > self._shown_at + _REPAINT_SECONDS:
            self._shown_at = time.monotonic()
            self._show(fraction, message)

    def reading(self, fraction: float, message: str) -> None:
        """Report from the main thread, between reading one node and the next, and let the application answer."""
        self._tell(fraction, message)
        removals: list[object] = []
        tag = slicer.mrmlScene.AddObserver(slicer.mrmlScene.NodeRemovedEvent, lambda *event: removals.append(event))
        slicer.app.processEvents()
        slicer.mrmlScene.RemoveObserver(tag)
        self._check()
        # A deleted node can still be read, but without its transform, and so in the wrong place.
        if removals:
            raise Cancelled(_("A node was deleted while the inputs were being read. Please try again."))

    def run(self, work: Callable[[Progress], T]) -> T:
        """Return what `work` returns, or raise what it raises. It must touch neither MRML nor Qt.

        Cancelling raises `Cancelled` at once. The thread then ends by itself at its next report.
        """
        values: list[T] = []
        errors: list[Exception] = []

        def target() -> None:
            try:
                values.append(work(self._report))
            except Exception as error:
                errors.append(error)

        thread = threading.Thread(target=target, name="ShapeOdds", daemon=True)
        thread.start()
        # Slicer holds the GIL while it idles, so returning to its event loop would starve the thread.
        while thread.is_alive() and not self.cancelled:
            thread.join(0.02)
            self._tell(*self._latest)
            slicer.app.processEvents()
        self._check()
        if errors:
            raise errors[0]
        return values[0]

    def _report(self, fraction: float, message: str) -> None:
        self._check()
        self._latest = (fraction, message)
