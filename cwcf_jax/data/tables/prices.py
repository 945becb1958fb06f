"""Price lists: a table of `feature,cost` and optionally the other `HEADINGS`, or Turney's files."""

import dataclasses
import math
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

from cwcf_jax.data.tables import delimited, kinds, quantities, sources
from cwcf_jax.data.tables.cells import Cells
from cwcf_jax.data.tables.sheet import ROW_NAMES, Sheet, unnamed, without_unit
from cwcf_jax.errors import CwcfError
from cwcf_jax.problem import numerals, text
from cwcf_jax.problem.problem import Test
from cwcf_jax.problem.quantity import DURATION, Quantity

HEADINGS = {
    "feature": ("feature", "column", "name", "variable", "attribute", "feature_name"),
    "cost": ("cost", "price", "costs", "prices", "unit_cost", "unit_price", "fee"),
    "test": ("test", "panel", "test_name"),
    "group": ("group",),
    "discounted_cost": ("discounted_cost", "discounted_price"),
    "requires": ("requires", "prerequisites", "prerequisite"),
    "per": ("per",),
    "seconds": ("seconds",),
}
MISSPELLED = 0.8  # the likeness to a heading above which an unknown one is taken for a slip
NO_NAME = text.MISSING | text.MISSING_NUMBER  # what stands for an empty cell, unless a column is called so
TURNEY_SUFFIXES = (".cost", ".expense", ".group")
Say = Callable[[str], None]


@dataclasses.dataclass(frozen=True)
class Entry:
    where: str
    feature: str
    cost: float | None
    test: str | None = None
    group: str | None = None
    discounted_cost: float | None = None
    requires: str | None = None  # names, separated by semicolons
    per: str | None = None
    seconds: float | None = None


def read(path: Path, decimal: str | None, say: Say) -> list[Entry]:
    if path.suffix.lower() not in TURNEY_SUFFIXES:
        headings = [name for names in HEADINGS.values() for name in names]
        return from_sheet(sources.read(path, headings, is_list=True), decimal, say)
    if path.suffix.lower() == ".cost":
        if path.with_suffix(".expense").exists():
            say(f"note: {path.name} has no shared set-up costs; {path.with_suffix('.expense').name} beside it does")
        return from_turney((path, path.read_bytes()), None)
    expense, group = path.with_suffix(".expense"), path.with_suffix(".group")
    return from_turney((expense, expense.read_bytes()), (group, group.read_bytes()) if group.exists() else None)


def from_sheet(sheet: Sheet, decimal: str | None, say: Say) -> list[Entry]:
    found = {field: _heading(sheet, names) for field, names in HEADINGS.items()}
    if not found["feature"]:  # a list of tests that are each one column, or a saved Series
        found["feature"] = found["test"] or sheet.names.get(ROW_NAMES) or sheet.names.get(unnamed(1))
        panel = _heading(sheet, ["panel"])
        found["test"] = None if panel == found["feature"] else panel
    for field in ("feature", "cost"):
        found[field] = found[field] or sheet.find(field, "a price list needs `feature` and `cost`")
    for name in (name for name in sheet.columns if name not in (*found.values(), ROW_NAMES)):
        lacking = text.Names(alias for field, names in HEADINGS.items() if not found[field] for alias in names)
        if meant := lacking.nearest(name, 0.5 if text.name_key(name).startswith("discount") else MISSPELLED):
            raise CwcfError(f"{sheet.origin} has the unknown column {name!r}; did you mean {meant!r}?")
        sheet.notes.append(f"{sheet.origin}: the column {name!r} is not used")
    for note in sheet.notes:
        say(f"note: {note}")

    cells = Cells(sheet, decimal=decimal)
    columns = {field: _field(cells, field, heading) for field, heading in found.items() if heading}
    return [
        Entry(sheet.where(row), **{field: values[row] for field, values in columns.items()})
        for row in range(len(sheet))
    ]


