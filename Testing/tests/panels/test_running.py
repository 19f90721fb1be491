"""What can happen while the Consensus panel works."""

import threading

import pytest
import slicer

from shapeodds import ShapeOddsError, scene, study
from Testing.standin.fixtures import click, opened, reason, soon


@pytest.fixture
def gate(monkeypatch):
    """Hold the analysis, silent after one report, until the gate is set."""
    gate, analyse = threading.Event(), study.consensus

    def held(case, *, progress, **options):
        progress(0.5, "Halfway")
        assert gate.wait(60)
        return analyse(case, progress=progress, **options)

    monkeypatch.setattr(study, "consensus", held, raising=False)
    yield gate
    gate.set()


def halfway(panel, *steps):
    """Take these steps, as a user would, once the panel shows that the work is halfway."""

    def poll():
        if panel.actions["applyButton"].status.text != "Halfway":
            soon(poll)
            return
        for step in steps:
            step()

    soon(poll)


def node_ids():
    return [node.GetID() for node in slicer.mrmlScene.GetNodes()]


def test_cancel_leaves_the_scene_as_it_was_without_waiting_for_the_work(panel, raters, gate):
    gate.set()
    click(panel.ui.applyButton)
    gate.clear()
    action, before, seen = panel.actions["applyButton"], node_ids(), []
    halfway(panel, lambda: seen.append((action.bar.value, panel.ui.applyButton.enabled)), lambda: click(action.cancel))
    click(panel.ui.applyButton)
    assert seen == [(50, False)]
    assert node_ids() == before
    assert "Cancelled" in reason(panel, "applyButton")
    assert panel.ui.applyButton.enabled
    assert not action.cancel.visible


def test_closing_the_scene_stops_the_work_and_resets_the_panel(panel, raters, gate):
    halfway(panel, slicer.mrmlScene.Clear, gate.set)
    click(panel.ui.applyButton)
    assert not scene.outputs(slicer.mrmlScene)
    assert panel.ui.automatic.checked
    assert not panel.ui.applyButton.enabled


def test_deleting_an_input_meanwhile_does_no_harm(panel, raters, gate):
    halfway(panel, lambda: slicer.mrmlScene.RemoveNode(raters[0]), gate.set)
    click(panel.ui.applyButton)
    assert list(panel.logic.output("consensus").result.inputs) == ["Ann", "Bo", "Cy"]
    assert panel.raters.nodes.nodes == raters[1:]


def test_the_earlier_result_may_be_used_or_deleted_meanwhile(panel, raters, gate):
    gate.set()
    click(panel.ui.applyButton)
    gate.clear()

    def slide():
        panel.ui.threshold.value = 1 - panel.ui.threshold.value

    halfway(panel, slide, panel.logic.output("consensus").remove, slide, gate.set)
    click(panel.ui.applyButton)
    assert len(scene.outputs(slicer.mrmlScene)) == 1


def test_quitting_stops_the_work(panel, raters, gate):
    halfway(panel, slicer.app.lastWindowClosed.emit)
    click(panel.ui.applyButton)
    assert not scene.outputs(slicer.mrmlScene)


def test_a_mendable_error_is_shown_as_text_until_a_setting_changes(panel, raters, monkeypatch):
    def refuse(*_, **__):
        raise ShapeOddsError("<b>Ann is far away.")

    monkeypatch.setattr(study, "consensus", refuse, raising=False)
    click(panel.ui.applyButton)
    assert reason(panel, "applyButton") == "<b>Ann is far away."
    assert panel.actions["applyButton"].status.textFormat == 0
    panel.ui.uncertainty.click()
    assert not reason(panel, "applyButton")


def test_a_bug_is_not_hidden_and_leaves_the_panel_usable(monkeypatch):
    monkeypatch.setattr(study, "consensus", lambda *_, **__: 1 / 0, raising=False)
    with pytest.raises(ExceptionGroup) as caught, opened("ShapeOddsConsensus") as panel:
        click(panel.ui.sampleButton)
        click(panel.ui.applyButton)
        seen = reason(panel, "applyButton"), panel.ui.applyButton.enabled
    assert caught.group_contains(ZeroDivisionError)
    assert "ZeroDivisionError" in seen[0]
    assert seen[1]


@pytest.mark.parametrize(
    ("interruption", "said"), [("cancel", "Cancelled"), ("close", "Cancelled"), ("delete", "deleted")]
)
def test_reading_the_nodes_can_be_interrupted(panel, raters, monkeypatch, interruption, said):
    action, reading = panel.actions["applyButton"], panel.reading
    interruptions = {
        "cancel": action.cancel.click,
        "close": slicer.mrmlScene.Clear,
        "delete": lambda: slicer.mrmlScene.RemoveNode(raters[2]),
    }

    def interrupted(fraction, message):
        if "Bo" in message:
            soon(interruptions[interruption])
        reading(fraction, message)

    monkeypatch.setattr(panel, "reading", interrupted)
    click(panel.ui.applyButton)
    assert said in reason(panel, "applyButton")
    assert not scene.outputs(slicer.mrmlScene)
