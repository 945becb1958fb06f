"""The models of `gdfs`, `dime` and `aaco`. Each reads a case through a network that was trained on masked rows."""

import dataclasses
import functools
import hashlib
from typing import Any, NamedTuple

import numpy as np

from cwcf_jax.models import layers as dense
from cwcf_jax.models.model import GreedyModel
from cwcf_jax.problem.rules import Array, Case

FIRST_NEIGHBOURS = 10  # times as many while nothing is known, since all rows are then as near
STATES_AT_ONCE = 640
MOST_REMEMBERED_BYTES = 2**26
TIE = 1e-6  # nats, within which the cheaper of two sets wins


@dataclasses.dataclass(frozen=True, eq=False)
class MaskedModel(GreedyModel):
    """The predictor alone, which buys nothing."""

    kind = "masked"
    uses_lambda = False

    predictor: dense.Layers

    def predict(self, case: Case) -> Array:
        return dense.apply(self.predictor, case.features)

    def acquire(self, case: Case, lambda_: Any) -> Array:
        return 0 * case.relative_prices


@dataclasses.dataclass(frozen=True, eq=False)
class GDFSModel(MaskedModel):
    kind = "gdfs"

    selector: dense.Layers
    count: int  # the tests that every case buys

    def acquire(self, case: Case, lambda_: Any) -> Array:
        logits, bought = dense.apply(self.selector, case.features), (case.paid & ~case.rules.free).sum(axis=1)
        return (logits - logits.min(axis=1, keepdims=True) + 1) * (bought < self.count)[:, None]


@dataclasses.dataclass(frozen=True, eq=False)
class DIMEModel(MaskedModel):
    kind = "dime"

    value: dense.Layers
    count: int  # the most tests that a case buys
    threshold: float  # in nats for one mean price

    def acquire(self, case: Case, lambda_: Any) -> Array:
        log_belief, bought = dense.log_softmax(self.predict(case)), (case.paid & ~case.rules.free).sum(axis=1)
        entropy = -(np.exp(log_belief) * log_belief).sum(axis=1, keepdims=True)
        gains = entropy * dense.sigmoid(dense.apply(self.value, case.features))
        return (gains / (case.relative_prices + 1e-9) - self.threshold) * (bought < self.count)[:, None]


class Neighbours(NamedTuple):
    """A case's nearest training rows, with the case's own values wherever it has any."""

    labels: np.ndarray
    first: np.ndarray  # [rows, width]: the predictor's first layer, on what the case knows
    changes: np.ndarray  # [rows, observation_size]: what buying everything would add to its inputs
    test_of_input: np.ndarray  # [observation_size]


@dataclasses.dataclass(frozen=True, eq=False)
class AACOModel(MaskedModel):
    kind = "aaco"
    uses_lambda = True
    holds_rows = True

    values: np.ndarray  # [rows, columns]: the training rows themselves, scaled
    labels: np.ndarray
    weights: np.ndarray  # [classes]: the cost of missing each, in typical errors
    sets: np.ndarray  # [sets, tests]: the further tests that are considered together
    neighbours: int
    nats_per_error: float  # what one unit of the objective is worth in cross-entropy

    def acquire(self, case: Case, lambda_: Any) -> Array:
        """A state is searched once. All cases start in the same one, and a run plays its rows several times."""
        left = np.inf if case.terms.budget is None else case.terms.budget - case.spent
        terms = np.broadcast_to(left, len(case.seen)), np.full(len(case.seen), float(lambda_))
        states, found = np.column_stack([case.features, case.legal_tests, case.prices, case.ticks, *terms]), []
        for row, state in enumerate(states):
            if (scores := self._searched.get(key := hashlib.blake2b(state.tobytes()).digest())) is None:
                scores = self._scores(case.take(np.array([row])), float(lambda_)) > 0
                if len(self._searched) * (len(scores) + 300) > MOST_REMEMBERED_BYTES:
                    self._searched.clear()
                self._searched[key] = scores
            found.append(scores)
        return np.array(found, float)

    @functools.cached_property
    def _searched(self) -> dict[bytes, np.ndarray]:
        return {}

    def _scores(self, case: Case, lambda_: float) -> np.ndarray:
        """Returns 1 for the best single test of the best set, unless no set beats stopping."""
        near, prices = self._nearest(case), self.nats_per_error * lambda_ * case.prices[0]
        best = self._best_set(case, near, prices)
        scores, singles = np.zeros(len(best)), np.flatnonzero(best)
        if len(singles):
            costs = self._losses(near, singles[:, None] == np.arange(len(best))) + prices[singles]
            scores[singles[costs.argmin()]] = 1
        return scores

    @functools.cached_property
    def _columns(self) -> np.ndarray:
        return np.ascontiguousarray(np.nan_to_num(self.values).T)

    def _nearest(self, case: Case) -> Neighbours:
        known, rules = case.known[0], case.rules
        distances = ((self._columns[known] - np.nan_to_num(case.values[0, known, None])) ** 2).sum(axis=0)
        count = min(self.neighbours * (1 if known.any() else FIRST_NEIGHBOURS), len(distances))
        near = np.argpartition(distances, count - 1)[:count]
        rows, seen = np.where(case.known, case.values, self.values[near]), case.seen.repeat(count, axis=0)
        now, whole = rules.features(rows, seen), rules.features(rows, np.ones_like(seen))
        return Neighbours(self.labels[near], dense.apply(self.predictor[:1], now), whole - now, rules.test_of_input)

    def _best_set(self, case: Case, near: Neighbours, prices: np.ndarray) -> np.ndarray:
        """Tries the sets from the cheapest. No loss is negative, so one that is dearer than the best is passed over."""
        sets = self.sets & case.legal_tests[0]
        if case.terms.budget is not None:
            sets = sets[sets @ case.ticks[0].astype(np.int64) <= case.terms.budget - case.spent[0]]
        sets = sets[sets.any(axis=1)]
        charges, best = sets @ prices, np.zeros(len(prices), bool)
        order, least = np.argsort(charges, kind="stable"), self._losses(near, best[None])[0]
        while len(order := order[charges[order] < least]):
            part, order = np.split(order, [max(STATES_AT_ONCE // len(near.labels), 1)])
            costs = self._losses(near, sets[part]) + charges[part]
            if costs.min() < least - TIE:
                best, least = sets[part[costs.argmin()]], costs.min()
        return best

    def _losses(self, near: Neighbours, sets: np.ndarray) -> np.ndarray:
        """Returns for each set the mean loss if the case had the neighbours' values in it."""
        added = sets[:, near.test_of_input]
        inputs = np.flatnonzero(added.any(axis=0))  # Only these change, and among hundreds of tests they are few.
        changes = (added[:, None, inputs] * near.changes[None, :, inputs]).reshape(len(sets) * len(near.labels), -1)
        first = near.first + (changes @ self.predictor[0][0][inputs]).reshape(len(sets), *near.first.shape)
        logits = dense.apply(self.predictor[1:], np.maximum(first, 0)) + np.log(self.weights)
        log_belief = dense.log_softmax(logits)[:, np.arange(len(near.labels)), near.labels]
        return np.asarray(-(log_belief * self.weights[near.labels]).mean(axis=1))
