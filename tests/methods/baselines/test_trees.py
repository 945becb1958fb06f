import itertools

import lightgbm
import numpy as np
import pytest
from scipy import optimize, special
from sklearn.ensemble import RandomForestClassifier

from cwcf_jax.core.environment import Environment
from cwcf_jax.data.dataset import Split
from cwcf_jax.methods import Task, boosted, ensembles
from cwcf_jax.methods.baselines import adapt_gbrt, boosting, budget_prune, pruning
from cwcf_jax.models.trees import TreeModel
from cwcf_jax.problem.problem import Problem, Test
from cwcf_jax.runtime import rollout

COLUMNS = tuple("abcde")
TESTS = (Test("ab", ("a", "b"), 1.5), Test("c", ("c",), 0.5), Test("d", ("d",), 1), Test("e", ("e",), 3))


def make(rows, classes=2, seed=0):
    random = np.random.RandomState(seed)
    values = random.normal(size=(rows, 5)).astype("f")
    labels = np.digitize(values @ [1, 0, 1, 0.5, 1] + random.normal(size=rows), [0, 2][: classes - 1]).astype("i")
    values[:, :4][random.rand(rows, 4) < 0.1] = np.nan
    problem = Problem(COLUMNS, TESTS, tuple(range(classes)), has_gaps=True)
    return Task(Environment(problem), Split(values, labels, labels, labels), (0.01,))


def path(trees, root, row):
    nodes = [root]
    while (column := trees.column[nodes[-1]]) >= 0:
        left = trees.gap_goes_left[nodes[-1]] if np.isnan(row[column]) else row[column] <= trees.threshold[nodes[-1]]
        nodes.append(trees.children[nodes[-1], 0 if left else 1])
    return nodes


@pytest.mark.parametrize("count", [1, 2, 5000])
def test_the_summed_leaves_are_those_of_a_plain_walk(count):
    task = make(5000, classes=3)
    trees, values = budget_prune.grow(task, 4, "sqrt", 0), task.train.values[:count]
    wanted = [sum(trees.value[path(trees, root, row)[-1]] for root in trees.roots) for row in values[-50:]]
    np.testing.assert_allclose(trees.outputs(values)[-50:], wanted, atol=1e-5)


def play(task, *parts, logits=True):
    return rollout.run(TreeModel(parts, logits), task.env.rules, task.train.values, 0)


def union_price(task, trees, row):
    columns = {trees.column[node] for root in trees.roots for node in path(trees, root, row)[:-1]}
    return sum(TESTS[test].price for test in {task.env.rules.test_of_column[column] for column in columns})


def exact_pruning(task, trees, errors, prices):
    """The linear programme, over z (a node becomes a leaf) and w (a row needs a test)."""
    nodes, rows = len(errors), len(task.train)
    equalities, inequalities = {}, []
    for root, (number, row) in itertools.product(trees.roots, enumerate(task.train.values)):
        visited = path(trees, root, row)
        equalities[visited[-1]] = np.isin(np.arange(nodes + 4 * rows), visited)
        for depth, node in enumerate(visited[:-1]):  # pruned by here, or else the test is needed
            need = nodes + 4 * number + task.env.rules.test_of_column[trees.column[node]]
            inequalities.append(np.isin(np.arange(nodes + 4 * rows), [*visited[: depth + 1], need]))
    costs, sides = np.concatenate([errors, np.tile(prices, rows) / rows]), np.array(list(equalities.values()), float)
    return optimize.linprog(
        costs, -np.array(inequalities, float), [-1] * len(inequalities), sides, [1] * len(sides)
    ).fun


@pytest.mark.parametrize(("seed", "level"), list(itertools.product(range(4), [0.01, 0.05, 0.1])))
def test_pruning_reaches_the_linear_programmes_optimum(seed, level):
    task, prices = make(40, 2 + seed % 2, seed), level * np.array([test.price for test in TESTS])
    trees = budget_prune.grow(task, 4, "sqrt", seed)
    errors = budget_prune.node_errors(task, trees)
    found = pruning.Pruner(trees, errors, task.env.rules.test_of_column, task.train.values).prune(prices, 400)
    optimum = exact_pruning(task, trees, errors, prices)
    assert optimum - 2e-3 < found.bound <= optimum + 1e-9 and found.objective == pytest.approx(optimum, abs=1e-3)

    pruned = ensembles.cut(trees, found.splits)
    rows = zip(task.train.values, task.train.labels, strict=True)
    wrong = [
        pruned.value[path(pruned, root, row)[-1]].argmax() != label for row, label in rows for root in pruned.roots
    ]
    assert np.mean(wrong) + level * play(task, pruned, logits=False).cost.mean() == pytest.approx(found.objective)


