"""Reading one feature of the training table, and saying how."""

import dataclasses

import numpy as np

from cwcf_jax.data.tables import categories, leakage, limits
from cwcf_jax.data.tables.cells import Cells
from cwcf_jax.errors import CwcfError
from cwcf_jax.problem import text
from cwcf_jax.problem.encoding import Categories
from cwcf_jax.problem.problem import Problem

MOST_COLUMNS_SHOWN = 100
_LIKE_AN_ID = "looks like an id; leave it out with --ignore, or name it in --group_by"


@dataclasses.dataclass
class Column:
    values: np.ndarray
    categories: Categories | None
    description: str
    warnings: list[str]


def read(cells: Cells, name: str, is_categorical: bool, targets: np.ndarray, train: np.ndarray) -> Column:
    kind, owner = "text" if is_categorical else cells.kind(name), f"{name!r} of {cells.sheet.origin}"
    if kind == "date":
        raise CwcfError(f"{owner} holds dates; turn them into a number such as an age, or leave it out with --ignore")
    if kind == "numeric":
        advice = f"; mend it, or give --missing_values, --categorical={name} or --ignore={name}"
        is_truth = cells.is_truth(name)
        column = _numeric(name, cells.numbers(name, advice, text.TRUTH if is_truth else None))
    else:
        column = _categorical(cells, name, owner, targets, train)
    if gaps := np.count_nonzero(np.isnan(column.values)):
        column.description += f", {gaps:,} missing"
    if leakage.copies_label(column.values[train], targets[train]):
        column.warnings.append("all but gives the label away; if it is a copy, or only known afterwards, use --ignore")
    return column


def _numeric(name: str, values: np.ndarray) -> Column:
    known = values[~np.isnan(values)]
    if not len(known):
        return Column(values, None, "empty", ["has no value in any row"])
    if np.isin(known, (0, 1)).all():
        return Column(values, categories.BOOLEAN, "yes or no", [])
    warnings = [_LIKE_AN_ID] if leakage.numbers_are_ids(name, values) else []
    return Column(values, None, f"number, {known.min():.6g} to {known.max():.6g}", warnings)


def _is_yes_or_no(keys: set[str]) -> bool:
    """Not `n` and `f`, say, which would be two different codes that both look like no."""
    letters = {key for key in keys if len(key) == 1 and key.isalpha()}
    return keys <= text.TRUTH.keys() and (
        not letters or len({key[0] for key in keys}) == len(set(map(text.TRUTH.get, keys)))
    )


def _categorical(cells: Cells, name: str, owner: str, targets: np.ndarray, train: np.ndarray) -> Column:
    words = cells.words(name)
    limits.check("categories", len(words.keys), owner, "; if it is an id or free text, leave it out with --ignore")
    if _is_yes_or_no(set(words.keys)):
        return _numeric(name, np.array([*map(text.TRUTH.__getitem__, words.keys), np.nan])[words.of_row])
    fitted, values = categories.fit(words, targets, train)
    warnings = [f"has {first!r} and {second!r}, which were read as one" for first, second in words.merged[:1]]
    if leakage.words_are_measurements(words):
        warnings.append(f"was read as categories, but {words.names[0]!r} looks like a number with a unit")
    elif numbers := leakage.numbers_among(words):
        warnings.append(
            f"was read as categories, since most cells are text, but has the numbers {text.listing(numbers, 3)}"
        )
    elif leakage.words_are_ids(name, words):
        warnings.append(_LIKE_AN_ID)
    return Column(values, fitted, f"{len(words.keys):,} categories: {text.listing(words.names, 3)}", warnings)


def account(problem: Problem, descriptions: dict[str, str]) -> list[str]:
    price_of: dict[str, str] = {}
    for test in problem.tests:
        price = f"{test.price:g}" if test.price else "free"
        price += f" ({test.later_price:g} after another of {test.group})" if test.later_price != test.price else ""
        price_of |= dict.fromkeys(test.columns, price + (f" in {test.name}" if len(test.columns) > 1 else ""))
    shown = problem.columns[:MOST_COLUMNS_SHOWN]
    widths = [min(max(map(len, cells)), 48) for cells in (shown, [descriptions[name] for name in shown])]
    lines = [f"  {name:{widths[0]}}  {descriptions[name]:{widths[1]}}  {price_of[name]}" for name in shown]
    if rest := problem.columns[MOST_COLUMNS_SHOWN:]:
        worded = [name for name in rest if "categories" in descriptions[name]]
        lines.append(
            f"  and {len(rest):,} more, of which {len(worded):,} are categories {text.listing(worded)}".rstrip()
        )
    return lines
