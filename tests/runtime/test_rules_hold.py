"""On random problems and untrained policies, no case breaks a rule, and every way of asking agrees."""

import asyncio
import dataclasses
import json
import random

import numpy as np
import pytest

from cwcf_jax import CwcfError, Policy, Unavailable
from cwcf_jax.models.model import Choice, Model
from cwcf_jax.problem.problem import Problem, Test
from cwcf_jax.problem.rules import Rules
from cwcf_jax.runtime import onnx_export, rollout
from tests.helpers import random_policy, random_problem, random_split, slow_but, with_rules

SEEDS = [0, 1, 3, 5, 16, 17, 19, 20, 21, 23]


@pytest.fixture(scope="module", params=slow_but([3, 21], SEEDS))
def drawn(request):
    problem = with_rules(random_problem(request.param), request.param)
    saved, values = random_policy(problem, request.param), random_split(problem, 40, request.param).values
    return Policy(saved), values, [dict(zip(problem.columns, row.tolist(), strict=True)) for row in values]


def assert_lawful(problem, rounds, cost):
    needs, had = {test.name: test.requires for test in problem.tests}, {t.name for t in problem.tests if not t.price}
    assert len(rounds) <= (problem.rounds or len(rounds)) and cost <= (problem.budget or cost) + 1e-9
    for order in rounds:
        assert had.isdisjoint(order) and all(had.issuperset(needs[name]) for name in order)
        had.update(order)


def test_a_batch_a_session_and_an_async_one_agree_and_keep_the_rules(drawn):
    policy, values, cases = drawn
    table = policy.predict(values)
    for row, case in enumerate(cases):
        decision = policy.classify(case.get)
        assert_lawful(policy._saved.problem, decision.rounds, decision.cost)
        assert (decision.label, decision.cost, set(decision.tests)) == (
            table.label[row],
            table.cost[row],
            set(table.tests[row]),
        )
        assert table.rounds is None or table.rounds[row] == len(decision.rounds)
        assert table.referred is None or table.referred[row] == decision.referred
        assert sum(decision.bill.values()) == pytest.approx(decision.cost)
    assert asyncio.run(policy.classify_async(cases[-1].get)) == decision
    assert any(table.tests)


@pytest.mark.parametrize("explore", [0, 1])
def test_answers_may_come_in_any_order_with_outages_and_through_json(drawn, explore):
    policy, _, cases = drawn
    for number, case in enumerate(cases[:15]):
        dice = random.Random(number)
        lacking = {test.name for test in policy.tests if test.price and dice.random() < 0.2}
        session = policy.start(explore=explore)
        while session.questions:
            question = dice.choice(session.questions)
            if question.test in lacking:
                session.skip(question.test)
            else:
                session.answer({column: case[column] for column in question.columns}, test=question.test)
            resumed = policy.resume(session.to_json())
            assert [one.test for one in resumed.questions] == [one.test for one in session.questions]
            session = resumed

        def fetch(column, case=case, lacking=lacking):
            if any(column in test.columns for test in policy.tests if test.name in lacking):
                raise Unavailable
            return case[column]

        decision, plain = session.decision, policy.classify(fetch, explore=explore)
        assert_lawful(policy._saved.problem, decision.rounds, decision.cost)
        assert lacking.isdisjoint(decision.tests) and json.loads(decision.to_json())["explored"] == bool(explore)
        assert (decision.label, decision.bill, decision.rounds) == (plain.label, plain.bill, plain.rounds)


def test_exploring_buys_all_that_it_may_and_changes_no_decision(drawn):
    policy, _, cases = drawn
    problem = policy._saved.problem
    for case in cases[:10] if problem.budget is None else ():
        plain, explored = policy.classify(case.get), policy.classify(case.get, explore=1)
        assert (explored.label, explored.probabilities) == (plain.label, pytest.approx(plain.probabilities, abs=1e-5))
        assert problem.rounds or set(explored.tests) == {test.name for test in problem.tests if test.price}
    assert policy.classify(cases[0].get, explore=1).explored


@pytest.mark.parametrize("tilt", [None, 7.0])
def test_onnx_keeps_each_rule_or_refuses_it_by_name(drawn, tilt):
    saved = drawn[0]._saved
    ((lambdas, model),) = saved.models.items()
    saved = dataclasses.replace(saved, models={lambdas: dataclasses.replace(model, tilt=tilt)}).repriced({"t3": 7.5})
    if saved.problem.rounds:
        with pytest.raises(CwcfError, match="--rounds"):
            onnx_export.export(saved)
    else:
        assert b'"price": 7.5' in onnx_export.export(saved)  # It is written only once onnxruntime has agreed.


def test_an_order_must_fit_the_budget_even_if_its_cheap_set_up_falls_out():
    tests = Test("a", ("a",), 2, "draw", 1), Test("b", ("b",), 6, "draw", 1)
    case = Rules(Problem(("a", "b"), tests, (0, 1), budget=6.5, rounds=1)).case(np.zeros((1, 2), "f"))
    assert case.legal_tests.all() and not case.may_join(np.array([[True, False]])).any()

    class Greedy(Model):
        def decide(self, case, lambda_):
            return Choice(np.array([2]), np.full((1, 2), 0.5), tests=np.ones((1, 2), bool))

    with pytest.raises(CwcfError, match="not legal together"):
        rollout.decide(Greedy(), case, 0.0)


@pytest.mark.parametrize(
    ("needs", "cause"),
    [
        ({"a": ("b",), "b": ("c",), "c": ("a",)}, "cycle: 'a' requires 'b' requires 'c' requires 'a'"),
        ({"a": ("a",)}, "cycle: 'a' requires 'a'"),
        ({"a": (), "bloods": ("blood",)}, "'bloods' requires 'blood', which is not a test"),
    ],
)
def test_a_cycle_or_an_unknown_prerequisite_is_named(needs, cause):
    with pytest.raises(CwcfError, match=cause):
        Problem(tuple(needs), tuple(Test(name, (name,), 1, requires=own) for name, own in needs.items()), (0, 1))
