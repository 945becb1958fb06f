"""A log as arrays that can be replayed. They wait in a scratch file, so that memory does not grow with the lines."""

import collections
import functools
import pickle
from collections.abc import Collection, Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from cwcf_jax.errors import CwcfError
from cwcf_jax.problem import text
from cwcf_jax.runtime import logs, rollout
from cwcf_jax.runtime.replay import Conditions
from cwcf_jax.runtime.saved import SavedPolicy

NO_LABEL = -1


class Batch(NamedTuple):
    values: np.ndarray  # [lines, columns], scaled, with NaN for a gap and 0 for what is not known
    has_value: np.ndarray  # [lines, columns]: a value or a gap
    chosen: np.ndarray  # [lines, tests]: what the policy bought, where it did not explore
    stakes: np.ndarray  # [lines]; NaN where none were given
    answer: np.ndarray  # [lines], as logged
    truth: np.ndarray  # [lines], or NO_LABEL


class _Case(NamedTuple):
    conditions: Conditions
    values: dict[int, float]  # encoded, by the column's position
    chosen: list[int]
    stakes: float
    answer: int
    truth: int


class LoggedCases:
    """Takes lines, counts what needs no replay, and gives the cases back in batches.

    Attributes:
      lines: how many were added, and `foreign` how many of them are of another policy.
      conditions: how many cases ran under each.
      asked: by test, the cases that had it or found it unavailable, and `outages` the latter.
      strange: by column, the values that are unlike any in training, and `examples` a message about one.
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
        self.examples: dict[str, str] = {}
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
            values[position], message = self._read(column, raw)
            if message:
                self.strange[column] += 1
                self.examples[column] = min(message, self.examples.get(column, message))

        conditions, stakes = Conditions(entry["lambda"]), entry.get("stakes")
        if self._whole_terms:
            prices = tuple(sorted((name, tuple(pair)) for name, pair in (entry.get("prices") or {}).items()))
            promised = tuple(sorted(entry.get("promise") or ()))
            shared_stakes = None if saved.schema.stakes or stakes == 1 else stakes
            conditions = Conditions(entry["lambda"], entry.get("budget"), prices, shared_stakes, promised)
        chosen = [] if entry.get("explored") else [saved.test_number[name] for name in bought]
        answer = len(saved.problem.classes) if entry.get("referred") else self._position(entry["prediction"])
        truth = self._position(entry["label"]) if saved.schema.is_label(entry.get("label")) else NO_LABEL
        return _Case(conditions, values, chosen, np.nan if stakes is None else stakes, answer, truth)

    def _position(self, name: Any) -> int:
        if (position := self._saved.schema.class_names.find(name)) is None:
            raise CwcfError(f"{name!r} is not a class; the policy has {text.listing(self._saved.problem.classes)}")
        return position

    def _encoded(self, column: str, raw: Any) -> tuple[float, str | None]:
        strange = self._saved.schema.strange(column, raw)
        return self._saved.schema.encode(column, raw), strange.message if strange else None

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
        stakes, answer, truth = zip(*((case.stakes, case.answer, case.truth) for case in cases), strict=True)
        return Batch(values, has_value, chosen, np.array(stakes, float), np.array(answer), np.array(truth))
