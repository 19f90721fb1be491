"""Running a cohort's cases: in turn, in processes or on any executor, so that no failure stops the others."""

import hashlib
import json
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, ProcessPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from ...errors import Cancelled, ShapeOddsError
from ...progress import Progress, monotonic, part
from ...result import Result
from ...study import cohort
from ...threads import HEARTBEAT, allowed_cores, cores, simple_itk
from ...version import __version__
from ..dicom import record_frame
from ..export import export_consensus
from ..folder import SUMMARY, check_destination, read_summary
from ..options import Exporting, Reading
from ..read import read_grid
from ..results import load_result, write_result
from .manifest import Entry, read_raters

MAX_JOBS_ON_WINDOWS = 61
"""Python refuses a larger pool there."""

_shared: tuple[Any, Any] | None = None
"""In a worker process: the flag that its parent raises to cancel, and how far each task has got."""


Outcome = TypeVar("Outcome", covariant=True)


class Work(Protocol[Outcome]):
    """What `run` takes: one case's work, which can be pickled."""

    @property
    def case(self) -> str: ...

    def run(self, progress: Progress) -> Outcome: ...


class Done(NamedTuple):
    tables: Result
    reused: bool
    """Whether an earlier run had already written it."""


class Postponed(NamedTuple):
    """A case whose label values cannot be understood before all other cases have been read."""

    labels: dict[str, list[str]]


@dataclass(frozen=True)
class Task:
    """One case, from its files to its result folder. Paths are absolute, since a worker may be on another machine."""

    case: str
    entries: Sequence[Entry]
    reference: Path | None
    folder: Path | None
    options: Mapping[str, Any]
    reading: Reading = field(default_factory=Reading)
    exporting: Exporting = field(default_factory=Exporting)
    may_postpone: bool = True

    def run(self, progress: Progress) -> Done | Postponed:
        grid = read_grid(self.reference, pixel_size=self.reading.pixel_size) if self.reference else None
        raters = read_raters(self.entries, grid, part(progress, 0, 0.1), **self.reading.settings())
        if (
            self.may_postpone
            and not self.options["classes"]
            and cohort.is_ambiguous(labels := cohort.labels_of(raters))
        ):
            return Postponed(labels)
        reference = self.reference and str(self.reference)
        key = fingerprint(raters, grid, self.options, reference, self.reading, self.exporting)
        if self.folder and (earlier := earlier_result(self.folder, "consensus", key)):
            return Done(cohort.tables_only(earlier), reused=True)
        result = cohort.analyse_case(raters, self.options, grid, part(progress, 0.1, 0.95))
        result.settings["reference"], result.facts["fingerprint"] = reference, key
        result.settings |= self.reading.settings() | self.exporting.settings()
        record_frame(result, raters)
        if self.entries[0].observers:
            result.settings["observers"] = list(self.entries[0].observers)

        def add_files(folder: Path) -> None:
            files = [each.path for each in self.entries]
            export_consensus(result, folder, raters, files, self.reference, self.exporting)

        if self.folder:
            write_result(result, self.folder, extras=add_files, progress=part(progress, 0.95, 1))
        return Done(cohort.tables_only(result), reused=False)


def run_cohort(
    tasks: Sequence[Task], *, jobs: int | None, executor: Executor | None, progress: Progress
) -> dict[str, Done | str]:
    """Run a cohort's cases. Those whose raters differ in their label values come last, once all values are known."""
    progress = monotonic(progress)
    first = run(tasks, jobs=jobs, executor=executor, progress=progress)
    labels = {
        case: outcome.labels if isinstance(outcome, Postponed) else outcome.tables.facts.get("label_values", {})
        for case, outcome in first.items()
        if not isinstance(outcome, str)
    }
    classes = cohort.cases_with_classes(labels)
    again = [
        replace(task, may_postpone=False, options={**task.options, "classes": task.case in classes})
        for task in tasks
        if isinstance(first[task.case], Postponed)
    ]
    done = 1 - len(again) / max(len(tasks), 1)
    ended = first | (run(again, jobs=jobs, executor=executor, progress=part(progress, done, 1)) if again else {})
    return {case: outcome for case, outcome in ended.items() if not isinstance(outcome, Postponed)}


def fingerprint(*inputs: Any) -> str:
    """Return a hash of all that a result depends on. It is of the voxels, since a file's date and size can lie."""

    def plain(value: Any) -> Any:
        if hasattr(value, "tobytes"):
            return value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        return {each.name: getattr(value, each.name) for each in fields(value)}

    described = json.dumps([__version__, inputs], sort_keys=True, default=plain)
    return hashlib.sha256(described.encode()).hexdigest()


def earlier_result(folder: Path, analysis: str, key: str) -> Result | None:
    """Return the tables of the result in a folder, if it has this `fingerprint` and none of its files has changed."""
    intact = check_destination(folder, analysis)
    with suppress(ShapeOddsError):
        summary = read_summary(folder)
        if summary["facts"].get("fingerprint") == key and {SUMMARY, *summary["files"]} <= set(intact):
            return load_result(folder, images=False, arrays=False)
    return None


