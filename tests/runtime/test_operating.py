"""Prices, stakes, outages and explanations in a session, on a policy whose every move is known."""

import asyncio
import dataclasses
import json
import pickle
import zipfile

import numpy as np
import pytest

from cwcf_jax import CwcfError, GreedyModel, Policy, Unavailable
from cwcf_jax.cli import main
from cwcf_jax.problem.categories import Categories
from cwcf_jax.problem.problem import Problem, Test
from cwcf_jax.problem.quantity import Quantity
from cwcf_jax.problem.scaling import Scaling
from cwcf_jax.problem.schema import Schema
from cwcf_jax.runtime import storage
from cwcf_jax.runtime.saved import SavedPolicy
from tests.helpers import random_policy, spawn

TESTS = (
    Test("age", ("age",), 0),
    Test("panel", ("na", "k"), 4, "draw", 3),
    Test("scan", ("scan",), 9),
    Test("pain", ("pain",), 1),
)
CASE = {"age": 50, "na": 1, "k": 0, "scan": 2, "pain": "typical"}


@dataclasses.dataclass(frozen=True)
class Known(GreedyModel):
    """Each test is worth 0.1. The log-odds of ill are scan + 2 × pain − 1.5."""

    def lambda_range(self):
        return 0.001, 1.0

    def predict(self, case):
        values = np.nan_to_num(np.where(case.known, case.values, 0))
        return np.stack([0 * values[:, 0], values[:, 3] + 2 * values[:, 4] - 1.5], axis=1)

    def acquire(self, case, lambda_):
        return 0.1 - np.reshape(lambda_, (-1, 1)) * case.prices


@pytest.fixture
def policy():
    schema = Schema(
        {
            "pain": Categories({"asymptomatic": 0, "typical": 1}, 0.5),
            "age": Quantity(range=(20, 90), fences=(-85, 195)),
            "scan": Quantity(range=(-5, 5)),
        },
    )
    scaling = Scaling(np.zeros(5, "f"), np.ones(5, "f"))
    return Policy(SavedPolicy(Problem(tuple(CASE), TESTS, ("well", "ill")), scaling, {(0.01,): Known()}, schema))


def test_todays_prices_change_the_bill_and_the_choices_and_survive_a_pause(policy, tmp_path):
    assert policy.classify(CASE.get).bill == {"pain": 1, "panel": 4, "scan": 9}
    today = {"Scan": 0, "panel": 11}
    assert policy.classify(CASE.get, prices=today).bill == {"scan": 0, "pain": 1}
    assert policy.resume(policy.start(prices=today).to_json()).run(CASE.get).bill == {"scan": 0, "pain": 1}
    assert policy.predict({name: [value] for name, value in CASE.items()}, prices=today).tests == [("scan", "pain")]
    storage.write(tmp_path / "policy.npz", policy._saved.repriced(today))
    assert Policy.load(tmp_path).classify(CASE.get).bill == {"scan": 0, "pain": 1}
    assert Policy.load(tmp_path).tests[1].discounted_price == 10


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        ({"prices": {"scna": 1}}, "did you mean 'scan'"),
        ({"prices": {"scan": -1}}, "at least 0"),
        ({"prices": {"scan": float("nan")}}, "finite"),
        ({"prices": {"scan": "9"}}, "finite number"),
        ({"prices": {"age": 2}}, "was free in training"),
        ({"prices": [1, 2]}, "must be a mapping"),
        ({"stakes": -1}, "stakes must be"),
        ({"explore": 5}, "explore must be"),
    ],
)
def test_bad_terms_are_refused(policy, terms, cause):
    with pytest.raises(CwcfError, match=cause):
        policy.start(**terms)


def test_stakes_buy_more_or_less_and_say_when_they_are_untrained(policy):
    assert [policy.classify(CASE.get, stakes=stakes).cost for stakes in (0.05, 0.5, 3)] == [0, 5, 14]
    table = {name: [value] * 3 for name, value in CASE.items()} | {"amount": [0.05, 0.5, 3]}
    assert policy.predict(table, stakes="amount").cost.tolist() == [0, 5, 14]
    with pytest.warns(UserWarning, match="outside the trained range, which at λ=0.01 is 0.01 to 10"):
        assert policy.classify(CASE.get, stakes=500).warnings[0].column == "stakes"


