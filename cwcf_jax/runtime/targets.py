"""How a belief is served under each kind of target: as probabilities, numbers with intervals, or a bought answer."""

from typing import Any

import numpy as np

from cwcf_jax.problem.numbers import Numbers
from cwcf_jax.problem.rules import Terms
from cwcf_jax.runtime import intervals
from cwcf_jax.runtime.saved import SavedPolicy


def factors(saved: SavedPolicy, lambda_: float, cautious: bool = False) -> intervals.Factors:
    """Returns the factors of a policy for numbers. One whose run has not ended has unbounded intervals."""
    target = saved.problem.target
    assert isinstance(target, Numbers)
    if not (saved.promise and saved.promise.intervals):
        return (intervals.UNBOUNDED,) * len(target.names)
    return saved.promise.intervals.at(lambda_, cautious)


def has_other_terms(saved: SavedPolicy, terms: Terms, stakes: Any) -> bool:
    """Whether prices, limits or `stakes`, which are None, a number or [rows], are not those of training."""
    given: Any = terms
    trained = saved.as_trained.rules.terms._replace(may_hand_over=terms.may_hand_over)
    if saved.is_repriced or not all(map(np.array_equal, given, list[Any](trained))):
        return True
    if saved.promise and saved.promise.has_stakes:
        return stakes is None
    return stakes is not None and bool(np.any(stakes != 1))
