import threading
import time
from pathlib import Path

import pytest

from shapeodds import Cancelled, threads


def test_outcomes_keep_their_order_and_progress_stays_on_the_calling_thread():
    callers = set()
    squares = threads.each(lambda n, _: n * n, range(9), lambda *_: callers.add(threading.get_ident()), "", threads=3)
    assert squares == [n * n for n in range(9)]
    assert callers == {threading.get_ident()}


def test_cancelling_stops_the_work_under_way():
    started, ended = threading.Event(), threading.Event()

    def endless(_, report):
        started.set()
        try:
            while not ended.wait(0.001):
                report(0.5, "")
        finally:
            ended.set()

    def cancel(*_):
        started.wait()
        raise Cancelled

    with pytest.raises(Cancelled):
        threads.each(endless, [0], cancel, "")
    assert ended.wait(60)


@pytest.mark.parametrize(("limit", "expected"), [("", 6), ("0", 6), ("2", 2), ("3,1", 3), ("64", 6)])
def test_cores_follow_the_affinity_and_the_openmp_limit(monkeypatch, limit, expected):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(6)), raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    assert threads.cores() == expected


def test_itk_is_only_ever_used_by_one_thread_at_a_time():
    users = []

    def use(*_):
        with threads.simple_itk():
            users.append(1)
            time.sleep(0.01)
            return len(users), users.pop()

    assert threads.each(use, range(4), None, "", threads=4) == [(1, 1)] * 4
    sources = Path(threads.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if "import SimpleITK" in path.read_text("utf-8")] == ["threads.py"]
