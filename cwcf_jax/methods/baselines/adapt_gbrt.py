"""`adapt_gbrt` (Nan and Saligrama, 2017): a gate sends each case to a cheap classifier, or to an expensive one.

Their two-class loss is used in its softmax form, which serves any number of classes.
"""

import dataclasses
from collections.abc import Iterator

import numpy as np
import scipy

from cwcf_jax.methods import Candidate, Context, Task, ensembles, setting
from cwcf_jax.methods.baselines import search
from cwcf_jax.methods.baselines.boosting import Grower
from cwcf_jax.methods.baselines.search import Search
from cwcf_jax.models.trees import TreeModel, Trees

MOST_ROWS = 100_000
TOLLS = (0.03, 0.01, 0.004)  # in nats for a mean price, as shares of the class entropy
HIGH_TOLLS = (1000, 0.2, 0.08)  # for a cheap classifier alone, down to one that buys nothing
SHARES = (0.1, 0.2, 0.3, 0.5)  # of cases for the expensive model
RATE = 0.3


def routing(expensive: np.ndarray, cheap: np.ndarray, gate: np.ndarray, share: float) -> np.ndarray:
    """q = γpσ(g) / (γpσ(g) + p_f (1 − σ(g))), from the label's log-probabilities. γ makes mean q `share`."""
    odds = expensive - cheap + gate
    span = np.abs(odds).max() + 20
    shift = scipy.optimize.brentq(lambda shift: scipy.special.expit(odds + shift).mean() - share, -span, span)
    return np.asarray(scipy.special.expit(odds + shift))


class _Ensemble:
    """Boosts the weighted cross-entropy of soft targets [rows, outputs]. With one output, that is a logit."""

    def __init__(self, grower: Grower, targets: np.ndarray, weights: np.ndarray) -> None:
        self._grower, self._targets, self._weights = grower, targets, weights[:, None]
        mean = np.average(targets, axis=0, weights=weights).clip(1e-6, 1 - 1e-6)
        start = scipy.special.logit(mean) if len(mean) == 1 else np.log(mean)
        self._trees, self.logits = [ensembles.constant(start)], np.tile(start.astype(np.float32), (len(targets), 1))

    def add_tree(self, tolls: np.ndarray, rate: float = RATE) -> None:
        outputs = self.logits.shape[1]
        belief = scipy.special.expit(self.logits) if outputs == 1 else _softmax(self.logits)
        # One curvature for all outputs. That of two classes' logits is twice each one's own, as they move apart.
        hessian = (self._weights * belief * (1 - belief)) @ np.ones(outputs) / max(outputs / 2, 1)
        tree, change = self._grower.grow(self._weights * (belief - self._targets), hessian, tolls, rate)
        self._trees.append(tree)
        self.logits += change

    def log_likelihood(self) -> np.ndarray:
        return np.asarray(np.log((_softmax(self.logits) * self._targets).sum(axis=1) + 1e-12))

    @property
    def trees(self) -> Trees:
        return ensembles.joined(self._trees)


def _softmax(logits: np.ndarray) -> np.ndarray:
    """NumPy is slow to reduce a short last axis, so the classes go first."""
    return np.asarray(scipy.special.softmax(np.ascontiguousarray(logits.T), axis=0).T)


@dataclasses.dataclass(frozen=True, kw_only=True)
class AdaptGBRT(Search):
    """A gate that sends each case to a cheap boosted classifier or to an expensive one."""

    steps: int = 100
    depth: int = setting("Of the gate's and the cheap classifier's trees.", 4, at_least=1, at_most=12)
    alternations: int = setting("How often the routing and the two ensembles are refitted in turn.", 2, at_least=1)

    def fit(self, task: Task, context: Context) -> Iterator[Candidate]:
        train, prices = task.train.head(MOST_ROWS), search.relative_prices(task)
        truth, ones = np.eye(len(task.prior), dtype=np.float32)[train.labels], np.ones(len(train), np.float32)
        expensive = _Ensemble(Grower(task, train.values, self.depth + 2, context.seed), truth, ones)
        for _ in range(4 * self.steps):
            expensive.add_tree(np.zeros(len(prices)), RATE / 4)
        dear, grower = expensive.trees, Grower(task, train.values, self.depth, context.seed)
        yield Candidate(TreeModel((dear,), gives_logits=True), {"share": 1})

        for toll in (*HIGH_TOLLS, *TOLLS):
            first_tolls, alone = toll * scipy.special.entr(task.prior).sum() * prices, _Ensemble(grower, truth, ones)
            for _ in range(self.steps):
                alone.add_tree(first_tolls, RATE / 2)
            yield Candidate(TreeModel((alone.trees,), gives_logits=True), {"toll": toll, "share": 0})
            for share in SHARES if toll in TOLLS else ():
                cheap, tolls = alone, first_tolls.copy()
                gate_logit: np.ndarray = np.zeros(len(train))
                for alternation in range(1, self.alternations + 1):
                    sent = routing(expensive.log_likelihood(), cheap.log_likelihood(), gate_logit, share)
                    gate, cheap = _Ensemble(grower, sent[:, None], ones), _Ensemble(grower, truth, 1 - sent)
                    for _ in range(self.steps):
                        gate.add_tree(tolls)
                        cheap.add_tree(tolls, RATE / 2)
                    gate_logit = gate.logits[:, 0]
                    # A few alternations leave the gate unsure, and it would send far fewer than `share` on.
                    shift = ensembles.constant(-np.quantile(gate_logit, [1 - share]))
                    model = TreeModel((ensembles.joined([gate.trees, shift]), cheap.trees, dear), gives_logits=True)
                    yield Candidate(model, {"toll": toll, "share": share, "alternations": alternation})
