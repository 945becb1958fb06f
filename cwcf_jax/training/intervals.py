"""Calibrating intervals on held-out rows that the policy plays, in bins of the stated width (Vovk, 2012).

The cautious factors are the largest over plays that are stopped early, lack tests, or have less to spend.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from cwcf_jax.data import folds
from cwcf_jax.data.dataset import Dataset, Split
from cwcf_jax.models.model import Choice, Model
from cwcf_jax.problem.numbers import Estimates, Numbers
from cwcf_jax.problem.rules import Rules
from cwcf_jax.problem.scaling import LEAST_SHARED
from cwcf_jax.problem.scores import Record
from cwcf_jax.runtime import explanations, intervals, rollout
from cwcf_jax.runtime.intervals import UNBOUNDED, Bins, Calibration, Factors, Intervals
from cwcf_jax.training.config import COVERAGE, RunConfig
from cwcf_jax.training.evaluation import ScoredModel
from cwcf_jax.training.stand_ins import Curve

CALIBRATION = "calibration"  # the name of a split
LEAST_SET_ASIDE = 2000
MOST_BINS = 4
BIN_ROWS = 200
BIN_MISSES = 20  # the fewest rows that a bin expects outside their intervals, which matters at a high coverage
MOST_STRESSED = 1200  # rows in each play under other terms
STOPS = (0, 1, 2, 4, 8, 16, 32, 64)  # the numbers of steps after which such a play is stopped
FINE, COARSE = 32, 2  # how many round numbers there are from one power of two to the next


class Sample(NamedTuple):
    """Rows' beliefs at one point of their play."""

    belief: np.ndarray  # [rows, head_size]
    labels: np.ndarray  # [rows, numbers]
    weights: np.ndarray  # [rows]


def rows_needed(coverage: float) -> int:
    return math.ceil(coverage / (1 - coverage) - 1e-9)


def effective_rows(weights: np.ndarray) -> float:
    """Returns how many rows of equal weight would tell as much."""
    weights = weights.astype(np.float64)
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0


def with_calibration_rows(dataset: Dataset) -> Dataset:
    """Keeps half of the validation rows for the intervals alone, if the label is a number and they are many."""
    validation = dataset.splits["validation"]
    if not isinstance(dataset.problem.target, Numbers) or len(validation) < 2 * LEAST_SET_ASIDE:
        return dataset
    drawn = folds.assign(np.zeros(len(validation), int), validation.groups, 2) == 0
    if min(drawn.sum(), (~drawn).sum()) < LEAST_SET_ASIDE / 2:  # A few large groups cannot be halved.
        return dataset
    splits = dataset.splits | {"validation": validation.take(~drawn), CALIBRATION: validation.take(drawn)}
    return dataclasses.replace(dataset, splits=splits, source=dataset.as_drawn)


def conformal_factor(ratios: np.ndarray, weights: np.ndarray, coverage: float) -> float:
    """Returns a round number that a new row's ratio stays within at that chance, or infinity if the rows are too few.

    Of n rows of equal weight, it is the ⌈(n + 1) × coverage⌉th ratio, rounded up so that it gives no label away.
    """
    order, count = np.argsort(ratios), effective_rows(weights)
    if count < rows_needed(coverage) - 1e-6:
        return math.inf
    shares = np.cumsum(weights[order], dtype=np.float64) / weights.sum(dtype=np.float64)
    ratio = ratios[order[np.searchsorted(shares, min(coverage * (1 + 1 / count), 1) - 1e-9)]]
    return _rounded_up(ratio, FINE if np.count_nonzero(ratios >= ratio) >= LEAST_SHARED else COARSE)


def fit(sample: Sample, coverage: float) -> Factors:
    """Returns each number's factors. Rows without weight have no say."""
    belief, labels, weights = (field[sample.weights > 0] for field in sample)
    value, _, below, above = Estimates.of(belief.astype(np.float64))
    ratios = abs(labels - value) / np.maximum(np.where(labels > value, above, below), intervals.LEAST_DISTANCE)

    def of_number(widths: np.ndarray, own: np.ndarray) -> Bins:
        edges = _edges(widths, weights, max(BIN_ROWS, BIN_MISSES / (1 - coverage)))
        place = np.searchsorted(edges, widths)
        factors = [conformal_factor(own[place == n], weights[place == n], coverage) for n in range(len(edges) + 1)]
        return Bins(edges, tuple(factors)) if max(factors) < math.inf else UNBOUNDED

    return tuple(map(of_number, (below + above).T, ratios.T))


