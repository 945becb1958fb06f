"""A trained policy: its models, with the prices, encoding and scaling needed to run them."""

import dataclasses
import functools
import hashlib
import json
import math
import numbers

import numpy as np

from cwcf_jax.errors import CwcfError
from cwcf_jax.models.model import Model
from cwcf_jax.problem import text
from cwcf_jax.problem.encoding import Encoding
from cwcf_jax.problem.problem import Problem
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

    @property
    def lambdas(self) -> tuple[float, ...]:
        return tuple(lambda_ for lambdas in self.models for lambda_ in lambdas)

    @functools.cached_property
    def rules(self) -> Rules:
        return Rules(self.problem)

    @functools.cached_property
    def position(self) -> dict[str, int]:
        return {column: number for number, column in enumerate(self.problem.columns)}

    @functools.cached_property
    def test_number(self) -> dict[str, int]:
        return {test.name: number for number, test in enumerate(self.problem.tests)}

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

    def terms(self, budget: float | None) -> Terms:
        if budget is not None and not (isinstance(budget, numbers.Real) and float(budget) >= 0):
            raise CwcfError(f"budget must be a number of at least 0, not {budget!r}")
        return self.rules.terms_within(None if budget is None else float(budget))

    def serving(self, lambda_: float | None) -> tuple[Model, float]:
        """Returns the model for a λ, and that λ without any rounding that took it out of the model's range."""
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
