"""The models of `gdfs`, `dime` and `aaco`. Each reads a case through a network that was trained on masked rows."""

import dataclasses
from typing import Any

import numpy as np

from cwcf_jax.models import layers as dense
from cwcf_jax.models.model import GreedyModel
from cwcf_jax.problem.rules import Array, Case

FIRST_NEIGHBOURS = 10  # times as many while nothing is known, since all rows are then as near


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


@dataclasses.dataclass(frozen=True, eq=False)
class AACOModel(MaskedModel):
    kind = "aaco"
    uses_lambda = True

    values: np.ndarray  # [rows, columns]: the training rows themselves, scaled
    labels: np.ndarray
    weights: np.ndarray  # [classes]: the cost of missing each, in typical errors
    sets: np.ndarray  # [sets, tests]: the further tests that are considered together
    neighbours: int
    nats_per_error: float  # what one unit of the objective is worth in cross-entropy

    def acquire(self, case: Case, lambda_: Any) -> Array:
        """Cases that look the same, as all do at the start, are scored once."""
        state = np.concatenate([case.features, case.legal_tests, case.prices], axis=1)
        _, first, same = np.unique(state, axis=0, return_index=True, return_inverse=True)
        return np.array([self._scores(case.take(np.array([row])), float(lambda_)) for row in first])[same.ravel()]

    def _scores(self, case: Case, lambda_: float) -> np.ndarray:
        """Returns 1 for the best single test of the best set, unless no set beats stopping."""
        known, own, legal = case.known[0], case.values[0], case.legal_tests[0]
        distances = ((np.nan_to_num(self.values[:, known]) - np.nan_to_num(own[known])) ** 2).sum(axis=1)
        count = min(self.neighbours * (1 if known.any() else FIRST_NEIGHBOURS), len(distances))
        near = np.argpartition(distances, count - 1)[:count]
        sets = np.unique(np.concatenate([np.zeros_like(self.sets[:1]), self.sets & legal]), axis=0)  # the empty first
        if case.terms.budget is not None:
            sets = sets[sets @ case.ticks[0].astype(np.int64) <= case.terms.budget - case.spent[0]]
        scores, best = np.zeros(len(legal)), sets[self._costs(case, near, sets, lambda_).argmin()]
        if best.any():
            scores[
                np.flatnonzero(best)[self._costs(case, near, np.eye(len(legal), dtype=bool)[best], lambda_).argmin()]
            ] = 1
        return scores

    def _costs(self, case: Case, near: np.ndarray, sets: np.ndarray, lambda_: float) -> np.ndarray:
        """Returns each set's price, and the loss if the case had the neighbours' values in it."""
        rows, labels, rules = np.where(case.known, case.values, self.values[near]), self.labels[near], case.rules
        losses = []
        for part in np.array_split(sets, 1 + len(sets) * rows.size // 2**20):
            shape = len(part), len(near)
            bought = np.broadcast_to((part | case.seen)[:, None], (*shape, sets.shape[1]))
            logits = dense.apply(self.predictor, rules.features(np.broadcast_to(rows, (*shape, rows.shape[1])), bought))
            log_belief = dense.log_softmax(logits + np.log(self.weights))[:, np.arange(len(near)), labels]
            losses.append(-(log_belief * self.weights[labels]).mean(axis=1))
        return np.asarray(np.concatenate(losses) + self.nats_per_error * lambda_ * (sets @ case.prices[0]))
