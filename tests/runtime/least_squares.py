"""A made-up table of numbers, and a method for it that trains at once and states its spreads wrongly."""

import dataclasses

import numpy as np
import pandas as pd

import cwcf_jax as cwcf
from cwcf_jax.problem.numbers import Estimates

SLOPES = {"a": 4.0, "b": 2.0, "c": 1.0, "d": 0.5}
COSTS = {"feature": ["hard", *SLOPES], "cost": [0, 1, 1, 1, 1], "seconds": [0, 1, 1, 1, 1]}


def table(count, seed=0):
    """`y` is noisier where `hard` is high, and skewed. `count` is mostly 0."""
    random = np.random.default_rng(seed)
    columns = {"hard": random.random(count), **{name: random.normal(size=count) for name in SLOPES}}
    noise = (random.exponential(size=count) - 1) * (0.1 + 3 * columns["hard"] ** 2)
    columns["y"] = sum(slope * columns[name] for name, slope in SLOPES.items()) + noise
    columns["count"] = np.maximum(10 * columns["a"] + 3 * columns["b"] + random.normal(size=count) - 4, 0)
    return columns


@dataclasses.dataclass(frozen=True)
class Linear(cwcf.GreedyModel):
    """Its spreads rise too little with `hard`, and with what it has not bought."""

    intercepts: np.ndarray  # [numbers]
    slopes: np.ndarray  # [columns, numbers]

    def predict(self, case):
        values = np.nan_to_num(case.values)
        risk = 0.02 + (~case.known | np.isnan(case.values)) @ self.slopes**2
        spread = np.log(risk) / 20 + 0.2 * values[:, :1] - 1
        return Estimates(self.intercepts + values @ self.slopes, np.log(risk), spread, spread).joined()

    def acquire(self, case, lambda_):
        return (self.slopes**2).mean(axis=1) - np.reshape(lambda_, (-1, 1)) * case.prices

    def lambda_range(self):
        return 1e-4, 10.0


class LeastSquares(cwcf.methods.Method):
    losses = ("squared",)
    obeys = ("stakes", "not_ordered", "deadline")

    def fit(self, task, context):
        rows = task.train.take(~np.isnan(task.train.values).any(axis=1))
        found = np.linalg.lstsq(np.pad(rows.values, ((0, 0), (1, 0)), constant_values=1), rows.labels)[0]
        yield Linear(found[0], found[1:])


def train(columns, label="y", **flags):
    ignored = [name for name in ("y", "count") if name not in ([label] if isinstance(label, str) else label)]
    flags = {"lambda_": (0.001, 0.1, 5.0), "costs": pd.DataFrame(COSTS), "ignore": ignored or None} | flags
    return cwcf.train(columns, label, method=LeastSquares, verbose=False, **flags)