def test_a_whole_forest_equals_scikit_learns_and_pays_for_the_union_of_its_paths():
    task = make(200, 3)
    trees = budget_prune.grow(task, 2, 1.0, 0)
    options = {"criterion": "entropy", "max_features": 1.0, "max_samples": 200, "max_leaf_nodes": 200}
    forest = RandomForestClassifier(2, **options, random_state=0).fit(task.train.values, task.train.labels)
    results = play(task, trees, logits=False)
    np.testing.assert_allclose(results.probabilities, forest.predict_proba(task.train.values), atol=1e-6)
    assert results.cost.tolist() == [union_price(task, trees, row) for row in task.train.values]


@pytest.mark.parametrize("classes", [2, 3])
def test_converted_boosting_equals_lightgbms(classes):
    task = make(300, classes)
    options = {"objective": "binary"} if classes == 2 else {"objective": "multiclass", "num_class": 3}
    options |= {"verbosity": -1, "num_threads": 1}
    booster = lightgbm.train(options, lightgbm.Dataset(task.train.values, task.train.labels), 5)
    task.train.values[:20, 4] = np.nan  # in a column that had no gap
    probabilities = play(task, ensembles.joined(boosted.rounds_of(booster, classes))).probabilities
    np.testing.assert_allclose(
        probabilities[:, classes == 2 :].squeeze(), booster.predict(task.train.values), atol=1e-5
    )


def test_a_grown_tree_pays_each_toll_once_and_gives_what_it_promised():
    task = make(1000)
    grower, gradient = boosting.Grower(task, task.train.values, 4, 0), 0.5 - np.eye(2)[task.train.labels]
    tolls = np.array([0.01, 0.01, 9, 9])
    tree, outputs = grower.grow(gradient, np.full(1000, 0.5), tolls, 1.0)
    assert set(tree.column) <= {-1, 0, 1, 2} and tolls.tolist() == [0, 0, 9, 9]
    np.testing.assert_allclose(outputs, [tree.value[path(tree, 0, row)[-1]] for row in task.train.values])
    assert np.mean(outputs.argmax(axis=1) == task.train.labels) > 0.68


def test_routing_follows_the_papers_formula():
    random = np.random.RandomState(0)
    p, margin, gate = random.rand(50), random.normal(size=50), random.normal(size=50)
    q = adapt_gbrt.routing(np.log(p), special.log_expit(margin), gate, 0.3)
    gamma = q / (1 - q) * special.expit(margin) * (1 - special.expit(gate)) / (p * special.expit(gate))
    assert q.mean() == pytest.approx(0.3) and gamma == pytest.approx(gamma[0])


def test_a_gate_sends_each_row_one_way():
    task = make(100)

    def stump(column, left, right):
        return ensembles.tree([column, -1, -1], [0, 0, 0], [True] * 3, [[1, 2], [0, 0], [0, 0]], [left, left, right])

    results = play(task, stump(2, [-1], [1]), stump(3, [1, 0], [0, 1]), stump(4, [0, 1], [1, 0]))
    _, _, c, d, e = task.train.values.T
    np.testing.assert_array_equal(results.prediction, np.where(c > 0, e <= 0, d > 0))
    np.testing.assert_array_equal(results.cost, np.where(c > 0, 3.5, 1.5))


def test_the_shortlist_holds_the_tests_that_save_most_and_its_trees_ask_for_no_other():
    task = make(2000)
    labels = (np.nan_to_num(task.train.values[:, 0]) + task.train.values[:, 4] > 0).astype("i")
    task = Task(task.env, Split(task.train.values, labels, labels, labels), task.lambdas)
    allowed = budget_prune.shortlist(task, budget_prune.grow(task, 4, 1.0, 0))
    assert allowed.tolist() == [True, True, False, False, True]
    assert set(budget_prune.grow(task, 4, 1.0, 0, allowed).column.tolist()) <= {-1, 0, 1, 4}
