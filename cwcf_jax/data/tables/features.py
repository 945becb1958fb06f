"""Reading one feature of the training table, and saying how."""

import dataclasses

import numpy as np

from cwcf_jax.data.tables import categories, kinds, leakage, limits, quantities, ranges
from cwcf_jax.data.tables.cells import Cells
from cwcf_jax.problem import text, vocabulary
from cwcf_jax.problem.encoding import Categories
from cwcf_jax.problem.problem import Problem
from cwcf_jax.problem.quantity import NUMBER, Quantity

MOST_COLUMNS_SHOWN = 100
_LIKE_AN_ID = "looks like an id; leave it out with --ignore, or name it in --group_by"


@dataclasses.dataclass
class Column:
    values: np.ndarray
    reading: Categories | Quantity
    description: str
    warnings: list[str]
    deployed: np.ndarray | None = None  # the values as a policy reads them, where training rows get cross-fitted ones


def read(cells: Cells, name: str, is_categorical: bool, targets: np.ndarray, train: np.ndarray) -> Column:
    """Decides the column's reading, and returns its values under it."""
    kind = kinds.TEXT if is_categorical else kinds.of_column(cells, name)
    if kind == kinds.TEXT:
        column = _categorical(cells, name, is_categorical, targets, train)
    elif kind == NUMBER and kinds.is_truth(cells, name):
        column = _yes_or_no(cells, name)
    else:
        column = _quantity(cells, name, kind, train)
    if not is_categorical and (doubt := kinds.doubt(cells, name, kind)):
        column.warnings = [
            doubt,
            *(warning for warning in column.warnings if kind != kinds.TEXT or warning != _LIKE_AN_ID),
        ]
    if gaps := np.count_nonzero(np.isnan(column.values)):
        column.description += f", {gaps:,} missing"
    if leakage.copies_label(column.values[train], targets[train]):
        column.warnings.append("all but gives the label away; if it is a copy, or only known afterwards, use --ignore")
    return column


def _quantity(cells: Cells, name: str, kind: str, train: np.ndarray) -> Column:
    advice = f"; mend it, or give --missing_values, --categorical={name} or --ignore={name}"
    fitted, values = quantities.fit(cells, name, kind, advice)
    if np.isnan(values).all():
        return Column(values, fitted, "empty", ["has no value in any row"])
    fitted = ranges.fit(fitted, values[train])
    warnings = [_LIKE_AN_ID] if kind == NUMBER and not fitted.unit and leakage.numbers_are_ids(name, values) else []
    description = f"{kind}, {fitted.text(np.nanmin(values))} to {fitted.text(np.nanmax(values))}"
    return Column(values - fitted.offset, fitted, description, warnings)


def _yes_or_no(cells: Cells, name: str) -> Column:
    words = cells.words(name)
    values = np.array([*(text.TRUTH.get(key, np.nan) for key in words.keys), np.nan])[words.of_row]
    if np.isnan(values).all():
        return Column(values, Quantity(), "empty", ["has no value in any row"])
    return Column(values, categories.BOOLEAN, "yes or no", [])


def _categorical(cells: Cells, name: str, exact: bool, targets: np.ndarray, train: np.ndarray) -> Column:
    words, owner = cells.words(name, exact), f"{name!r} of {cells.sheet.origin}"
    limits.check("categories", len(words.keys), owner, "; if it is an id or free text, leave it out with --ignore")
    if vocabulary.is_yes_or_no(set(words.keys)) and (
        not exact or len({*map(text.TRUTH.get, words.keys)}) == len(words.keys)
    ):
        return _yes_or_no(cells, name)
    fitted, values = categories.fit(words, targets, train)
    warnings = []
    for first, second in words.merged[:1]:
        remedy = f"; --categorical={name} keeps them apart" if text.spelling(first) != text.spelling(second) else ""
        warnings.append(f"has {first!r} and {second!r}, which were read as one{remedy}")
    for number in [number for number in range(1, len(words.keys)) if words.keys[number] == words.keys[number - 1]][:1]:
        pair = f"{words.names[number - 1]!r} and {words.names[number]!r}"
        cells.sheet.notes.append(f"{cells.sheet.origin}: in {name!r}, {pair} are different categories")
    keys = set(words.keys)
    for key in [key for key in words.keys if key[-1] in ".,;" and key[:-1] in keys][:1]:
        warnings.append(f"has both {key[:-1]!r} and {key!r}, which were read as two categories")
    if leakage.words_are_ids(name, words):
        warnings.append(_LIKE_AN_ID)
    deployed = np.array([*(fitted.codes.get(word, fitted.unseen) for word in words.names), np.nan])[words.of_row]
    description = f"{len(words.keys):,} categories: {text.listing(words.names, 3)}"
    return Column(values, fitted, description, warnings, None if np.array_equal(values, deployed, True) else deployed)


def account(problem: Problem, descriptions: dict[str, str]) -> list[str]:
    price_of: dict[str, str] = {}
    for test in problem.tests:
        price = f"{test.price:g}" if test.price else "free"
        price += f" ({test.later_price:g} after another of {test.group})" if test.later_price != test.price else ""
        price_of |= dict.fromkeys(test.columns, price + (f" in {test.name}" if len(test.columns) > 1 else ""))
    shown = problem.columns[:MOST_COLUMNS_SHOWN]
    widths = [
        min(max(map(len, cells)), 48) for cells in ([*map(text.tidy, shown)], [descriptions[name] for name in shown])
    ]
    lines = [
        f"  {text.tidy(name):{widths[0]}}  {descriptions[name]:{widths[1]}}  {text.tidy(price_of[name])}"
        for name in shown
    ]
    if rest := problem.columns[MOST_COLUMNS_SHOWN:]:
        worded = [name for name in rest if "categories" in descriptions[name]]
        lines.append(
            f"  and {len(rest):,} more, of which {len(worded):,} are categories {text.listing(worded)}".rstrip()
        )
    return lines
