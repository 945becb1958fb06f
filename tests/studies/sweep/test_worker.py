"""Runs that share a process, in turn and side by side, against the same runs alone."""

import json

import jax
import pytest

from cwcf_jax.errors import CwcfError
from cwcf_jax.studies.sweep import grid, worker
from cwcf_jax.studies.sweep.states import TaskFolder
from cwcf_jax.training import chunks, loading
from cwcf_jax.training.cache import Cache
from tests.helpers import SMALL, SMALL_FRONTIER, assert_close_run, assert_same_run

pytestmark = pytest.mark.slow

GRIDS = {
    "retrace": SMALL | {"lambda": (0.01, 0.1), "seed": [0, 1], "devices": 2},
    "frontier": SMALL_FRONTIER | {"lambda": (0.01, 0.1), "seed": [0, 1], "devices": 1},
}


def prepared(sweep, method):
    runs = grid.expand({"dataset": "wine", "method": method, "steps": 12, "evaluate_every": 6} | GRIDS[method])
    for run in runs:
        TaskFolder(sweep / run.name).prepare(run.flags)
    return {run.name: run.flags | {"workdir": str(sweep / run.name)} for run in runs}


def counted(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(
        owner, name, lambda *arguments, **options: calls.append(arguments) or original(*arguments, **options)
    )
    return calls


@pytest.mark.parametrize("method", GRIDS)
def test_sharing_changes_no_result(method, tmp_path, monkeypatch):
    loads, builds = counted(monkeypatch, loading, "load"), counted(monkeypatch, chunks.Chunks, "__init__")
    vmapped = counted(monkeypatch, chunks.Chunks, "run_together")
    in_turn, side_by_side, cache = (
        prepared(tmp_path / "turn", method),
        prepared(tmp_path / "side", method),
        Cache(),
    )
    worker.train_all(list(in_turn.values()), cache, 1)
    assert not vmapped
    worker.train_all(list(side_by_side.values()), cache, 4)
    assert {len(requests) for _, requests in vmapped} == {len(in_turn)}
    assert len(loads) == len(builds) == 1
    for name in in_turn:
        assert_close_run(tmp_path / "side" / name, tmp_path / "turn" / name)

    name, flags = prepared(tmp_path / "alone", method).popitem()
    worker.train_all([flags], Cache(), 1)
    assert_same_run(tmp_path / "alone" / name, tmp_path / "turn" / name)


def test_a_run_that_fails_beside_others_leaves_them_to_finish(tmp_path, monkeypatch):
    run_together = chunks.Chunks.run_together

    def spoil_the_first(self, requests):
        (state, tally), *others = run_together(self, requests)
        return [(state._replace(shared=jax.tree.map(lambda leaf: leaf / 0, state.shared)), tally), *others]

    monkeypatch.setattr(chunks.Chunks, "run_together", spoil_the_first)
    runs = prepared(tmp_path, "frontier")
    with pytest.raises(CwcfError, match="diverged"):
        worker.train_all(list(runs.values()), Cache(), 2)
    first, second = (TaskFolder(tmp_path / name) for name in runs)
    assert first.status({}).state == "failed" and "diverged" in first.status({}).detail
    assert json.loads(second.result.read_text())["updates"] == 12
