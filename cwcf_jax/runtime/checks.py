"""The monitor's comparisons. Each gives a p-value, and says whether the difference is large enough to matter."""

from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import numpy as np

from cwcf_jax.problem.scores import amount
from cwcf_jax.runtime import expectations, significance
from cwcf_jax.runtime.expectations import Cell
from cwcf_jax.runtime.logged_cases import LoggedCases
from cwcf_jax.runtime.saved import SavedPolicy
from cwcf_jax.runtime.significance import Moments, of_share, rise_p_value
from cwcf_jax.runtime.tallies import Tally

# A difference must also be this large, for in a million lines every one is significant.
LEAST_SHIFT = 0.05  # of a column's cases, moved between bins
LEAST_RATE_CHANGE = 0.02
LEAST_RELATIVE_CHANGE = 0.05  # of the spend or of the errors
LEAST_MISHAPS = 5  # outages, gaps or strange values
Histograms = tuple[np.ndarray, np.ndarray, float]  # the expected counts, the seen ones, and how many may be unknown


class Check(NamedTuple):
    kind: str  # outage, blank, column, purchases, spend, answers or errors
    name: str
    expected: str
    seen: str
    p_value: float
    is_large: bool
    example: str = ""  # It quotes one case's value, so it is never for the page.
    lines: str = ""  # which were compared, if not all
    alarm: bool = False


def outages(cases: LoggedCases, wanted: Collection[str]) -> Iterator[Check]:
    """Counts the outages of each test that the policy is expected to want, or that some case bought."""
    for name, count in sorted(cases.outages.items()):
        if (asked := cases.asked[name]) > count or name in wanted:
            yield _mishaps("outage", name, "unavailable", count, asked, asked, None)


def bills(cases: LoggedCases, group_size: float) -> Iterator[Check]:
    """Compares what the cases were really billed with the mean budget that they were promised."""
    for budget, (count, total, squares) in sorted(cases.bills.items()):
        mean = total / count
        p_value = significance.excess_p_value([part / group_size for part in (count, total, squares)], budget)
        is_large = mean > (1 + LEAST_RELATIVE_CHANGE) * budget
        yield Check("spend", "mean budget", f"at most {amount(budget)}", amount(mean), p_value, bool(is_large))


def columns(
    saved: SavedPolicy, cells: dict[str, Cell], counts: dict[str, np.ndarray], cases: LoggedCases, group_size: float
) -> Iterator[Check]:
    """Compares each column over all cases, under any terms.

    The cases that bought a column are no fair sample. But they cannot have more values in a bin than all cases have.
    """
    total = cases.conditions.total()
    for name, seen in counts.items():
        if not (asked := int(seen.sum())):
            continue
        cell, is_date = cells.get(name), expectations.is_date(saved, name)
        size = sum(cell.counts) if cell else 0
        if cell and size:
            pair = _comparable(saved, name, np.array(cell.counts), seen, total - asked)
            yield _shift("column", name, "its values in all cases", [pair], group_size)
        gaps = int(seen[-1])
        if gaps and saved.gapless[saved.position[name]]:
            if name not in cases.outages:
                yield _mishaps("blank", name, "blank", gaps, asked, total, None)
        elif gaps and cell and size:
            yield _mishaps("blank", name, "blank", gaps, asked, total, of_share(cell.counts[-1], size), group_size)
        if (strange := cases.strange[name]) and not is_date:
            usual = of_share(cell.strange, size) if cell and cell.strange is not None else None
            if usual or not _has_thin_categories(saved, name):
                check = _mishaps("column", name, "unlike any in training", strange, asked, total, usual, group_size)
                yield check._replace(example=cases.example(name))


