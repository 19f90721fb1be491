"""The option --scheduler: a Dask cluster as an executor whose failures are plain messages."""

import logging
import pickle
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, InvalidStateError
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import click

from ..errors import ShapeOddsError
from ..version import __version__

CONNECT_SECONDS = 10
WORKER_SECONDS = 600
"""How long a cluster may be without workers. Those of a batch system first wait in its queue."""
POLL_SECONDS = 1.0

scheduler = click.option(
    "--scheduler", metavar="ADDRESS", help="Run on this Dask cluster, whose workers need ShapeOdds and the same files."
)


@contextmanager
def cluster(address: str | None, jobs: int | None = None) -> Iterator[Executor | None]:
    """Yield an executor on the cluster at `address`, or None if there is no address."""
    if address is None:
        yield None
        return
    if jobs:
        raise click.UsageError("The cluster decides how many cases run at once. Leave out --jobs.")
    try:
        from distributed import Client
    except ImportError as error:
        raise ShapeOddsError("--scheduler needs Dask. Install it with: pip install distributed") from error
    # The client logs as tracebacks what is said here in a sentence.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL + 1)
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ShapeOddsError(f"Cannot reach a Dask scheduler at {address}: {error}") from error
    with client, DaskExecutor(client, address) as executor:
        yield executor


class DaskExecutor(Executor):
    """Tasks travel as bytes that only a worker unpickles, so the scheduler needs no ShapeOdds."""

    def __init__(self, client: Any, address: str) -> None:
        self.client, self.address = client, address
        self.running: dict[Future, Any] = {}
        self.stopped = threading.Event()
        self.failure: ShapeOddsError | None = None
        threading.Thread(target=self._watch, daemon=True).start()

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future:
        # A local function is pickled by value, and this one names nothing of ShapeOdds until it runs.
        def run(task: bytes, version: str) -> Any:
            if (installed := __import__("shapeodds").__version__) != version:
                raise ModuleNotFoundError(f"it has {installed}", name="shapeodds")
            return pickle.loads(task)()

        if self.failure:
            raise self.failure
        future: Future = Future()
        try:
            # A task reads files, so the cluster must not answer with what it remembers of the same task.
            remote = self.client.submit(run, pickle.dumps(partial(fn, *args, **kwargs)), __version__, pure=False)
        except Exception as error:
            if self.client.status == "running":
                raise
            raise self._lost() from error
        self.running[future] = remote
        future.add_done_callback(self.running.pop)  # Dask drops a task to which nothing refers.
        # Fetching an outcome never returns if the client closes meanwhile. On Dask's own thread, that would keep the
        # program from ending.
        remote.add_done_callback(
            lambda _: threading.Thread(target=self._settle, args=(future, remote), daemon=True).start()
        )
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self.stopped.set()

    def _settle(self, future: Future, remote: Any) -> None:
        from distributed import KilledWorker

        with suppress(InvalidStateError):  # It was cancelled, or has failed already.
            try:
                future.set_result(remote.result())
            except KilledWorker:
                future.set_exception(BrokenExecutor("Every worker that tried it died, perhaps for lack of memory."))
            except (Exception, CancelledError) as error:
                if isinstance(error, ModuleNotFoundError) and error.name == "shapeodds":
                    message = f"A Dask worker lacks ShapeOdds {__version__} ({error}). Install it on every worker."
                    future.set_exception(ShapeOddsError(message))
                else:
                    future.set_exception(error if remote.status == "error" else self._lost())

    def _watch(self) -> None:
        """Say when the cluster has no workers, and fail what is left once it is clear that none of it will run."""
        idle_since = None
        while not self.stopped.wait(POLL_SECONDS):
            try:
                workers = self.client.nthreads()
            except Exception:  # Dask has several kinds for a connection that closed.
                self.failure = self._lost()
                break
            if workers:
                idle_since = None
            elif idle_since is None:
                idle_since = time.monotonic()
                click.echo(f"The Dask cluster at {self.address} has no workers. Waiting for one to join.", err=True)
            elif time.monotonic() - idle_since > WORKER_SECONDS:
                self.failure = ShapeOddsError(f"No worker joined the Dask cluster in {WORKER_SECONDS} s. Start one.")
                break
        for future in list(self.running) if self.failure else []:
            with suppress(InvalidStateError):
                future.set_exception(self.failure)

    def _lost(self) -> ShapeOddsError:
        return ShapeOddsError(f"The Dask scheduler at {self.address} was lost. Run this again to go on.")
