"""The default method on cascades of paid services, beside special-purpose rivals. No flag is set but prices and λ.

    python -m benchmarks.cascades rivals [--tables=a,b]   # the tables of services/baselines.csv
    python -m benchmarks.cascades budgets                 # `rafdb` at FrugalML's five mean budgets
    python -m benchmarks.cascades renamed                 # `fluent`, with each row's classes renamed at random
    python -m benchmarks.cascades thresholds --tables=NAME   # NAME.csv.gz and NAME.prices.csv, beside thresholds
    python -m benchmarks.cascades many_classes            # time and memory for 1,000 classes

The data is in $CWCF_DATA_DIR/services. Each prints lines of JSON, with figures of the test rows.
"""

import itertools
import resource
import statistics
import tempfile
import time
from typing import Any

import numpy as np
import pandas as pd

import cwcf_jax as cwcf
from benchmarks.losses import PLAIN, Figures, folder, halves, main

BUDGETS = (1, 2.5, 5, 10, 15)
QUANTILES = np.linspace(0, 1, 21)  # of a service's confidences, which are tried as its threshold


def _read(name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    table, prices = (pd.read_csv(folder() / "services" / f"{name}.{end}") for end in ("csv.gz", "prices.csv"))
    return table, prices


def _objective(table: pd.DataFrame, prices: pd.DataFrame, lambdas: list[float], seed: int = 1) -> float:
    train, test = halves(table, 0.5, seed)
    run = cwcf.train(train, "label", test_data=test, costs=prices, lambda_=lambdas, **PLAIN)
    return statistics.fmean(point["test"]["objective"] for point in run.result["points"] if point["lambda"] in lambdas)


def _baselines() -> Any:
    return pd.read_csv(folder() / "services/baselines.csv").groupby("table", sort=False)


def rivals(names: list[str] | None) -> Figures:
    ratios = []
    for name, lines in _baselines():
        if names is None or name in names:
            own, rival = (
                _objective(*_read(name), list(lines["lambda"])),
                min(lines.thresholds.mean(), lines.pooled.mean()),
            )
            ratios.append(own / rival)
            yield {"table": name, "objective": own, "better_rival": rival, "ratio": ratios[-1]}
    yield {"geometric_mean": statistics.geometric_mean(ratios), "worst": max(ratios)}


def budgets(_: list[str] | None) -> Figures:
    table, prices = _read("rafdb")
    train, test = halves(table, 0.5, 1)
    for budget in BUDGETS:
        own = cwcf.train(train, "label", test_data=test, costs=prices, mean_budget=budget, **PLAIN).chosen["test"]
        yield {"mean_budget": budget, "accuracy": own["accuracy"], "mean_cost": own["mean_cost"]}


def renamed(_: list[str] | None) -> Figures:
    """Thresholds never read a class's name, so their figure is the same as on the plain table."""
    table, prices = _read("fluent")
    classes, lines = np.unique(table.label), _baselines().get_group("fluent")
    names = np.random.default_rng(0).permuted(np.tile(classes, (len(table), 1)), axis=1)
    for column in [*table.filter(like="_says"), "label"]:
        positions = pd.Index(classes).get_indexer(table[column])
        table[column] = np.where(positions < 0, table[column], names[np.arange(len(table)), positions])
    yield {"objective": _objective(table, prices, list(lines["lambda"])), "thresholds": lines.thresholds.mean()}


def thresholds(names: list[str] | None) -> Figures:
    """Three splits, at the values of λ at which the dearest service costs 0.02, 0.06 and 0.2 of an error."""
    for name in names or ():
        table, prices = _read(name)
        services = prices[prices.feature.str.endswith("_says")]
        costs = {
            line["feature"].removesuffix("_says"): line["cost"] * (table[line["per"]] if "per" in line else 1.0)
            for line in services.to_dict("records")
        }
        table = table.assign(**{f"{service}_cost": cost for service, cost in costs.items()})
        lambdas = [float(f"{share / max(map(np.mean, costs.values())):.2g}") for share in (0.02, 0.06, 0.2)]
        own, rival = [], []
        for seed in 1, 2, 3:
            own.append(_objective(table.drop(columns=table.filter(like="_cost").columns), prices, lambdas, seed))
            rival += [_best_thresholds(*halves(table, 0.5, seed), list(costs), lambda_) for lambda_ in lambdas]
        yield {"table": name, "objective": statistics.fmean(own), "thresholds": statistics.fmean(rival)}


def _best_thresholds(train: pd.DataFrame, test: pd.DataFrame, services: list[str], lambda_: float) -> float:
    """Returns the test objective of the order of up to three services, and the thresholds, that do best in training."""

    def objectives(rows: pd.DataFrame, order: tuple[str, ...]) -> np.ndarray:
        """[thresholds of the first, of the second, ...]. The first answer whose confidence passes is taken."""
        following = None
        for service in reversed(order):
            wrong = (rows[f"{service}_says"] != rows.label).to_numpy(float)
            if following is not None:
                confidence = f"{service}_confidence"
                passes = rows[confidence].to_numpy() >= np.quantile(train[confidence], QUANTILES)[:, None]
                wrong = np.where(passes.reshape(-1, *[1] * (following.ndim - 1), len(rows)), wrong, following)
            following = wrong + lambda_ * rows[f"{service}_cost"].to_numpy()
        return np.asarray(np.mean(following, axis=-1))  # type: ignore[arg-type]

    orders = [order for length in (1, 2, 3) for order in itertools.permutations(services, length)]
    best = min(orders, key=lambda order: objectives(train, order).min())
    return float(objectives(test, best).ravel()[objectives(train, best).argmin()])


def many_classes(_: list[str] | None) -> Figures:
    """Eight services, each dearer and better than the last, err on the same hard rows. The report is written too."""
    random, count = np.random.default_rng(0), 20_000
    truth, difficulty = random.integers(0, 1000, count), random.normal(size=count)
    columns: dict[str, Any] = {"label": truth}
    prices = []
    for number in range(8):
        margin = 0.2 * number - difficulty + random.normal(size=count)
        columns[f"s{number}_says"] = np.where(margin > 0, truth, random.integers(0, 1000, count))
        columns[f"s{number}_confidence"] = margin + random.normal(size=count)
        prices += [(f"s{number}_{part}", 1.6**number, f"s{number}") for part in ("says", "confidence")]
    table = pd.DataFrame(columns).apply(lambda one: "c" + one.astype(str) if one.dtype.kind == "i" else one)
    began = time.process_time()
    with tempfile.TemporaryDirectory() as workdir:
        costs = pd.DataFrame(prices, columns=["feature", "cost", "test"])
        own = cwcf.train(table, "label", costs=costs, lambda_=0.003, workdir=workdir, devices=1, verbose=False).chosen
    best = np.mean(table.s7_says == table.label)
    yield {
        "seconds": time.process_time() - began,
        "gigabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
        "accuracy": own["test"]["accuracy"],
        "mean_cost": own["test"]["mean_cost"],
        "best_service": [best, 1.6**7],
    }


if __name__ == "__main__":
    main({one.__name__: one for one in (rivals, budgets, renamed, thresholds, many_classes)}, __doc__)
