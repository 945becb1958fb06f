"""What a policy's cases look like in sum: values along each path, purchases, spend and errors.

A policy keeps this summary of its held-out rows for `cwcf monitor`. It holds counts, and no row. Rows that are weighted
or come in groups tell less than as many independent ones, so each count is scaled to the effective sample size.
"""

import collections
import dataclasses
import math
from typing import Any, NamedTuple, Self

import numpy as np

from cwcf_jax.problem.quantity import DATE, PLAIN
from cwcf_jax.problem.scaling import LEAST_SHARED
from cwcf_jax.runtime import replay
from cwcf_jax.runtime.saved import SavedPolicy

BINS = 8
ROWS_PER_BIN = 12
LEAST_ROWS = 25  # on a path, for a column to get a histogram there
MOST_CELLS = 150


class Rows(NamedTuple):
    """Whole rows to expect the like of. Each array has one entry for each row."""

    values: np.ndarray  # [rows, columns], scaled
    labels: np.ndarray  # −1 where a row must not count towards the errors
    weights: np.ndarray
    groups: np.ndarray  # the rows of one individual share a number
    stakes: np.ndarray | None = None
    group_size: float = 1.0  # the mean in the table that the rows came from

    def effective(self, among: Any = slice(None)) -> np.ndarray:
        """Returns the weights of some rows, scaled to add up to Kish's effective sample size over their groups."""
        weights = self.weights[among].astype(float)
        totals = np.bincount(np.unique(self.groups[among], return_inverse=True)[1], weights)
        return np.asarray(weights * totals.sum() / ((totals**2).sum() or 1))


@dataclasses.dataclass
class Cell:
    """The values of one column, in the cases that came to it by one path."""

    edges: list[float]  # encoded
    counts: list[float]  # in each bin, and last the gaps
    strange: float | None = None  # how many are unlike any in training; only a column's cell of all cases says

    def count(self, saved: SavedPolicy, position: int, scaled: np.ndarray, weights: Any = None) -> np.ndarray:
        """Returns the like of `counts` for other values. Edges are scaled as they were, and so are rounded alike."""
        edges = saved.scaling.apply(np.array(self.edges, np.float32).reshape(-1, 1), [position])[:, 0]
        bins = np.where(np.isnan(scaled), len(edges) + 1, np.searchsorted(edges, scaled))
        return np.bincount(bins, weights, len(edges) + 2)


@dataclasses.dataclass
class Summary:
    """What the policy did with the rows under one set of conditions. Format 2 lacks the fields with defaults."""

    cases: float
    cells: dict[str, dict[str, Cell]]  # by column, and then by path
    purchases: dict[str, float]
    spend: list[float]  # the sum, and the sum of squares
    errors: list[float]  # of the error cost: how many cases have one, the sum, and the sum of squares
    confusion: list[list[float]] = dataclasses.field(default_factory=list)  # of those: class, answer and count
    group_size: float = 1.0

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        cells = {name: {key: Cell(**one) for key, one in own.items()} for name, own in stored["cells"].items()}
        given = {field.name: stored[field.name] for field in dataclasses.fields(cls) if field.name in stored}
        return dataclasses.replace(cls(**given), cells=cells)


@dataclasses.dataclass
class Expectations:
    """A policy's stored summaries, and each column's values in all cases, which no terms change."""

    columns: dict[str, Cell]
    summaries: dict[replay.Conditions, Summary]

    def to_json(self) -> dict[str, Any]:
        """Returns a summary for each λ. The first also holds `columns`, and each may hold one `asking_for_gaps`."""
        stored: dict[str, Any] = collections.defaultdict(dict)
        for conditions, summary in self.summaries.items():
            entry = dataclasses.asdict(summary)
            stored[repr(conditions.lambda_)] |= {"asking_for_gaps": entry} if conditions.asks_for_gaps else entry
        next(iter(stored.values()))["columns"] = {name: dataclasses.asdict(one) for name, one in self.columns.items()}
        return dict(stored)

    @classmethod
    def from_json(cls, saved: SavedPolicy, stored: dict[str, Any]) -> Self:
        columns: dict[str, Cell] = {}
        summaries = {}
        for lambda_, entry in stored.items():
            summaries[replay.Conditions(float(lambda_))] = Summary.from_json(entry)
            if asking := entry.get("asking_for_gaps"):
                summaries[replay.Conditions(float(lambda_), asks_for_gaps=True)] = Summary.from_json(asking)
            columns |= {name: Cell(**one) for name, one in entry.get("columns", {}).items()}
        # Format 2 has the values of all cases only for the free columns, and keeps those among the paths.
        for summary in sorted(summaries.values(), key=lambda one: -one.cases):
            for name in (name for test in saved.free_tests for name in saved.problem.tests[test].columns):
                for cell in summary.cells.pop(name, {}).values():
                    columns.setdefault(name, cell)
        return cls(columns, summaries)


