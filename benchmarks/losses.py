"""The default method under the losses for risks and numbers, beside fixed panels. No flag is set but the loss and λ.

    python -m benchmarks.losses panels [--tables=a,b]   # the tables of numbers/baselines.csv, and the intervals
    python -m benchmarks.losses mortality               # PhysioNet: the AUROC at 3 and at 8 tests
    python -m benchmarks.losses short_form              # five scales of `spi` from 20 items
    python -m benchmarks.losses not_ordered             # made-up records whose tests follow earlier results
    python -m benchmarks.losses time [--tables=a,b]     # beside classes on the same table

The data is in $CWCF_DATA_DIR. Each prints lines of JSON, with figures of the test rows.
"""

import argparse
import itertools
import json
import os
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss, r2_score, roc_auc_score

import cwcf_jax as cwcf

Figures = Iterator[dict[str, Any]]
SCALES = ["neuroticism", "extraversion", "agreeableness", "conscientiousness", "openness"]
PLAIN: dict[str, Any] = {"verbose": False, "group_copies": False}  # The baselines were trained on all rows.


def folder() -> Path:
    return Path(os.environ["CWCF_DATA_DIR"])


def halves(table: pd.DataFrame, share: float = 0.7, seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    shuffled = table.iloc[np.random.RandomState(seed).permutation(len(table))]
    return shuffled[: int(share * len(table))], shuffled[int(share * len(table)) :]


def _tables(names: list[str] | None) -> Iterator[tuple[str, pd.DataFrame, pd.DataFrame]]:
    """Yields each table's name, its rows, and its lines of baselines.csv."""
    for name, lines in pd.read_csv(folder() / "numbers/baselines.csv").groupby("table", sort=False):
        if names is None or name in names:
            table = pd.read_csv(folder() / ("tables" if lines.loss.iloc[0] == "log" else "numbers") / f"{name}.csv.gz")
            if name == "spi":
                table = table.drop(columns=SCALES[1:]).rename(columns={SCALES[0]: "label"})
            yield str(name), table, lines


def panels(names: list[str] | None) -> Figures:
    ratios = []
    for name, table, lines in _tables(names):
        train, test = halves(table)
        lambdas = list(lines["lambda"])
        run = cwcf.train(train, "label", test_data=test, loss=lines.loss.iloc[0], lambda_=lambdas, **PLAIN)
        objectives = [point["test"]["objective"] for point in run.result["points"] if point["lambda"] in lambdas]
        ratios.append(statistics.fmean(objectives) / lines.panel.mean())
        found = {"table": name, "objective": statistics.fmean(objectives), "panel": lines.panel.mean()}
        yield found | {"ratio": ratios[-1]} | ({} if run.policy.classes else _coverage(run.policy, test))
    yield {"geometric_mean": statistics.geometric_mean(ratios), "worst": max(ratios)}


def _coverage(policy: cwcf.Policy, test: pd.DataFrame) -> dict[str, float]:
    low, high = np.asarray(policy.predict(test).interval).T
    holds = ((low <= test.label) & (test.label <= high)).to_numpy()
    narrow, wide = np.array_split(holds[np.argsort(high - low, kind="stable")], 2)
    return {"coverage": holds.mean(), "narrow_half": narrow.mean(), "wide_half": wide.mean()}


def _forward(count: int, width: int, loss: Callable[[list[int]], float]) -> list[int]:
    """Returns `count` of `width` columns, each the one that lowers the `loss` most."""
    chosen: list[int] = []
    for _ in range(count):
        chosen.append(min((one for one in range(width) if one not in chosen), key=lambda one: loss([*chosen, one])))
    return chosen


def mortality(_: list[str] | None) -> Figures:
    """The panel is chosen on the validation rows, and its trees stop there. The policy spends no more on average."""
    rows = cwcf.load_environment(dataset="physionet")[1]
    (x, y), (x_held, y_held), (x_test, y_test) = ((np.array(one.values), np.array(one.labels)) for one in rows.values())

    def trees(columns: list[int], rate: float) -> Any:
        settings = {"objective": "binary", "learning_rate": rate, "num_leaves": 8, "num_threads": 1, "verbosity": -1}
        train = lightgbm.Dataset(x[:, columns], y)
        checks, stop = [train.create_valid(x_held[:, columns], y_held)], lightgbm.early_stopping(10, verbose=False)
        return lightgbm.train(settings, train, 1000, checks, callbacks=[stop])

    order = _forward(8, x.shape[1], lambda columns: log_loss(y_held, trees(columns, 0.2).predict(x_held[:, columns])))
    for count in 3, 8:
        panel = roc_auc_score(y_test, trees(order[:count], 0.03).predict(x_test[:, order[:count]]))
        own = cwcf.train(dataset="physionet", loss="log", mean_budget=count, verbose=False).chosen["test"]
        yield {"tests": count, "panel_auroc": panel, "auroc": own["auroc"], "mean_cost": own["mean_cost"]}


def short_form(_: list[str] | None) -> Figures:
    """The fixed form is chosen forwards under ridge regression, on a quarter of the training rows that is held out."""
    train, test = halves(pd.read_csv(folder() / "numbers/spi.csv.gz"))
    x, x_test = (part.drop(columns=SCALES).fillna(train.mean()).to_numpy() for part in (train, test))
    y, cut = train[SCALES].to_numpy(), len(train) // 4

    def held_out_loss(columns: list[int]) -> float:
        return -float(Ridge(10).fit(x[cut:, columns], y[cut:]).score(x[:cut, columns], y[:cut]))

    items = _forward(20, x.shape[1], held_out_loss)
    fixed = r2_score(test[SCALES], Ridge(10).fit(x[:, items], y).predict(x_test[:, items]))
    own = cwcf.train(train, SCALES, test_data=test, mean_budget=20, **PLAIN).chosen["test"]
    yield {"fixed_r2": fixed, "r2": own["r2"], "items": own["mean_cost"]}


def records(count: int, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Returns whole records, and the same with the gaps of a hospital that tests those who look ill."""
    random = np.random.default_rng(seed)
    illness = random.normal(size=count)
    noise = {"triage": 1.0, "blood": 0.8, "scan": 0.5, "biopsy": 0.4}
    whole = pd.DataFrame({name: illness + size * random.normal(size=count) for name, size in noise.items()})
    whole["died"] = (random.random(count) < expit(2 * illness - 2.8)).astype(int)
    has_blood = random.random(count) < expit(1.5 * whole.triage)
    has_scan = random.random(count) < np.where(has_blood, expit(1.5 * whole.blood - 0.5), 0.1)
    has_biopsy = random.random(count) < np.where(has_scan, expit(1.5 * whole.scan - 1), 0.08)
    gaps = {"blood": has_blood, "scan": has_scan, "biopsy": has_biopsy}
    return whole, whole.assign(**{name: whole[name].where(has) for name, has in gaps.items()})


def not_ordered(_: list[str] | None) -> Figures:
    """Policies are trained on three draws of records with gaps, and then order their own tests for new patients."""
    patients = records(50_000, 1)[0]
    for missing, lambda_ in itertools.product(("blank", "not_ordered"), (0.003, 0.03)):
        risks, losses, estimates = [], [], []
        for seed in 5, 6, 7:
            run = cwcf.train(records(12_000, seed)[1], "died", loss="log", lambda_=lambda_, missing=missing, **PLAIN)
            own = run.policy.predict(patients).probabilities[:, 1]
            risks.append(round(float(own.mean()), 4))
            losses.append(log_loss(patients.died, own))
            estimates.append(run.chosen["test"]["loss"])
        yield {
            "missing": missing,
            "lambda": lambda_,
            "true_rate": patients.died.mean(),
            "mean_risks": risks,
            "log_loss": statistics.fmean(losses),
            "estimated_log_loss": statistics.fmean(estimates),
        }


def seconds(names: list[str] | None) -> Figures:
    """A number is cut at its median to make classes. Both runs compile afresh, and choose their own values of λ."""
    for name, table, lines in _tables(names or ["churn", "abalone", "pol"]):
        loss, taken = lines.loss.iloc[0], []
        classes = table if loss == "log" else table.assign(label=table.label > table.label.median())
        for rows, own in (classes, "error"), (table, loss):
            began = time.process_time()
            cwcf.train(rows, "label", loss=own, devices=1, **PLAIN)
            taken.append(time.process_time() - began)
        yield {"table": name, "classes": taken[0], loss: taken[1], "ratio": taken[1] / taken[0]}


def main(parts: dict[str, Callable[[list[str] | None], Figures]], description: str | None) -> None:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--tables", type=lambda names: names.split(","))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for figures in parts[options.part](options.tables):
        rounded = {key: float(f"{one:.4g}") if isinstance(one, float) else one for key, one in figures.items()}
        print(json.dumps(rounded), flush=True)


if __name__ == "__main__":
    main({one.__name__: one for one in (panels, mortality, short_form, not_ordered)} | {"time": seconds}, __doc__)