@pytest.mark.parametrize("is_async", [False, True])
def test_an_outage_is_not_billed_and_a_failure_loses_and_repeats_nothing(policy, is_async):
    calls = []

    def fetch(column):
        calls.append(column)
        if column == "pain":
            raise Unavailable
        if column == "k" and calls.count("k") == 1:
            raise TimeoutError
        return CASE[column]

    async def fetch_async(column):
        return fetch(column)

    with pytest.raises(TimeoutError) as failure:
        asyncio.run(policy.classify_async(fetch_async)) if is_async else policy.classify(fetch)
    decision = policy.resume(failure.value.session.to_json()).run(fetch)
    assert decision.bill == {"panel": 4, "scan": 9} and calls == ["age", "pain", "na", "k", "k", "scan"]
    assert json.loads(decision.to_json())["unavailable"] == ["pain"]


def test_a_rounds_tests_are_awaited_together():
    saved = random_policy(dataclasses.replace(Problem.one_test_per_column("abcd", (0, 1)), rounds=1))

    async def classify():
        barrier = asyncio.Barrier(4)

        async def fetch(column):
            await barrier.wait()
            return 1.0

        return await asyncio.wait_for(Policy(saved).classify_async(fetch, explore=1), 10)

    assert asyncio.run(classify()).rounds == (("a", "b", "c", "d"),)


def test_a_question_says_what_would_change_the_answer_and_a_decision_what_did(policy):
    session = policy.start(known={"age": 50})
    assert session.question.would_change == (("pain", "'typical'", "ill"),)
    session.answer("asymptomatic")
    assert session.question.would_change == ()
    session.answer({"na": 1, "k": 1})
    assert session.question.would_change == (("scan", "above 1.5", "ill"),)
    session.answer(3)
    effects = pickle.loads(pickle.dumps(session.decision)).effects
    assert effects == pytest.approx({"pain": 0, "panel": 0, "scan": 0.635}, abs=1e-3)
    assert pickle.loads(pickle.dumps(session)).decision == session.decision


def test_a_log_line_holds_what_was_bought_and_nothing_else(policy):
    policy = Policy(dataclasses.replace(policy._saved, gap_shares=(0, 0.1, 0, 0, 0)))  # None is then a blank
    text = policy.classify((CASE | {"na": None, "pain": 'a "b"\n</script>'}).get, budget=6, stakes=2).to_json()
    line = json.loads(text)
    assert "\n" not in text and (line["format"], line["budget"], line["stakes"], line["free"]) == (1, 6, 2, {"age": 50})
    assert [(one["test"], one["values"]) for one in line["bought"]] == [
        ("pain", {"pain": 'a "b"\n</script>'}),
        ("panel", {"na": None, "k": 0}),
    ]


def test_strange_values_are_flagged_and_ask_asks_again(policy, tmp_path, monkeypatch, capsys):
    decision = policy.classify((CASE | {"age": 630, "pain": "asymptomatc"}).get)
    assert [(one.column, one.nearest) for one in decision.warnings] == [("age", 90), ("pain", "asymptomatic")]
    policy.save(tmp_path / "policy.npz")
    answers = iter(["630", "63", "tipical", "tipical", "stop"])
    monkeypatch.setattr("builtins.input", lambda prompt: next(answers))
    main(["ask", f"--model={tmp_path}"])
    said = capsys.readouterr().out
    assert said.count("Type it again") == 2 and "warning: 'pain' is 'tipical'" in said and "warning: 'age'" not in said


def test_an_unfinished_policy_says_so(policy, tmp_path):
    storage.write(tmp_path / "policy.npz", dataclasses.replace(policy._saved, finished=False))
    with pytest.warns(UserWarning, match="has not finished"):
        assert not Policy.load(tmp_path).finished


def test_files_and_states_are_refused_before_they_are_unpacked(policy, tmp_path):
    with zipfile.ZipFile(tmp_path / "policy.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("header.npy", bytes(100 * 2**20))
    with pytest.raises(CwcfError, match="would unpack to 100 MB"):
        Policy.load(tmp_path)
    for state, cause in (("[" * 100_000, "nested deeper"), (" " * 2**25, "larger than the limit")):
        with pytest.raises(CwcfError, match=cause):
            policy.resume(state)


def test_a_failed_write_names_its_file(policy, tmp_path):
    with pytest.raises(OSError, match=r"absent/policy\.npz"):
        policy.save(tmp_path / "absent/policy.npz")


def test_help_and_a_mistyped_flag_need_no_jax():
    program = "import sys; sys.modules['jax'] = None; from cwcf_jax.cli import main; main(sys.argv[1:])"
    assert "--members" in spawn("-c", program, "train", "--help").communicate()[0]
    assert "Did you mean: lambda" in spawn("-c", program, "train", "--lamda=1").communicate()[1]


def test_a_pickled_session_does_not_use_what_an_earlier_release_had_cached(policy):
    session = policy.start(known={"age": 50})
    del policy._saved.rules.constraints
    assert pickle.loads(pickle.dumps(session)).question.test == session.question.test
