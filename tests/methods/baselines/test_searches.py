"""Every baseline that is a search, through the trainer, on a problem with panels, groups, gaps and error costs."""

import dataclasses

import numpy as np
import pytest

import cwcf_jax as cwcf
from cwcf_jax import Policy
from cwcf_jax.core.environment import Environment
from cwcf_jax.data.builtin.registry import DATASETS
from cwcf_jax.data.dataset import Dataset, Table, cut
from cwcf_jax.methods import CompiledMethod, Task
from cwcf_jax.methods.baselines import adapt_gbrt, static
from cwcf_jax.methods.registry import METHODS
from cwcf_jax.problem.problem import Problem, Test

pytestmark = pytest.mark.slow

SEARCHES = [name for name, method in METHODS.items() if not issubclass(method, CompiledMethod)]
QUICK = {"budget_prune": {"trees": 8, "steps": 20}, "adapt_gbrt": {"steps": 10, "depth": 3}, "cegb": {"steps": 40}}
QUICK |= {"protocol": {"yardstick": False}, "cascade": {"folds": 2}}
QUICK |= {name: {"steps": 200, "width": 16} for name in ("static", "random", "full_mlp")}
TESTS = (
    Test("free", ("free",), 0),
    Test("noise", ("noise",), 4, "draw", 3),
    Test("dear twin", ("dear twin",), 30),
    Test("panel", ("twin", "other"), 2, "draw", 1),
)


def make(classes, error_costs=None, **changes):
    random = np.random.RandomState(0)
    labels, values = random.randint(classes, size=900), random.normal(size=(900, 5))
    values[:, 2] = values[:, 3] = values[:, 3] + 4 * labels
    values[random.rand(900) < 0.05, 1:] = np.nan
    problem = Problem(
        ("free", "noise", "dear twin", "twin", "other"), TESTS, tuple("abc"[:classes]), has_gaps=True, **changes
    )
    return Table(problem.with_target(error_costs=error_costs), values, labels, cut(np.arange(900), 500, 300))


@pytest.mark.parametrize("method", SEARCHES)
@pytest.mark.parametrize("classes", [2, 3])
def test_a_search_learns_minds_the_prices_and_its_saved_policy_repeats_the_evaluator(
    method, classes, tmp_path, monkeypatch
):
    monkeypatch.setattr(adapt_gbrt, "TOLLS", (0.1,))
    is_full, changes = method.startswith("full"), {}
    if classes == 3:
        changes = {"error_costs": ((0, 1, 1), (2, 0, 1), (1, 3, 0)), "missing": "unavailable"}
        changes |= {} if is_full else {"budget": 6}
    table = make(classes, **changes)
    monkeypatch.setitem(DATASETS, "cube", lambda store: table)
    flags = QUICK.get(method, {}) | {name: changes.get(name) for name in ("budget", "missing")}
    run = cwcf.train(dataset="cube", method=method, lambda_=(0.002, 0.01, 5), verbose=False, **flags)
    run.policy.save(tmp_path / "policy.npz", with_rows=method == "full_svm")

    policy, decisions, (_, point, dearest) = Policy.load(tmp_path), [], run.result["points"]
    for values in table.values[table.split_rows["test"]]:
        row = dict(zip(policy.columns, values, strict=True))
        decisions.append(policy.classify(row.get, 0.01, unavailable=[c for c in row if np.isnan(row[c]) and changes]))
    costs, labels = np.array([decision.cost for decision in decisions]), table.labels[table.split_rows["test"]]
    assert point["test"]["accuracy"] == np.mean([policy.classes.index(d.label) for d in decisions] == labels) > 0.85
    assert point["test"]["mean_cost"] == costs.mean() and costs.max() <= changes.get("budget", 35)
    if is_full:
        assert np.median(costs) == 35
    else:
        assert dearest["test"]["mean_cost"] == 0
        assert method == "random" or costs.mean() < 5
    for point in run.result["points"]:
        logged = [line for line in run.history if line["lambda"] == point["lambda"]]
        assert point["best_update"] == min(logged, key=lambda line: line["validation"]["objective"])["update"]
    session = policy.start(0.01, known={"free": 0, "twin": 4, "other": 0, "dear twin": 4, "noise": 0})
    assert (session.decision.label, session.decision.cost) == ("b", 0) or method == "random"


def test_forward_selection_goes_by_gain_for_the_price():
    table = make(2)
    cheap = dataclasses.replace(table.problem, tests=(*TESTS[:2], Test("dear twin", ("dear twin",), 0.1), TESTS[3]))
    for problem, first in ((table.problem, 3), (cheap, 2)):
        task = Task(Environment(problem), Dataset.from_table(table).splits["train"], (0.01,))
        kernel = np.zeros((problem.observation_size, 2), "f")
        kernel[2:4, 1] = 3
        assert next(static.forward_selection(task, ((kernel, np.zeros(2, "f")),))) == first
