import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from shapeodds import Cancelled, ShapeOddsError, files
from shapeodds.files.cohorts import batch
from Testing.tests.cohort.studies import QUICK, blob, cells, save, scores, study

linux = pytest.mark.skipif(sys.platform != "linux", reason="It needs forked workers.")
PARALLEL = QUICK | {"jobs": 2}


def test_each_case_gets_the_result_that_it_would_get_alone(tmp_path):
    result = files.cohort(study(tmp_path / "in"), tmp_path / "out", jobs=1)
    alone = files.consensus(files.list_images(tmp_path / "in/case1"), compare_raters=True)
    written = files.load_result(tmp_path / "out/cases/case1")
    assert (written.images[0].values == alone.images[0].values).all()
    assert list(result.table("raters")["nll"][3:]) == list(alone.table("raters")["nll"])
    assert scores(files.load_result(tmp_path / "out")) == scores(result)


def test_processes_and_any_executor_give_the_same_tables_as_one_job(tmp_path):
    expected = scores(files.cohort(study(tmp_path, cases=5), **QUICK))
    assert scores(files.cohort(tmp_path, **PARALLEL)) == expected
    with ThreadPoolExecutor(2) as executor:
        assert scores(files.cohort(tmp_path, executor=executor, smoothness=0.5)) == expected


@pytest.mark.parametrize("options", [QUICK, PARALLEL], ids=["in turn", "in parallel"])
def test_bad_cases_are_reported_and_the_others_finish(tmp_path, options):
    study(tmp_path, cases=3)
    (tmp_path / "case1/ben.nrrd").write_bytes((tmp_path / "case1/ben.nrrd").read_bytes()[:900])
    (tmp_path / "case3").mkdir()
    result = files.cohort(tmp_path, **options)
    assert [status for _, status in cells(result, "cases", "case", "status")] == ["done", "failed", "done", "failed"]
    assert "ben.nrrd is truncated" in result.facts["failed"]["case1"]


@linux
def test_a_case_that_kills_its_process_takes_no_other_with_it(tmp_path, monkeypatch):
    run = batch.Task.run
    monkeypatch.setattr(batch.Task, "run", lambda self, tell: os._exit(9) if self.case == "case2" else run(self, tell))
    result = files.cohort(study(tmp_path, cases=6), **PARALLEL)
    assert result.facts["cases"] == 5
    assert "process died" in result.facts["failed"]["case2"]


def test_if_every_case_fails_the_earlier_summary_is_kept(tmp_path):
    earlier = files.cohort(study(tmp_path / "in"), tmp_path / "out", **QUICK)
    with pytest.raises(ShapeOddsError, match=r"(?s)No case could be analysed.*no structure"):
        files.cohort(tmp_path / "in", tmp_path / "out", structures="heart", **QUICK)
    assert scores(files.load_result(tmp_path / "out")) == scores(earlier)


def test_a_second_run_redoes_only_what_changed(tmp_path):
    source, out = study(tmp_path / "in", cases=4), tmp_path / "out"
    first = files.cohort(source, out, **QUICK)
    again = files.cohort(source, out, **QUICK, anonymous=True)
    assert (first.facts["reused"], again.facts["reused"], scores(again)) == (0, 4, scores(first))

    edited = source / "case0/ben.nrrd"
    before = edited.stat()
    os.utime(save(edited, blob(radius=7)), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert edited.stat().st_size == before.st_size
    (out / "cases/case1/consensus.seg.nrrd").unlink()
    shutil.rmtree(source / "case2")
    changed = files.cohort(source, out, **QUICK)
    assert (changed.facts["reused"], scores(changed)) == (1, scores(files.cohort(source, **QUICK)))
    assert (out / "cases/case1/consensus.seg.nrrd").exists()
    assert files.cohort(source, out, **QUICK, threshold=0.3).facts["reused"] == 0


@pytest.mark.parametrize("options", [QUICK, PARALLEL], ids=["in turn", "in parallel"])
def test_cancelling_stops_the_run_and_keeps_the_finished_cases(tmp_path, options):
    def progress(fraction, message):
        if message.startswith(("2 of", "3 of")):
            raise Cancelled

    source, out = study(tmp_path / "in", cases=12), tmp_path / "out"
    with pytest.raises(Cancelled):
        files.cohort(source, out, progress=progress, **options)
    assert [path.name for path in out.iterdir()] == ["cases"]
    finished = [files.load_result(folder) for folder in (out / "cases").iterdir()]
    assert 2 <= len(finished) < 12


@linux
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, getattr(signal, "SIGKILL", None)])
def test_a_stopped_command_leaves_no_worker_and_resumes(tmp_path, stop):
    # So many that some are left after the stop has waited for the report's libraries to load.
    source, out = study(tmp_path / "in", cases=60), tmp_path / "out"
    command = [sys.executable, "-m", "shapeodds", "cohort", source, "--out", out]
    command += ["--smoothness", "0.5", "--no-compare-methods", "--jobs", "2"]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not any(out.glob("cases/case*/summary.json")) and process.poll() is None:
            time.sleep(0.002)
        # Ctrl-C reaches the workers too. The others go to the parent alone.
        (os.killpg if stop == signal.SIGINT else os.kill)(process.pid, stop)
        errors = process.communicate(timeout=120)[1]  # It returns once every worker has closed the pipe.
    if stop != signal.SIGKILL:
        assert (process.returncode, errors.count("\n"), errors[:18]) == (130, 1, "Error: Interrupted")
        assert not list(out.rglob(".*"))
    begun = {path.name for path in out.glob("cases/case*")}
    # One of the cases that are left shows that the run goes on.
    waiting = [path.name for path in source.iterdir() if path.name not in begun]
    resumed = files.cohort(source, out, ignore=waiting[1:], **QUICK)
    assert 1 <= resumed.facts["reused"] < resumed.facts["cases"] == len(begun) + 1
    assert not list(out.rglob(".*"))


def test_options_that_name_what_only_some_cases_have_apply_to_those(tmp_path):
    study(tmp_path, "{case}/{structure}/{rater}.nrrd", cases=3)
    (tmp_path / "case1/nodule").rename(tmp_path / "case1/lesion")
    (tmp_path / "case2/nodule/anna.nrrd").unlink()
    result = files.cohort(tmp_path, mapping={"lesion": "nodule", "typo": None}, reference_rater="Anna", **QUICK)
    assert cells(result, "cohort-structures", "structure", "cases") == [("nodule", 3)]
    assert set(result.table("reference")["case"]) == {"case0", "case1"}
    assert 'No case has "typo", which the options name. Check the spelling.' in result.notes


def test_methods_can_be_compared_on_a_few_cases(tmp_path):
    result = files.cohort(study(tmp_path, cases=3), compare_methods=True, compared_cases=1, **QUICK)
    assert len(set(result.table("methods")["case"])) == 1
    assert list(result.table("cohort-methods")["comparisons"]) == [1] * 5


def test_one_thread_for_each_process_does_not_mean_one_process(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    monkeypatch.setattr(batch.Batch, "in_turn", None)
    assert files.cohort(study(tmp_path), smoothness=0.5).facts["cases"] == 2


def test_two_cohorts_in_one_folder_leave_the_cases_of_the_one_whose_tables_stay(tmp_path):
    source, out = study(tmp_path / "in", cases=4), tmp_path / "out"
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda smoothness: files.cohort(source, out, smoothness=smoothness, jobs=1), [0.5, 2.0]))
    assert len({files.read_summary(each)["settings"]["smoothness"] for each in [out, *out.glob("cases/*")]}) == 1
