"""Runs under a clock that only updates move, and the lines that long phases give."""

import io
import json
import threading

import pytest

import cwcf_jax as cwcf
from cwcf_jax.training import time_limit
from cwcf_jax.training.callbacks import progress
from cwcf_jax.training.chunks import Chunks
from tests.helpers import SMALL_FRONTIER

FLAGS = SMALL_FRONTIER | {"dataset": "wine", "lambda_": 0.01, "steps": 120, "devices": 1, "verbose": False}
UPDATE_SECONDS = 0.25


@pytest.fixture
def chunks(monkeypatch):
    """Gives each chunk of the latest run as (first step, last step, pace)."""
    taken, run = [], Chunks.run

    def recorded(self, state, stage, tally, **terms):
        state, after = run(self, state, stage, tally, **terms)
        taken.append((tally.step, after.step, terms["pace"]))
        return state, after

    def stopwatch():
        taken.clear()
        return lambda: UPDATE_SECONDS * sum(last - first for first, last, _ in taken)

    monkeypatch.setattr(Chunks, "run", recorded)
    monkeypatch.setattr(time_limit, "stopwatch", stopwatch)
    return taken


@pytest.mark.slow
def test_a_run_cools_down_and_ends_in_time_with_its_report_and_then_resumes(chunks, tmp_path):
    result = cwcf.train(time_limit=20, workdir=tmp_path, **FLAGS).result
    _, last, pace = chunks[-1]
    assert 14 <= UPDATE_SECONDS * last <= 17 and last * pace == pytest.approx(120)
    assert (result["updates"], result["time_limit"]) == (last, 20) and result["points"][0]["test"]["accuracy"] > 0.8
    assert "no other model was fitted" in (tmp_path / "report.html").read_text()

    cwcf.train(workdir=tmp_path, report=False, **FLAGS)
    result = json.loads((tmp_path / "result.json").read_text())
    assert (chunks[0][0], chunks[-1][1:], result["updates"]) == (last, (120, 1), 120) and "time_limit" not in result
    assert not (tmp_path / "report.html").exists()  # It was of the earlier policy.


@pytest.mark.slow
def test_a_limit_that_is_not_reached_changes_nothing(chunks):
    free, limited = (cwcf.train(time_limit=seconds, **FLAGS).result for seconds in (None, 1000))
    assert limited["points"] == free["points"] and "time_limit" not in limited


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"method": "cascade"}, "--method=cascade cannot stop in time"),
        ({"method": "dqn", "lambda_": [0.01, 0.1]}, "takes one --lambda"),
        ({"time_limit": 1e-6}, "is too short: reading the data ended at"),
    ],
)
def test_a_limit_that_cannot_be_kept_is_refused(flags, cause):
    with pytest.raises(cwcf.CwcfError, match=cause):
        cwcf.train(**{"dataset": "wine", "time_limit": 60, "verbose": False} | flags)


def test_an_overrun_is_named():
    assert time_limit.TimeLimit(60, lambda: 59).warnings() == time_limit.TimeLimit(None, lambda: 1e9).warnings() == []
    assert time_limit.TimeLimit(60, lambda: 62.5).warnings() == ["the run ended 2.5 s after its --time_limit=60"]


def test_a_phase_gives_a_line_after_ten_seconds_and_then_ever_more_seldom(monkeypatch):
    monkeypatch.setattr(progress, "TICK_SECONDS", 0)
    now, ended, stream = [0.0], threading.Event(), io.StringIO()

    def clock():
        now[0] = min(now[0] + 2**-7, 150)
        if now[0] == 150:
            ended.set()
        return now[0]

    display = progress.ProgressDisplay(stream, clock)
    display.on_phase("searching")
    assert ended.wait(60)
    display.close()
    times = ["00:10", "00:20", "00:40", "01:20", "02:20"]
    assert stream.getvalue().splitlines() == [f"searching, {time} so far" for time in times]
