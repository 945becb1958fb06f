"""How often the monitor raises an alarm, with and without drift, on made-up patients.

    python -m benchmarks.alarms [TRIALS]

One fixed policy serves all trials. Each draws new reference rows, and new lines from a pool of logged cases.
Prints JSON: for each scenario, the trials that ended in an alarm, and those in which the monitor refused a verdict.
"""

import dataclasses
import io
import json
import sys
from typing import Any, NamedTuple

import numpy as np

import cwcf_jax as cwcf
from cwcf_jax.problem.problem import Problem
from cwcf_jax.problem.rules import Case
from cwcf_jax.problem.scaling import Scaling
from cwcf_jax.runtime import expectations, logs, monitoring
from cwcf_jax.runtime.logged_cases import LoggedCases
from cwcf_jax.runtime.replay import Conditions
from cwcf_jax.runtime.saved import SavedPolicy

COSTS = {"age": 0, "marker": 1, "scan": 5}
SIGNAL = (0, 1.5, 3)  # the distance between the classes in each column
LAMBDAS = (0.01, 0.04)
REFERENCE_ROWS = 600  # half of them with labels, as a table of 1,500 rows leaves
POOL = 4000


class Scenario(NamedTuple):
    lines: int = 500
    lambda_: float = LAMBDAS[0]
    shift: float = 0  # of the scan, in deviations within a class
    flipped: float = 0  # the share of the labels that are turned round
    ill: float = 0.5  # the share in service. The reference has half, with weights to match.
    repeats: int = 1  # rows for each patient, in the reference and in the logs
    labelled_well: float = 1  # the share of the cases answered as well that get a label


SCENARIOS = {
    "no drift": Scenario(),
    "no drift, 50 lines": Scenario(lines=50),
    "no drift, another λ": Scenario(lambda_=0.025),
    "no drift, weights": Scenario(ill=0.1),
    "no drift, groups": Scenario(repeats=5),
    "no drift, uneven labels": Scenario(ill=0.1, labelled_well=0.1),
    "scan moved by 0.5": Scenario(shift=0.5),
    "scan moved by 1": Scenario(shift=1),
    "scan moved by 1, 50 lines": Scenario(shift=1, lines=50),
    "scan moved by 1, another λ": Scenario(shift=1, lambda_=0.025),
    "a tenth of the labels flipped": Scenario(flipped=0.1),
}


@dataclasses.dataclass(frozen=True)
class Doubting(cwcf.GreedyModel):
    """Buys the marker, and then the scan while it is in doubt."""

    def lambda_range(self) -> tuple[float, float]:
        return min(LAMBDAS), max(LAMBDAS)

    def predict(self, case: Case) -> np.ndarray:
        odds = np.nan_to_num(np.where(case.known, case.values, 0)) @ np.array(SIGNAL)
        return np.stack([0 * odds, odds], axis=1)

    def acquire(self, case: Case, lambda_: Any) -> np.ndarray:
        doubt = 1 / (1 + np.exp(np.abs(self.predict(case)[:, 1:])))
        return np.asarray(doubt * np.array([[0, 1, 0.9]]) - np.reshape(lambda_, (-1, 1)) * case.prices)


def patients(random: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    labels = random.integers(0, 2, count)
    noise = random.normal(size=(count, 3))
    noise[:, 2] = 0.6 * noise[:, 1] + 0.8 * noise[:, 2]  # The path then says something about the scan.
    return (noise + np.outer(labels - 0.5, SIGNAL)).astype(np.float32), labels


def pool_of(policy: cwcf.Policy, lambda_: float, shift: float) -> list[logs.Line]:
    values, labels = patients(np.random.default_rng(1), POOL)
    cases = (dict(zip(COSTS, row, strict=True)) for row in (values + np.array([0, 0, shift])).tolist())
    lines = (json.loads(policy.classify(case.get, lambda_).to_json()) for case in cases)
    return [line | {"label": label} for line, label in zip(lines, labels.tolist(), strict=True)]


def trial(saved: SavedPolicy, pool: list[logs.Line], scenario: Scenario, seed: int) -> monitoring.Verdict:
    random, shares = np.random.default_rng([2, seed]), np.array([1 - scenario.ill, scenario.ill])
    groups = np.arange(REFERENCE_ROWS) // scenario.repeats
    values, labels = (part[groups] for part in patients(random, REFERENCE_ROWS))
    scored = labels[: REFERENCE_ROWS // 2]
    rows = expectations.Rows(saved.scaling.apply(values), scored, shares[labels], groups, None, scenario.repeats)
    summaries = {way: expectations.summarise(saved, way, rows) for way in map(Conditions, LAMBDAS)}
    stored = expectations.Expectations(expectations.columns_of(saved, rows), summaries).to_json()

    cases = LoggedCases(saved, io.BytesIO(), whole_terms=False)
    chances = shares[[line["label"] for line in pool]]
    drawn = random.choice(len(pool), scenario.lines // scenario.repeats, p=chances / chances.sum())
    for line in (pool[number] for number in drawn.repeat(scenario.repeats)):
        label = line["label"] ^ (random.random() < scenario.flipped)
        is_labelled = line["prediction"] == 1 or random.random() < scenario.labelled_well
        cases.add(line | {"label": label if is_labelled else None}, "the pool")
    return monitoring.compare(monitoring.Reference(dataclasses.replace(saved, expected=stored), None), cases)


def measure(trials: int) -> dict[str, Any]:
    problem = Problem.one_test_per_column(list(COSTS), (0, 1), list(COSTS.values()))
    saved = SavedPolicy(problem, Scaling(np.zeros(3, np.float32), np.ones(3, np.float32)), {LAMBDAS: Doubting()})
    policy = cwcf.Policy(saved)
    pools = {key: pool_of(policy, *key) for key in {(one.lambda_, one.shift) for one in SCENARIOS.values()}}
    found = {}
    for name, one in SCENARIOS.items():
        count = trials // 4 if one.shift or one.flipped else trials  # Power needs fewer than a rate near 1 %.
        verdicts = [trial(saved, pools[one.lambda_, one.shift], one, seed) for seed in range(count)]
        found[name] = {
            "trials": count,
            "alarms": sum(bool(verdict.alarms) for verdict in verdicts),
            "refusals": sum(bool(verdict.refusals) and not verdict.alarms for verdict in verdicts),
        }
    return found


if __name__ == "__main__":
    print(json.dumps(measure(int(sys.argv[1]) if sys.argv[1:] else 200), ensure_ascii=False))
