import dataclasses

import numpy as np
import pytest

from cwcf_jax import CwcfError, Policy
from cwcf_jax.models.q import QModel, belief_map
from cwcf_jax.problem.problem import Problem
from cwcf_jax.problem.scaling import Scaling
from cwcf_jax.runtime import storage
from cwcf_jax.runtime.saved import SavedPolicy
from tests.helpers import spawn

PROBLEM = Problem.one_test_per_column(["fever", "scan"], ("well", "ill"), [0.1, 30])


def saved(**changes):
    """At λ = 0.01 it buys `fever`, and says ill above 38 degrees. At λ = 1 it says well at once."""
    problem = dataclasses.replace(PROBLEM, **changes)
    kernel = np.zeros((problem.observation_size, problem.action_count), "f")
    kernel[0, :2] = -0.2, 0.2
    external = [-0.3] * problem.has_external
    biases = {0.01: [-0.5, -0.5, *external, -0.1, -9], 1.0: [-0.4, -0.6, *external, -9, -9]}
    models = {(lambda_,): QModel(((kernel, np.array(bias, "f")),)) for lambda_, bias in biases.items()}
    return SavedPolicy(problem, Scaling(np.array([38, 0], "f"), np.array([2, 1], "f")), models)


def test_fetches_only_what_it_buys_and_scales_it():
    policy = Policy(saved())
    decision = policy.classify({"fever": "41"}.__getitem__, lambda_=0.01)
    assert (decision.label, decision.cost, decision.tests) == ("ill", 0.1, ("fever",))
    assert decision.probabilities == pytest.approx({"well": 0.2, "ill": 0.8})
    assert policy.classify({}.__getitem__, lambda_=1).cost == 0
    assert (policy.columns, policy.classes, policy.lambdas) == (
        ("fever", "scan"),
        ("well", "ill"),
        (0.01, 1.0),
    )


@pytest.mark.parametrize("has_gaps", [False, True])
@pytest.mark.parametrize(("missing", "cost"), [("blank", 0.1), ("unavailable", 0)])
def test_a_gap_is_charged_only_as_a_blank_of_a_column_that_had_gaps(has_gaps, missing, cost):
    policy = Policy(saved(has_gaps=has_gaps, missing=missing))
    decision = policy.classify(lambda column: None, 0.01)
    assert (decision.cost, decision.probabilities) == (cost * has_gaps, pytest.approx({"well": 0.5, "ill": 0.5}))
    assert decision.unavailable == (() if decision.cost else ("fever",))
    assert policy.classify({}.__getitem__, 0.01, unavailable=["fever"]).cost == 0


@pytest.mark.parametrize("lambda_", [None, 0.5, float("nan"), "0.01"])
def test_refuses_a_lambda_it_was_not_trained_for(lambda_):
    with pytest.raises(CwcfError, match=r"trained for \(0.01, 1.0\)"):
        Policy(saved()).classify({}.get, lambda_)


@pytest.mark.parametrize("value", ["high", float("inf"), 1e300, [1, 2]])
def test_refuses_a_value_that_is_no_number(value):
    with pytest.raises(CwcfError, match="value of 'fever'"):
        Policy(saved()).classify(lambda column: value, 0.01)


@pytest.mark.parametrize("value", [3e38, -3e38])
def test_a_huge_value_gets_the_same_answer_in_a_session_and_in_a_batch(value):
    policy = Policy(dataclasses.replace(saved(), scaling=Scaling(np.zeros(2, "f"), np.full(2, 1e-3, "f"))))
    decision, table = policy.classify(lambda column: value, 0.01), policy.predict([[value, 0]], 0.01)
    assert (decision.label, decision.cost) == (table.label[0], table.cost[0]) == ("ill" if value > 0 else "well", 0.1)
    assert list(decision.probabilities.values()) == table.probabilities[0].tolist()


def test_a_value_that_overflows_the_network_is_refused_in_both():
    ((kernel, bias),) = saved().models[0.01,].layers
    policy = Policy(dataclasses.replace(saved(), models={(0.01,): QModel(((kernel * 1e30, bias),))}))
    for call in (lambda: policy.classify(lambda column: 3e38), lambda: policy.predict([[3e38, 0]])):
        with pytest.raises(CwcfError, match="'fever' is far outside the range"):
            call()


def test_the_external_classifier_sees_everything_and_keeps_to_the_budget():
    row = {"fever": 38, "scan": 2}
    decision = Policy(saved(has_external=True)).classify(row.get, 0.01, external=lambda known: known == row and "ill")
    assert (decision.label, decision.cost) == ("ill", 30.1)
    assert Policy(saved(has_external=True, budget=30)).classify(row.get, 0.01, external=pytest.fail).cost == 0.1
    with pytest.warns(UserWarning, match="external classifier"):
        assert Policy(saved(has_external=True)).classify(row.get, 0.01).cost == 0.1
    with pytest.raises(CwcfError, match="gave 'sick'"):
        Policy(saved(has_external=True)).classify(row.get, 0.01, external=lambda known: "sick")


def test_a_budget_for_one_case_tightens_the_trained_one_and_never_lifts_it():
    def cost(policy, budget):
        return Policy(policy).classify(lambda column: 40, 0.01, budget=budget).cost

    assert [cost(saved(), budget) for budget in (0, 0.09, 0.1, 1e30, float("inf"))] == [0, 0, 0.1, 0.1, 0.1]
    assert cost(saved(budget=0.05), 100) == 0
    for budget in (-1, float("nan"), "3"):
        with pytest.raises(CwcfError, match="budget must be"):
            cost(saved(), budget)


def test_probabilities_invert_a_cost_matrix():
    costs, probabilities = np.array([[0, 1, 4], [9, 0, 2], [3, 5, 0]]), np.array([0.2, 0.7, 0.1])
    kernel, bias = belief_map(tuple(map(tuple, costs)), 3)
    np.testing.assert_allclose(-probabilities @ costs @ kernel + bias, probabilities)


def test_a_damaged_file_is_refused_or_reads_the_same(tmp_path):
    path = tmp_path / "policy.npz"
    storage.write(path, saved())
    whole, expected = path.read_bytes(), Policy.load(path).classify(lambda column: 40, 0.01)
    for position in [*range(0, len(whole), 7), *range(whole.index(b"PK\x01\x02"), len(whole))]:
        path.write_bytes(whole[:position])
        with pytest.raises(CwcfError, match="damaged or not a policy"):
            Policy.load(path)
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 0x10]) + whole[position + 1 :])
        try:
            assert Policy.load(path).classify(lambda column: 40, 0.01) == expected
        except CwcfError as error:
            assert str(path) in str(error)


def test_refuses_a_missing_or_newer_file(tmp_path, monkeypatch):
    with pytest.raises(CwcfError, match="no policy at"):
        Policy.load(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(storage, "FORMAT", storage.FORMAT + 1)
        storage.write(tmp_path / "policy.npz", saved())
    with pytest.raises(CwcfError, match="upgrade cwcf-jax"):
        Policy.load(tmp_path)


def test_needs_numpy_only(tmp_path):
    storage.write(tmp_path / "policy.npz", saved())
    program = (
        "import sys, numpy.random, numpy.ma; before = set(sys.modules); from cwcf_jax import Policy;"
        "print(Policy.load(sys.argv[1]).classify(lambda column: 40, 0.01).label,"
        "*sorted({name.split('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names - {'numpy'}))"
    )
    assert spawn("-c", program, tmp_path).communicate() == ("ill cwcf_jax\n", "")
