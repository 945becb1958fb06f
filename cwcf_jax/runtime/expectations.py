"""What a policy's cases look like in sum: values along each path, purchases, spend, answers and errors.

A policy keeps this summary of its held-out rows for `cwcf monitor`. It holds counts, and no row. Rows that are weighted
or come in groups tell less than as many independent ones, so each count is scaled to the effective sample size.
"""

import collections
import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from cwcf_jax.problem.quantity import DATE, PLAIN
from cwcf_jax.problem.scaling import LEAST_SHARED
from cwcf_jax.problem.votes import Answers
from cwcf_jax.runtime import gauges, replay
from cwcf_jax.runtime.saved import SavedPolicy

BINS = 8
ROWS_PER_BIN = 12
LEAST_ROWS = 25  # on a path, for a column to get a histogram there
MOST_CELLS = 150
LEAST_LABELS = 10  # behind a mean that is stored or compared


class Rows(NamedTuple):
    """Rows to expect the like of. Each array has one entry for each row."""

    values: np.ndarray  # [rows, columns], scaled
    labels: np.ndarray  # of the first rows, and as many as count towards the errors
    weights: np.ndarray
    groups: np.ndarray  # the rows of one individual share a number
    stakes: np.ndarray | None = None
    group_size: float = 1.0  # the mean in the table that the rows came from
    # If the rows lack results that service will have: the mask [rows, tests] of those they have, and their weights
    # for a mask of purchases, as `Split.weights_of` gives them.
    ordered: np.ndarray | None = None
    weights_of: Callable[[np.ndarray], Any] | None = None

    def buying(self, purchases: np.ndarray) -> "Rows":
        """Returns the rows, weighted for a policy that makes the `purchases`, [tests] or [rows, tests]."""
        return self._replace(weights=self.weights_of(purchases)) if self.weights_of else self

    def effective(self, among: Any = slice(None), measured: np.ndarray | None = None) -> np.ndarray:
        """Returns the weights of some rows, scaled to add up to Kish's effective sample size over their groups.

        If the heavy rows are also the unusual ones in a column of `measured` [those rows, any], the size is less.
        """
        weights = self.weights[among].astype(float)
        totals = np.bincount(np.unique(self.groups[among], return_inverse=True)[1], weights)
        weights *= totals.sum() / ((totals**2).sum() or 1)
        if measured is None or not weights.any():
            return np.asarray(weights)
        squares = (measured - np.average(measured, 0, weights)) ** 2
        spreads = [np.average(squares, 0, weights**power) + 1e-12 for power in (1, 2)]
        return np.asarray(weights / np.max(spreads[1] / spreads[0], initial=1).round(6))


@dataclasses.dataclass
class Cell:
    """The values of one column, in the cases that came to it by one path, or the readings of one dial."""

    edges: list[float]  # encoded
    counts: list[float]  # in each bin, and last the gaps
    strange: float | None = None  # how many are unlike any in training; only a column's cell of all cases says

    def bins(self, saved: SavedPolicy, position: int, scaled: np.ndarray) -> np.ndarray:
        """Returns the bin of each value. Edges are scaled as the values were, and so are rounded alike."""
        edges = saved.scaling.apply(np.array(self.edges, np.float32).reshape(-1, 1), [position])[:, 0]
        return np.where(np.isnan(scaled), len(edges) + 1, np.searchsorted(edges, scaled))

    def count(self, saved: SavedPolicy, position: int, scaled: np.ndarray) -> np.ndarray:
        """Returns the like of `counts` for other values."""
        return np.bincount(self.bins(saved, position, scaled), minlength=len(self.edges) + 2)


@dataclasses.dataclass
class Summary:
    """What the policy did with the rows under one set of conditions. Format 2 lacks the fields with defaults."""

    cases: float
    cells: dict[str, dict[str, Cell]]  # by column, and then by path
    purchases: dict[str, float]
    spend: list[float]  # the sum, and the sum of squares
    errors: list[float]  # of the loss: how many cases have one, the sum, and the sum of squares
    group_size: float = 1.0
    answers: list[Cell] = dataclasses.field(default_factory=list)  # for each dial of the target's gauge
    figures: dict[str, list[float]] = dataclasses.field(default_factory=dict)  # as `errors`, for its other figures
    errors_after: dict[str, list[float]] = dataclasses.field(default_factory=dict)  # by the bin of the first dial

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        cells = {name: {key: Cell(**one) for key, one in own.items()} for name, own in stored["cells"].items()}
        given = {field.name: stored[field.name] for field in dataclasses.fields(cls) if field.name in stored}
        return dataclasses.replace(cls(**given), cells=cells, answers=[Cell(**one) for one in given.get("answers", ())])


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
    """Says whether the column moves with the calendar."""
    return saved.schema.quantities.get(column, PLAIN).kind == DATE


def shows_only_gaps(saved: SavedPolicy, column: str) -> bool:
    """Says whether the column's values cannot be compared: dates, and open answers, of which no trace is kept."""
    return is_date(saved, column) or isinstance(saved.schema.columns[column], Answers)


