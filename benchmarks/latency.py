"""How long a user waits: for help, for a second small run, and for a step of a session.

    python -m benchmarks.latency [--checkout=PATH] [--rounds=3]

The runs are whole commands on made-up tables of 2,000 rows and 12 columns, with one compilation cache that begins
empty. With --checkout, another version takes turns with this one, without a preset, and the ratios say how much faster
this one is. Prints the medians of the rounds as JSON.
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


class Version:
    """A checkout, with a folder for its runs and its compilation cache."""

    def __init__(self, checkout: Path, folder: Path, quick: list[str]) -> None:
        folder.mkdir()
        self._folder, self._quick = folder, quick
        self._environment = os.environ | {"PYTHONPATH": str(checkout.absolute()), "XDG_CACHE_HOME": str(folder)}
        self._environment.pop("PYTHONDONTWRITEBYTECODE", None)  # or every command would compile its imports again
        self.first_run_seconds = self._train("first", 0, quick)
        self._policies = {"default": "first", "single": "first"}
        if quick:
            self._policies = {name: name for name in self._policies}
            self._train("default", 0, [])
            self._train("single", 0, [*quick, "--members=1"])

    def measure(self, seed: int) -> dict[str, float]:
        found = {
            name: self._python("-m", "cwcf_jax", "train", flag, check=False)[0]
            for name, flag in (("help_seconds", "--help"), ("mistyped_flag_seconds", "--lamda=1"))
        }
        found["first_run_seconds"] = self.first_run_seconds
        found["second_run_seconds"] = self._train(f"run{seed}", seed, self._quick)
        (point,) = json.loads((self._folder / f"run{seed}/result.json").read_text())["points"]
        found["second_run_objective"] = point["test"]["objective"]
        for name, run in self._policies.items():
            found[f"{name}_step_milliseconds"] = float(self._python("-c", _SESSIONS, run)[1])
        return found

    def _python(self, *arguments: str, check: bool = True) -> tuple[float, str]:
        began, command = time.perf_counter(), [sys.executable, *arguments]
        done = subprocess.run(
            command, cwd=self._folder, env=self._environment, capture_output=True, text=True, check=check
        )
        return time.perf_counter() - began, done.stdout

    def _train(self, name: str, seed: int, flags: list[str]) -> float:
        write_table(self._folder / "table.csv", seed)
        data = "--data=table.csv", "--label=label", "--lambda=0.01", f"--seed={seed}", f"--workdir={name}"
        return self._python("-m", "cwcf_jax", "train", *data, *flags)[0]


def measure(other: Path | None, rounds: int, scratch: Path) -> dict[str, dict[str, float]]:
    versions = {"this": Version(Path(__file__).parent.parent, scratch / "this", ["--preset=fast"])}
    if other:
        versions["other"] = Version(other, scratch / "other", [])
    found = [{name: version.measure(seed + 1) for name, version in versions.items()} for seed in range(rounds)]
    figures = {
        name: {key: float(f"{statistics.median(one[name][key] for one in found):.3g}") for key in found[0][name]}
        for name in versions
    }
    if other:
        figures["ratio"] = {key: round(figures["other"][key] / own, 2) for key, own in figures["this"].items()}
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--checkout", type=Path, help="another version to run")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        print(json.dumps(measure(options.checkout, options.rounds, Path(temporary)), indent=2))
