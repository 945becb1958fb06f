"""Whole runs with no flags but λ and the fast preset, on made-up data whose best policy is known."""

import functools
import itertools
import json

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from cwcf_jax import Policy
from cwcf_jax.cli import main
from cwcf_jax.data.builtin.registry import DATASETS
from cwcf_jax.data.dataset import Table, cut
from cwcf_jax.problem.problem import Problem, Test
from cwcf_jax.problem.rules import Rules

pytestmark = pytest.mark.slow


@pytest.fixture
def fit(tmp_path, monkeypatch, optimised):
    def points(table, lambdas, *flags):
        monkeypatch.setitem(DATASETS, "cube", lambda store: table)
        flags += ("--preset=fast",) * ("--method=protocol" not in flags)
        listed = ",".join(map(str, lambdas))
        main(
            [
                "train",
                "--dataset=cube",
                f"--lambda={listed}",
                "--devices=1",
                "--noreport",
                f"--workdir={tmp_path}/run",
                *flags,
            ]
        )
        return [point["test"] for point in json.loads((tmp_path / "run/result.json").read_text())["points"]]

    return points


def priced(prices, classes=2):
    return Problem.one_test_per_column([f"c{number}" for number in range(len(prices))], range(classes), prices)


def discrete(problem, label_of, hidden=0):
    """Fair bits, some of them hidden. The test split is the whole distribution, each pattern once."""
    patterns = np.array(list(itertools.product([0, 1], repeat=len(problem.columns) + hidden)))
    bits = np.concatenate([patterns[np.random.RandomState(0).randint(len(patterns), size=5000)], patterns])
    labels = np.array([label_of(*row) for row in bits])
    return Table(problem, bits[:, : len(problem.columns)].astype("f"), labels, cut(np.arange(len(bits)), 4000, 1000))


def optimum(table, lambda_):
    """The least objective on the test split, by dynamic programming."""
    rules, rows = Rules(table.problem), table.split_rows["test"]
    values, errors = table.values[rows], table.problem.error_matrix[table.labels[rows]]

    @functools.cache
    def least(bought, matching, rounds):
        matching, mask = np.array(matching), np.array(bought)
        case, options = rules.case(values[0], mask).replace(rounds=rounds), [errors[matching].sum(axis=0).min()]
        legal = np.flatnonzero(case.legal_tests)
        sizes = range(1, len(legal) + 1) if table.problem.rounds else [1]
        for tests in itertools.chain.from_iterable(itertools.combinations(legal, size) for size in sizes):
            order = np.isin(np.arange(len(mask)), tests)
            charge = lambda_ * rules.money(case.bill(order)) * len(matching)
            options.append(charge + branches(mask | order, matching, order, rounds + bool(table.problem.rounds)))
        return min(options)

    def branches(bought, matching, order, rounds):
        shown = values[matching][:, rules.columns_of(order)]
        answers = shown @ 2.0 ** np.arange(shown.shape[1])
        return sum(least(tuple(bought), tuple(matching[answers == answer]), rounds) for answer in np.unique(answers))

    return branches(rules.free, np.arange(len(rows)), rules.free, 0) / len(rows)


def ruled(rounds):
    """A gate says which dear test matters. One of those needs a test that tells nothing."""
    prices = {"gate": 1, "left": 4, "right": 4, "key": 2, "hint": 1, "idle": 1}
    tests = tuple(Test(name, (name,), price, requires=("key",) * (name == "right")) for name, price in prices.items())

    def label(gate, left, right, key, hint, idle, luck, more_luck):
        return hint if luck and more_luck else right if gate else left

    return discrete(Problem(tuple(prices), tests, (0, 1), rounds=rounds), label, hidden=2)


@pytest.mark.parametrize("rounds", [None, 1, 2])
@pytest.mark.parametrize("method", [[], ["--method=protocol", "--noyardstick"]], ids=["frontier", "protocol"])
def test_rounds_and_prerequisites_are_planned_for(fit, method, rounds):
    table, lambdas = ruled(rounds), [0.005, 0.025]
    found = fit(table, lambdas, *method, *[f"--rounds={rounds}"] * bool(rounds))
    assert [score["objective"] for score in found] == pytest.approx([optimum(table, one) for one in lambdas], abs=0.01)


def test_three_bits_that_tell_nothing_apart(fit):
    table = discrete(priced([1] * 8), lambda *bits: bits[1] ^ bits[4] ^ bits[6])
    assert optimum(table, 0.02) == pytest.approx(0.06)
    assert fit(table, [0.02])[0]["objective"] <= 0.06 + 0.02


def test_a_cheap_gate_says_which_dear_test_matters_at_every_lambda(fit):
    table = discrete(priced([1, 10, 10, 10, 10, 1, 1]), lambda *bits: bits[1 + 2 * bits[0] + bits[5]])
    lambdas = [0.003, 0.01, 0.03, 0.1]
    for lambda_, score in zip(lambdas, fit(table, lambdas), strict=True):
        assert score["objective"] <= optimum(table, lambda_) + 0.02


