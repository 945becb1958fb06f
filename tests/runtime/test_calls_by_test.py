"""With `by_test=True`, one call brings all the columns of a test."""

import asyncio
import dataclasses

import numpy as np
import pytest

import cwcf_jax as cwcf
from cwcf_jax.problem.classes import Classes
from cwcf_jax.problem.problem import Problem, Test
from cwcf_jax.problem.scaling import Scaling
from cwcf_jax.runtime.saved import SavedPolicy

RESULTS = {"prompt": 3.0, "small": {"a": 1.0, "b": 2.0}, "large": {"c": 4.0, "d": 8.0}}


@dataclasses.dataclass(frozen=True)
class BuysAll(cwcf.GreedyModel):
    def predict(self, case):
        return np.nan_to_num(case.values).sum(axis=1, keepdims=True) * np.array([[0, 0.1]])

    def acquire(self, case, lambda_):
        return 1 / (1 + case.prices)


TESTS = Test("prompt", ("tokens",), 0), Test("small", ("a", "b"), 1), Test("large", ("c", "d"), 5)
PROBLEM = Problem(("tokens", "a", "b", "c", "d"), TESTS, Classes(("no", "yes")))
POLICY = cwcf.Policy(SavedPolicy(PROBLEM, Scaling(np.zeros(5, "f"), np.ones(5, "f")), {(0.01,): BuysAll()}))
EXPECTED = POLICY.classify({"tokens": 3.0, **RESULTS["small"], **RESULTS["large"]}.get)


class Service:
    def __init__(self, is_async, **first):
        self.calls, self._is_async, self._first = [], is_async, first

    def call(self, test):
        self.calls.append(test)
        if isinstance(result := self._first.pop(test, RESULTS[test]), Exception):
            raise result
        return result

    async def call_async(self, test):
        return self.call(test)

    def run(self, session):
        if self._is_async:
            return asyncio.run(session.run_async(self.call_async, by_test=True))
        return session.run(self.call, by_test=True)


@pytest.fixture(params=[False, True], ids=["plain", "async"])
def service(request):
    return lambda **first: Service(request.param, **first)


def test_each_test_is_called_once():
    plain, awaited = Service(False), Service(True)
    assert POLICY.classify(plain.call, by_test=True) == EXPECTED
    assert asyncio.run(POLICY.classify_async(awaited.call_async, by_test=True)) == EXPECTED
    assert plain.calls == awaited.calls == ["prompt", "small", "large"]


@pytest.mark.parametrize("outage", [cwcf.Unavailable(), None, {"a": 1.0, "b": None}], ids=repr)
def test_an_outage_is_not_charged(service, outage):
    decision = service(small=outage).run(POLICY.start())
    assert (decision.bill, decision.unavailable) == ({"large": 5}, ("small",))


def test_a_known_column_may_come_again_or_not_and_keeps_its_value(service):
    for small in ({"A": 9.0, "b": 2.0}, {"b": 2.0}, 2.0):
        assert service(small=small).run(POLICY.start(known={"a": 1.0})).probabilities == EXPECTED.probabilities


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (TimeoutError("slow"), "slow"),
        (4.0, "the call for 'large' must return a dict with 'c', 'd', not a float"),
        ([4.0, 8.0], "must return a dict with 'c', 'd', not a list"),
        ({"c": 4.0}, "the call for 'large' returned no 'd'"),
        ({"c": 4.0, "d": 8.0, "a": 1.0}, "returned 'a', which is not one of that test's columns"),
        ({"c": 4.0, "C": 5.0, "d": 8.0}, "returned 'c' twice"),
        ({"c": 4.0, "d": "many"}, "'d'"),
    ],
    ids=repr,
)
def test_a_failed_call_is_named_and_is_the_only_one_made_again(service, result, message):
    own = service(large=result)
    with pytest.raises((cwcf.CwcfError, TimeoutError), match=message) as raised:
        own.run(POLICY.start())
    assert own.run(POLICY.resume(raised.value.session.to_json())) == EXPECTED
    assert own.calls == ["prompt", "small", "large", "large"]
