"""Reading one feature of the training table, and saying how."""

import dataclasses
from typing import NamedTuple

import numpy as np

from cwcf_jax.data.tables import categories, kinds, leakage, limits, privacy, quantities, ranges
from cwcf_jax.data.tables.cells import Cells, Words
from cwcf_jax.problem import text, vocabulary, votes
from cwcf_jax.problem.column import Column
from cwcf_jax.problem.problem import Problem
from cwcf_jax.problem.quantity import NUMBER, Quantity

MOST_COLUMNS_SHOWN = 100
MUCH_RARE = 0.1  # the share of a column's values in rare categories from which the run warns
_QUOTES = " \"'`*"
_LIKE_AN_ID = "looks like an id; leave it out with --ignore, or name it in --group_by"


@dataclasses.dataclass
class Feature:
    values: np.ndarray
    reading: Column
    description: str
    warnings: list[str]
    names_rows: bool = False  # whether it is an id that differs in every row, so that even copies differ in it


class Basis(NamedTuple):
    """What the columns' readings are fitted by."""

    targets: np.ndarray  # the labels, as in a `Table`
    train: np.ndarray  # row numbers, in a random order
    holders: privacy.Holders
    weights: np.ndarray | None  # [rows]
    may_cluster: bool = True


def read(cells: Cells, name: str, is_categorical: bool, basis: Basis, is_amount: bool = False) -> Feature:
    """Decides the column's reading, and returns its values under it. An amount's 0 and 1 are not no and yes."""
    kind = kinds.TEXT if is_categorical else kinds.of_column(cells, name)
    if kind == kinds.TEXT:
        column = _categorical(cells, name, is_categorical, basis)
    elif kind == NUMBER and not is_amount and kinds.is_truth(cells, name):
        column = _yes_or_no(cells, name)
    else:
        column = _quantity(cells, name, kind, basis)
    if not is_categorical and (doubt := kinds.doubt(cells, name, kind)):
        others = [warning for warning in column.warnings if kind != kinds.TEXT or warning != _LIKE_AN_ID]
        column.warnings = [doubt, *others]
    return _finished(name, column, leakage.copies_label(column.values[basis.train], basis.targets[basis.train]))


def read_voter(cells: Cells, name: str, basis: Basis) -> Feature:
    """Returns a column that holds another model's answer. The schema of `cells` has its reading."""
    reading, values = cells.schema.columns[name], cells.encoded(name, name)
    answered = basis.train[~np.isnan(values[basis.train])]
    if isinstance(reading, votes.Votes):
        is_right = values[answered] == basis.targets[answered]
        reading = dataclasses.replace(reading, abstains=bool((values[answered] == votes.ABSTAINS).any()))
    else:
        is_right = basis.targets[answered, cells.schema.voters.index(name)] > 0
    description = f"{reading.name}, {is_right.sum() / max(len(is_right), 1):.1%} right"
    warnings = []
    if (abstains := values == votes.ABSTAINS).any():
        description += f", {np.count_nonzero(abstains):,} abstentions"
        warnings = _punctuated_votes(cells, name, abstains)
    return _finished(name, Feature(values, reading, description, warnings), leakage.is_never_wrong(is_right))


def _punctuated_votes(cells: Cells, name: str, abstains: np.ndarray) -> list[str]:
    """Returns a warning if some of the rows that abstain name a class as a language model may, such as `Refund.`."""
    spellings, index = cells.distinct(name)
    for spelling in (str(spellings[number]) for number in np.unique(index[abstains])):
        if cells.schema.knows(name, spelling.lstrip(_QUOTES).rstrip(_QUOTES + ".!")):
            warning = "has classes with punctuation around them{}, which count as abstentions; remove the punctuation"
            return [privacy.Quoting(warning.format(f", such as {text.listing([spelling])}"), warning.format(""))]
    return []


def _finished(name: str, column: Feature, copies_label: bool) -> Feature:
    if gaps := np.count_nonzero(np.isnan(column.values)):
        column.description += f", {gaps:,} missing"
    if copies_label:
        column.warnings.append("all but gives the label away; if it is a copy, or only known afterwards, use --ignore")
    column.warnings = [privacy.Quoting(f"{name!r} {one}", f"{name!r} {privacy.shared(one)}") for one in column.warnings]
    return column


