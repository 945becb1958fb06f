"""Running the commands behind the figures, each on one core and with an empty compilation cache."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).parents[2]


class Job(NamedTuple):
    name: str  # of its folder
    arguments: tuple[str, ...]  # of `python -m`. In them, {} stands for that folder.


class Outcome(NamedTuple):
    folder: Path
    output: str
    seconds: float
    gigabytes: float

    @property
    def lines(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.output.splitlines() if line.startswith("{")]

    @property
    def result(self) -> dict[str, Any]:
        return dict(json.loads((self.folder / "result.json").read_text()))

    def test(self, lambda_: float | None = None) -> dict[str, float]:
        """Returns a training's test scores at a λ, or at the one that it chose."""
        wanted = self.result["chosen"]["lambda"] if lambda_ is None else lambda_
        return dict(next(point["test"] for point in self.result["points"] if point["lambda"] == wanted))


def training(name: str, seed: int, *flags: str) -> Job:
    return Job(f"{name}-{seed}", ("cwcf_jax", "train", "--workdir={}", f"--seed={seed}", *flags))


def benchmark(module: str, *arguments: str) -> Job:
    name = "-".join([module, *(Path(one).name.strip("-") for one in arguments)])
    return Job(name, (f"benchmarks.{module}", *arguments))


def outcome(job: Job, folder: Path) -> Outcome | None:
    record = folder / f"{job.name}.json"
    return Outcome(folder / job.name, **json.loads(record.read_text())) if record.exists() else None


def run(job: Job, folder: Path, core: int) -> None:
    """Leaves a record in `folder` if the command succeeds, and its messages in any case."""
    command = [sys.executable, "-m", *(one.replace("{}", str(folder / job.name)) for one in job.arguments)]
    with tempfile.TemporaryDirectory() as cache, (folder / f"{job.name}.log").open("w") as log:
        environment, began = os.environ | {"XDG_CACHE_HOME": cache}, time.monotonic()
        process = subprocess.Popen(
            ["taskset", "--cpu-list", str(core), *command],
            cwd=ROOT,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=log,
        )
        assert process.stdout
        with process.stdout:
            output = process.stdout.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        log.write(output)
    if not process.returncode:
        record = {"output": output, "seconds": time.monotonic() - began, "gigabytes": usage.ru_maxrss / 1e6}
        (folder / f"{job.name}.json").write_text(json.dumps(record))