def paths(saved: SavedPolicy, tally: Tally) -> Iterator[Check]:
    """Compares each column's values given the path before it, how often each test is bought, and the spend."""
    expected, size = tally.expected, tally.expected.group_size
    for name, cells in expected.cells.items():
        pairs = [
            _comparable(saved, name, np.array(cell.counts), seen, tally.unknown[tally.test_of(name), key])
            for key, cell in cells.items()
            if (seen := tally.counts[name, key]).any()
        ]
        if pairs:
            yield _shift("column", name, "its values on each path", pairs, size)

    for number, test in enumerate(saved.problem.tests):
        old, least = of_share(expected.purchases.get(test.name, 0), expected.cases), int(tally.bought[number])
        if old[1] or least:
            count = float(np.clip(old[1] / old[0] * tally.cases, least, least + tally.doubtful[number]))
            new = of_share(count / size, tally.cases / size)
            yield _change("purchases", test.name, old, new, 1, "{:.1%}".format, LEAST_RATE_CHANGE)

    old = [expected.cases, *expected.spend]
    count, sure, squares = tally.spend.tolist()
    total = float(np.clip(old[1] / old[0] * count, sure, max(sure, tally.most_spend)))
    new = [count / size, total / size, (squares + (total**2 - sure**2) / count) / size]
    yield _change("spend", "mean spend", old, new, tally.top_spend, amount, LEAST_RELATIVE_CHANGE * old[1] / old[0])


def answers(tally: Tally) -> Iterator[Check]:
    """Compares the mix of the answers, which needs no label."""
    expected = tally.expected
    for dial, cell, seen in zip(tally.gauge.dials, expected.answers, tally.answers, strict=False):
        if seen.any():
            histograms = np.array(cell.counts), seen, tally.cut_short
            yield _shift("answers", dial.name, "its mix in the reference", [histograms], expected.group_size)


def _change(
    kind: str, name: str, old: Moments, new: Moments, top: float, shown: Callable[[float], str], least: float
) -> Check:
    before, after = old[1] / old[0], new[1] / new[0]
    p_value = min(2 * (rise_p_value(old, new, top) if after > before else rise_p_value(new, old, top)), 1)
    return Check(kind, name, shown(before), shown(after), p_value, abs(after - before) > least)


def _mishaps(
    kind: str, name: str, word: str, count: int, asked: int, total: int, usual: Moments | None, group_size: float = 1
) -> Check:
    """Compares `count` among the `asked` of `total` cases with the `usual` share of all cases, or with none at all."""
    share = usual[1] / usual[0] if usual else 0
    is_large = count >= LEAST_MISHAPS and count - share * total >= LEAST_RATE_CHANGE * asked
    p_value = rise_p_value(usual, of_share(count / group_size, total / group_size), 1) if usual else float(not is_large)
    expected = f"{word} in {share:.1%} of all cases" if share else f"never {word}"
    return Check(kind, name, expected, f"{word} in {count:,} of the {asked:,} cases that asked", p_value, is_large)


def _comparable(saved: SavedPolicy, name: str, old: np.ndarray, new: np.ndarray, unknown: float) -> Histograms:
    if expectations.shows_only_gaps(saved, name):
        old, new = (np.array([counts[:-1].sum(), counts[-1]]) for counts in (old, new))
    return old, new, unknown


def _shift(kind: str, name: str, expected: str, histograms: list[Histograms], group_size: float) -> Check:
    pairs = [(old, significance.filled(old, new, unknown)) for old, new, unknown in histograms]
    count = int(sum(new.sum() for _, new, _ in histograms))
    shift = min(sum(np.abs(new - old * new.sum() / old.sum()).sum() / 2 for old, new in pairs) / count, 1)
    p_value = significance.chi_square_p_value([(old, new / group_size) for old, new in pairs])
    seen = f"{shift:.0%} of {count:,} values lie in other bins"
    return Check(kind, name, expected, seen, p_value, shift > LEAST_SHIFT)


def _has_thin_categories(saved: SavedPolicy, name: str) -> bool:
    """Says whether training never saw all of the column's categories, so that an unseen one is no news."""
    column = saved.schema.categories.get(name)
    return bool(column and column.codes and not column.boolean and not column.count)