def _quantity(cells: Cells, name: str, kind: str, basis: Basis) -> Feature:
    advice = "; mend it, or give --missing_values, --categorical={0} or --ignore={0}".format(text.tidy(name))
    fitted, values = quantities.fit(cells, name, kind, advice, basis.holders)
    if np.isnan(values).all():
        return Feature(values, fitted, "empty", ["has no value in any row"])
    fitted = ranges.fit(fitted, values[basis.train], basis.holders.take(basis.train))
    warnings = [_LIKE_AN_ID] if kind == NUMBER and not fitted.unit and leakage.numbers_are_ids(name, values) else []
    description = f"{kind}, {fitted.text(np.nanmin(values))} to {fitted.text(np.nanmax(values))}"
    names_rows = bool(warnings) and len(np.unique(values)) == len(values)
    return Feature(values - fitted.offset, fitted, description, warnings, names_rows)


def _yes_or_no(cells: Cells, name: str) -> Feature:
    words = cells.words(name)
    values = np.array([*(text.TRUTH.get(key, np.nan) for key in words.keys), np.nan])[words.of_row]
    if np.isnan(values).all():
        return Feature(values, Quantity(), "empty", ["has no value in any row"])
    return Feature(values, categories.BOOLEAN, "yes or no", [])


def _categorical(cells: Cells, name: str, exact: bool, basis: Basis) -> Feature:
    words, owner = cells.words(name, exact), f"{name!r} of {cells.sheet.origin}"
    limits.check("categories", len(words.keys), owner, "; if it is an id or free text, leave it out with --ignore")
    if vocabulary.is_yes_or_no(set(words.keys)) and (
        not exact or len({*map(text.TRUTH.get, words.keys)}) == len(words.keys)
    ):
        return _yes_or_no(cells, name)
    words = _without_rare_marks(words, basis)
    fitted, values = categories.fit(words, basis.targets, basis.train, basis.holders, basis.weights, basis.may_cluster)

    def about(first: str, second: str, remark: str) -> str:
        """Another spelling of a category that the policy holds gives nothing away."""
        warning = f"has {first!r} and {second!r}, {remark}"
        is_held = fitted.known_code(first) is not None
        return warning if is_held else privacy.Quoting(warning, f"has two spellings that are nearly the same, {remark}")

    warnings = []
    for first, second in words.merged[:1]:
        remedy = f"; --categorical={text.tidy(name)} keeps them apart" * (text.spelling(first) != text.spelling(second))
        warnings.append(about(first, second, f"which were read as one{remedy}"))
    for number in [number for number in range(1, len(words.keys)) if words.keys[number] == words.keys[number - 1]][:1]:
        pair = f"{words.names[number - 1]!r} and {words.names[number]!r}"
        cells.sheet.notes.append(f"{cells.sheet.origin}: in {name!r}, {pair} are different categories")
    keys = set(words.keys)
    for key in [key for key in words.keys if key[-1] in ".,;" and key[:-1] in keys][:1]:
        warnings.append(about(key[:-1], key, "which were read as two categories"))
    if is_id := leakage.words_are_ids(name, words):
        warnings.append(_LIKE_AN_ID)
    elif fitted.rare_share >= MUCH_RARE:
        warnings.append(
            f"has {fitted.rare_share:.0%} of its values in categories that are too rare to be stored, and are all "
            "read as one; merge them into larger ones, or see --least_rows"
        )
    description = f"{len(words.keys):,} categories: {text.listing(words.names, 3)}"
    if fitted.rare_share:
        description += f"; {len(words.keys) - len(fitted.codes):,} rare"
    return Feature(values, fitted, description, warnings, is_id and len(words.keys) == len(words.of_row))


def _without_rare_marks(words: Words, basis: Basis) -> Words:
    """Makes a gap of a code such as `NA` that is too rare to be stored, since the policy will read it as one."""
    index = words.of_row
    for number in (number for number, key in enumerate(words.keys) if key in text.CODE_LIKE):
        if not basis.holders.are_enough(index == number) or np.count_nonzero(index[basis.train] == number) < 2:
            index = np.where(index == number, -1, index)
    return words._replace(of_row=index)


def account(problem: Problem, descriptions: dict[str, str]) -> list[str]:
    price_of: dict[str, str] = {}
    for test in problem.tests:
        price = f"{test.price:g}" if test.price else "free"
        price += f" ({test.later_price:g} after another of {test.group})" if test.later_price != test.price else ""
        price += f" per {test.per}" if test.per else ""
        price += f", {test.seconds:g} s" if test.seconds else ""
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
