"""A log of decisions, one line of JSON each. docs/formats.md lists its keys."""

import json
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from cwcf_jax.errors import CwcfError, one_line, refuse_newer
from cwcf_jax.runtime.ledger import Ledger
from cwcf_jax.runtime.saved import SavedPolicy

FORMAT = 1
LINE_BYTES = 2**24
Line = dict[str, Any]
_NUMBER = int | float
_KEYS: dict[str, Any] = {
    "policy": str,
    "lambda": _NUMBER,
    "free": dict,
    "known": dict,
    "bought": list,
    "unavailable": list,
    "prediction": str | _NUMBER | dict | None,
    "cost": _NUMBER,
}
_PURCHASE: dict[str, Any] = {"test": str, "price": _NUMBER, "round": int, "values": dict}
_PLAIN = (str, float, int, bool, type(None))


def line(saved: SavedPolicy, terms: Mapping[str, Any], known: Mapping[str, Any], ledger: Ledger) -> Line:
    """Returns all of an ended case's line but its outcome."""
    tests, number_of = saved.problem.tests, saved.test_number
    free = {column for test in saved.free_tests for column in tests[test].columns}
    bought = [
        {"test": name, "price": ledger.bill[name], "round": place}
        | {"values": {column: ledger.answers[column] for column in tests[number_of[name]].columns}}
        for place, names in enumerate(ledger.rounds, 1)
        for name in names
    ]
    return {
        "format": FORMAT,
        "policy": saved.fingerprint,
        **{name: value for name, value in terms.items() if value is not None},
        "free": {column: ledger.answers.get(column) for column in saved.problem.columns if column in free},
        "known": {column: value for column, value in known.items() if column not in free},
        "bought": bought,
        **({"stopped": True} if ledger.stopped else {}),
    }


def read(path: Path, say: Callable[[str], None]) -> Iterator[tuple[int, Line]]:
    """Yields each line with its number. Only the last may be torn, as when its writer was killed."""
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        torn = None
        for number, content in enumerate(iter(lambda: file.readline(LINE_BYTES), ""), 1):
            if not content.strip():
                continue
            if torn:
                raise torn
            where = f"{path}, line {number}"
            if len(content) >= LINE_BYTES:
                raise CwcfError(f"{where} is longer than the limit of {LINE_BYTES // 2**20} MB")
            try:
                entry = json.loads(content.encode())
            except (ValueError, RecursionError) as error:
                cause = "it is not UTF-8 text" if isinstance(error, UnicodeError) else one_line(error)
                torn, last = CwcfError(f"{where} is not a line of JSON: {cause}"), number
                if number == 1 or not content.startswith("{"):
                    raise torn from None
                continue
            yield number, _checked(entry, where)
        if torn:
            say(f"note: {path}, line {last} is cut short, and was passed over")


def _checked(entry: Any, where: str) -> Line:
    if not isinstance(entry, dict) or not isinstance(entry.get("format"), int):
        raise CwcfError(f"{where} is not a line of `decision.to_json()`")
    refuse_newer(where, entry["format"], FORMAT)
    _require(entry, _KEYS, where)
    for purchase in entry["bought"]:
        _require(purchase, _PURCHASE, where)
    _check_terms(entry, where)
    for values in (entry["free"], entry["known"], *(purchase["values"] for purchase in entry["bought"])):
        for column in (column for column, value in values.items() if not isinstance(value, _PLAIN)):
            raise CwcfError(f"{where}: the value of {column!r} is neither a number nor text")
    for key in ("label", "prediction"):
        if not all(isinstance(part, _PLAIN) for part in parts_of(entry.get(key))):
            raise CwcfError(f"{where}: its {key} is neither a number nor text")
    return dict(entry)


def _check_terms(entry: Line, where: str) -> None:
    prices = entry.get("prices") or {}
    if not isinstance(prices, dict) or not all(isinstance(pair, list) and len(pair) == 2 for pair in prices.values()):
        raise CwcfError(f"{where}: its prices are not a pair of numbers for each test")
    if not isinstance(promise := entry.get("promise") or {}, dict):
        raise CwcfError(f"{where}: its promise is not a mapping")
    amounts = [*((key, entry.get(key)) for key in ("lambda", "budget", "deadline", "stakes", "cost")), *promise.items()]
    for key, amount in [*amounts, *(("price", price) for pair in prices.values() for price in pair)]:
        if amount is not None and not (isinstance(amount, _NUMBER) and 0 <= amount <= sys.float_info.max):
            raise CwcfError(f"{where}: its {key} is not a finite number of at least 0")
    if not all(isinstance(name, str) for name in entry["unavailable"]):
        raise CwcfError(f"{where}: its unavailable tests are not names")


def _require(entry: Any, kinds: dict[str, Any], where: str) -> None:
    for key, kind in kinds.items():
        if not isinstance(entry, dict) or key not in entry or not isinstance(entry[key], kind):
            raise CwcfError(f"{where} has no {key!r} of the right kind; is it a line of `decision.to_json()`?")


def parts_of(given: Any) -> list[Any]:
    """Returns a label or a prediction as a list. Only one of several numbers has more than one part."""
    return list(given.values()) if isinstance(given, dict) else given if isinstance(given, list) else [given]


def values_of(entry: Line) -> dict[str, Any]:
    """Returns all that the line knows, by column. None is a gap, and a column that was not bought is absent."""
    values: dict[str, Any] = entry["free"] | entry["known"]
    for purchase in entry["bought"]:
        values |= purchase["values"]
    return values