def test_two_gates_among_useless_cheap_tests_when_stopping_at_once_is_nearly_as_good(fit):
    table = discrete(priced([30] * 4 + [3] * 8), lambda *bits: bits[2 * bits[5] + bits[8]])
    assert fit(table, [0.01])[0]["objective"] <= 0.01 * (3 + 3 + 30) + 0.02


def test_panels_a_free_column_a_shared_set_up_and_unequal_errors(fit):
    tests = (
        Test("age", ("age",), 0),
        Test("panel", ("a", "b"), 4, "draw", 1),
        Test("marker", ("marker",), 5, "draw", 2),
        Test("scan", ("scan",), 9),
        Test("idle", ("idle",), 1),
    )
    columns = ("age", "a", "b", "marker", "scan", "idle")
    problem = Problem(columns, tests, (0, 1, 2), error_costs=((0, 0.5, 0.5), (1, 0, 0.5), (3, 1, 0)))

    def label(age, a, b, marker, scan, idle, luck, more_luck):
        return 0 if luck and more_luck else 2 * (a ^ b) * marker if age else scan

    table, lambdas = discrete(problem, label, hidden=2), [0.005, 0.02, 0.06]
    for lambda_, score in zip(lambdas, fit(table, lambdas), strict=True):
        assert score["objective"] <= optimum(table, lambda_) + 0.02


def gaussian(prices, shifts, train, validation):
    random, count = np.random.RandomState(3), train + validation + 4000
    labels, values = (random.rand(count) < 0.4).astype(int), random.normal(size=(count, len(prices)))
    values[:, : len(shifts)] += np.outer(labels, shifts)
    return Table(priced(prices), values, labels, cut(np.arange(count), train, validation))


def test_useless_columns_do_no_worse_than_buying_nothing(fit):
    table = gaussian([1] * 60, [], 300, 100)
    assert fit(table, [0.01])[0]["objective"] <= table.labels[table.split_rows["test"]].mean() + 0.02


def test_a_few_hundred_rows_do_no_worse_than_forward_selection(fit):
    table = gaussian([1] * 60, [1.6, 1.1, 0.9, 0.5], 300, 100)

    def objective(columns, split):
        train, scored = table.split_rows["train"], table.split_rows[split]
        model = LogisticRegression().fit(table.values[train][:, columns], table.labels[train])
        return 1 - model.score(table.values[scored][:, columns], table.labels[scored]) + 0.01 * len(columns)

    path = [[]]
    for _ in range(5):
        path.append(min(([*path[-1], new] for new in range(60)), key=lambda columns: objective(columns, "train")))
    static = objective(min(path[1:], key=lambda columns: objective(columns, "validation")), "test")
    assert fit(table, [0.01])[0]["objective"] <= static + 0.02


def test_the_cheaper_twin_falling_spend_hard_budgets_and_calibration(fit, tmp_path):
    table = gaussian([2, 1, 1, 1, 1, 1], [1.5, 1.5, 1.0, 0.8, 0.6], 5000, 2000)
    table.values[:, 0] = table.values[:, 1]
    fit(table, [0.002, 0.2])
    policy, rows = Policy.load(tmp_path / "run"), table.split_rows["test"][:1000]
    cases = [dict(zip(policy.columns, values, strict=True)) for values in table.values[rows]]
    decisions = {
        lambda_: [policy.classify(case.get, lambda_) for case in cases] for lambda_ in (0.002, 0.01, 0.05, 0.2)
    }

    spends = [np.mean([decision.cost for decision in made]) for made in decisions.values()]
    assert spends == sorted(spends, reverse=True) and spends[0] > spends[-1] + 1
    assert np.mean([("c1" in made.tests) and ("c0" not in made.tests) for made in decisions[0.01]]) > 0.95
    assert max(policy.classify(case.get, 0.002, budget=2.5).cost for case in cases[:100]) == 2

    stated = np.array([decision.probabilities[1] for decision in decisions[0.01]])
    for fifth in np.array_split(np.argsort(stated), 5):
        assert stated[fifth].mean() == pytest.approx(table.labels[rows][fifth].mean(), abs=0.08)


def test_hands_over_to_a_good_external_classifier_only_where_it_pays(fit, tmp_path):
    table = gaussian([1] * 4, [2.0], 2000, 500)
    np.savetxt(tmp_path / "oracle.csv", table.labels, "%d")
    cheap, dear = fit(table, [0.01, 0.2], f"--hpc={tmp_path}/oracle.csv")
    assert cheap["accuracy"] > 0.98 and cheap["mean_cost"] < 3.7
    assert dear["mean_cost"] < 1.1