def ways_to_meet_gaps(saved: SavedPolicy, conditions: replay.Conditions) -> list[replay.Conditions]:
    """Returns the conditions and, if the policy learned to know gaps beforehand, those of a session that does not."""
    return [conditions._replace(asks_for_gaps=True), conditions] if saved.rules.gaps_are_known else [conditions]


def is_date(saved: SavedPolicy, column: str) -> bool:
    """Says whether the column moves with the calendar, so that only its gaps can be compared."""
    return saved.schema.quantities.get(column, PLAIN).kind == DATE


def columns_of(saved: SavedPolicy, rows: Rows) -> dict[str, Cell]:
    """Returns each column's values in all rows."""
    cells, weights = {}, rows.effective()
    for name, position in saved.position.items():
        encoded = saved.scaling.invert(rows.values[:, [position]], [position])[:, 0]
        cells[name] = _cell(saved, name, rows, slice(None), weights)
        cells[name].strange = round(float(weights @ saved.schema.columns[name].are_strange(encoded)), 4)
    return cells


def summarise(saved: SavedPolicy, conditions: replay.Conditions, rows: Rows) -> Summary:
    """Plays the rows, and sums up what the policy did with them."""
    problem, paths = saved.problem, replay.play(saved, conditions, rows.values, stakes=rows.stakes)
    common = sorted(paths.arrivals, key=lambda pair: -len(paths.arrivals[pair]))[:MOST_CELLS]
    own = {pair for pair in common if len(paths.arrivals[pair]) >= LEAST_ROWS}
    cells: dict[str, dict[str, Cell]] = {}
    for (test, key), arrived in paths.among(own).items():
        if len(arrived) >= LEAST_ROWS and (weights := rows.effective(arrived)).any():
            for column in problem.tests[test].columns:
                cells.setdefault(column, {})[key] = _cell(saved, column, rows, arrived, weights)

    weights, scored = rows.effective(), rows.labels >= 0
    counts = (weights @ paths.bought).tolist()
    purchases = {test.name: count for test, count in zip(problem.tests, counts, strict=True) if count}
    confusion = np.zeros(problem.decision_costs.shape)
    np.add.at(confusion, (rows.labels[scored], paths.answer[scored]), rows.effective(scored))
    return Summary(
        float(weights.sum()),
        cells,
        purchases,
        moments(paths.cost, weights)[1:],
        moments(problem.decision_costs, confusion),
        [[truth, answer, float(confusion[truth, answer])] for truth, answer in np.argwhere(confusion).tolist()],
        rows.group_size,
    )


def moments(values: np.ndarray, counts: np.ndarray) -> list[float]:
    """Returns the count, the sum and the sum of squares."""
    return [float((counts * values**power).sum()) for power in range(3)]


def _cell(saved: SavedPolicy, column: str, rows: Rows, among: Any, weights: np.ndarray) -> Cell:
    position = saved.position[column]
    scaled = rows.values[among, position]
    has_value = ~np.isnan(scaled)
    cell = Cell([], [])
    if has_value.any() and not is_date(saved, column):
        encoded = saved.scaling.invert(scaled[has_value, None], [position])[:, 0]
        mean, deviation = float(saved.scaling.mean[position]), float(saved.scaling.deviation[position])
        cell.edges = _edges(encoded, rows.groups[among][has_value], mean, deviation)
    cell.counts = cell.count(saved, position, scaled, weights).round(4).tolist()
    return cell


def _edges(values: np.ndarray, groups: np.ndarray, mean: float, deviation: float) -> list[float]:
    """Gives each common value a bin of its own, and cuts the other values near their quantiles.

    No edge is computed from one row's value: it lies beside a value that many share, or on a fixed grid.
    """

    def is_shared(value: float) -> bool:
        return len(np.unique(groups[values == value])) >= LEAST_SHARED

    distinct, counts = np.unique(values, return_counts=True)
    ties = [value for value in distinct[counts * 2 * BINS >= len(values)].tolist() if is_shared(value)]
    is_tied = np.isin(values, ties)
    rest = np.sort(values[~is_tied])
    bins = min(BINS, len(np.unique(groups[~is_tied])) // ROWS_PER_BIN)
    edges = []
    for number in range(1, bins):
        low, high = (float(rest[int((number + side) * len(rest) / bins)]) for side in (-0.3, 0.3))
        if low < high:
            edges.append(_grid_point(low, high))
        elif is_shared(low):
            ties.append(low)
    for value in ties:
        margin = 1e-4 * max(deviation, abs(value - mean)) + 2e-7 * abs(value)  # more than float32 can move it
        edges += [value - margin, value + margin]
    return sorted(set(edges))


def _grid_point(low: float, high: float) -> float:
    """Returns a point between two values, on the coarsest grid that has one. A third of a step is no decimal number."""
    step = 2.0 ** math.ceil(math.log2(high - low))
    while (point := (math.floor(low / step - 1 / 3) + 4 / 3) * step) >= high:
        step /= 2
    return point
