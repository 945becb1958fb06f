"""An operator's loop on made-up payments: false alarms, the alarm, retraining on logs, and a long log's memory.

    python -m benchmarks.drift [flags of cwcf train]

Before the drift, `old` and `more` tell the class. After it only `new` does, and no column looks different. Prints JSON.
"""

import contextlib
import io
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import cwcf_jax as cwcf
from cwcf_jax.cli import main
from cwcf_jax.cli import train as command
from cwcf_jax.cli.monitor import ALARM_STATUS

COSTS, LAMBDA = {"amount": 0, "old": 1, "more": 2, "new": 1}, 0.01
CASES, RUNS, POOL = 1000, 100, 20_000  # Each run without drift draws its cases from the pool.
Table = dict[str, np.ndarray]


def payments(count: int, seed: int, drifted: bool = False) -> Table:
    values = np.random.RandomState(seed).normal(size=(5, count)).round(3)
    score = values[3] if drifted else values[1] + 0.5 * values[2]
    return dict(zip(COSTS, values, strict=False)) | {"y": np.where(score + 0.2 * values[4] > 0, "fraud", "fine")}


def logged(policy: cwcf.Policy, table: Table, explore: float = 0) -> list[str]:
    cases = (dict(zip(table, row, strict=True)) for row in zip(*(one.tolist() for one in table.values()), strict=True))
    entries = (json.loads(policy.classify(one.get, explore=explore).to_json()) | {"label": one["y"]} for one in cases)
    return [json.dumps(entry) + "\n" for entry in entries]


def true_objective(policy: cwcf.Policy) -> float:
    table = payments(50_000, 3, drifted=True)
    outcome = policy.predict(table)
    return float(np.mean(outcome.label != table["y"]) + LAMBDA * outcome.cost.mean())


def measure(folder: Path, flags: dict[str, Any]) -> dict[str, Any]:
    model, log, flags = folder / "policy.npz", folder / "log.jsonl", flags | {"lambda_": LAMBDA, "verbose": False}
    policy = cwcf.train(payments(8000, 0), "y", costs=COSTS, **flags).policy
    policy.save(model)
    monitor = ["monitor", f"--model={model}", f"--logs={log}"]

    def alarms(lines: list[str]) -> bool:
        log.write_text("".join(lines))
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                main(monitor)
        except SystemExit as stopped:
            if stopped.code != ALARM_STATUS:
                raise
            return True
        return False

    random.seed(0)
    pool, later = logged(policy, payments(POOL, 1)), payments(8000, 2, drifted=True)
    found: dict[str, Any] = {"false_alarms": sum(alarms(random.sample(pool, CASES)) for _ in range(RUNS))}
    lines = logged(policy, later, explore=0.05)
    found["alarm_within"] = next((count for count in (30, 100, 300, CASES) if alarms(lines[:count])), None)

    log.write_text("".join(lines))
    from_logs, whole = cwcf.train(logs=log, costs=COSTS, **flags), cwcf.train(later, "y", costs=COSTS, **flags)
    found |= {"from_logs": true_objective(from_logs.policy), "from_whole_rows": true_objective(whole.policy)}
    found |= {"promised": from_logs.chosen["test"]["objective"], "se": from_logs.chosen["test"]["error_cost_se"]}

    with log.open("w") as file:
        file.writelines(pool * (1_000_000 // POOL))
    # A child's peak starts from its parent's size, so the monitor reads its own from /proc.
    script = "import sys, atexit, pathlib; from cwcf_jax.cli import main; "
    script += "atexit.register(lambda: print(pathlib.Path('/proc/self/status').read_text())); main(sys.argv[1:])"
    status = subprocess.run([sys.executable, "-c", script, *monitor], capture_output=True, text=True, check=False)
    return found | {"million_lines_gigabytes": int(status.stdout.split("VmHWM:")[1].split()[0]) / 1e6}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        print(json.dumps(measure(Path(name), command.parse(sys.argv[1:]))))
