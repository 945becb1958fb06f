"""Comparing logs with what a policy expected. Lines are counted as they pass, so memory does not grow with them."""

import bisect
import collections
import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from cwcf_jax.errors import CwcfError
from cwcf_jax.problem import text
from cwcf_jax.problem.scores import amount
from cwcf_jax.problem.vocabulary import Vocabulary
from cwcf_jax.runtime import logs
from cwcf_jax.runtime.expectations import ELSEWHERE, Summary, path_key
from cwcf_jax.runtime.saved import SavedPolicy

FALSE_ALARMS = 0.01  # the chance of any alarm without drift
# A difference must also be this large, for in a million lines every one is significant.
LEAST_SHIFT = 0.05  # of a column's cases, moved between bins
LEAST_RATE_CHANGE = 0.02
LEAST_RELATIVE_CHANGE = 0.05  # of the spend or of the errors
LEAST_STRANGE = 0.02, 5  # the share and the count of a column's values that are unlike any in training
LEAST_EXPECTED = 3  # cases in a bin, below which it joins its neighbour


class Check(NamedTuple):
    kind: str  # column, purchases, spend or errors
    name: str
    expected: str
    seen: str
    p_value: float
    is_large: bool
    alarm: bool = False


class Monitor:
    def __init__(self, saved: SavedPolicy, expected: Summary, lambda_: float, terms: dict[str, Any]) -> None:
        """`terms` say which lines `expected` is for: `policy`, `budget`, `prices` and `has_stakes`."""
        self._saved, self.expected, self.seen = saved, expected, expected.emptied()
        self._lambda, self._terms, self._classes = lambda_, terms, Vocabulary(saved.problem.classes)
        self.lines, self.set_aside, self.outages = 0, collections.Counter[str](), collections.Counter[str]()
        self._values, self._strange, self._examples = (
            collections.Counter[str](),
            collections.Counter[str](),
            dict[str, str](),
        )
        self._costs = saved.problem.decision_costs.tolist()
        self._read = functools.lru_cache(maxsize=2**16, typed=True)(self._encoded)
        self._class = functools.lru_cache(maxsize=2**12, typed=True)(self._classes.find)

    def add(self, entry: logs.Line, where: str) -> None:
        self.lines += 1
        if entry["policy"] != self._terms["policy"]:
            self.set_aside["are of another policy"] += 1
            return
        self.outages.update(entry["unavailable"])
        if reason := self._reason_to_set_aside(entry):
            self.set_aside[reason] += 1
        try:
            self._add_values(entry, not reason)
        except (KeyError, CwcfError) as error:
            cause = f"the policy has no {error}" if isinstance(error, KeyError) else error
            raise CwcfError(f"{where}: {cause}") from None
        if reason:
            return
        seen = self.seen
        seen.cases, seen.spend = seen.cases + 1, [seen.spend[0] + entry["cost"], seen.spend[1] + entry["cost"] ** 2]
        for purchase in entry["bought"]:
            seen.purchases[purchase["test"]] += 1
        if (label := entry.get("label")) is not None and label != "":
            answer = len(self._costs) if entry.get("referred") else self._class(entry["prediction"])
            if (truth := self._class(label)) is None or answer is None:
                stranger = label if truth is None else entry["prediction"]
                raise CwcfError(
                    f"{where}: {stranger!r} is not a class; the policy has {text.listing(self._saved.problem.classes)}"
                )
            error_cost = self._costs[truth][answer]
            seen.errors = [seen.errors[0] + 1, seen.errors[1] + error_cost, seen.errors[2] + error_cost**2]

    def checks(self) -> list[Check]:
        """Returns every comparison, the alarms first."""
        found = [*self._columns(), *self._purchases(), *self._means()]
        found = [one._replace(alarm=one.is_large and one.p_value < FALSE_ALARMS / len(found)) for one in found]
        return sorted(found, key=lambda one: (not one.alarm, one.p_value))

    def _reason_to_set_aside(self, entry: logs.Line) -> str | None:
        """A case under other terms takes other paths. Only its free columns, and strange values, are then counted."""
        if entry.get("explored"):
            return "explored"
        if entry["unavailable"] or entry["known"] or entry.get("stopped"):
            return "had an outage, a known value or an early stop"
        prices = {name: pair[0] for name, pair in (entry.get("prices") or {}).items()}
        same_stakes = self._terms["has_stakes"] or entry.get("stakes", 1) == 1
        if same_stakes and (entry.get("budget"), prices) == (self._terms["budget"], self._terms["prices"]):
            return None if math.isclose(entry["lambda"], self._lambda, rel_tol=1e-6) else "have another λ"
        return "have other prices, stakes or budgets"

    def _add_values(self, entry: logs.Line, follows_path: bool) -> None:
        for column, raw in entry["free"].items():
            self._count(column, raw, "")
        earlier, key, turn = list[int](), "", 1
        for purchase in entry["bought"]:
            if purchase["round"] != turn:
                key, turn = path_key(earlier), purchase["round"]
            earlier.append(self._saved.test_number[purchase["test"]])
            for column, raw in purchase["values"].items():
                self._count(column, raw, key if follows_path else None)

    def _count(self, column: str, raw: Any, key: str | None) -> None:
        value, message = self._read(column, raw)
        self._values[column] += 1
        if message:
            self._strange[column] += 1
            self._examples.setdefault(column, message)
        cells = self.seen.cells.get(column)
        if cells and key is not None and (cell := cells.get(key) or cells.get(ELSEWHERE)):
            cell.counts[bisect.bisect_left(cell.edges, value) if value == value else -1] += 1

    def _encoded(self, column: str, raw: Any) -> tuple[float, str | None]:
        if column not in self._saved.position:
            raise KeyError(column)
        strange = self._saved.encoding.strange(column, raw)
        return self._saved.encoding.encode(column, raw), strange.message if strange else None

    def _columns(self) -> Iterator[Check]:
        for column, cells in self.seen.cells.items():
            pairs = [
                (self.expected.cells[column][key].counts, cell.counts)
                for key, cell in cells.items()
                if any(cell.counts)
            ]
            if not pairs:
                continue
            statistic, freedom = np.sum([_chi_square(*pair) for pair in pairs], axis=0)
            count = sum(sum(new) for _, new in pairs)
            shift = (
                sum(np.abs(np.array(new) - np.array(old) * sum(new) / sum(old)).sum() / 2 for old, new in pairs) / count
            )
            seen = f"{shift:.0%} of {count:,} values lie in other bins"
            yield Check(
                "column", column, "its values on each path", seen, _tail(statistic, freedom), shift > LEAST_SHIFT
            )
        for column, count in self._strange.items():
            # Thin categories were never all seen, so an unseen one is no news there.
            codes = self._saved.encoding.categories.get(column)
            if not codes or codes.boolean or sorted(codes.codes.values()) == list(range(len(codes.codes))):
                share, seen = (
                    count / self._values[column],
                    f"{count:,} strange values, such as: {self._examples[column]}",
                )
                is_large = share >= LEAST_STRANGE[0] and count >= LEAST_STRANGE[1]
                yield Check(
                    "column", column, "values like the training rows'", seen, 0.0 if is_large else 1.0, is_large
                )

    def _purchases(self) -> Iterator[Check]:
        sizes = self.expected.cases, self.seen.cases
        for name in sorted({*self.expected.purchases, *self.seen.purchases}) if self.seen.cases else ():
            counts = self.expected.purchases.get(name, 0), self.seen.purchases.get(name, 0)
            old, new = (count / size for count, size in zip(counts, sizes, strict=True))
            p_value = _tail(*_chi_square(*([count, size - count] for count, size in zip(counts, sizes, strict=True))))
            yield Check("purchases", name, f"{old:.1%}", f"{new:.1%}", p_value, abs(new - old) > LEAST_RATE_CHANGE)

    def _means(self) -> Iterator[Check]:
        for kind, old, new in (
            ("spend", [self.expected.cases, *self.expected.spend], [self.seen.cases, *self.seen.spend]),
            ("errors", self.expected.errors, self.seen.errors),
        ):
            if min(old[0], new[0]) < 10:
                continue
            (before, after), count = (old[1] / old[0], new[1] / new[0]), old[0] + new[0]
            variance = max((old[2] + new[2]) / count - ((old[1] + new[1]) / count) ** 2, 0) * (1 / old[0] + 1 / new[0])
            change = abs(after - before) if kind == "spend" else after - before  # Fewer errors are no alarm.
            p_value, shown = (
                _tail((after - before) ** 2 / (variance + 1e-18), 1),
                amount if kind == "spend" else "{:.4g}".format,
            )
            name = (
                "mean spend"
                if kind == "spend"
                else "error rate"
                if self._saved.problem.error_costs is None
                else "mean error cost"
            )
            yield Check(
                kind,
                name,
                shown(before),
                f"{shown(after)} in {new[0]:,} cases",
                p_value,
                change > LEAST_RELATIVE_CHANGE * before,
            )


def _chi_square(old: list[int], new: list[int]) -> tuple[float, int]:
    """Returns Pearson's statistic for two samples and its degrees of freedom, with thin bins joined."""
    table, least = np.array([old, new], float), LEAST_EXPECTED * (sum(old) + sum(new)) / min(sum(old), sum(new))
    joined = [np.zeros(2)]
    for counts in table.T:
        if joined[-1].sum() >= least:
            joined.append(np.zeros(2))
        joined[-1] += counts
    if len(joined) > 1 and joined[-1].sum() < least:
        joined[-2:] = [joined[-2] + joined[-1]]
    table = np.array(joined)
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    return float(((table - expected) ** 2 / expected).sum()), len(joined) - 1


def _tail(statistic: float, freedom: float) -> float:
    from scipy import special  # Sessions need NumPy only.

    return float(special.chdtrc(freedom, statistic)) if freedom else 1.0