def _edges(widths: np.ndarray, weights: np.ndarray, least: float) -> tuple[float, ...]:
    """Returns round edges near the quantiles, but none that ties among the widths would leave with a small bin."""
    count = min(int(effective_rows(weights) / least + 1e-6), MOST_BINS)
    edges = [-math.inf]
    for share in np.arange(1, count) / max(count, 1):
        edge = _rounded_up(np.quantile(widths, share, weights=weights, method="inverted_cdf"), FINE)
        sides = (widths > edges[-1]) & (widths <= edge), widths > edge
        if min(effective_rows(weights[side]) for side in sides) >= 0.75 * least:
            edges.append(edge)
    return tuple(edges[1:])


def _rounded_up(number: float, steps: int) -> float:
    return float(2 ** (math.ceil(steps * math.log2(number) + 1e-3) / steps)) if number > 0 else 0.0


class Calibrator:
    """Calibrates the intervals of a run's curve, and scores them."""

    def __init__(self, dataset: Dataset, curve: Curve, chosen: float, coverage: float) -> None:
        assert isinstance(dataset.problem.target, Numbers)
        self._target, self._rules = dataset.problem.target, Rules(dataset.problem)
        self._curve, self._chosen, self._coverage = curve, chosen, coverage
        self._split = CALIBRATION if CALIBRATION in dataset.splits else "validation"
        self._rows = dataset.splits[self._split]
        self._record = functools.cache(self._play)

    @classmethod
    def of(cls, run: RunConfig, dataset: Dataset, curve: Curve, chosen: float) -> Self | None:
        """Returns None unless the label is a number."""
        is_number = isinstance(dataset.problem.target, Numbers)
        return cls(dataset, curve, chosen, run.coverage or COVERAGE) if is_number else None

    @functools.cached_property
    def intervals(self) -> Intervals:
        curve, lambdas = self._curve, self._lambdas()
        usual = {lambda_: fit(self._sample(lambda_), self._coverage) for lambda_ in lambdas}
        stressed = functools.cache(self._stressed)
        calibrations = []
        for lambda_ in lambdas:
            # Other prices or stakes set a stand-in aside, and move a case to any λ that the model serves.
            sources = {lambda_, curve.source(lambda_)}
            jobs = [job for job in curve.jobs for one in sources - {None} if min(job) <= (one or 0) <= max(job)]
            near = [usual[one] for job in jobs for one in lambdas if min(job) <= one <= max(job)]
            near += [factors for job in jobs for factors in stressed(curve.jobs[job], min(job))]
            near += stressed(curve.guess, 0.0) if None in sources and curve.guess else []
            bounded = [factors for factors in near if UNBOUNDED not in factors]
            cautious = intervals.combined([usual[lambda_], *bounded], lambda each: each.max(axis=0))
            calibrations.append(Calibration(lambda_, usual[lambda_], cautious))
        return Intervals(tuple(calibrations), int(effective_rows(self._sample(self._chosen).weights) + 1e-6))

    @property
    def verdict(self) -> dict[str, Any]:
        """What the intervals add to the result's `chosen`."""
        rows, weights = self._rows, self._sample(self._chosen).weights
        is_exact = self._split == CALIBRATION and rows.groups is None and not np.ptp(weights)
        guarantee = "exact" if is_exact else "approximate"
        return {
            "coverage": self._coverage,
            "guarantee": None if UNBOUNDED in self.intervals.at(self._chosen) else guarantee,
            "calibration_rows": self.intervals.rows,
            "calibration_rows_needed": rows_needed(self._coverage),
        }

    def outcome(self, lambda_: float, splits: Sequence[str]) -> dict[str, Any]:
        """Returns `Curve.outcome`, with the intervals' figures among the scores."""
        factors, found = self.intervals.at(lambda_), self._curve.outcome(lambda_, splits)
        for split in splits:
            record = self._record(split, self._curve.source(lambda_))
            ends = intervals.ends(self._target, factors, record.belief)
            found[split] = found[split] | intervals.scores(self._target, record, *ends)
        return found

    def _lambdas(self) -> list[float]:
        """Returns the trained ones, the chosen, and the last before any change of stand-in, which has no blend."""
        found = {self._chosen, *itertools.chain(*self._curve.jobs)}
        for job in self._curve.jobs:
            pairs = itertools.pairwise(sorted(job))
            found |= {pair[1] * (1 - 1e-5) for pair in pairs if tuple(map(self._curve.source, pair)) != pair}
        return sorted(found)

    def _play(self, split: str, source: float | None) -> Record:
        """Plays the model that was trained for a λ or, for None, the guess."""
        jobs = self._curve.jobs.items()
        scored = (
            self._curve.guess if source is None else next(one for job, one in jobs if min(job) <= source <= max(job))
        )
        assert scored
        return scored.record(split, source or 0.0)

    def _sample(self, lambda_: float) -> Sample:
        record = self._record(self._split, self._curve.source(lambda_))
        assert record.belief is not None
        return Sample(record.belief, record.labels, _ones_for(record.weights, len(record.labels)))

    def _stressed(self, scored: ScoredModel, lambda_: float) -> list[Factors]:
        """Returns the factors of each play under other terms. Rows with a fold go to the model that held them out."""
        rows = self._rows.head(MOST_STRESSED)
        parts = [(scored.model, rows)]
        if rows.folds is not None:
            parts = [(scored.held_out[fold], rows.take(rows.folds == fold)) for fold in np.unique(rows.folds).tolist()]
        plays: dict[Any, list[Sample]] = {}
        for model, part in parts:
            for name, sample in _under_stress(model, scored.model, self._rules, part, lambda_):
                plays.setdefault(name, []).append(sample)
        samples = [Sample(*map(np.concatenate, zip(*each, strict=True))) for each in plays.values()]
        least = min(BIN_ROWS, len(rows) / 2)
        return [fit(sample, self._coverage) for sample in samples if effective_rows(sample.weights) >= least]


