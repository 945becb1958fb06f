"""A log as arrays that can be replayed. They wait in a scratch file, so that memory does not grow with the lines."""

import collections
import functools
import math
import pickle
from collections.abc import Collection, Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from cwcf_jax.errors import CwcfError
from cwcf_jax.runtime import gauges, logs, rollout
from cwcf_jax.runtime.replay import Conditions
from cwcf_jax.runtime.saved import SavedPolicy


class Batch(NamedTuple):
    values: np.ndarray  # [lines, columns], scaled, with NaN for a gap and 0 for what is not known
    has_value: np.ndarray  # [lines, columns]: a value or a gap
    chosen: np.ndarray  # [lines, tests]: what the policy bought, where it did not explore
    stakes: np.ndarray  # [lines]; NaN where none were given
    reading: np.ndarray  # [lines]: the logged answer, on the first dial of the target's gauge
    intervals: np.ndarray  # [lines, 2, numbers], as logged
    has_label: np.ndarray  # [lines]
    labels: np.ndarray  # of the lines that have one


class _Case(NamedTuple):
    conditions: Conditions
    values: dict[int, float]  # encoded, by the column's position
    chosen: list[int]
    stakes: float
    reading: float
    interval: np.ndarray
    label: Any  # as in a `Table`, or None


class LoggedCases:
    """Takes lines, counts what needs no replay, and gives the cases back in batches.

    Attributes:
      lines: how many were added, and `foreign` how many of them are of another policy.
      conditions: how many cases ran under each.
      asked: by test, the cases that had it or found it unavailable, and `outages` the latter.
      strange: by column, the values that are unlike any in training.
      bills: by promised mean budget, the count, sum and sum of squares of the costs of the cases that did not explore.
      reasons: how often a sensitivity floor took a case off the policy's hands.
    """

    def __init__(self, saved: SavedPolicy, scratch: IO[bytes], whole_terms: bool) -> None:
        """Without `whole_terms`, cases are told apart by their λ alone."""
        self._saved = saved
        self._scratch = scratch
        self._whole_terms = whole_terms
        self._waiting: list[_Case] = []
        self._batch_count = 0
        self._read = functools.lru_cache(maxsize=2**16, typed=True)(self._encoded)
        self.lines = self.foreign = self.reasons = 0
        self.conditions = collections.Counter[Conditions]()
        self.asked = collections.Counter[str]()
        self.outages = collections.Counter[str]()
        self.strange = collections.Counter[str]()
        self._examples: dict[str, Any] = {}
        self._gauge = gauges.of(saved)
        self.bills = collections.defaultdict[float, np.ndarray](lambda: np.zeros(3))

    def add(self, entry: logs.Line, where: str) -> None:
        self.lines += 1
        if entry["policy"] not in self._saved.fingerprints:
            self.foreign += 1
            return
        try:
            case = self._case(entry)
        except (KeyError, CwcfError) as error:
            cause = f"the policy has no {error}" if isinstance(error, KeyError) else error
            raise CwcfError(f"{where}: {cause}") from None
        self.conditions[case.conditions] += 1
        self.reasons += bool(entry.get("reason"))
        if (budget := (entry.get("promise") or {}).get("mean_budget")) is not None and not entry.get("explored"):
            self.bills[budget] += float(entry["cost"]) ** np.arange(3)
        self._waiting.append(case)
        if len(self._waiting) == rollout.BATCH_ROWS:
            pickle.dump(self._waiting, self._scratch)
            self._waiting = []
            self._batch_count += 1

    def batches(self, among: Collection[Conditions] | None = None) -> Iterator[Batch]:
        """Yields all cases, or those that ran under one of `among`."""
        self._scratch.seek(0)
        for number in range(self._batch_count + 1):
            cases = pickle.load(self._scratch) if number < self._batch_count else self._waiting
            if cases := [case for case in cases if among is None or case.conditions in among]:
                yield self._batch(cases)

    def example(self, column: str) -> str:
        """Returns a message about one of the column's strange values."""
        strange = self._saved.schema.strange(column, self._examples[column])
        return strange.message if strange else ""

    def _case(self, entry: logs.Line) -> _Case:
        saved, raw_values = self._saved, logs.values_of(entry)
        bought = [purchase["test"] for purchase in entry["bought"]]
        lacking = [name for name in entry["unavailable"] if name not in bought]
        self.asked.update({*bought, *lacking, *(saved.problem.tests[test].name for test in saved.free_tests)})
        for name in lacking:
            number = saved.test_number[name]
            # Where training had gaps of this kind, it is one more, and their rate is what counts.
            had_gaps = not saved.gapless[saved.rules.columns_of_test[number]].any()
            if had_gaps and (saved.rules.gaps_are_known or saved.rules.free[number]):
                raw_values = dict.fromkeys(saved.problem.tests[number].columns) | raw_values
            else:
                self.outages[name] += 1

        values = {}
        for column, raw in raw_values.items():
            position = saved.position[column]
            values[position], is_strange = self._read(column, raw)
            if is_strange:
                self.strange[column] += 1
                self._examples[column] = min(raw, self._examples.get(column, raw), key=repr)

        for column, meter in saved.meters.items():
            meter.check(np.array([values.get(saved.position[column], np.nan)]))

        conditions, stakes = Conditions(entry["lambda"]), entry.get("stakes")
        if self._whole_terms:
            prices = tuple(sorted((name, tuple(pair)) for name, pair in (entry.get("prices") or {}).items()))
            promised = tuple(sorted(entry.get("promise") or ()))
            shared_stakes = None if saved.schema.stakes or stakes == 1 else stakes
            conditions = Conditions(entry["lambda"], entry.get("budget"), prices, shared_stakes, promised)
            conditions = conditions._replace(deadline=entry.get("deadline"))
        chosen = [] if entry.get("explored") else [saved.test_number[name] for name in bought]
        label = (
            saved.schema.encode_label(entry["label"], raw_values) if saved.schema.is_label(entry.get("label")) else None
        )
        outcome = self._gauge.read_line(entry), self._gauge.interval_of(entry), label
        return _Case(conditions, values, chosen, np.nan if stakes is None else stakes, *outcome)

    def _encoded(self, column: str, raw: Any) -> tuple[float, bool]:
        """Returns the value's number, and whether it is strange."""
        value = self._saved.schema.encode(column, raw)
        return value, not math.isnan(value) and self._saved.schema.columns[column].is_strange(raw, value)

    def _batch(self, cases: list[_Case]) -> Batch:
        problem = self._saved.problem
        encoded = np.zeros((len(cases), len(problem.columns)), np.float32)
        has_value = np.zeros(encoded.shape, bool)
        rows = np.repeat(np.arange(len(cases)), [len(case.values) for case in cases])
        positions = np.array([position for case in cases for position in case.values], int)
        encoded[rows, positions] = [value for case in cases for value in case.values.values()]
        has_value[rows, positions] = True
        chosen = np.zeros((len(cases), len(problem.tests)), bool)
        rows = np.repeat(np.arange(len(cases)), [len(case.chosen) for case in cases])
        chosen[rows, np.array([test for case in cases for test in case.chosen], int)] = True
        values = np.where(has_value, self._saved.scaling.apply(encoded), np.float32(0))
        stakes = np.array([case.stakes for case in cases], float)
        logged = np.array([case.reading for case in cases]), np.array([case.interval for case in cases])
        labels = [case.label for case in cases if case.label is not None]
        has_label = np.array([case.label is not None for case in cases])
        truth = problem.target.encode(np.array(labels)) if labels else np.zeros(0)
        return Batch(values, has_value, chosen, stakes, *logged, has_label, truth)
