"""Every baseline that is a search, through the trainer, on a problem with panels, groups, gaps and error costs."""

import dataclasses
import io
import json
import re

import numpy as np
import pytest

from cwcf_jax import Policy
from cwcf_jax.cli import main
from cwcf_jax.core.environment import Environment
from cwcf_jax.data.dataset import Dataset, Table, cut
from cwcf_jax.methods.baselines import adapt_gbrt
from cwcf_jax.methods.baselines import static as networks
from cwcf_jax.methods.interface import Task
from cwcf_jax.methods.registry import METHODS
from cwcf_jax.methods.search import Search
from cwcf_jax.problem.problem import Problem, Test
from cwcf_jax.runtime import storage
from cwcf_jax.training import run as running
from cwcf_jax.training import searching
from cwcf_jax.training.callbacks.progress import Display
from cwcf_jax.training.config import RunConfig
from cwcf_jax.training.run_folder import RunFolder
from tests.helpers import ROOT

SEARCHES = [name for name, method in METHODS.items() if isinstance(method, Search)]
QUICK = {"budget_prune": {"trees": 8, "steps": 20}, "adapt_gbrt": {"steps": 10, "depth": 3}, "cegb": {"steps": 40}}
QUICK |= {name: {"steps": 200, "width": 16} for name in ("static", "random", "full_mlp")}
TESTS = (
    Test("free", ("free",), 0),
    Test("noise", ("noise",), 4, "draw", 3),
    Test("dear twin", ("dear twin",), 30),
    Test("panel", ("twin", "other"), 2, "draw", 1),
)


def make(classes, **changes):
    random = np.random.RandomState(0)
    labels, values = random.randint(classes, size=900), random.normal(size=(900, 5))
    values[:, 2] = values[:, 3] = values[:, 3] + 4 * labels
    values[random.rand(900) < 0.05, 1:] = np.nan
    problem = Problem(
        ("free", "noise", "dear twin", "twin", "other"), TESTS, tuple("abc"[:classes]), has_gaps=True, **changes
    )
    return Table(problem, values, labels, cut(np.arange(900), 500, 300))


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
    table, run = make(classes, **changes), RunConfig(dataset="cube", method=method, lambda_=(0.002, 0.01, 5))
    dataset = Dataset.from_table(table)
    config = running.configure_method(run, dataset, QUICK.get(method, {}))
    trained = searching.search(run, METHODS[method], config, dataset, RunFolder(tmp_path), Display(io.StringIO()))
    storage.write(tmp_path / "policy.npz", trained.policy)

    policy, outcomes, decisions = Policy.load(tmp_path), trained.outcomes("test", 0.01), []
    for values in table.values[table.split_rows["test"]]:
        row = dict(zip(policy.columns, values, strict=True))
        decisions.append(policy.classify(row.get, 0.01, unavailable=[c for c in row if np.isnan(row[c]) and changes]))
    record = trained.evaluator.record(outcomes, "test")
    assert [decision.label for decision in decisions] == [policy.classes[label] for label in record.prediction]
    assert [decision.cost for decision in decisions] == record.cost.tolist()
    assert np.mean(record.prediction == record.labels) > 0.85 and record.cost.max() <= changes.get("budget", 35)
    if is_full:
        assert np.median(record.cost) == 35
    else:
        assert trained.outcomes("test", 5).spent.max() == 0
        assert method == "random" or record.cost.mean() < 5
    for point in trained.points:
        logged = [line for line in trained.history if line["lambda"] == point["lambda"]]
        assert point["best_update"] == min(logged, key=lambda line: line["validation"]["objective"])["update"]
    session = policy.start(0.01, known={"free": 0, "twin": 4, "other": 0, "dear twin": 4, "noise": 0})
    assert (session.decision.label, session.decision.cost) == ("b", 0) or method == "random"


def test_the_example_in_the_contributors_guide_runs_and_is_not_run_twice(tmp_path, monkeypatch, refusal):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "WORKSPACE.md").read_text(), re.DOTALL)
    exec(example, names := {})
    monkeypatch.setitem(METHODS, "cheapest", names["CHEAPEST"])
    command = ["train", "--dataset=wine", "--method=cheapest", "--steps=200", f"--workdir={tmp_path}"]
    main(command)
    before = (tmp_path / "result.json").read_text()
    (point,) = json.loads(before)["points"]
    assert point["test"]["accuracy"] > 0.8 and point["candidate"]["tests"] == point["test"]["mean_features"]
    assert Policy.load(tmp_path).classify(lambda column: 1).cost == pytest.approx(point["test"]["mean_cost"])

    monkeypatch.setitem(METHODS, "cheapest", names["CHEAPEST"]._replace(candidates=pytest.fail))
    main(command)
    assert (tmp_path / "result.json").read_text() == before
    assert "--steps was 200" in refusal(*command, "--steps=9")


def test_forward_selection_goes_by_gain_for_the_price():
    table = make(2)
    cheap = dataclasses.replace(table.problem, tests=(*TESTS[:2], Test("dear twin", ("dear twin",), 0.1), TESTS[3]))
    for problem, first in ((table.problem, 3), (cheap, 2)):
        task = Task(Environment(problem), Dataset.from_table(table).splits["train"], (0.01,))
        kernel = np.zeros((problem.observation_size, 2), "f")
        kernel[2:4, 1] = 3
        assert next(networks.forward_selection(task, ((kernel, np.zeros(2, "f")),))) == first
