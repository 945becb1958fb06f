"""How soon `frontier` matches the best validation objective of the paper's agent.

    python -m benchmarks.time_to_quality --dataset=cube [--minutes=30] [--baseline=RUN]
    python -m benchmarks.time_to_quality --dataset=mnist --objective=0.175 [--checkout=PATH]

Runs `cwcf train --preset=paper` for so many minutes, and then `cwcf train`. The latter is timed from the start of its
process, with imports, loading and compilation, to its first evaluation that is as good. With --objective it is
timed to that value instead, and so is the version in --checkout. Prints JSON.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

Records = list[dict[str, Any]]


def read_metrics(folder: Path) -> Records:
    path = folder / "metrics.jsonl"
    whole_lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in whole_lines]


def objective(record: dict[str, Any]) -> float:
    return float(record["validation"]["objective"])


def train_until(
    folder: Path, flags: list[str], seconds: float, enough: Callable[[Records], bool], checkout: Path | None = None
) -> float:
    """Returns the seconds until the run had done enough, ran out of time, or ended."""
    began, command = time.monotonic(), [sys.executable, "-m", "cwcf_jax", "train", *flags, f"--workdir={folder}"]
    # A safe path leaves the current folder out of the imports, where this version would come before the other.
    environment = os.environ | ({"PYTHONPATH": str(checkout.absolute()), "PYTHONSAFEPATH": "1"} if checkout else {})
    with subprocess.Popen(command, stdout=sys.stderr, env=environment) as process:
        while process.poll() is None and time.monotonic() - began < seconds and not enough(read_metrics(folder)):
            time.sleep(0.2)
        taken = time.monotonic() - began
        if process.poll():
            sys.exit(process.returncode)
        process.terminate()
    return taken


def time_to(goal: float, flags: list[str], folder: Path, checkout: Path | None = None) -> dict[str, Any]:
    def matched(records: Records) -> bool:
        return any(objective(record) <= goal for record in records)

    seconds = train_until(folder, flags, math.inf, matched, checkout)
    records = read_metrics(folder)
    return {
        "objective": round(min(map(objective, records)), 4),
        "updates": records[-1]["update"],
        "seconds_to_it": round(seconds, 1) if matched(records) else None,
    }


def speed_up(seconds: float | None, ours: dict[str, Any]) -> float | None:
    return round(seconds / ours["seconds_to_it"], 1) if seconds and ours["seconds_to_it"] else None


def against_version(flags: list[str], goal: float, checkout: Path | None, scratch: Path) -> dict[str, Any]:
    ours = time_to(goal, flags, scratch / "this")
    if checkout is None:
        return ours
    other = time_to(goal, flags, scratch / "other", checkout)
    return {"this": ours, "other": other, "speed_up": speed_up(other["seconds_to_it"], ours)}


def against_paper(flags: list[str], minutes: float, baseline: Path | None, scratch: Path) -> dict[str, Any]:
    if baseline is None:
        baseline = scratch / "paper"
        train_until(baseline, [*flags, "--preset=paper"], 60 * minutes, lambda records: False)
    records = [record for record in read_metrics(baseline) if record["seconds"] <= 60 * minutes]
    if not records:
        sys.exit(f"error: {baseline} has no evaluation within {minutes:g} minutes")
    best = min(records, key=objective)
    ours = time_to(objective(best), flags, scratch / "frontier")
    return {
        "paper_objective": round(objective(best), 4),
        "paper_seconds_to_it": best["seconds"],
        "paper_seconds_run": records[-1]["seconds"],
        "paper_updates": records[-1]["update"],
        **{f"frontier_{name}": figure for name, figure in ours.items()},
        "speed_up": speed_up(best["seconds"], ours),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--minutes", type=float, default=30, help="the paper's agent's time")
    parser.add_argument("--baseline", type=Path, help="a --preset=paper run from this machine, in place of a new one")
    parser.add_argument("--objective", type=float, help="a validation objective, in place of the paper's agent's")
    parser.add_argument("--checkout", type=Path, help="with --objective: another version to run")
    options, train_flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as temporary:
        if options.objective is None:
            figures = against_paper(train_flags, options.minutes, options.baseline, Path(temporary))
        else:
            figures = against_version(train_flags, options.objective, options.checkout, Path(temporary))
    print(json.dumps(figures, indent=2))
