"""Whole runs with no flags but λ and the fast preset, on made-up data whose best policy is known.

    python -m benchmarks.quality            # every check
    python -m benchmarks.quality parity     # only those that are named

Prints each figure beside its bound, and exits with 1 if any misses.
"""

import functools
import itertools
import operator
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from sklearn.linear_model import LogisticRegression

import cwcf_jax as cwcf
from cwcf_jax.data.builtin.registry import DATASETS
from cwcf_jax.data.dataset import Table, cut
from cwcf_jax.problem.classes import Classes
from cwcf_jax.problem.problem import Problem, Test
from cwcf_jax.problem.rules import Rules

RELATIONS = {"<": operator.lt, "<=": operator.le, "==": operator.eq, ">": operator.gt}


class Figure(NamedTuple):
    name: str
    value: float
    relation: str  # a key of RELATIONS
    bound: float

    @property
    def is_met(self) -> bool:
        return bool(RELATIONS[self.relation](self.value, self.bound))


def fit(table: Table, lambdas: Sequence[float], **flags: Any) -> cwcf.Run:
    """Trains on a table with its own splits, which only a named data set can bring."""
    if "method" not in flags:
        flags["preset"] = "fast"
    with mock.patch.dict(DATASETS, cube=lambda store: table):
        return cwcf.train(dataset="cube", lambda_=lambdas, devices=1, verbose=False, **flags)


def priced(prices: Sequence[float]) -> Problem:
    return Problem.one_test_per_column([f"c{number}" for number in range(len(prices))], range(2), prices)


def discrete(problem: Problem, label_of: Callable[..., int], hidden: int = 0) -> Table:
    """Returns fair bits, `hidden` of them in no column. The test split is the whole distribution, each pattern once."""
    patterns = np.array(list(itertools.product([0, 1], repeat=len(problem.columns) + hidden)))
    bits = np.concatenate([patterns[np.random.RandomState(0).randint(len(patterns), size=5000)], patterns])
    labels = np.array([label_of(*row) for row in bits])
    return Table(problem, bits[:, : len(problem.columns)].astype("f"), labels, cut(np.arange(len(bits)), 4000, 1000))


def gaussian(prices: Sequence[float], shifts: Sequence[float], train: int, validation: int) -> Table:
    """Returns normal columns, of which the second class moves the first ones by `shifts`, and 4,000 test rows."""
    random = np.random.RandomState(3)
    count = train + validation + 4000
    labels = (random.rand(count) < 0.4).astype(int)
    values = random.normal(size=(count, len(prices)))
    values[:, : len(shifts)] += np.outer(labels, shifts)
    return Table(priced(prices), values, labels, cut(np.arange(count), train, validation))


def optimum(table: Table, lambda_: float) -> float:
    """Returns the least objective on the test split of a `discrete` table, by dynamic programming."""
    rules = Rules(table.problem)
    rows = table.split_rows["test"]
    values = table.values[rows]
    errors = table.problem.error_matrix[table.labels[rows]]

    @functools.cache
    def least(bought: tuple[bool, ...], matching_rows: tuple[int, ...], rounds: int) -> float:
        matching = np.array(matching_rows)
        mask = np.array(bought)
        case = rules.case(values[0], mask).replace(rounds=rounds)
        options = [errors[matching].sum(axis=0).min()]
        legal = np.flatnonzero(case.legal_tests)
        sizes = range(1, len(legal) + 1) if table.problem.rounds else [1]
        for tests in itertools.chain.from_iterable(itertools.combinations(legal, size) for size in sizes):
            order = np.isin(np.arange(len(mask)), tests)
            charge = lambda_ * rules.money(case.bill(order)) * len(matching)
            options.append(charge + branches(mask | order, matching, order, rounds + bool(table.problem.rounds)))
        return min(options)

    def branches(bought: np.ndarray, matching: np.ndarray, order: np.ndarray, rounds: int) -> float:
        shown = values[matching][:, rules.columns_of(order)]
        answers = shown @ 2.0 ** np.arange(shown.shape[1])
        return sum(least(tuple(bought), tuple(matching[answers == answer]), rounds) for answer in np.unique(answers))

    return branches(rules.free, np.arange(len(rows)), rules.free, 0) / len(rows)


