import dataclasses
import json
import pickle

import numpy as np
import pytest

from cwcf_jax import CwcfError, Policy
from cwcf_jax.models.q import QModel
from cwcf_jax.problem.categories import Categories
from cwcf_jax.problem.problem import Problem, Test
from cwcf_jax.problem.scaling import Scaling
from cwcf_jax.problem.schema import Schema
from cwcf_jax.runtime import session as sessions
from cwcf_jax.runtime.saved import SavedPolicy

TESTS = (
    Test("age", ("age",), 0),
    Test("panel", ("na", "k"), 12.5, "blood", 10.5),
    Test("marker", ("marker",), 20, "blood", 18),
    Test("colour", ("colour",), 1),
)


def policy(external=-9.0, **changes):
    """It buys all that it can, in the order of TESTS, and says ill for a positive marker."""
    problem = Problem(("age", "na", "k", "marker", "colour"), TESTS, ("well", "ill"), has_gaps=True, **changes)
    kernel = np.zeros((problem.observation_size, problem.action_count), "f")
    kernel[3, :2] = -0.1, 0.1
    bias = np.array([-0.5, -0.5, *[external] * problem.has_external, 0, -0.1, -0.15, -0.2], "f")
    schema = Schema({"colour": Categories({"red": 0, "Blank": 1}, 0.5)})
    model = QModel(((kernel, bias),))
    return Policy(SavedPolicy(problem, Scaling(np.zeros(5, "f"), np.ones(5, "f")), {(0.01,): model}, schema))


def test_a_session_explains_each_question_and_ends_with_a_bill():
    session = policy().start()
    assert (session.question.test, session.question.price, session.question.gain) == ("age", 0, None)
    session.answer(54)
    question = session.question
    assert (question.test, question.columns, question.price) == ("panel", ("na", "k"), 12.5)
    assert question.gain == pytest.approx(0.4 + 0.125)
    assert [(other.test, other.price) for other in question.runners_up] == [("marker", 20), ("colour", 1)]
    assert pickle.loads(pickle.dumps(question)) == dataclasses.replace(question) == question
    session.answer({"NA": "140", "k": "blank"})
    assert (session.question.price, session.cost, session.decision) == (18, 12.5, None)
    session.answer("2,0")
    session.answer("never seen")
    decision = session.decision
    assert (decision.label, decision.cost, decision.bill) == ("ill", 31.5, {"panel": 12.5, "marker": 18, "colour": 1})
    assert decision.probabilities == session.probabilities == pytest.approx({"well": 0.3, "ill": 0.7})
    with pytest.raises(CwcfError, match="has ended"):
        session.answer(1)


@pytest.mark.parametrize("missing", ["blank", "unavailable"])
def test_a_blank_is_charged_and_an_unavailable_test_is_not(missing):
    session = policy(missing=missing).start(known={"age": 54})
    for answer in ("Unavailable", " blank", "blank"):
        session.answer(answer)
    assert session.decision.bill == {"marker": 20, "colour": 1}
    assert json.loads(session.to_json())["history"][1:] == [
        ["marker", {"marker": None}],
        ["colour", {"colour": "blank"}],
    ]


def test_known_values_are_used_for_nothing_and_pay_no_set_up():
    session = policy().start(known={"age": 54, "Marker": 3, "k": 4, "colour": None})
    assert session.probabilities["ill"] == pytest.approx(0.8)
    assert (session.question.columns, session.question.price, session.question.runners_up) == (("na",), 12.5, ())
    session.answer(140)
    assert session.decision.bill == {"panel": 12.5}
    with pytest.raises(CwcfError, match="did you mean 'marker'"):
        policy().start(known={"markr": 3})


def test_a_budget_holds_and_a_session_can_be_stopped():
    assert policy().classify(lambda column: 1, budget=30.4).bill == {"panel": 12.5, "colour": 1}
    session = policy().start()
    session.stop()
    assert session.decision.cost == 0 and policy().resume(session.to_json()).decision == session.decision


@pytest.mark.parametrize(
    "answer", [5, {"na": 1}, {"na": 1, "k": 2, "age": 3}, {"na": 1, "k": "high"}, {"na": 1e39, "k": 1}]
)
def test_a_refused_answer_changes_nothing(answer):
    session = policy().start(known={"age": 54})
    before = session.to_json(), session.question, session.cost
    with pytest.raises(CwcfError):
        session.answer(answer)
    assert (session.to_json(), session.question, session.cost) == before


@pytest.mark.parametrize("changes", [{}, {"missing": "unavailable"}, {"has_external": True, "external": -0.12}])
def test_the_state_goes_to_json_and_back_at_every_step(changes):
    external = {"external": lambda values: "ill" if values["marker"] else "well"}
    answers = {"age": np.int64(54), "panel": "unavailable", "marker": np.float32(0.1), "colour": "red"}
    session = policy(**changes).start(budget=40, known={"k": np.float64(4)}, **external)
    while True:
        resumed = policy(**changes).resume(session.to_json(), **external)
        assert (resumed.question, resumed.decision, resumed.cost) == (session.question, session.decision, session.cost)
        assert resumed.to_json() == session.to_json()
        if session.decision:
            break
        session.answer(answers[session.question.test])
    assert (session.decision.label, session.decision.cost) == ("ill", 21)


def test_a_foreign_damaged_or_newer_state_is_refused():
    session = policy().start(known={"age": 1})
    session.skip()
    state = json.loads(session.to_json())
    dearer = dataclasses.replace(policy()._saved.problem, tests=(*TESTS[:3], Test("colour", ("colour",), 2)))
    with pytest.raises(CwcfError, match="another policy"):
        Policy(dataclasses.replace(policy()._saved, problem=dearer)).resume(session.to_json())
    with pytest.raises(CwcfError, match="upgrade"):
        policy().resume(json.dumps(state | {"format": sessions.FORMAT + 1}))
    for text in ("", "[]", session.to_json()[:-9], json.dumps(state | {"history": state["history"] * 2}), None):
        with pytest.raises(CwcfError, match="damaged"):
            policy().resume(text)
