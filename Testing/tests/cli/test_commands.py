import csv
import importlib
import io
import json
import subprocess
import sys
import time
from html.parser import HTMLParser
from urllib.parse import unquote

import matplotlib.image
import pytest
from click.testing import CliRunner

from shapeodds import files
from shapeodds.cli import main, terminal
from shapeodds.reports import charts
from shapeodds.result import Chart, Series
from Testing.tests.cohort.studies import APART, study

HOSTILE = ["<script>alert(1)</script>", "=1+1 $\\oops^^$", "../../_x"]


def run(*arguments, **runner):
    return CliRunner(**runner).invoke(main, list(map(str, arguments)), catch_exceptions=False)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def raters(tmp_path):
    return files.list_images(study(tmp_path / "in", cases=1) / "case0")


def test_help_lists_every_command_and_its_options_without_loading_numpy():
    script = """import sys, shapeodds.cli as c
for words in [[], *([name] for name in c.COMMANDS)]:
    c.main([*words, '--help'], standalone_mode=False)
print('numpy' in sys.modules)"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert {"demo", "consensus", "score", "cohort", "cluster", "atlas-size", "segment"} <= set(printed.split())
    assert printed.endswith("False\n")


def test_commands_run_openblas_on_one_thread(raters, tmp_path, monkeypatch):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    script = """import shapeodds.cli, threadpoolctl
shapeodds.cli.main(standalone_mode=False)
print([each['num_threads'] > 1 for each in threadpoolctl.threadpool_info() if each['internal_api'] == 'openblas'])"""
    command = [sys.executable, "-c", script, "consensus", *raters, "--out", tmp_path / "out", "--smoothness", "1"]
    assert "True" not in subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()[-1]


def test_consensus_writes_a_result_with_the_options_given(raters, tmp_path):
    options = "--smoothness 2 --threshold 0.4 --map * GTV --compare-raters --log-odds --picture"
    ran = run("consensus", *raters, "--out", tmp_path / "out", *options.split())
    assert (ran.exit_code, ran.stderr) == (0, "")
    assert "from 3 raters" in ran.stdout
    assert "HD95 (mm)" in ran.stdout
    written = {path.name for path in (tmp_path / "out").iterdir()}
    assert {"probability-GTV.nrrd", "log-odds-GTV.nrrd", "consensus.seg.nrrd", "raters.csv", "outlines.png"} <= written
    settings = json.loads((tmp_path / "out/summary.json").read_text())["settings"]
    assert (settings["smoothness"], settings["threshold"], settings["mapping"]) == (2, 0.4, {"*": "GTV"})


def test_the_printed_ranking_shows_the_dice_that_it_rests_on(raters, tmp_path):
    lines = run("consensus", *raters, "--out", tmp_path / "out", "--compare-raters").stdout.splitlines()
    table = files.load_result(tmp_path / "out").table("raters")
    rows = sorted(zip(table["rank"], table["rater"], table["pairwise_dice"], strict=True))
    assert [line.split()[:3] for line in lines[1:4]] == [[name, str(rank), f"{dice:.3f}"] for rank, name, dice in rows]


def test_a_bad_input_gets_one_message_and_harms_no_earlier_result(raters, tmp_path):
    def contents():
        return {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}

    run("consensus", *raters, "--out", tmp_path / "out")
    earlier = contents()
    raters[0].write_bytes(raters[0].read_bytes()[:500])
    ran = run("consensus", *raters, "--out", tmp_path / "out")
    assert (ran.exit_code, ran.stdout, ran.stderr.count("\n")) == (1, "", 1)
    assert "anna.nrrd is truncated" in ran.stderr
    assert contents() == earlier


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (OSError(28, "No space left on device", "map.nrrd"), 1, "Error: map.nrrd: No space left on device.\n"),
        (MemoryError(), 1, "Error: Out of memory."),
        (KeyboardInterrupt(), 130, "Error: Interrupted."),
    ],
)
def test_trouble_while_writing_leaves_one_message_and_no_files(raters, tmp_path, monkeypatch, error, status, message):
    def fail(*arguments):
        raise error

    monkeypatch.setattr("shapeodds.files.results.write_csv", fail)
    ran = run("consensus", *raters, "--out", tmp_path / "out", "--smoothness", 1)
    assert (ran.exit_code, ran.stderr.count("\n")) == (status, 1)
    assert message.removeprefix("Error: map.nrrd: ").strip(".\n") in ran.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_a_name_that_the_terminal_cannot_show_does_not_fail_the_run(raters, tmp_path):
    ran = run("consensus", *raters, "--out", tmp_path / "out", "--map", "*", "肝", "--smoothness", 1, charset="cp1252")
    assert (ran.exit_code, ran.stdout[:7]) == (0, "\\u809d:")


def test_the_progress_bar_shows_only_on_a_terminal(monkeypatch):
    monkeypatch.setattr(sys, "stderr", screen := io.StringIO())
    with terminal.progress_bar() as progress:
        assert progress is None
    screen.isatty = lambda: True
    with terminal.progress_bar() as progress:
        progress(0.5, "Solving")
    assert "0% |" in screen.getvalue()


def test_a_chart_takes_names_as_plain_text():
    chart = Chart("c", HOSTILE[1], "x", "y", [Series(name, [1, 100], [1, 2]) for name in [*HOSTILE, "_x"]], log_x=True)
    with charts.figure() as page:
        charts.draw_chart(axes := page.add_subplot(), chart)
        assert matplotlib.image.imread(io.BytesIO(charts.png(page))).shape[:2] == (600, 960)
        assert [text.get_text() for text in axes.get_legend().get_texts()] == [*HOSTILE, "_x"]
        assert "10" in [text.get_text() for text in axes.get_xticklabels()]


def test_a_cohorts_report_is_complete_and_self_contained_and_a_bad_case_sets_the_status(tmp_path):
    source, out = study(tmp_path / "in", "{case}/{rater}/{structure}.nrrd", structures=APART), tmp_path / "out"
    (source / "torn").mkdir()
    ran = run("cohort", source, "--out", out, "--smoothness", 1, "--jobs", 1)
    assert (ran.exit_code, ran.stderr[:26]) == (1, "Error: 1 of 3 cases failed")
    page = Page(out / "report.html")
    assert all(
        link.startswith(("data:", "#")) or unquote(link) in files.read_summary(out)["files"] for link in page.links
    )
    for part in "torn: It has no mask files", "ICC(2,1)", "Rater matrix", "Signed distance", "smoothness set to 1 mm⁴":
        assert part in page.text


def test_names_stay_text_in_a_cohorts_folders_tables_and_report(tmp_path):
    study(tmp_path / "in", cases=3)
    with (tmp_path / "m.csv").open("w", newline="") as file:
        csv.writer(file).writerow(["case", "rater", "structure", "path"])
        for case, name in enumerate(HOSTILE):
            for rater, path in zip(HOSTILE, files.list_images(tmp_path / f"in/case{case}"), strict=True):
                csv.writer(file).writerow([name, rater, HOSTILE[0] + HOSTILE[1], path])
    out = tmp_path / "out"
    assert run("cohort", tmp_path / "m.csv", "--out", out, "--smoothness", 1, "--no-compare-methods").exit_code == 0
    assert {path.name for path in tmp_path.iterdir()} == {"in", "m.csv", "out"}
    assert len(list((out / "cases").iterdir())) == 3
    page = Page(out / "report.html")
    assert "script" not in page.tags
    assert all(name in page.text for name in HOSTILE)
    for table in out.glob("*.csv"):
        assert not any(cell.startswith("=") for row in csv.reader(table.read_text().splitlines()) for cell in row)


def test_a_cohort_runs_on_a_dask_cluster_and_sees_changed_files(tmp_path):
    distributed = pytest.importorskip("distributed")
    source, out = study(tmp_path / "in", cases=3), tmp_path / "out"
    (source / "case1/ben.nrrd").write_text("torn")
    arguments = ["cohort", source, "--out", out, "--smoothness", 1, "--no-compare-methods", "--scheduler"]
    with distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        worker_dashboard_address=None,
        local_directory=tmp_path / "dask",
    ) as cluster:
        ran = run(*arguments, cluster.scheduler_address)
        assert (ran.exit_code, "ben.nrrd" in ran.stdout) == (1, True)
        study(source, cases=3)
        assert run(*arguments, cluster.scheduler_address).exit_code == 0
        assert cluster.scheduler.n_tasks == 6
    assert files.read_summary(out)["facts"]["reused"] == 2


def test_an_interrupt_waits_for_an_import_to_end(tmp_path, monkeypatch):
    (tmp_path / "slow_library.py").write_text("import signal\nsignal.raise_signal(signal.SIGTERM)\nloaded = True\n")
    monkeypatch.syspath_prepend(tmp_path)

    def work(*_, **__):
        importlib.import_module("slow_library")
        for _ in range(3000):
            time.sleep(0.01)

    monkeypatch.setattr(files, "consensus", work, raising=False)
    run = CliRunner().invoke(main, ["consensus", "a.nrrd", "--out", str(tmp_path / "out")])
    assert run.exit_code == 130 and sys.modules.pop("slow_library").loaded
