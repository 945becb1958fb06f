"""Logged cases, counted in the bins of what the policy expected."""

import collections
from collections.abc import Iterable

import numpy as np

from cwcf_jax.runtime import gauges, replay
from cwcf_jax.runtime.expectations import Cell, Summary, moments
from cwcf_jax.runtime.logged_cases import Batch
from cwcf_jax.runtime.saved import SavedPolicy


def of_columns(saved: SavedPolicy, cells: dict[str, Cell], batches: Iterable[Batch]) -> dict[str, np.ndarray]:
    """Returns each column's counts over the cases that have it, by whichever path. The gaps are last."""
    cells = {name: cells.get(name, Cell([], [])) for name in saved.position}
    counts = {name: np.zeros(len(cell.edges) + 2) for name, cell in cells.items()}
    for batch in batches:
        for name, position in saved.position.items():
            if len(values := batch.values[batch.has_value[:, position], position]):
                counts[name] += cells[name].count(saved, position, values)
    return counts


class Tally:
    """Some cases, replayed under the conditions of one summary.

    A case is cut short where the replay wants a test that it did not buy. What it might have added is counted too, so
    that each comparison can give it the benefit of the doubt.

    Attributes:
      counts: by column and path, as in the summary's cells.
      unknown: by test and path, the cases cut short that might have come there.
      bought: [tests], and `doubtful` [tests] the cases cut short that might have bought each later.
      spend: its moments, with a case cut short at what it is sure to spend. `most_spend` is the highest sum possible.
      answers: for each dial, the replayed answers in the summary's bins.
      logged: by the first dial's bin of the logged answer, the cases, and `labelled` those that have a label.
      figures: [figures, logged bin, replayed bin, 3], their moments. A case that was cut short has the benefit of the
        doubt: it counts as free of error, in the bin of its logged answer.
      truths: the labelled cases by their class, if there are classes, and `wrong` how many were given another.
    """

    def __init__(
        self, saved: SavedPolicy, conditions: replay.Conditions, expected: Summary, batches: Iterable[Batch]
    ) -> None:
        self._saved, self.conditions, self.expected = saved, conditions, expected
        self._rules = replay.under(saved, conditions).rules
        self.top_spend = self._rules.problem.most_spend
        self.cases = self.cut_short = 0
        self.counts = {
            (column, key): np.zeros(len(cell.counts))
            for column, cells in expected.cells.items()
            for key, cell in cells.items()
        }
        self.unknown = {(self.test_of(column), key): 0 for column, key in self.counts}
        self.bought, self.doubtful, self._chosen, self._used = np.zeros((4, len(saved.problem.tests)), int)
        self.spend, self.most_spend = np.zeros(3), 0.0
        self.gauge = gauges.of(saved)
        # Format 2 has no answers.
        self.edges = [cell.edges for cell in expected.answers] or [[] for _ in self.gauge.dials]
        self.answers = [np.zeros(dial.size(edges)) for dial, edges in zip(self.gauge.dials, self.edges, strict=True)]
        bins = len(self.answers[0])
        self.logged, self.labelled = np.zeros((2, bins))
        self.figures = np.zeros((len(self.gauge.figures), bins, bins, 3))
        self.truths = collections.Counter[int]()
        self.wrong = 0
        for batch in batches:
            self._add(batch)

    def test_of(self, column: str) -> int:
        return int(self._saved.rules.test_of_column[self._saved.position[column]])

    @property
    def passed_over(self) -> np.ndarray:
        """[tests]: how often the cases bought each, if the replay left most of those results unread, and else 0."""
        return np.where(2 * self._used < self._chosen, self._chosen, 0)

    @property
    def unchecked(self) -> int:
        """How many of the cases these conditions fail to compare."""
        return max(self.cut_short, int(self.passed_over.max()))

    def _add(self, batch: Batch) -> None:
        saved = self._saved
        known = np.asarray(batch.has_value[:, saved.rules.columns_of_test].all(axis=-1))
        paths = replay.play(saved, self.conditions, batch.values, known, batch.stakes if saved.schema.stakes else None)
        members = paths.among(self.unknown)
        for (column, key), counts in self.counts.items():
            if rows := members.get((self.test_of(column), key), []):
                position = saved.position[column]
                counts += self.expected.cells[column][key].count(saved, position, batch.values[rows, position])

        is_cut = paths.is_cut
        reached = paths.reached[is_cut]
        for test, key in self.unknown if is_cut.any() else ():
            may_come = ~reached[:, test]
            if key != replay.ELSEWHERE:
                on_path = [int(number) for number in key.split(",") if number]
                may_come &= reached[:, on_path].sum(axis=1) == reached.sum(axis=1)
            self.unknown[test, key] += int(may_come.sum())

        self.cases += len(is_cut)
        self.cut_short += int(is_cut.sum())
        self.bought += (paths.bought & known).sum(axis=0)
        self.doubtful += (~reached).sum(axis=0)
        self._chosen += batch.chosen.sum(axis=0)
        self._used += (batch.chosen & (paths.reached | is_cut[:, None])).sum(axis=0)
        self.spend += moments(paths.cost, np.ones(len(is_cut)))
        self.most_spend += float(paths.cost[~is_cut].sum())
        if is_cut.any():
            self.most_spend += float(self._rules.case(batch.values[is_cut]).listed_prices.sum())
        self._add_answers(batch, paths)

    def _add_answers(self, batch: Batch, paths: replay.Paths) -> None:
        gauge, is_cut = self.gauge, paths.is_cut
        readings = gauge.read(paths.record(gauge.target, batch.labels))
        bins = [dial.bins(edges, own) for dial, edges, own in zip(gauge.dials, self.edges, readings, strict=True)]
        for counts, own in zip(self.answers, bins, strict=True):
            np.add.at(counts, own[~is_cut], 1)
        logged = gauge.dials[0].bins(self.edges[0], batch.reading)
        np.add.at(self.logged, logged, 1)
        if not len(rows := np.flatnonzero(batch.has_label)):
            return

        np.add.at(self.labelled, logged[rows], 1)
        record = paths.record(gauge.target, batch.labels, rows)
        places = np.stack([logged, np.where(is_cut, logged, bins[0])])[:, rows]
        for figure, sums, values in zip(
            gauge.figures, self.figures, gauge.measure(record, batch.intervals[rows]), strict=True
        ):
            applies = ~np.isnan(values) & ~(is_cut[rows] & figure.is_signed)
            values = np.where(is_cut[rows] & (figure.promised is None), 0.0, values)
            np.add.at(sums, tuple(places[:, applies]), values[applies, None] ** np.arange(3))
        if classes := gauge.target.classes:
            self.truths.update(record.labels.tolist())
            is_wrong = (record.prediction != record.labels) & (record.prediction < len(classes))
            self.wrong += int((is_wrong & ~is_cut[rows]).sum())