def _under_stress(
    model: Model, deployed: Model, rules: Rules, rows: Split, lambda_: float
) -> Iterator[tuple[Any, Sample]]:
    """Yields named samples: of the cases that are still open after so many steps, and of all at the end of each play.

    Args:
      model: plays the rows, and has not seen them.
      deployed: turns its logits into beliefs.
    """

    def believed(choice: Choice) -> np.ndarray:
        calibrated = None if choice.logits is None else deployed.belief(choice.logits)
        return np.asarray(choice.probabilities if calibrated is None else calibrated)

    def play(name: str, values: np.ndarray, closed: Any = False, **limits: float) -> Any:
        case = rules.case(values)
        case = case.replace(
            closed=case.closed | closed, terms=rules.terms_within(limits.get("budget"), limits.get("deadline"))
        )
        belief, paid = np.zeros((len(rows), rules.problem.target.head_size)), np.zeros_like(case.paid)
        for number, step in enumerate(rollout.steps(model, case, values, lambda_)):
            if number in STOPS and name == "as trained":
                stopped = believed(explanations.at_once(model, case, lambda_))
                yield (name, number), _sample_of(rows.take(step.rows), stopped, case.paid)
            belief[step.rows], paid[step.rows] = believed(step.choice), step.case.paid
            case = step.case.take(np.flatnonzero(step.ordered.any(axis=1)))
        yield name, _sample_of(rows, belief, paid)
        return paid

    tests = rules.problem.at_typical_values.tests
    paid = yield from play("as trained", rows.values)
    shares = paid.mean(axis=0) * ~rules.free
    favourites = np.argsort(-shares)[: np.count_nonzero(shares)]
    outages = {
        "the favourite": np.isin(np.arange(len(shares)), favourites[:1]),
        "the usual tests": shares >= shares.max() / 2,
        "half of the tests": np.random.default_rng(0).random(paid.shape) < 0.5,
    }
    for name, closed in outages.items() if len(favourites) else ():
        yield from play(name, rows.values, closed & ~rules.free)
    if len(favourites):
        prices = np.array([test.price for test in tests])
        yield from play("a budget", rows.values, budget=float(shares @ prices) / 3)
    if len(favourites) and rules.deadline:
        times = np.array([test.seconds or 0 for test in tests])
        yield from play("a deadline", rows.values, deadline=float(shares @ times) / 3)
    if rules.free.any():
        lost = rules.columns_of(rules.free) & ~np.isin(
            rules.problem.columns, [meter.column for meter in rules.problem.meters]
        )
        yield from play("no free column", np.where(lost, np.float32("nan"), rows.values))


def _sample_of(rows: Split, belief: np.ndarray, paid: np.ndarray) -> Sample:
    return Sample(belief, rows.labels, _ones_for(rows.weights_of(paid), len(rows)))


def _ones_for(weights: np.ndarray | None, count: int) -> np.ndarray:
    return np.ones(count) if weights is None else weights
