"""A sensitivity floor with a guarantee, by Learn-then-Test (Angelopoulos et al., 2021).

For each λ the candidates are whole policies, from the highest cost of a miss to the lowest. They are tested in that
order on positive rows that had no other use, and testing stops at the first that fails.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from cwcf_jax.data import folds
from cwcf_jax.data.dataset import Dataset, Split
from cwcf_jax.methods.method import Candidate
from cwcf_jax.problem import scores
from cwcf_jax.problem.scores import Score
from cwcf_jax.training import trade_off
from cwcf_jax.training.config import RunConfig
from cwcf_jax.training.evaluation import ScoredModel

TILTS = tuple(float(f"{tilt:.3g}") for tilt in (1e5, 1e4, 3000, 1000, *np.geomspace(500, 0.2, 30)))
CERTIFYING, PLANNING = "certifying positives", "validation positives"
RIVALS = 3  # the boldest certified tilts, among which the validation rows choose
Entry = tuple[Candidate, ScoredModel]


def positives_needed(sensitivity: float, confidence: float) -> int:
    """Returns the fewest with which a floor can be certified, and then only if none is missed."""
    return math.ceil(math.log(1 - confidence) / math.log(sensitivity) - 1e-9)


def is_certified(misses: int, positives: int, sensitivity: float, confidence: float) -> bool:
    """Whether so few misses would be rare enough if the sensitivity were at the floor: an exact binomial test."""
    return positives > 0 and bool(special.bdtr(misses, positives, 1 - sensitivity) <= 1 - confidence + 1e-12)


def with_certifying_rows(run: RunConfig, dataset: Dataset) -> Dataset:
    """Keeps the validation rows for certifying alone if they have enough positives, and draws others to choose on."""
    assert run.sensitivity
    train, positives = dataset.splits["train"], _positives(dataset, dataset.splits["validation"])
    if len(positives) < positives_needed(run.sensitivity, run.confidence):
        return dataset
    drawn = folds.assign(train.labels, train.groups, 5) == 0
    splits = dataset.splits | {"train": train.take(~drawn), "validation": train.take(drawn), CERTIFYING: positives}
    return dataclasses.replace(dataset, splits=splits, may_pool=True, source=dataset.as_drawn)


def splits_of(dataset: Dataset) -> dict[str, Split]:
    """Returns the splits that a floor plays, beside the data set's own."""
    positives = _positives(dataset, dataset.splits["validation"])
    return {PLANNING: positives, CERTIFYING: dataset.splits.get(CERTIFYING, positives)}


def _positives(dataset: Dataset, split: Split) -> Split:
    """One for each group, since the test counts independent cases."""
    split = split.take(split.labels == dataset.problem.positive)
    return split if split.groups is None else split.take(np.sort(np.unique(split.groups, return_index=True)[1]))