def _heading(sheet: Sheet, names: Sequence[str]) -> str | None:
    """Returns the column with the first of the names that one has, perhaps before a currency."""
    if exact := next(filter(None, map(sheet.names.get, names)), None):
        return exact
    keys = set(map(text.name_key, names))
    alike = [column for column in sheet.columns if without_unit(text.name_key(column)) in keys]
    if len(alike) > 1:
        raise CwcfError(f"{sheet.origin} has both {alike[0]!r} and {alike[1]!r}; name the right one {names[0]!r}")
    for column in alike:
        if "%" in column:
            raise CwcfError(f"{sheet.origin}: {column!r} holds percentages; write the amounts themselves")
    return alike[0] if alike else None


def _field(cells: Cells, field: str, heading: str) -> list[Any]:
    """None for an empty cell."""
    if field.endswith("cost"):
        return [None if math.isnan(price) else price for price in quantities.money(cells, heading).tolist()]
    if field == "seconds":
        return _seconds(cells, heading)
    if field in ("feature", "requires", "per"):  # as written: a column may well be called NA, for sodium
        return [text.tidy(cell or "") for cell in cells.sheet.columns[heading].cast("string").to_pylist()]
    words = cells.words(heading)
    names = [None if key in text.MISSING_NUMBER else name for key, name in zip(words.keys, words.names, strict=True)]
    return [None if number < 0 else names[number] for number in words.of_row]


def _seconds(cells: Cells, heading: str) -> list[float | None]:
    """A time is a number of seconds, or has its own unit, as `250 ms` and `2 days` do."""
    sheet = cells.sheet
    if kinds.of_type(sheet.columns[heading].type) == DURATION:
        values = quantities.read(cells, heading, Quantity(DURATION))
    else:
        for row, cell in enumerate(sheet.columns[heading].cast("string").to_pylist()):
            if cell and (cell.count(":") == 1 or numerals.parse(cell).bound):
                fault = "which could be hours or minutes" if ":" in cell else "a limit"
                raise CwcfError(
                    f"{sheet.where(row)}: {heading!r} is {cell.strip()[:40]!r}, {fault}; write the number of seconds"
                )
        values = quantities.read(cells, heading, Quantity(unit="s"))
    return [None if math.isnan(value) else value for value in values.tolist()]


def from_turney(prices: tuple[Path, bytes], groups: tuple[Path, bytes] | None) -> list[Entry]:
    """Lines of `name: price` or `name: price, discounted price`, and of `name: group.`."""
    members = {text.name_key(name): (where, group.rstrip(". ")) for where, name, group in _lines(groups)}
    entries = []
    for where, name, rest in _lines(prices):
        if not (amounts := re.fullmatch(r"(-?\d*\.?\d+)\s*(?:,\s+(-?\d*\.?\d+)|,(\d*\.\d+))?\s*\.?", rest)):
            raise CwcfError(f"{where}: expected `name: price` or `name: price, discounted price`, not {rest[:40]!r}")
        cost, later = float(amounts[1]), float(amounts[2] or amounts[3] or amounts[1])
        _, group = members.pop(text.name_key(name), (None, None))
        if later != cost and group is None:
            raise CwcfError(f"{where}: {name!r} has a discounted price, but no group in a .group file of the same name")
        entries.append(Entry(where, name, cost, None, group, later if group else None))
    for name, (where, _) in members.items():
        raise CwcfError(f"{where}: {name!r} has a group but no price")
    return entries


def _lines(file: tuple[Path, bytes] | None) -> list[tuple[str, str, str]]:
    if file is None:
        return []
    path, found = file[0], []
    for number, line in enumerate(delimited.as_utf8(str(path), file[1])[0].decode().splitlines(), 1):
        name, colon, rest = (text.tidy(part) for part in line.partition(":"))
        if colon:
            found.append((f"{path}, line {number}", name, rest))
        elif name and (found or path.suffix != ".group"):  # a .group file opens with a list of its groups
            raise CwcfError(f"{path}, line {number}: expected `name: …`, not {name[:40]!r}")
    return found


