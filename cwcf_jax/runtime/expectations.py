"""What a policy's cases look like in sum: values along each path, purchases, spend and errors.

A policy keeps this summary of its held-out rows, and `cwcf monitor` builds the same from logs. It holds counts, and
no row.
"""

import collections
import dataclasses
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from cwcf_jax.runtime.rollout import Results
from cwcf_jax.runtime.saved import SavedPolicy

BINS = 8
LEAST_ROWS = 25  # on a path, for a column to get a histogram there
MOST_CELLS = 150
ELSEWHERE = "*"  # stands for every path without a histogram of its own


@dataclasses.dataclass
class Cell:
    """The values of one column, in the cases that came to it by one path."""

    edges: list[float]  # encoded
    counts: list[int]  # in each bin, and last the gaps


@dataclasses.dataclass
class Summary:
    cases: int
    cells: dict[str, dict[str, Cell]]  # by column, and then by `path_key`
    purchases: dict[str, int]
    spend: list[float]  # the sum, and the sum of squares
    errors: list[float]  # of the error cost: how many cases have one, the sum, and the sum of squares

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        cells = {name: {key: Cell(**one) for key, one in own.items()} for name, own in stored["cells"].items()}
        return cls(stored["cases"], cells, stored["purchases"], stored["spend"], stored["errors"])

    def emptied(self) -> "Summary":
        """Returns one with the same bins, and no case."""
        cells = {
            name: {key: Cell(cell.edges, [0] * len(cell.counts)) for key, cell in own.items()}
            for name, own in self.cells.items()
        }
        return Summary(0, cells, collections.Counter(), [0.0, 0.0], [0, 0.0, 0.0])


def path_key(earlier: list[int]) -> str:
    """Returns the name of a path, from the numbers of the tests of its earlier rounds."""
    return ",".join(map(str, sorted(earlier)))


def summarise(saved: SavedPolicy, values: np.ndarray, results: Results, errors: np.ndarray) -> Summary:
    """Sums up scaled rows and what the policy did with them. `errors` are error costs on rows that it never saw."""
    problem, arrivals = saved.problem, collections.defaultdict(list)
    for row, test, key in _arrivals(saved, results):
        arrivals[test, key].append(row)
    common = sorted(arrivals, key=lambda pair: -len(arrivals[pair]))[:MOST_CELLS]
    own = {pair for pair in common if len(arrivals[pair]) >= LEAST_ROWS}
    groups, purchases = collections.defaultdict[tuple[int, str], list[int]](list), collections.Counter[str]()
    for (test, key), rows in arrivals.items():
        groups[test, key if (test, key) in own else ELSEWHERE] += rows
        purchases[problem.tests[test].name] += len(rows) * (not saved.rules.free[test])
    cells: dict[str, dict[str, Cell]] = {}
    for (test, key), rows in groups.items():
        for column in problem.tests[test].columns if len(rows) >= LEAST_ROWS else ():
            cells.setdefault(column, {})[key] = _cell(
                saved, saved.position[column], values[rows, saved.position[column]]
            )
    spend = [float(results.cost.sum()), float((results.cost**2).sum())]
    return Summary(
        len(values), cells, dict(+purchases), spend, [len(errors), float(errors.sum()), float((errors**2).sum())]
    )


def _arrivals(saved: SavedPolicy, results: Results) -> Iterator[tuple[int, int, str]]:
    first = saved.problem.terminal_count
    for row, (actions, rounds) in enumerate(zip(results.actions.tolist(), results.in_round.tolist(), strict=True)):
        yield from ((row, test, "") for test in saved.free_tests)
        bought = [(action - first, turn) for action, turn in zip(actions, rounds, strict=True) if action >= first]
        for test, turn in bought:
            yield row, test, path_key([other for other, earlier in bought if earlier < turn])


def _cell(saved: SavedPolicy, position: int, scaled: np.ndarray) -> Cell:
    """Edges lie halfway between values, so that no rounding can move one across."""
    known = np.sort(saved.scaling.invert(scaled[~np.isnan(scaled), None], [position])[:, 0])
    distinct, count = np.unique(known), min(BINS, max(len(known) // 12, 2))
    marks = np.searchsorted(distinct, known[np.arange(1, count) * len(known) // count] if len(known) else [])
    marks = np.unique(np.concatenate([marks - 1, marks])) if len(distinct) <= BINS else np.unique(marks)
    edges = [(distinct[mark] + distinct[mark + 1]) / 2 for mark in marks.tolist() if 0 <= mark < len(distinct) - 1]
    counts = np.bincount(np.searchsorted(edges, known), minlength=len(edges) + 1).tolist()
    return Cell([float(edge) for edge in edges], [*counts, len(scaled) - len(known)])