class Floor:
    """Gathers the candidates of every tilt, and then gives each λ its own."""

    def __init__(self, run: RunConfig, dataset: Dataset) -> None:
        assert run.sensitivity
        self._run, self._problem, self._floor = run, dataset.problem, run.sensitivity
        self._is_exact, self._sizes = CERTIFYING in dataset.splits, {n: len(s) for n, s in splits_of(dataset).items()}
        self._offered: dict[tuple[float, float | None], list[Entry]] = {}
        self._certified: dict[float, bool] = {}

    def offer(self, candidate: Candidate, scored: ScoredModel) -> None:
        for lambda_ in candidate.lambdas or self._run.lambda_:
            self._offered.setdefault((lambda_, candidate.tilt), []).append((candidate, scored))

    def winner(self, lambda_: float) -> Entry:
        """Returns the certified candidate with the best specificity for its spend or, if there is none, a fair one."""
        passed = self._passing(lambda_, lambda entry: self._holds(self._misses(entry, lambda_, CERTIFYING)))
        self._certified[lambda_] = bool(passed)
        candidate, scored = self._best(passed, lambda_) if passed else self._planned(lambda_)
        settings = {**candidate.settings, "tilt": candidate.tilt, "certified": bool(passed)}
        return candidate._replace(lambdas=(lambda_,), settings=settings), scored

    def choose(self) -> trade_off.Choice:
        """Chooses λ without the certifying rows, by the tilt that each is likely to be certified at."""

        def validate(lambda_: float) -> Score:
            found = self._planned(lambda_)[1].outlook(lambda_)
            low, high = found.get("specificity_low", 0), found.get("specificity_high", 0)
            return found | {"error_cost": 1 - found.get("specificity", 0), "error_cost_se": (high - low) / 2 / scores.Z}

        likely = [value for value in self._run.lambda_ if self._passing(value, self._is_likely(value))]
        return trade_off.choose(validate, likely or self._run.lambda_, False, self._run.mean_budget)

    def verdict(self, choice: trade_off.Choice, spend: float) -> dict[str, Any]:
        """Returns what the floor adds to the result's `chosen`. `spend` is that of the final point."""
        run, count, name = self._run, self._sizes[CERTIFYING], self._problem.classes[self._problem.positive or 0]
        floor, needed = (
            f"a sensitivity of {self._floor:.4g} for {name!r}",
            positives_needed(self._floor, run.confidence),
        )
        certified, sure = self._certified[choice.lambda_], f"at {run.confidence:.4g} confidence"
        if count < needed:
            reason = f"{floor} is not certified: {sure} that takes at least {needed} held-out rows of that class"
            reason += f", and there are {count}"
        elif not certified:
            reason = f"{floor} is not certified: {sure}, even the safest point misses too many of {count} held-out rows"
        else:
            reason = f"the best specificity for its spend with {floor}, certified {sure} on {count} rows of that class"
            reason += (
                ""
                if self._is_exact
                else "; the guarantee is approximate, since they are out-of-fold rows that also chose the point"
            )
        within = run.mean_budget is None or spend <= run.mean_budget
        if not within:
            reason += f"; it spends {scores.amount(spend)}, so the mean budget of {run.mean_budget:g} is not met"
        guarantee = None if not certified else "exact" if self._is_exact else "approximate"
        found = {"sensitivity": self._floor, "positive": name, "confidence": run.confidence, "guarantee": guarantee}
        return found | {"positives": count, "positives_needed": needed, "reason": reason, "met": certified and within}

    def _sequence(self, lambda_: float, tilt: float) -> Entry:
        """Returns the tilt's candidate with the least tilted objective on the validation rows."""
        entries, costs = self._offered[lambda_, tilt], self._problem.tilted_costs(tilt)

        def objective(entry: Entry) -> float:
            record = entry[1].record("validation", lambda_)
            return record.mean(costs[record.labels, record.prediction] + lambda_ * record.cost)

        if len(entries) > 1:
            entries[:] = [min(entries, key=objective)]
        return entries[0]

    def _passing(self, lambda_: float, passes: Callable[[Entry], bool]) -> list[Entry]:
        return list(itertools.takewhile(passes, (self._sequence(lambda_, tilt) for tilt in TILTS)))

    def _misses(self, entry: Entry, lambda_: float, split: str) -> int:
        return (
            round((1 - entry[1].score(split, lambda_, full=True)["sensitivity"]) * self._sizes[split])
            if self._sizes[split]
            else 0
        )

    def _holds(self, misses: int) -> bool:
        return is_certified(misses, self._sizes[CERTIFYING], self._floor, self._run.confidence)

    def _is_likely(self, lambda_: float) -> Callable[[Entry], bool]:
        """Whether as many misses as on validation would pass. With too few positives, whether they meet the floor."""

        def passes(entry: Entry) -> bool:
            share = self._misses(entry, lambda_, PLANNING) / max(self._sizes[PLANNING], 1)
            return self._holds(round(share * self._sizes[CERTIFYING])) if self._holds(0) else 1 - share >= self._floor

        return passes

    def _planned(self, lambda_: float) -> Entry:
        return self._best(
            self._passing(lambda_, self._is_likely(lambda_)) or [self._sequence(lambda_, TILTS[0])], lambda_
        )

    def _best(self, entries: list[Entry], lambda_: float) -> Entry:
        budget = math.inf if self._run.mean_budget is None else self._run.mean_budget

        def rank(entry: Entry) -> tuple[bool, float]:
            found = entry[1].score("validation", lambda_, full=True)
            return found["mean_cost"] > budget, lambda_ * found["mean_cost"] - found.get("specificity", 0)

        return min(reversed(entries[-RIVALS:]), key=rank)