def tests(
    entries: Sequence[Entry], columns: Sequence[str], unused: Collection[str] = (), say: Say | None = None
) -> tuple[Test, ...]:
    """Returns the tests over `columns`, in their order.

    The table's `unused` columns may have a price, to no effect. So may what it lacks, such as a total, with a warning.
    """
    names, entry_of, strays = text.Names([*columns, *unused]), {}, []
    for entry in entries:
        if (column := names.get(entry.feature)) is None:
            strays.append(entry)
        elif column in entry_of:
            raise CwcfError(f"{entry.where}: {column!r} is priced a second time")
        else:
            entry_of[column] = entry
    lacked = text.listing(entry.feature for entry in strays)
    if unpriced := [column for column in columns if column not in entry_of]:
        for entry in strays:
            if meant := text.Names(unpriced).nearest(entry.feature):
                raise CwcfError(f"{entry.where}: the table has no column {entry.feature!r}; did you mean {meant!r}?")
        lacking = f", and prices {lacked}, which the table lacks" if strays else ""
        raise CwcfError(
            f"the price list has no price for {text.listing(unpriced)}{lacking}; "
            "add one (0 if it is free), or use --ignore"
        )
    if strays and say:
        say(f"warning: {strays[0].where}: passed over the price of {lacked}, as the table has no such column")
    panels: dict[str, list[str]] = {}
    for column in columns:
        panels.setdefault(text.name_key(entry_of[column].test or column), []).append(column)
    # A panel's price may stand on a row that is not used.
    spare = [entry_of[column] for column in unused if column in entry_of] + strays
    rows = {panel: [entry_of[column] for column in members] for panel, members in panels.items()}
    for entry in spare:
        rows.get(text.name_key(entry.test or entry.feature), []).append(entry)
    found = [_test(rows[panel], tuple(members)) for panel, members in panels.items()]
    owners = {column: test.name for test in found for column in test.columns} | {test.name: test.name for test in found}
    listed = list(zip(found, rows.values(), strict=True))
    _check_times(listed)
    return tuple(_with_prerequisites(_with_per(test, own, columns, unused), own, owners) for test, own in listed)


def _check_times(listed: Sequence[tuple[Test, list[Entry]]]) -> None:
    is_timed = any(test.seconds is not None for test, _ in listed if test.price)
    for test, entries in listed:
        if test.price and is_timed and test.seconds is None:
            raise CwcfError(
                f"{entries[0].where}: {test.name!r} has no seconds, though other tests do; write 0 if it takes no time"
            )
        if test.seconds and not test.price:
            raise CwcfError(
                f"{entries[0].where}: {test.name!r} is free, and so known from the start; it cannot take "
                f"{test.seconds:g} seconds. Leave them out, or give it a small price"
            )


def _with_per(test: Test, entries: list[Entry], columns: Sequence[str], unused: Collection[str]) -> Test:
    """A free test costs nothing for any amount, and takes no time, so it keeps neither."""
    if not test.price:
        return dataclasses.replace(test, seconds=None)
    if (per := _per(test.name, entries, columns)) is None or per in columns:
        return dataclasses.replace(test, per=per)
    opening = f"{next(entry for entry in entries if entry.per).where}: {test.name!r} is priced per {per!r}"
    if text.Names(unused).get(per):
        raise CwcfError(f"{opening}, which is not a feature; it must be one, with the cost 0")
    raise CwcfError(f"{opening}, which is not a column of the table; {text.Names(columns).hint(per)}")


def _per(name: str, entries: list[Entry], columns: Collection[str]) -> str | None:
    """Returns the column that a test's rows name under `per`, in the spelling of `columns` if it is among them."""
    given = [entry.per for entry in entries if entry.per]
    if not given:
        return None
    names = text.Names(columns)
    named = [names.get(per) or per for per in given if names.get(per) or text.key(per) not in NO_NAME]
    if len(named := list(dict.fromkeys(named))) > 1:
        raise CwcfError(f"{entries[-1].where}: the test {name!r} needs one `per`, but has {text.listing(named)}")
    return named[0] if named else None


