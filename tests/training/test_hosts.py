"""One run in two processes that meet on loopback."""

import json
import shutil
import signal

import pytest

from cwcf_jax.cli import main
from cwcf_jax.errors import CwcfError
from cwcf_jax.training.distributed import cluster
from cwcf_jax.training.distributed.cluster import ClusterConfig
from tests.helpers import (
    SMALL_FLAGS,
    assert_close_run,
    assert_same_run,
    finish,
    free_ports,
    last_checkpoint,
    line_count,
    spawn,
    wait_for,
)

SLURM = {
    "SLURM_JOB_ID": "77",
    "SLURM_STEP_ID": "0",
    "SLURM_STEP_NODELIST": "gpu[07-09,12],cpu3",
    "SLURM_STEP_NUM_TASKS": "5",
    "SLURM_PROCID": "3",
}
# A collective that waits too long is fatal. So process 0's fit lasts until the other has taken two signs of life.
WITH_A_LONG_FIT = """
import queue, sys
from cwcf_jax.cli import main
from cwcf_jax.data import external
from cwcf_jax.training.distributed.broadcast import Broadcast

send, predict, delivered = Broadcast.send, external.predict, queue.Queue()

def noted_send(self, message):
    send(self, message)
    delivered.put(message.order)

def long_predict(*arguments, **options):
    delivered.queue.clear()
    assert [delivered.get(timeout=20) for _ in range(2)] == ["wait", "wait"]
    print("the fit is over", file=sys.stderr)
    return predict(*arguments, **options)

Broadcast.send, external.predict = noted_send, long_predict
main()
"""


@pytest.fixture
def start(monkeypatch):
    """Each process works in a folder of its own, as on hosts that share no disk."""
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    started = []

    def pair(folder, *flags, second=(), program=("-m", "cwcf_jax")):
        place = [f"--coordinator=127.0.0.1:{free_ports(1)[0]}", "--processes=2", "--workdir=run"]
        for rank in range(2):
            (folder / f"host{rank}").mkdir(exist_ok=True)
            arguments = ["train", *flags, *place, f"--process_id={rank}", *(second if rank else ())]
            started.append(spawn(*program, *arguments, cwd=folder / f"host{rank}"))
        return started[-2:]

    yield pair
    for leftover in started:
        leftover.kill()
        leftover.communicate()


@pytest.mark.slow
def test_two_processes_match_one_outlast_a_long_wait_and_only_the_first_writes(start, tmp_path):
    flags = ["--dataset=wine", "--steps=30", "--width=16", "--environments=16", "--bins=4", "--hpc=fake", "--devices=2"]
    flags += ["--members=2", "--folds=2"]
    # The settings of process 0 hold for all.
    pair = start(tmp_path, *flags, second=["--seed=5"], program=("-c", WITH_A_LONG_FIT))
    main(["train", *flags, "--noreport", f"--workdir={tmp_path / 'alone'}"])
    logs = list(map(finish, pair))
    run = tmp_path / "host0/run"
    assert_close_run(run, tmp_path / "alone")
    assert json.loads((run / "result.json").read_text())["hardware"] == "2 × cpu in 2 processes"
    assert (run / "report.html").exists() and not any((tmp_path / "host1").iterdir())
    assert "fitting the external classifier" in logs[0] and "the fit is over" in logs[0]
    assert "validation" in logs[0] and "validation" not in logs[1]
    assert "process" not in (run / "config.flags").read_text()


@pytest.mark.slow
def test_a_signal_to_one_saves_all_and_a_killed_process_fails_the_job(start, tmp_path, monkeypatch):
    flags = [
        "--dataset=wine",
        *SMALL_FLAGS,
        "--steps=300",
        "--evaluate_every=10",
        "--noreport",
        "--checkpoint_every=20",
    ]
    run = tmp_path / "host0/run"
    first, second = start(tmp_path, *flags, "--devices=2")
    wait_for(lambda: line_count(run) >= 2, first)
    second.terminate()
    assert first.communicate(timeout=240)[1].splitlines()[-1].startswith("stopped by SIGTERM and saved")
    assert first.returncode == second.wait() == 128 + signal.SIGTERM
    saved = last_checkpoint(run).progress["step"]
    assert 20 <= saved < 300

    first, second = start(tmp_path, *flags, "--devices=2")
    wait_for(lambda: line_count(run) > saved // 10 + 2, first)
    second.kill()
    assert first.wait(timeout=120) != 0
    assert not (run / "result.json").exists()
    assert saved < last_checkpoint(run).progress["step"] < 300

    # Both hosts' replay memories came through, or the rest would differ from a run that never stopped.
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    other_count = tmp_path / "other"
    shutil.copytree(run, other_count)
    for folder, devices in ((run, 2), (tmp_path / "whole", 2), (other_count, 4)):
        main(["train", *flags, "--checkpoint_every=300", f"--devices={devices}", f"--workdir={folder}"])
    assert_same_run(run, tmp_path / "whole")
    assert json.loads((other_count / "result.json").read_text())["updates"] == 300


@pytest.mark.slow
def test_a_process_with_other_data_is_named_and_both_end(start, tmp_path):
    for rank in range(2):
        (tmp_path / f"host{rank}").mkdir()
        rows = "".join(f"{number + rank},{number % 2}\n" for number in range(60))
        (tmp_path / f"host{rank}/table.csv").write_text("x,y\n" + rows)
    pair = start(tmp_path, "--data=table.csv", "--label=y", "--steps=10", "--devices=2")
    lines = [process.communicate(timeout=240)[1].splitlines()[-1] for process in pair]
    assert lines == [
        "cwcf: error: process 1 could not start; its log says why",
        "cwcf: error: process 1 has other data or prices than process 0",
    ]
    assert [process.returncode for process in pair] == [1, 1]


@pytest.mark.parametrize(
    ("hosts", "first"),
    [("node1", "node1"), ("a,b", "a"), ("gpu[07-09,12],cpu3", "gpu07"), ("r[1-2]n[003,7]-ib", "r1n003-ib")],
)
def test_the_first_host_of_a_list(hosts, first):
    assert cluster.first_host(hosts) == first


def test_slurms_variables_fill_in_what_the_flags_leave_open():
    found = ClusterConfig(cluster="slurm").resolved(SLURM)
    assert (found.coordinator, found.processes, found.process_id) == ("gpu07:20077", 5, 3)
    restarted = ClusterConfig(cluster="slurm").resolved(SLURM | {"SLURM_RESTART_COUNT": "1"})
    assert restarted.coordinator != found.coordinator
    assert ClusterConfig(cluster="slurm", coordinator="head:9").resolved(SLURM).coordinator == "head:9"
    with pytest.raises(CwcfError, match=r"started by srun.*SLURM_JOB_ID"):
        ClusterConfig(cluster="slurm").resolved({})


def test_no_cluster_is_looked_for_unasked(monkeypatch):
    monkeypatch.setattr("jax.distributed.initialize", pytest.fail)
    for name, value in SLURM.items():
        monkeypatch.setenv(name, value)
    assert cluster.join(ClusterConfig()) == 1


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"processes": 2}, "go together"),
        ({"coordinator": "head", "processes": 2, "process_id": 0}, "HOST:PORT"),
        ({"coordinator": "head:70000", "processes": 2, "process_id": 0}, "HOST:PORT"),
        ({"coordinator": "head:1", "processes": 2, "process_id": 2}, "below --processes=2"),
        ({"cluster": "tpu", "processes": 2}, "finds the hosts itself"),
    ],
)
def test_bad_places_are_refused(given, cause):
    with pytest.raises(CwcfError, match=cause):
        ClusterConfig(**given)
