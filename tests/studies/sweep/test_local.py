"""Sweeps on this machine, with real worker processes."""

import json
import os
import signal
from pathlib import Path

import pytest

from cwcf_jax.cli import main
from cwcf_jax.studies.sweep.states import TaskFolder
from tests.helpers import ROOT, SMALL_FLAGS, line_count, spawn, wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def sweep(tmp_path, tmp_path_factory, capsys, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.chdir(tmp_path_factory.mktemp("scripts"))
    Path("random.py").write_text("raise SystemExit('a worker imported a script of the user')")

    def call(*flags):
        capsys.readouterr()
        main(["sweep", f"--workdir={tmp_path}", *flags])
        return capsys.readouterr().out.splitlines()

    return call


def test_a_failure_stops_nothing_else_and_a_second_call_does_what_is_missing(sweep, refusal, tmp_path):
    grid = ["--method=lasso", "--steps=5", "--nodownload", f"--data_dir={tmp_path / 'empty'}", "--jobs=2"]
    assert "1 of 2 runs did not finish" in refusal("--dataset=yeast,wine", *grid, call=sweep)
    done, failed, summary = sweep("--status")
    assert done.startswith("done    wine-lasso-seed0-") and summary == "1 done, 1 failed"
    assert failed.startswith("failed  yeast-lasso-seed0-") and "yeast.data" in failed

    (result,) = tmp_path.glob("*/result.json")
    written = result.stat().st_mtime_ns
    wider = ["--dataset=wine", "--seed=0,1,2", *grid[:-1]]
    assert sweep(*wider, "--dry_run")[-1] == "2 to run; 1 done, 2 waiting"
    assert len(list(tmp_path.glob("wine-*"))) == 1
    assert sweep(*wider, "--jobs=1")[-1] == "3 done"
    assert result.stat().st_mtime_ns == written and not (result.parent / "report.html").exists()
    assert sweep(*wider) == ["0 to run; 3 done"]
    assert sweep(*wider, "--report", "--dry_run")[-1].startswith("3 to run")


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="finds the worker through /proc")
def test_a_killed_worker_fails_one_run_and_a_signal_stops_the_next(sweep, tmp_path):
    flags = ["--dataset=wine", *SMALL_FLAGS, "--steps=1000000", "--evaluate_every=50", "--seed=0,1,2", "--jobs=1"]
    parent = spawn("-m", "cwcf_jax", "sweep", f"--workdir={tmp_path}", *flags, cwd=ROOT)

    def has_begun(seed):
        return any(line_count(folder) > 0 for folder in tmp_path.glob(f"*-seed{seed}-*"))

    try:
        wait_for(lambda: has_begun(0), parent)
        running, *_, summary = sweep("--status")
        assert running.startswith("running wine-retrace-seed0-") and "update" in running
        assert summary == "1 running, 2 waiting"
        (worker,) = Path(f"/proc/{parent.pid}/task/{parent.pid}/children").read_text().split()
        os.kill(int(worker), signal.SIGKILL)
        wait_for(lambda: has_begun(1), parent)
    finally:
        parent.terminate()
        log = parent.communicate()[1]
    assert parent.returncode == 143 and "the same command resumes" in log
    waiting, stopped, failed, _ = sweep("--status")
    assert waiting.startswith("waiting") and "seed2" in waiting
    assert stopped.startswith("stopped") and any(tmp_path.glob("*-seed1-*/checkpoints/*"))
    assert failed.startswith("failed") and "killed" in failed


def test_what_a_folder_says_of_its_run(tmp_path):
    folder = TaskFolder(tmp_path)
    folder.prepare({"dataset": "wine"})
    assert folder.status({}).state == "waiting"
    folder.slurm_job.write_text("7_0\n")
    assert [folder.status({"7_0": state}).state for state in ("PENDING", "RUNNING")] == ["queued", "running"]
    assert folder.status({"8_0": "RUNNING"}) == ("failed", "Slurm job 7_0 ended before the run began.")
    folder.note("running")
    folder.log.write_text(
        "update 10/20\nslurmstepd: oom-kill\nsrun: launch/slurm: _step_signal: Terminating StepId=7.0\n"
    )
    assert folder.status({}) == ("failed", "its process was killed, after: slurmstepd: oom-kill")
    with TaskFolder(tmp_path).held():
        assert folder.status({}).state == "running"
    folder.note("done")  # but its result is gone
    assert folder.status({}).state == "waiting"


def test_a_stored_sweep_of_format_1_opens(refusal, capsys, tmp_path):
    main(["sweep", f"--workdir={ROOT / 'tests/samples/format1_sweep'}", "--status"])
    assert capsys.readouterr().out.splitlines() == [
        "failed  yeast-lasso-seed0-0a1b2c3d  its data is missing",
        "1 failed",
    ]
    TaskFolder(tmp_path / "run").prepare({})
    (tmp_path / "run/state.json").write_text(json.dumps({"format": 2}))
    assert "newer than this release" in refusal("sweep", f"--workdir={tmp_path}", "--status")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--dataset=wine,whine"], "not 'whine'"),
        (["--dataset=wine", "--seed=0,x"], "--seed"),
        (["--dataset=wine", "--seed=,"], "--seed is empty"),
        (["--dataset=wine", "--slurm_gpus=1"], "--slurm_gpus needs --slurm"),
        (["--data=nowhere.csv", "--label=y"], "nowhere.csv: No such file"),
        (["--status"], "holds no sweep"),
    ],
)
def test_bad_sweeps_are_refused_before_anything_is_written(sweep, refusal, tmp_path, flags, cause):
    assert cause in refusal(*flags, call=sweep)
    assert not any(tmp_path.iterdir())
