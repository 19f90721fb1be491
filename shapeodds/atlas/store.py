"""Registrations kept for later runs, by the content of their atlases. They hold transforms and scores, and no scan."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..atomic import draft_of, locked
from ..errors import ShapeOddsError
from ..version import __version__

Folder = str | os.PathLike[str]
Arrays = dict[str, NDArray]
FORMAT = 4
"""Raise it when registration changes between two versions, as Slicer rebuilds extensions without a new number."""
KEPT_IN_MEMORY = 3
_recent: dict[str, Arrays] = {}


class Store:
    """Where a run looks for its registration, and leaves it as soon as it is made. The last few stay in this process.

    Parameters
    ----------
    cache : folder, optional
        Is searched, and gets the registration.
    out : folder, optional
        The run's result folder. It and the folders beside it are searched. Without a `cache`, it gets what none has.
    """

    def __init__(self, cache: Folder | None = None, out: Folder | None = None) -> None:
        self._cache, self._out = (Path(folder).resolve() if folder else None for folder in (cache, out))

    def fetch(self, key: str, step: str, make: Callable[[], Arrays]) -> tuple[Arrays, bool]:
        """Return one step of the work on the atlases that `key` stands for, and whether it had been done before."""
        name = f"registration-{hashlib.sha256(f'{key} {__version__} {FORMAT}'.encode()).hexdigest()[:32]}.npz"
        if self._cache:
            with self._writing(self._cache):  # That makes a file there, which is the only sure test.
                pass
        stored = {path.parent: _load(path) for path in self._paths(name)}
        known = _recent.pop(name, {}) | {part: values for own in stored.values() for part, values in own.items()}
        _recent[name], prefix = known, f"{step}."
        for old in list(_recent)[:-KEPT_IN_MEMORY]:
            del _recent[old]
        if not (reused := any(part.startswith(prefix) for part in known)):
            known |= {prefix + part: values for part, values in make().items()}
        found = {part.removeprefix(prefix): values for part, values in known.items() if part.startswith(prefix)}
        places = [stored.get(self._cache, {})] if self._cache else stored.values()
        if (folder := self._cache or self._out) and not any(prefix + next(iter(found)) in own for own in places):
            with self._writing(folder), draft_of(folder / name) as draft:
                for stale in [] if self._cache else list(folder.glob(f"registration-{'?' * 32}.npz")):
                    stale.unlink()
                np.savez(draft, **dict[str, Any](known))
        return found, reused

    def _paths(self, name: str) -> list[Path]:
        paths = [folder / name for folder in (self._cache, self._out) if folder]
        if self._out:
            with contextlib.suppress(OSError):
                paths += sorted(self._out.parent.glob(f"*/{name}"), key=str)
        return list(dict.fromkeys(paths))

    @staticmethod
    @contextlib.contextmanager
    def _writing(folder: Path) -> Any:
        try:
            with locked(folder):
                yield
        except OSError as error:
            raise ShapeOddsError(f"Cannot keep registrations in {folder}: {error.strerror}.") from error


def _load(path: Path) -> Arrays:
    # The archive's checksums find damage, which can surface as almost any error and costs only time.
    with contextlib.suppress(Exception), path.open("rb") as file, np.load(file) as stored:
        return dict(stored)
    return {}