def _with_prerequisites(test: Test, entries: list[Entry], owners: dict[str, str]) -> Test:
    """A prerequisite is named by its test, or by one of that test's columns."""
    required = []
    for entry in (entry for entry in entries if entry.requires):
        names = text.Names(owners)
        for name in filter(None, map(text.tidy, str(entry.requires).split(";"))):
            if (found := names.get(name)) is not None:
                required.append(owners[found])
            elif text.key(name) not in text.MISSING_NUMBER | {"none"}:
                hint = "separate names with `;`" if "," in name else names.hint(name)
                raise CwcfError(f"{entry.where}: {test.name!r} requires {name!r}, which is not a test; {hint}")
    if required and not test.price:
        raise CwcfError(
            f"{entries[0].where}: {test.name!r} is free, and so known from the start; it cannot require a test"
        )
    return dataclasses.replace(test, requires=tuple(dict.fromkeys(required)))


def repriced(entries: Sequence[Entry], trained: Sequence[Test], say: Say) -> dict[str, tuple[float, float | None]]:
    """Returns the price and discounted price of each of the `trained` tests that a list names, or names a column of."""
    owners = {column: test.name for test in trained for column in test.columns}
    owners |= {test.name: test.name for test in trained}
    names, rows, strays = text.Names(owners), dict[str, list[Entry]](), []
    for entry in entries:
        if (name := names.get(entry.feature) or names.get(entry.test or "")) is not None:
            rows.setdefault(owners[name], []).append(entry)
        elif (meant := names.nearest(entry.feature, MISSPELLED)) and not any(
            names.get(e.feature) == meant for e in entries
        ):
            raise CwcfError(f"{entry.where}: the policy has no test {entry.feature!r}; did you mean {meant!r}?")
        else:
            strays.append(entry.feature)
    if not rows:
        raise CwcfError(f"the price list names none of the policy's tests, which are {text.listing(owners.values())}")
    if strays:
        say(f"note: passed over the price of {text.listing(strays)}, as the policy has no such test")
    groups = {test.name: test.group for test in trained}
    tests = {
        name: _test([dataclasses.replace(e, group=groups[name]) for e in own], (name,)) for name, own in rows.items()
    }
    _compare_terms([(test, rows[test.name]) for test in trained if test.name in rows and test.price], owners, say)
    return {name: (test.price, test.discounted_price) for name, test in tests.items()}


def _compare_terms(listed: Sequence[tuple[Test, list[Entry]]], columns: Collection[str], say: Say) -> None:
    """A new list changes prices alone. One without the column `per` keeps each price's unit."""
    for test, entries in listed:
        if entries[0].per is not None and (per := _per(test.name, entries, columns)) != test.per:
            old, new = (f"per {one!r}" if one else "per case" for one in (test.per, per))
            raise CwcfError(
                f"{entries[0].where}: {test.name!r} is priced {new}, but {old} in training; to change that, retrain"
            )
    if kept := [f"{test.name} per {test.per}" for test, entries in listed if test.per and entries[0].per is None]:
        say(f"note: as in training, the prices are those of {text.listing(kept)}")
    if timed := [test.name for test, entries in listed if any(e.seconds not in (None, test.seconds) for e in entries)]:
        say(f"warning: passed over the new seconds of {text.listing(timed)}; to change a test's time, retrain")


def _test(entries: list[Entry], columns: tuple[str, ...]) -> Test:
    """A panel's price may stand on one of its rows, or on each."""
    name, agreed = entries[0].test or columns[0], {}
    for field in ("cost", "group", "discounted_cost", "seconds"):
        values = list(dict.fromkeys(value for entry in entries if (value := getattr(entry, field)) is not None))
        if len(values) > 1:
            wanted = "time" if field == "seconds" else field
            raise CwcfError(
                f"{entries[-1].where}: the test {name!r} is charged once, so it needs one {wanted}, "
                f"but has {text.listing(values)}"
            )
        agreed[field] = values[0] if values else None
    if agreed["cost"] is None:
        raise CwcfError(f"{entries[0].where}: {name!r} has no price; write 0 if it is free")
    if agreed["group"] is None and agreed["discounted_cost"] == agreed["cost"]:
        agreed["discounted_cost"] = None
    try:
        return Test(
            name, columns, agreed["cost"], agreed["group"], agreed["discounted_cost"], seconds=agreed["seconds"]
        )
    except CwcfError as error:
        raise CwcfError(f"{entries[0].where}: {error}") from None