def run(
    tasks: Sequence[Work[Outcome]], *, jobs: int | None, executor: Executor | None, progress: Progress
) -> dict[str, Outcome | str]:
    """Return each case's outcome, or why it has none. Without an `executor`, they run in `jobs` processes."""
    # Slicer is not a plain interpreter, so it cannot be started again as a worker.
    jobs = min(jobs or (1 if hasattr(sys.modules.get("slicer"), "app") else allowed_cores()), len(tasks))
    batch = Batch(tasks, progress)
    if executor is not None:
        batch.on(executor, deque(range(len(tasks))), limit=len(tasks))
    elif jobs > 1:
        batch.in_processes(jobs)
    else:
        batch.in_turn()
    return {task.case: batch.ended.get(task.case, "Its process died, perhaps for lack of memory.") for task in tasks}


class Batch(Generic[Outcome]):
    def __init__(self, tasks: Sequence[Work[Outcome]], progress: Progress) -> None:
        self.tasks, self.progress = tasks, progress
        self.fractions = multiprocessing.RawArray("f", len(tasks))
        self.ended: dict[str, Outcome | str] = {}
        self.done = 0

    def in_turn(self) -> None:
        for number, task in enumerate(self.tasks):

            def report(fraction: float, message: str, number: int = number) -> None:
                self.fractions[number] = fraction
                self._report()

            self._report()
            try:
                self._end(number, task.run(report))
            except Cancelled:
                raise
            except Exception as error:
                self._end(number, cohort.failure_message(error))

    def in_processes(self, jobs: int) -> None:
        """A process that dies takes its whole pool with it. Each task that was under way gets another go, alone."""
        waiting = deque(range(len(self.tasks)))
        while waiting:
            with _pool(jobs, self.fractions) as executor:
                suspects = self.on(executor, waiting, limit=4 * jobs)
            for suspect in suspects:
                with _pool(1, self.fractions) as executor:
                    self.on(executor, deque([suspect]), limit=1)

    def on(self, executor: Executor, waiting: deque[int], *, limit: int) -> list[int]:
        """Run waiting tasks, `limit` at a time, until none is left or the executor breaks. Return the lost ones."""
        running: dict[Future, int] = {}
        lost: list[int] = []
        try:
            while True:
                with suppress(BrokenExecutor):
                    while waiting and len(running) < limit:
                        future = executor.submit(_work, waiting[0], self.tasks[waiting[0]])
                        running[future] = waiting.popleft()
                if not running:
                    return lost
                self._report()
                for future in wait(running, HEARTBEAT, FIRST_COMPLETED).done:
                    number = running.pop(future)
                    if future.cancelled() or isinstance(error := future.exception(), BrokenExecutor):
                        lost.append(number)
                    else:
                        self._end(number, future.result() if error is None else cohort.failure_message(error))
        finally:
            for future in running:
                future.cancel()

    def _end(self, number: int, outcome: Outcome | str) -> None:
        self.ended[self.tasks[number].case], self.fractions[number] = outcome, not isinstance(outcome, Postponed)
        self.done += not isinstance(outcome, Postponed)

    def _report(self) -> None:
        total = float(np.frombuffer(self.fractions, np.float32).sum(dtype=float))
        self.progress(total / len(self.tasks), f"{self.done} of {len(self.tasks)} cases done")


@contextmanager
def _pool(jobs: int, fractions: Any) -> Iterator[Executor]:
    """Yield an executor for `_work`. It reports into the shared array `fractions`, and stops on leaving the block."""
    # A forked worker has everything imported already. That is safe only on Linux.
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    stop = context.RawValue("b")
    jobs = min(jobs, MAX_JOBS_ON_WINDOWS) if sys.platform == "win32" else jobs
    threads = min(cores(), max(1, allowed_cores() // jobs))
    executor = ProcessPoolExecutor(jobs, context, _start_worker, (stop, fractions, threads))
    try:
        yield executor
    finally:
        stop.value = True
        executor.shutdown(cancel_futures=True)


def _work(number: int, task: Work[Outcome]) -> Outcome:
    """Run a task on any executor. Only in a `_pool` can it report and be cancelled while it runs."""

    def report(fraction: float, message: str) -> None:
        if _shared is not None:
            stop, fractions = _shared
            if stop.value:
                raise Cancelled
            fractions[number] = fraction

    return task.run(report)


def _start_worker(stop: Any, fractions: Any, threads: int) -> None:
    global _shared
    _shared = stop, fractions
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to act on.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[variable] = str(threads)  # For the libraries that are not loaded yet.
    with simple_itk() as sitk:
        sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(threads)
    with suppress(ImportError):  # Slicer lacks it.
        from threadpoolctl import threadpool_limits

        threadpool_limits(threads)
    threading.Thread(target=_follow_parent, daemon=True).start()


def _follow_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
