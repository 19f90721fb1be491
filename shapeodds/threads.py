"""Work on several cores. These are threads, since Slicer cannot start workers, and the heavy loops release the GIL."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from threading import Event, Lock
from typing import Any, TypeVar

from .errors import Cancelled
from .progress import Progress, part

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
MAX_THREADS = 4
"""By default. Each thread holds an item's working memory."""
HEARTBEAT = 0.2
"""In seconds."""
_ITK_LOCK = Lock()


def allowed_cores() -> int:
    """Return how many cores this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cores() -> int:
    """Return how many threads to use: one for each allowed core, and at most OMP_NUM_THREADS."""
    allowed = allowed_cores()
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(allowed, int(limit) or allowed) if limit.isdecimal() else allowed


@contextmanager
def simple_itk() -> Iterator[Any]:
    """Lend SimpleITK to one thread at a time. It is slow to load, so that waits until now.

    Two threads that run their first filters at once corrupt ITK, and a later call then crashes the process. Its HDF5
    library is never safe on several.
    """
    with _ITK_LOCK:
        import SimpleITK

        yield SimpleITK


def each(
    work: Callable[[Item, Progress], Outcome],
    items: Sequence[Item],
    progress: Progress | None,
    message: str,
    *,
    threads: int | None = None,
) -> list[Outcome]:
    """Return `work(item, its_progress)` for each item, or raise the error of the first in order that fails.

    `progress` is called on this thread only, however long an item takes. After an error or a cancellation this
    returns at once, and the items under way stop when they next report.
    """
    fractions, stopped = [0.0] * len(items), Event()

    def run(index: int) -> Outcome:
        def report(fraction: float, _: str) -> None:
            fractions[index] = fraction
            if stopped.is_set():
                raise Cancelled

        outcome = work(items[index], report)
        fractions[index] = 1.0
        return outcome

    pool, outcomes = ThreadPoolExecutor(threads or min(cores(), MAX_THREADS)), []
    try:
        for number, future in enumerate([pool.submit(run, index) for index in range(len(items))], 1):
            while True:
                part(progress)(sum(fractions) / len(items), f"{message} ({number} of {len(items)})")
                if wait([future], HEARTBEAT).done:
                    break
            outcomes.append(future.result())
        return outcomes
    finally:
        stopped.set()
        pool.shutdown(wait=len(outcomes) == len(items), cancel_futures=True)
