"""A trained policy: its models, with the prices, encoding and scaling needed to run them."""

import dataclasses
import decimal
import functools
import hashlib
import json
import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from cwcf_jax.errors import CwcfError
from cwcf_jax.models.guess import GuessModel
from cwcf_jax.models.model import Model
from cwcf_jax.problem import text
from cwcf_jax.problem.encoding import Encoding
from cwcf_jax.problem.problem import Problem, Test
from cwcf_jax.problem.rules import Rules, Terms
from cwcf_jax.problem.scaling import Scaling

UNFINISHED = "this policy is the best so far of a run that has not finished; the run's own command resumes it"


@dataclasses.dataclass(frozen=True, eq=False)
class SavedPolicy:
    problem: Problem
    scaling: Scaling
    models: dict[tuple[float, ...], Model]  # each serves these values of λ, and all between them
    encoding: Encoding = dataclasses.field(default_factory=Encoding)
    chosen_lambda: float | None = None  # the default; a run chooses it when it ends
    finished: bool = True  # False for the best so far of a run that has not ended
    trained: Problem | None = None  # with the prices of training, where `problem` has newer ones
    expected: dict[str, Any] | None = None  # what held-out rows led it to expect; see `expectations`
    guessing: tuple[float, ...] = ()  # the values of λ at which its model lost to a constant guess on validation
    prior: tuple[float, ...] = ()  # the classes' shares, for that guess

    @property
    def lambdas(self) -> tuple[float, ...]:
        return tuple(lambda_ for lambdas in self.models for lambda_ in lambdas)

    @functools.cached_property
    def rules(self) -> Rules:
        return Rules(self.problem, Rules(self.trained) if self.trained else None)

    @functools.cached_property
    def position(self) -> dict[str, int]:
        return {column: number for number, column in enumerate(self.problem.columns)}

    @functools.cached_property
    def test_number(self) -> dict[str, int]:
        return {test.name: number for number, test in enumerate(self.problem.tests)}

    @functools.cached_property
    def free_tests(self) -> list[int]:
        return list(np.flatnonzero(self.rules.free).tolist())

    @functools.cached_property
    def fingerprint(self) -> str:
        """Ties a stored session to its policy. Stored sessions need it to stay the same in every release."""
        tests = [(test.name, test.columns, test.price, test.later_price) for test in self.problem.tests]
        digest = hashlib.sha256(json.dumps([tests, self.problem.classes]).encode())
        for model in self.models.values():
            for _, array in sorted(model.to_stored()[1].items()):
                digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]

    @functools.cached_property
    def _names(self) -> text.Names:
        return text.Names(self.problem.columns)

    def column(self, name: str, source: str) -> str:
        """The column that `source` means by `name`."""
        return self._names.find(str(name), f"{source} names {name!r}, which is not one of the policy's columns")

    def repriced(self, prices: Mapping[str, Any]) -> "SavedPolicy":
        """Returns the policy under new prices by test, each a number or a pair with the discounted price."""
        if not hasattr(prices, "items"):
            raise CwcfError(f"prices must be a mapping from test to price, not {type(prices).__name__}")
        key = tuple((name, tuple(price) if isinstance(price, list) else price) for name, price in prices.items())
        try:
            return self._repriced(key)
        except TypeError as error:
            raise CwcfError(f"prices must be numbers: {error}") from None

    @functools.cached_property
    def _repriced(self) -> Callable[[tuple[tuple[str, Any], ...]], "SavedPolicy"]:
        @functools.lru_cache(maxsize=16)
        def build(prices: tuple[tuple[str, Any], ...]) -> SavedPolicy:
            tests, names = list(self.problem.tests), text.Names(self.test_number)
            for name, price in prices:
                number = self.test_number[names.find(str(name), f"prices names {name!r}, which is not a test")]
                tests[number] = _at_price(tests[number], price, bool(self.rules.free[number]))
            problem = dataclasses.replace(self.problem, tests=tuple(tests))
            if problem == self.problem:
                return self
            return dataclasses.replace(
                self, problem=problem, trained=self.trained or self.problem, expected=None, guessing=()
            )

        return build

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_repriced"}

    def at_stakes(self, lambda_: float, stakes: Any) -> tuple[Model, Any, str | None]:
        """Returns the model and the λ for one case's stakes or an array of them, and a warning if it is untrained."""
        model = (self.serving if np.ndim(stakes) == 0 and stakes == 1 else self.learned)(lambda_)[0]
        level, (low, high) = (
            over_stakes(lambda_, stakes),
            model.lambda_range() or (min(self.lambdas), max(self.lambdas)),
        )
        if model.lambda_range() is None:  # It has a model for each λ, and the nearest has to do.
            if np.ndim(level):
                raise CwcfError("stakes for each row need a policy of the method frontier or cascade; use sessions")
            model, level = self.serving(
                min(self.lambdas, key=lambda value: abs(math.log((value + 1e-30) / (level + 1e-30))))
            )
        wanted = over_stakes(lambda_, stakes)
        if not np.any(outside := (wanted < low * (1 - 1e-6)) | (wanted > high * (1 + 1e-6))):
            return model, level, None
        subject = (
            f"the stakes of {np.count_nonzero(outside):,} rows are" if np.ndim(stakes) else f"stakes of {stakes:g} are"
        )
        span = f"{lambda_ / high:.3g} to {lambda_ / low if low else math.inf:.3g}"
        return model, level, f"{subject} outside the trained range, which at λ={lambda_:g} is {span}"

    def terms(self, budget: float | None) -> Terms:
        if budget is not None and not (isinstance(budget, numbers.Real) and float(budget) >= 0):
            raise CwcfError(f"budget must be a number of at least 0, not {budget!r}")
        return self.rules.terms_within(None if budget is None else float(budget))

    def serving(self, lambda_: float | None) -> tuple[Model, float]:
        """Returns the model for a λ, and that λ without any rounding that took it out of the model's range."""
        model, lambda_ = self.learned(lambda_)
        if any(math.isclose(lambda_, value, rel_tol=1e-6) for value in self.guessing):
            return GuessModel(np.array(self.prior)), lambda_
        return model, lambda_

    def learned(self, lambda_: float | None) -> tuple[Model, float]:
        if lambda_ is None:
            lambda_ = self.lambdas[0] if len(self.lambdas) == 1 else self.chosen_lambda
        ranges = [(min(lambdas), max(lambdas)) for lambdas in self.models]
        if isinstance(lambda_, numbers.Real):
            wanted = float(lambda_)
            served = [min(max(wanted, low), high) for low, high in ranges]
            model, nearest = min(zip(self.models.values(), served, strict=True), key=lambda pair: abs(pair[1] - wanted))
            if math.isclose(nearest, wanted, rel_tol=1e-6):
                return model, nearest
        trained_for = ", ".join(str(low) if low == high else f"{low} to {high}" for low, high in ranges)
        raise CwcfError(f"lambda must be a value the policy was trained for ({trained_for}), not {lambda_!r}")


def over_stakes(lambda_: float, stakes: Any) -> Any:
    """Returns the λ at which a case decides: multiplying its error costs does what dividing λ does."""
    return np.minimum(lambda_ / np.maximum(np.asarray(stakes, np.float64), 1e-30), 1e20)


def _at_price(test: Test, price: Any, is_free: bool) -> Test:
    """Without a discounted price, the set-up cost stays what it was."""
    price, discounted = price if isinstance(price, tuple) else (price, None)
    if not isinstance(price, numbers.Real | decimal.Decimal) or not 0 <= float(price) < math.inf:
        raise CwcfError(f"the price of {test.name!r} must be a finite number of at least 0, not {price!r}")
    if (price := float(price)) == test.price and discounted is None:
        return test
    if is_free:
        raise CwcfError(
            f"{test.name!r} was free in training, so the policy always reads it; to give it a price, retrain"
        )
    if discounted is None and test.discounted_price is not None:
        discounted = max(round(price - (test.price - test.discounted_price), 12), 0.0)
    return dataclasses.replace(test, price=price, discounted_price=discounted)
