"""What a sweep refuses, how it shares a machine, and how it treats a run that misses its promise. Nothing trains."""

import json
import os
import subprocess

import pytest

from cwcf_jax.cli import main
from cwcf_jax.studies.sweep import grid, shares, slurm
from cwcf_jax.studies.sweep.states import TaskFolder
from cwcf_jax.training import resources
from tests.helpers import ROOT

AWKWARD = """[a]*? %j #é文 'b' "c\""""


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--method=frontier,lasso", "--preset=fast"], "--method=lasso has no --preset=fast"),
        (["--method=frontier,dqn", "--rounds=2"], "--method=dqn cannot be trained under --rounds"),
        (["--environments=32", "--shards=8,7"], "multiple of --shards=7"),
        (["--devices=3", "--shards=3,8"], "--devices=3 must divide --shards=8"),
    ],
)
def test_one_bad_combination_stops_a_sweep_before_it_starts(refusal, tmp_path, flags, cause):
    assert cause in refusal("sweep", f"--workdir={tmp_path}", "--dataset=wine", *flags)
    assert not any(tmp_path.iterdir())


def test_a_changed_part_of_a_table_makes_a_new_run(tmp_path):
    def name(content, seconds):
        (tmp_path / "part-0.parquet").write_text(content)
        for path in (tmp_path / "part-0.parquet", tmp_path):
            os.utime(path, (seconds, seconds))
        return grid.expand({"data": str(tmp_path), "label": "y"})[0].name

    assert name("a", 1) == name("a", 2) != name("b", 3)


def test_a_run_that_misses_its_promise_is_done_and_named(tmp_path, capsys):
    sweep, runs = tmp_path / AWKWARD, grid.expand({"dataset": "wine", "mean_budget": [1.0, 9.0]})
    for run, met in zip(runs, (False, True), strict=True):
        folder = TaskFolder(sweep / run.name)
        folder.prepare(run.flags)
        folder.policy.touch()
        folder.result.write_text(json.dumps({"chosen": {"met": met, "reason": "why"}}))
    main(["sweep", f"--workdir={sweep}", "--status"])
    assert f"done    {runs[0].name}  it misses its promise: why\n" in capsys.readouterr().out
    with pytest.raises(SystemExit) as stopped:
        main(["sweep", f"--workdir={sweep}", "--dataset=wine", "--mean_budget=1,9"])
    said = capsys.readouterr()
    assert stopped.value.code == 3 and "0 to run; 2 done" in said.out
    assert runs[0].name in said.err and runs[1].name not in said.err


@pytest.mark.parametrize("name", ["array", "one_gpu", "gpu_node", "several_nodes"])
@pytest.mark.parametrize(("status", "is_requeued"), [(3, False), (143, True)])
def test_slurm_scripts_requeue_no_run_that_is_done(tmp_path, name, status, is_requeued):
    """The warning of the time limit comes as the run ends. Shell functions stand in for Slurm."""
    runs = grid.expand({"dataset": "wine"})
    (tmp_path / AWKWARD / runs[0].name / "checkpoints").mkdir(parents=True)
    script = slurm.SlurmConfig().script(tmp_path / AWKWARD, runs, None)
    script = script if name == "array" else (ROOT / f"launch/{name}.sbatch").read_text()
    mocks = f"""srun() {{ kill -USR1 $$; return {status}; }}
        sleep() {{ :; }}; scancel() {{ :; }}; squeue() {{ echo RUNNING; }}; scontrol() {{ touch requeued; }}
        SLURM_ARRAY_TASK_ID=0
    """
    ended = subprocess.run(["bash"], input=(mocks + script).encode(), cwd=tmp_path, check=False)
    assert (ended.returncode, (tmp_path / "requeued").exists()) == (status, is_requeued)


@pytest.mark.parametrize(
    ("visible", "jobs", "devices", "expected"),
    [
        (None, None, 1, ["0", "1", "2", "3"]),
        ("7,5,GPU-a,2", None, 2, ["7,5", "GPU-a,2"]),
        (None, 1, 1, ["0,1,2,3"]),
        (None, 3, 1, ["0", "1", "2"]),
        (None, 5, 1, ["0", "1", "2", "3", "0"]),
    ],
)
def test_each_process_gets_gpus_of_its_own(monkeypatch, visible, jobs, devices, expected):
    monkeypatch.setattr(shares, "_accelerators", lambda: ("gpu", 4))
    monkeypatch.setattr(resources, "cores", lambda: 30)
    monkeypatch.setattr(resources, "memory", lambda: 1e12)
    monkeypatch.setattr(os, "environ", {"CUDA_VISIBLE_DEVICES": visible} if visible else {})
    plan, found = shares.plan(jobs, devices), []
    for slot in range(plan.jobs):
        with plan.of(slot, plan.jobs) as environment:
            found.append(environment["CUDA_VISIBLE_DEVICES"])
    assert found == expected and ("XLA_PYTHON_CLIENT_PREALLOCATE" in environment) == (jobs == 5)
    assert environment[resources.CORES_VARIABLE] == str(30 // plan.jobs)


def test_a_process_keeps_to_the_cores_that_it_is_given(monkeypatch):
    monkeypatch.setenv(resources.CORES_VARIABLE, "1")
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    assert resources.cores() == shares.plan(None, 1).jobs == 1


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/job/step", {"job/memory.max": "4096", "job/step/memory.max": "max"}),
        ("3:cpu:/other\n2:memory:/docker/a", {"memory/memory.limit_in_bytes": "4096"}),
    ],
)
def test_the_memory_is_the_cgroups(tmp_path, membership, limits):
    for name, content in (
        {f"sys/fs/cgroup/{name}": one for name, one in limits.items()} | {"proc/self/cgroup": membership}
    ).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    assert resources.memory(tmp_path) == 4096