def columns_of(saved: SavedPolicy, rows: Rows) -> dict[str, Cell]:
    """Returns each column's values in all rows."""
    cells, rules = {}, saved.rules
    for name, position in saved.position.items():
        own = rows.buying((np.arange(len(rules.free)) == rules.test_of_column[position]) & ~rules.free)
        among = np.flatnonzero(own.weights)
        encoded = saved.scaling.invert(own.values[among, position, None], [position])[:, 0]
        cell = cells[name] = _cell(saved, name, own, among)
        share = own.weights[among] @ saved.schema.columns[name].are_strange(encoded) / (own.weights.sum() or 1)
        cell.strange = round(float(share * sum(cell.counts)), 4)
    return cells


def summarise(saved: SavedPolicy, conditions: replay.Conditions, rows: Rows) -> Summary:
    """Plays the rows, and sums up what the policy did with them."""
    paths = replay.play(saved, conditions, rows.values, rows.ordered, rows.stakes)
    rows = rows.buying(paths.bought)
    weights = rows.effective(measured=np.column_stack([paths.bought, paths.cost]))
    counts = (weights @ paths.bought).tolist()
    summary = Summary(
        float(weights.sum()),
        _cells_by_path(saved, rows, paths),
        {test.name: count for test, count in zip(saved.problem.tests, counts, strict=True) if count},
        moments(paths.cost, weights)[1:],
        [0.0, 0.0, 0.0],
        rows.group_size,
    )
    return _with_answers(summary, gauges.of(saved), rows, paths)


def _cells_by_path(saved: SavedPolicy, rows: Rows, paths: replay.Paths) -> dict[str, dict[str, Cell]]:
    def counted(arrived: list[int]) -> np.ndarray:
        return np.array(arrived)[rows.weights[arrived] > 0]

    sizes = collections.Counter({pair: len(counted(arrived)) for pair, arrived in paths.arrivals.items()})
    own = {pair for pair, size in sizes.most_common(MOST_CELLS) if size >= LEAST_ROWS}
    cells: dict[str, dict[str, Cell]] = {}
    for (test, key), arrived in paths.among(own).items():
        if len(among := counted(arrived)) >= LEAST_ROWS:
            for column in saved.problem.tests[test].columns:
                cells.setdefault(column, {})[key] = _cell(saved, column, rows, among)
    return cells


def _with_answers(summary: Summary, gauge: gauges.Gauge, rows: Rows, paths: replay.Paths) -> Summary:
    """Adds the mix of the answers and, from the rows that have a label, the figures."""
    among, answers = np.flatnonzero(rows.weights), []
    for dial, readings in zip(gauge.dials, gauge.read(paths.record(gauge.target, rows.labels, among)), strict=True):
        rounded = readings.round(gauges.DECIMALS)
        edges = [] if dial.levels else _edges(rounded, rows.groups[among], 0, 1)
        answers.append(Cell(edges, _counts(rows, among, dial.bins(edges, readings), dial.size(edges))))
    if len(among := among[among < len(rows.labels)]) < LEAST_LABELS:
        return dataclasses.replace(summary, answers=answers)

    def of_groups(groups: dict[str, np.ndarray]) -> dict[str, list[float]]:
        """Returns the moments of each array [labelled rows] that has enough values which are not NaN."""
        found = {}
        for name, values in groups.items():
            if np.count_nonzero(applies := ~np.isnan(values)) >= LEAST_LABELS:
                found[name] = moments(values[applies], rows.effective(among[applies], values[applies, None]))
        return found

    record = paths.record(gauge.target, rows.labels[among], among)
    values = [np.asarray(one, float) for one in gauge.measure(record)]
    figures = of_groups({figure.name: one for figure, one in zip(gauge.figures, values, strict=True)})
    bins = gauge.dials[0].bins(answers[0].edges, gauge.read(record)[0])
    after = of_groups({str(number): np.where(bins == number, values[0], np.nan) for number in np.unique(bins)})
    errors = figures.pop(gauge.figures[0].name)
    return dataclasses.replace(summary, errors=errors, answers=answers, figures=figures, errors_after=after)


def moments(values: np.ndarray, counts: np.ndarray) -> list[float]:
    """Returns the count, the sum and the sum of squares."""
    return [float((counts * values**power).sum()) for power in range(3)]


def _cell(saved: SavedPolicy, column: str, rows: Rows, among: np.ndarray) -> Cell:
    position = saved.position[column]
    scaled = rows.values[among, position]
    has_value = ~np.isnan(scaled)
    cell = Cell([], [])
    if has_value.any() and not shows_only_gaps(saved, column):
        encoded = saved.scaling.invert(scaled[has_value, None], [position])[:, 0]
        mean, deviation = float(saved.scaling.mean[position]), float(saved.scaling.deviation[position])
        cell.edges = _edges(encoded, rows.groups[among][has_value], mean, deviation)
    cell.counts = _counts(rows, among, cell.bins(saved, position, scaled), len(cell.edges) + 2)
    return cell


def _counts(rows: Rows, among: np.ndarray, bins: np.ndarray, size: int) -> list[float]:
    """Returns the effective number of rows in each of `size` bins."""
    is_even = not len(among) or not np.ptp(rows.weights[among])
    weights = rows.effective(among, None if is_even else bins[:, None] == np.arange(size))
    return list(np.bincount(bins, weights, size).round(4).tolist())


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
