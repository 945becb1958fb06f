"""Every figure that an accelerator should be asked for, in one command of under eight minutes.

    python -m benchmarks.accelerator [--minutes=7.5] [--dataset=mnist] [--output=FILE]

Each part runs in a process of its own, within its share of the time, and prints a line of JSON as soon as it ends. A
part that fails or runs out of time says so, and the rest go on. On a CPU the parts are shortened, and their figures
say nothing about an accelerator.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks import time_to_quality

GOAL = 0.175  # MNIST's validation objective at λ = 0.01
CURVE = "--lambda=0.003,0.01,0.03"
Part = Callable[[float], dict[str, Any]]  # from the seconds that it may take


def module(name: str, *flags: str) -> Part:
    def part(seconds: float) -> dict[str, Any]:
        done = subprocess.run([sys.executable, "-m", name, *flags], capture_output=True, text=True, timeout=seconds)
        if done.returncode:
            return {"failed": done.stderr.strip()[-300:]}
        return dict(json.loads(done.stdout[done.stdout.rfind("\n{") + 1 :]))

    return part


def curve(flags: list[str]) -> Part:
    """A whole command, and the training time until it first reaches the goal."""

    def part(seconds: float) -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as folder:
            arguments = [*flags, CURVE, "--noreport", "--nocompile_cache"]
            taken = time_to_quality.train_until(Path(folder), arguments, seconds - 5, lambda records: False)
            records = [record for record in time_to_quality.read_metrics(Path(folder)) if record["lambda"] == 0.01]
            reached = [record["seconds"] for record in records if time_to_quality.objective(record) <= GOAL]
            return {
                "whole_command_seconds": round(taken, 1) if Path(folder, "result.json").exists() else None,
                f"training_seconds_to_{GOAL}": min(reached, default=None),
                "best_validation_objective": min(map(time_to_quality.objective, records), default=None),
            }

    return part


def parts(dataset: str, is_cpu: bool) -> dict[str, tuple[float, Part]]:
    """Returns each part with its weight in the sharing out of time."""
    data = f"--dataset={dataset}"
    paper = ["--preset=paper", *["--batch_steps=4000", "--memory_episodes=2000"] * is_cpu]
    found = {"curve": (3.0, curve([data, *["--steps=300"] * is_cpu]))}
    for name, flags in {"frontier": [], "paper": paper}.items():
        for precision in ("float32", "tensorfloat32", "bfloat16")[: 1 if is_cpu else 3]:
            timed = module("benchmarks.throughput", data, *flags, f"--precision={precision}", "--rounds=3")
            found[f"{name}, {precision}"] = 1.0, timed
    return found | {"vmap": (2.0, module("benchmarks.members", data, "--method=retrace"))}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--minutes", type=float, default=7.5)
    parser.add_argument("--dataset", help="default: mnist on an accelerator, and cube on a CPU")
    parser.add_argument("--output", type=argparse.FileType("w"), help="a file for the same lines")
    options, end = parser.parse_args(), time.monotonic()
    end += 60 * options.minutes
    # In another process, since one that has opened a GPU keeps most of its memory.
    probe = "import jax; print(jax.default_backend(), jax.devices()[0].device_kind)"
    backend, device = subprocess.check_output([sys.executable, "-c", probe], text=True).strip().split(" ", 1)
    left = parts(options.dataset or ("cube" if backend == "cpu" else "mnist"), backend == "cpu")
    for title in list(left):
        share = left[title][0] / sum(weight for weight, _ in left.values())
        try:
            figures = left.pop(title)[1](min(1.5 * share, 1) * max(end - time.monotonic(), 1))
        except (subprocess.TimeoutExpired, SystemExit) as error:
            figures = {"failed": "out of time" if isinstance(error, subprocess.TimeoutExpired) else "see its log"}
        for stream in filter(None, (sys.stdout, options.output)):
            print(json.dumps({"part": title, "device": device} | figures), file=stream, flush=True)
