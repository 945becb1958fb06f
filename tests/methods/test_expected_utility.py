import jax
import numpy as np
import pytest
from scipy import integrate, special, stats

from cwcf_jax.models import layers as dense
from cwcf_jax.models import utility as utility_model
from cwcf_jax.problem.problem import Problem
from tests.helpers import configure, make_task, random_problem, random_split


def build(problem, **given):
    task = make_task(problem, 50)
    return configure("expected_utility", task=task, width=8, **given).learner(task)


def utility(slope, mean=0.0, deviation=1.0):
    """Of a Gaussian column whose value × slope is the log-odds, and of one that the classifier ignores."""
    method, kernel = build(Problem.one_test_per_column("xy", (0, 1)), samples=4000), np.zeros((4, 2), "f")
    kernel[0, 1] = slope
    head_bias = np.tile([mean, np.log(np.expm1(deviation - utility_model.LEAST_DEVIATION)), 0], (2, 1))
    network = utility_model.UtilityNetwork(
        ((kernel, np.zeros(2)),), ((np.zeros((4, 2)), np.zeros(2)),), np.zeros((2, 1, 3)), head_bias
    )
    (found,) = utility_model.utilities(method.env.rules, network, method.design, np.zeros((1, 4), "f"))
    assert found[1] == pytest.approx(0, abs=1e-6)
    return found[0]


def test_the_utility_has_its_closed_forms():
    # The binary entropy is ln 2 − z²/8 near log-odds z = 0, and its integral over all z is π²/3.
    assert utility(0.05, deviation=2) == pytest.approx(0.1**2 / 8, rel=0.01)
    assert np.log(2) - utility(50) == pytest.approx(np.pi**2 / 3 / (50 * np.sqrt(2 * np.pi)), rel=0.01)
    density = stats.norm(0.5, 1.5).pdf
    left, _ = integrate.quad(lambda x: special.entr(special.expit([2 * x, -2 * x])).sum() * density(x), -20, 20)
    assert utility(2, 0.5, 1.5) == pytest.approx(np.log(2) - left, abs=1e-4)


@pytest.mark.parametrize("seed", [0, 4, 8])
def test_chunked_utilities_equal_a_plain_loop(seed, monkeypatch):
    monkeypatch.setattr(utility_model, "CHUNK_FLOATS", 300)
    method, random = build(problem := random_problem(seed), samples=5), np.random.RandomState(seed)
    rules, design, values = method.env.rules, method.design, random_split(problem, 3).values
    shapes = jax.eval_shape(method.init, jax.random.key(0)).shared["network"]
    network = jax.tree.map(lambda leaf: random.normal(0, 0.3, leaf.shape).astype("f"), shapes)
    bought = np.tile(rules.free | (np.arange(6) == 1), (3, 1))
    features = rules.features(values, bought)
    found = utility_model.utilities(rules, network, design, features)
    mean, deviation, gap_logit = utility_model.impute(network, features)

    def entropy(row, bought):
        return utility_model.entropy(dense.apply(network.classifier, rules.features(row, bought)), design.class_weights)

    for case, test in np.argwhere(~bought):
        after = []
        for normal, uniform in zip(design.normal, design.uniform, strict=True):
            row = values[case].copy()
            for slot, column in enumerate(rules.columns_of_test[test, : rules.column_counts[test]]):
                chance = np.isnan(row[column]) if rules.gaps_are_known else special.expit(gap_logit[case, column])
                drawn = mean[case, column] + deviation[case, column] * normal[slot]
                row[column] = np.nan if problem.has_gaps and uniform[slot] < chance else drawn
            after.append(entropy(row, bought[case] | (np.arange(6) == test)))
        assert found[case, test] == pytest.approx(entropy(values[case], bought[case]) - np.mean(after), abs=1e-5)