def regrets(table: Table, lambdas: Sequence[float], **flags: Any) -> Iterator[tuple[float, float]]:
    """Yields each λ, and how far the trained policy's objective is above the optimum."""
    for point in fit(table, lambdas, **flags).result["points"]:
        yield point["lambda"], point["test"]["objective"] - optimum(table, point["lambda"])


def near_the_optimum(table: Table, lambdas: Sequence[float]) -> Iterator[Figure]:
    return (Figure(f"regret at λ={lambda_:g}", regret, "<=", 0.02) for lambda_, regret in regrets(table, lambdas))


def planning(rounds: int | None, **flags: Any) -> Iterator[Figure]:
    """A gate says which dear test matters. One of those needs a test that tells nothing."""
    prices = {"gate": 1, "left": 4, "right": 4, "key": 2, "hint": 1, "idle": 1}
    tests = tuple(Test(name, (name,), price, requires=("key",) * (name == "right")) for name, price in prices.items())

    def label(gate: int, left: int, right: int, key: int, hint: int, idle: int, *luck: int) -> int:
        return hint if all(luck) else right if gate else left

    table = discrete(Problem(tuple(prices), tests, Classes((0, 1)), rounds=rounds), label, hidden=2)
    for lambda_, regret in regrets(table, [0.005, 0.025], rounds=rounds, **flags):
        yield Figure(f"distance from the optimum at λ={lambda_:g}", abs(regret), "<=", 0.01)


def parity() -> Iterator[Figure]:
    """Three bits tell the class together, and nothing apart."""
    table = discrete(priced([1] * 8), lambda *bits: bits[1] ^ bits[4] ^ bits[6])
    yield Figure("the optimum", round(optimum(table, 0.02), 7), "==", 0.06)
    yield from near_the_optimum(table, [0.02])


def cheap_gate() -> Iterator[Figure]:
    """Two cheap tests say which dear one matters."""
    table = discrete(priced([1, 10, 10, 10, 10, 1, 1]), lambda *bits: bits[1 + 2 * bits[0] + bits[5]])
    return near_the_optimum(table, [0.003, 0.01, 0.03, 0.1])


def hidden_gates() -> Iterator[Figure]:
    """Two gates lie among useless cheap tests, and stopping at once is nearly as good as finding them."""
    table = discrete(priced([30] * 4 + [3] * 8), lambda *bits: bits[2 * bits[5] + bits[8]])
    yield Figure("objective", fit(table, [0.01]).chosen["test"]["objective"], "<=", 0.01 * (3 + 3 + 30) + 0.02)


def panels() -> Iterator[Figure]:
    """The problem has a panel, a free column, a shared set-up and unequal errors."""
    tests = (
        Test("age", ("age",), 0),
        Test("panel", ("a", "b"), 4, "draw", 1),
        Test("marker", ("marker",), 5, "draw", 2),
        Test("scan", ("scan",), 9),
        Test("idle", ("idle",), 1),
    )
    columns = ("age", "a", "b", "marker", "scan", "idle")
    problem = Problem(columns, tests, Classes((0, 1, 2), ((0, 0.5, 0.5), (1, 0, 0.5), (3, 1, 0))))

    def label(age: int, a: int, b: int, marker: int, scan: int, idle: int, *luck: int) -> int:
        return 0 if all(luck) else 2 * (a ^ b) * marker if age else scan

    return near_the_optimum(discrete(problem, label, hidden=2), [0.005, 0.02, 0.06])


def useless_columns() -> Iterator[Figure]:
    """The policy does no worse than buying nothing."""
    table = gaussian([1] * 60, [], 300, 100)
    guess = table.labels[table.split_rows["test"]].mean()
    yield Figure("objective", fit(table, [0.01]).chosen["test"]["objective"], "<=", guess + 0.02)


