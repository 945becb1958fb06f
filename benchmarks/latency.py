"""How long a user waits: for help, for a second small run, and for a step of a session.

    python -m benchmarks.latency [--checkout=PATH]

The runs are whole commands on two made-up tables of 2,000 rows and 12 columns, with one compilation cache that begins
empty. With --checkout, another version does the same with no preset, and the ratios say how much faster this one is.
Prints JSON.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

ROWS, COLUMNS = 2000, 12
_SESSIONS = """
import statistics, sys, time
import numpy as np
from cwcf_jax import Policy

policy, seconds = Policy.load(sys.argv[1]), []
for row in np.random.default_rng(0).standard_normal((300, len(policy.columns))).tolist():
    values, session = dict(zip(policy.columns, row)), policy.start()
    while session.question:
        began = time.perf_counter()
        session.answer(values[session.question.columns[0]])
        seconds.append(time.perf_counter() - began)
print(1000 * statistics.median(seconds))
"""


def write_table(path: Path, seed: int) -> None:
    random = np.random.default_rng(seed)
    values = random.standard_normal((ROWS, COLUMNS))
    labels = values[:, 0] + values[:, 1] * values[:, 2] + random.normal(0, 0.5, ROWS) > 0
    header = ",".join([*(f"x{number}" for number in range(COLUMNS)), "label"])
    np.savetxt(path, np.column_stack([values, labels]), "%.4g", ",", header=header, comments="")


def measure(checkout: Path, quick: list[str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"PYTHONPATH": str(checkout.absolute()), "XDG_CACHE_HOME": folder}

        def python(*arguments: str, check: bool = True) -> tuple[float, str]:
            began, command = time.perf_counter(), [sys.executable, *arguments]
            done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=check)
            return time.perf_counter() - began, done.stdout

        def train(name: str, seed: int, flags: list[str]) -> float:
            write_table(Path(folder, "table.csv"), seed)
            data = "--data=table.csv", "--label=label", "--lambda=0.01", f"--seed={seed}", f"--workdir={name}"
            return python("-m", "cwcf_jax", "train", *data, *flags)[0]

        found = {
            name: statistics.median(python("-m", "cwcf_jax", "train", flag, check=False)[0] for _ in range(3))
            for name, flag in (("help_seconds", "--help"), ("mistyped_flag_seconds", "--lamda=1"))
        }
        found |= {"first_run_seconds": train("first", 0, quick), "second_run_seconds": train("second", 1, quick)}
        (point,) = json.loads(Path(folder, "second/result.json").read_text())["points"]
        found["second_run_objective"] = point["test"]["objective"]
        if quick:
            train("default", 1, [])
            train("single", 1, [*quick, "--members=1"])
        for name in ("default", "single"):
            found[f"{name}_step_milliseconds"] = float(python("-c", _SESSIONS, name if quick else "second")[1])
    return {name: float(f"{value:.3g}") for name, value in found.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--checkout", type=Path, help="another version to run")
    other = parser.parse_args().checkout
    figures = {"this": measure(Path(__file__).parent.parent, ["--preset=fast"])}
    if other:
        figures["other"] = measure(other, [])
        figures["ratio"] = {name: round(figures["other"][name] / own, 2) for name, own in figures["this"].items()}
    print(json.dumps(figures, indent=2))
