"""Job arrays, against a real Slurm where one is installed."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from cwcf_jax.cli import main
from cwcf_jax.studies.sweep import slurm
from tests import slurm_cluster
from tests.helpers import AWKWARD, ROOT, SMALL_FLAGS, assert_same_run, line_count
from tests.slurm_cluster import ask, until


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    with slurm_cluster.running():
        yield


def write_table(path):
    rows = "".join(f"{number % 7},{number % 5},{number % 7 > 3}\n" for number in range(120))
    path.write_text('a,b,"' + AWKWARD.replace('"', '""') + '"\n' + rows)
    return [f"--data={path}", f"--label={AWKWARD}"]


def is_idle():
    """A requeued job must sit out Slurm's pause: started at once, it can fail on its revoked credential."""
    return not ask("squeue", "-h")


@pytest.mark.slow
def test_a_job_that_is_requeued_midway_ends_with_the_same_result(cluster, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("random.py").write_text("raise SystemExit('a worker imported a script of the user')")
    sweep, data = tmp_path / AWKWARD, write_table(tmp_path / f"{AWKWARD}.csv")
    flags = [*data, *SMALL_FLAGS, "--lambda=0.01", "--steps=2000", "--evaluate_every=100", "--devices=1"]
    Path("bad.csv").write_text("maybe\n")  # The second task fails on these external answers.
    command = ["sweep", f"--workdir={sweep}", *flags, "--hpc=none,bad.csv"]
    command += ["--slurm", "--slurm_cpus=1", "--slurm_memory=1G"]
    main([*command, "--slurm_options=comment=a b; $(c) #d"])
    (run,) = [path.parent for path in sweep.glob("*/task.flags") if "bad.csv" not in path.read_text()]
    job = (run / "slurm_job.txt").read_text().strip()
    assert ask("squeue", "-h", f"--jobs={job}", "--format=%k") == "a b; $(c) #d"

    until(lambda: line_count(run) >= 1)
    # It is held still until the warning has been passed on, however fast this machine is.
    pids = [
        int(line.split()[0])
        for line in ask(
            "scontrol", "listpids", ask("squeue", "-h", f"--jobs={job}", "--format=%A") + ".0"
        ).splitlines()[1:]
    ]
    (worker,) = [pid for pid in pids if b"cwcf_jax.cli.worker" in Path(f"/proc/{pid}/cmdline").read_bytes()]
    os.kill(worker, signal.SIGSTOP)
    capsys.readouterr()
    main([*command, "--status"])
    assert f"running {run.name}" in capsys.readouterr().out
    ask("scancel", "--batch", "--signal=USR1", job)
    until(lambda: int(Path(f"/proc/{worker}/status").read_text().split("ShdPnd:")[1].split()[0], 16) >> 14 & 1)
    os.kill(worker, signal.SIGCONT)

    main(["train", *flags, "--noreport", f"--workdir={tmp_path / 'whole'}"])
    until(is_idle)
    log = (run / "log.txt").read_text()
    assert "stopped by SIGTERM and saved" in log and "resuming from the last checkpoint" in log
    assert "Restarts=1" in ask("scontrol", "show", "job", job)
    assert_same_run(run, tmp_path / "whole")
    assert not any(tmp_path.rglob("hit"))

    capsys.readouterr()
    main(["sweep", f"--workdir={sweep}", "--status"])
    done, failed, _ = capsys.readouterr().out.splitlines()
    assert done == f"done    {run.name}" and "bad.csv" in failed
    main([*command, "--dry_run"])
    assert "--array=0-0\n" in capsys.readouterr().out


@pytest.mark.slow
def test_a_job_that_is_pre_empted_with_a_grace_time_requeues_and_a_cancelled_one_does_not(cluster, tmp_path):
    flags = ["--dataset=wine", *SMALL_FLAGS, "--steps=10000000", "--evaluate_every=100", "--devices=1"]
    main(["sweep", f"--workdir={tmp_path}", *flags, "--slurm", "--slurm_cpus=1", "--slurm_memory=1G"])
    (run,) = [path.parent for path in tmp_path.glob("*/task.flags")]
    job = (run / "slurm_job.txt").read_text().strip()
    until(lambda: line_count(run) >= 1)
    ask("sbatch", "--partition=urgent", "--cpus-per-task=2", "--mem=1G", "--output=/dev/null", "--wrap=true")
    until(lambda: is_idle() or "resuming from the last checkpoint" in (run / "log.txt").read_text())
    assert {"JobState=RUNNING", "Restarts=1"} <= set(ask("scontrol", "show", "job", job).split())
    assert "and saved" in (run / "log.txt").read_text()
    ask("scancel", job)
    until(is_idle)
    assert "JobState=CANCELLED" in ask("scontrol", "show", "job", job)


def test_under_a_limit_on_jobs_each_array_waits_for_the_one_before(tmp_path, monkeypatch):
    calls = []

    def answer(program, *arguments):
        if program == "squeue":
            return "".join(f"{job + 1}_{task} PENDING\n" for job in range(len(calls)) for task in range(2))
        calls.append(arguments[1:-1])
        return str(len(calls))

    monkeypatch.setattr(slurm, "MOST_TASKS", 2)
    monkeypatch.setattr(slurm.shutil, "which", lambda name: name)
    monkeypatch.setattr(slurm, "_ask", answer)
    main(["sweep", f"--workdir={tmp_path}", "--dataset=wine", "--seed=0,1,2,3,4", "--slurm", "--jobs=1"])
    assert calls == [(), ("--dependency=afterany:1",), ("--dependency=afterany:2",)]


@pytest.mark.slow
def test_the_launch_file_for_several_nodes_runs_as_two_tasks(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    script = tmp_path / "job.sbatch"  # this cluster has one node and no GPU
    script.write_text("".join(line for line in (ROOT / "launch/several_nodes.sbatch").open() if "--gres" not in line))
    resources = ["--nodes=1", "--ntasks-per-node=2", "--cpus-per-task=1", "--mem=1G", f"--chdir={tmp_path}"]
    flags = ["--dataset=wine", *SMALL_FLAGS, "--steps=20", "--devices=2", "--noreport", "--workdir=run"]
    ask("sbatch", *resources, script, *flags)
    until(is_idle)
    assert (tmp_path / "run/result.json").exists(), [log.read_text() for log in tmp_path.glob("*.out")]
    assert json.loads((tmp_path / "run/result.json").read_text())["hardware"] == "2 × cpu in 2 processes"


def test_a_dry_run_prints_the_script_and_writes_nothing(tmp_path, capsys):
    resources = [
        "--slurm_gpus=a100:2",
        "--slurm_time=1-12",
        "--slurm_partition=long",
        "--slurm_options=qos=low,exclusive",
    ]
    main(
        [
            "sweep",
            f"--workdir={tmp_path / AWKWARD}",
            "--dataset=wine",
            "--seed=0,1,2",
            "--slurm",
            "--jobs=2",
            "--dry_run",
            *resources,
        ]
    )
    script = capsys.readouterr().out
    for option in (
        "gres=gpu:a100:2",
        "time=1-12",
        "partition=long",
        "qos=low",
        "exclusive",
        "array=0-2%2",
        "signal=B:USR1@180",
    ):
        assert f"#SBATCH --{option}\n" in script
    assert f"sweep={shlex.quote(str(tmp_path / AWKWARD))}\n" in script
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--slurm_time=2h", "--slurm_time must be"),
        ("--slurm_time=2", "leaves nothing before"),
        ("--slurm_memory=8 GB", "--slurm_memory must be"),
        ("--slurm_partition=a\ntouch hit", "an sbatch option is"),
        ('--slurm_account=a" --wrap="b', "an sbatch option is"),
        ("--vmap=2", "--vmap is for this machine"),
    ],
)
def test_bad_resources_are_refused(refusal, tmp_path, flag, cause):
    assert cause in refusal("sweep", f"--workdir={tmp_path}", "--dataset=wine", "--slurm", "--dry_run", flag)


def test_without_sbatch_nothing_is_written(refusal, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "needs sbatch" in refusal("sweep", f"--workdir={tmp_path}", "--dataset=wine", "--slurm")
    assert not any(tmp_path.iterdir())


def test_time_limits_are_read_as_slurm_reads_them():
    limits = {"5": 300, "5:07": 307, "1:00:02": 3602, "1-2": 93_600, "1-0:3": 86_580, "0-1:1:1": 3661}
    assert {limit: slurm._seconds(limit) for limit in limits} == limits