def few_rows() -> Iterator[Figure]:
    """The policy does no worse than forward selection."""
    table = gaussian([1] * 60, [1.6, 1.1, 0.9, 0.5], 300, 100)

    def objective(columns: list[int], split: str) -> float:
        train, scored = table.split_rows["train"], table.split_rows[split]
        model = LogisticRegression().fit(table.values[train][:, columns], table.labels[train])
        return 1 - model.score(table.values[scored][:, columns], table.labels[scored]) + 0.01 * len(columns)

    path: list[list[int]] = [[]]
    for _ in range(5):
        path.append(min(([*path[-1], new] for new in range(60)), key=lambda columns: objective(columns, "train")))
    static = objective(min(path[1:], key=lambda columns: objective(columns, "validation")), "test")
    yield Figure("objective", fit(table, [0.01]).chosen["test"]["objective"], "<=", static + 0.02)


def serving() -> Iterator[Figure]:
    """The policy buys the cheaper of two twins, spends less as λ rises, keeps a hard budget and is calibrated."""
    table = gaussian([2, 1, 1, 1, 1, 1], [1.5, 1.5, 1.0, 0.8, 0.6], 5000, 2000)
    table.values[:, 0] = table.values[:, 1]
    policy = fit(table, [0.002, 0.2]).policy
    rows = table.split_rows["test"][:1000]
    cases = [dict(zip(policy.columns, values, strict=True)) for values in table.values[rows]]
    decisions = {
        lambda_: [policy.classify(case.get, lambda_) for case in cases] for lambda_ in (0.002, 0.01, 0.05, 0.2)
    }

    spends = np.array([[decision.cost for decision in made] for made in decisions.values()]).mean(axis=1)
    yield Figure("largest rise in spend from one λ to the next", np.diff(spends).max(), "<=", 0)
    yield Figure("fall in spend over all λ", spends[0] - spends[-1], ">", 1)
    cheaper = np.array(["c1" in made.tests and "c0" not in made.tests for made in decisions[0.01]])
    yield Figure("share of cases with the cheaper twin alone", cheaper.mean(), ">", 0.95)
    bills = [policy.classify(case.get, 0.002, budget=2.5).cost for case in cases[:100]]
    yield Figure("highest bill under a budget of 2.5", max(bills), "==", 2)
    stated = np.array([decision.probabilities[1] for decision in decisions[0.01]])
    misses = [(stated - table.labels[rows])[fifth].mean() for fifth in np.array_split(np.argsort(stated), 5)]
    yield Figure("largest calibration error of a fifth of the cases", np.abs(misses).max(), "<=", 0.08)


def handing_over() -> Iterator[Figure]:
    """The policy hands over to a perfect external classifier only where that pays."""
    table = gaussian([1] * 4, [2.0], 2000, 500)
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(oracle := f"{folder}/oracle.csv", table.labels, "%d")
        cheap, dear = (point["test"] for point in fit(table, [0.01, 0.2], hpc=oracle).result["points"])
    yield Figure("accuracy at λ=0.01", cheap["accuracy"], ">", 0.98)
    yield Figure("spend at λ=0.01", cheap["mean_cost"], "<", 3.7)
    yield Figure("spend at λ=0.2", dear["mean_cost"], "<", 1.1)


CHECKS: dict[str, Callable[[], Iterator[Figure]]] = {
    "prerequisites": functools.partial(planning, None),
    "one_round": functools.partial(planning, 1),
    "two_rounds": functools.partial(planning, 2),
    "parity": parity,
    "cheap_gate": cheap_gate,
    "hidden_gates": hidden_gates,
    "panels": panels,
    "useless_columns": useless_columns,
    "few_rows": few_rows,
    "serving": serving,
    "handing_over": handing_over,
}


def main(names: Sequence[str]) -> None:
    if unknown := set(names) - set(CHECKS):
        sys.exit(f"there is no check {unknown.pop()!r}; the checks are {', '.join(CHECKS)}")
    misses = 0
    for name in names or CHECKS:
        for figure in CHECKS[name]():
            verdict = "met   " if figure.is_met else "MISSED"
            print(f"{verdict} {name}: {figure.name} {figure.value:.4g} {figure.relation} {figure.bound:.4g}")
            misses += not figure.is_met
    if misses:
        sys.exit(f"{misses} figure(s) missed")


if __name__ == "__main__":
    main(sys.argv[1:])
