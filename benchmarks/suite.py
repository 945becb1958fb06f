"""The objective on a folder of tables, over the best of their baselines.

    python -m benchmarks.suite FOLDER [--tables=a,b] [--splits=1] [--again] [--checkout=PATH] [flags of cwcf train]

The folder has NAME.csv.gz with a column `label`, and baselines.csv with the columns table, splits, balanced and
lambda, and then one for each baseline. Split r orders the rows by RandomState(r).permutation, and holds the last
30 % out. A table's figure is the mean test objective over its splits and values of λ. Each run is a whole command,
with an empty compilation cache. `--again` then times a table of similar shape, with the cache that the first split
left: that split less a twentieth of its rows. `--checkout` runs another version on the first split, just before
this one, and gives the speed-ups over it. Prints a line of JSON for each table, and one for all.
"""

import argparse
import csv
import functools
import gzip
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.figures.jobs import ROOT

TRAINING_SHARE, SIMILAR_SHARE = 0.7, 0.95
_SETTINGS = ("table", "rows", "columns", "splits", "balanced", "lambda")


def run_once(
    table: Path, split: int, flags: list[str], cache: Path, checkout: Path = ROOT, kept: float = 1
) -> dict[str, float]:
    with gzip.open(table, "rt", newline="") as file:
        header, *rows = csv.reader(file)
    copies = ["--nogroup_copies"] * groups_copies(checkout)  # The baselines were trained on all rows of each split.
    order = np.random.RandomState(split).permutation(len(rows))
    with tempfile.TemporaryDirectory() as folder:
        for name, part in zip(("data", "test_data"), np.split(order, [int(TRAINING_SHARE * len(rows))]), strict=True):
            with Path(folder, f"{name}.csv").open("w", newline="") as file:
                csv.writer(file).writerows([header, *(rows[number] for number in part[: round(kept * len(part))])])
        command = [sys.executable, "-m", "cwcf_jax", "train", "--data=data.csv", "--test_data=test_data.csv"]
        environment = os.environ | {"PYTHONPATH": str(checkout.absolute()), "XDG_CACHE_HOME": str(cache)}
        began, log = time.monotonic(), Path(folder, "log.txt")
        with log.open("w") as file:
            command += ["--label=label", "--workdir=run", *flags, *copies]
            process = subprocess.Popen(command, cwd=folder, env=environment, stdout=file, stderr=file)
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"error: {table.name}, split {split}:\n{log.read_text()[-2000:]}")
        seconds, points = time.monotonic() - began, json.loads(Path(folder, "run/result.json").read_text())["points"]
    measure = "balanced_accuracy" if "--balanced" in flags else "accuracy"
    objectives = [1 - point["test"][measure] + point["lambda"] * point["test"]["mean_cost"] for point in points]
    return {"objective": statistics.fmean(objectives), "seconds": seconds, "gigabytes": usage.ru_maxrss / 1e6}


@functools.cache
def groups_copies(checkout: Path) -> bool:
    command = [sys.executable, "-m", "cwcf_jax", "train", "--help"]
    return "group_copies" in subprocess.run(command, cwd=checkout, capture_output=True, text=True, check=True).stdout


def measure(
    folder: Path, rows: list[dict[str, str]], splits: int | None, flags: list[str], beside: Path | None, again: bool
) -> dict[str, Any]:
    """`rows` are the table's lines of baselines.csv."""
    name, count = rows[0]["table"], min(int(rows[0]["splits"]), splits or 1000)
    flags = [
        f"--lambda={','.join(row['lambda'] for row in rows)}",
        *["--balanced"] * (rows[0]["balanced"] == "True"),
        *flags,
    ]
    table = folder / f"{name}.csv.gz"
    with tempfile.TemporaryDirectory() as caches:
        other = run_once(table, 0, flags, Path(caches, "other"), beside) if beside else None
        runs = [run_once(table, 0, flags, Path(caches, "0"))]
        similar = run_once(table, 0, flags, Path(caches, "0"), kept=SIMILAR_SHARE) if again else None
        runs += [run_once(table, split, flags, Path(caches, str(split))) for split in range(1, count)]
    found = {key: statistics.fmean(run[key] for run in runs) for key in runs[0]}
    found |= {"seconds_again": similar["seconds"]} if similar else {}
    if other:
        found |= {"seconds_beside": other["seconds"], "speed_up": other["seconds"] / runs[0]["seconds"]}
        found |= {"speed_up_again": other["seconds"] / similar["seconds"]} if similar else {}
    baselines = {key: statistics.fmean(float(row[key]) for row in rows) for key in rows[0] if key not in _SETTINGS}
    figures = found | {"best_baseline": min(baselines.values()), "ratio": found["objective"] / min(baselines.values())}
    return {"table": name} | {key: float(f"{value:.4g}") for key, value in figures.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tables", type=lambda names: names.split(","))
    parser.add_argument("--splits", type=int, help="the most for a table; fewer than its own suit timing only")
    parser.add_argument("--checkout", type=Path, help="another version to time")
    parser.add_argument("--again", action="store_true", help="also time a similar table after each")
    options, train_flags = parser.parse_known_args()
    by_table: dict[str, list[dict[str, str]]] = {}
    for line in csv.DictReader((options.folder / "baselines.csv").read_text().splitlines()):
        by_table.setdefault(line["table"], []).append(line)
    if unknown := set(options.tables or ()) - by_table.keys():
        sys.exit(f"error: baselines.csv has no table {min(unknown)!r}")
    results = []
    for table_name in options.tables or by_table:
        settings = options.splits, train_flags, options.checkout, options.again
        results.append(measure(options.folder, by_table[table_name], *settings))
        print(json.dumps(results[-1]), flush=True)
    means = {
        "geometric_mean" if key == "ratio" else key: round(statistics.geometric_mean(one[key] for one in results), 3)
        for key in ("ratio", "speed_up", "speed_up_again")
        if key in results[0]
    }
    print(json.dumps(means | {"worst": max(result["ratio"] for result in results)}))
