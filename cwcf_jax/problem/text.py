"""Names and labels as people write them. Tables and sessions both read through here."""

import decimal
import difflib
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np

from cwcf_jax.errors import CwcfError

SPREADSHEET_ERRORS = frozenset(
    {"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!", "#error!", "err:502", "err:503"}
    | {"#nv", "#wert!", "#bezug!", "#zahl!", "#valeur!", "#nom?", "#nombre!", "#n/d", "#¡div/0!", "#¡valor!", "#¡ref!"}
)
MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null"}) | SPREADSHEET_ERRORS
CODE_LIKE = frozenset({"na", "nan", "nat", "null"})  # marks for a gap that can also be codes, as NA is Namibia's
MISSING_NUMBER = frozenset({"none", "-", "--", ".", "\N{EN DASH}", "\N{EM DASH}"})  # among text, these are answers
TRUTH = {
    **dict.fromkeys(("1", "true", "t", "yes", "y"), 1.0),
    **dict.fromkeys(("0", "false", "f", "no", "n"), 0.0),
}
EXPONENT_FORM = re.compile(r"-?[0-9](\.[0-9]+)?[eE]\+[0-9]{1,2}")  # how a large float is printed

_LOOKALIKES = str.maketrans("\N{MINUS SIGN}\N{RIGHT SINGLE QUOTATION MARK}", "-'", "\ufeff\u200b")
_LOOKALIKES |= dict.fromkeys([*range(0x20), *range(0x7F, 0xA0)], ord(" "))  # control codes could steer a terminal
_LOOKALIKES |= {code + 0xFEE0: code for code in range(0x21, 0x7F)}  # full-width forms
_WHOLE = re.compile(r"(?:\+|-(?=0(?!\d)))?(-?\d{1,40})(?:[.,]0{1,2}|[.,]0{4,})?")
_DECIMAL_COMMA = re.compile(r"[+-]?\d+,\d+")
_INTERVAL = re.compile(r"[(\[]\S+, \S+[)\]]")  # pandas makes its ends floats once the column has a gap
_TIMESTAMP = re.compile(r"(\d{4}-\d\d-\d\d)[ Tt](?:00:00:00|(\d\d:\d\d:\d\d))(?:\.0+)?")


def tidy(text: str) -> str:
    """Returns the text without the differences that cannot be seen."""
    return " ".join(unicodedata.normalize("NFC", text).translate(_LOOKALIKES).split())


def spelling(value: Any) -> str:
    """Returns a code without what its storage added: `2.0` gives `2`. Letter case and leading zeros are kept."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    text = "" if value is None else tidy(str(value))
    if whole := _WHOLE.fullmatch(text):
        return whole[1]
    if EXPONENT_FORM.fullmatch(text) and float(text).is_integer() and abs(float(text)) < 2**53:
        return str(int(float(text)))
    if _INTERVAL.fullmatch(text):
        return re.sub(r"(?<=\d)\.0(?=[,)\]])", "", text)
    if moment := _TIMESTAMP.fullmatch(text):
        return " ".join(filter(None, moment.groups()))
    return text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text


def key(value: Any) -> str:
    """Returns what all spellings of one value share: `Yes ` and `yes`, or `2`, `02`, `2.0` and `2,0`."""
    text = spelling(value).casefold()
    return str(int(text)) if len(text) <= 41 and text.removeprefix("-").isdecimal() else text


def storable(value: Any) -> Any:
    """Returns a raw answer of a type that JSON lacks as one that it has, and that is read as the same value."""
    if isinstance(value, np.timedelta64):  # NumPy counts it among the integers
        return str(value)
    if isinstance(value, np.integer | np.bool_):
        return value.item()
    if isinstance(value, np.floating | decimal.Decimal):  # as text, 1.234 could be read with a decimal comma
        return int(value) if str(value).isdecimal() else float(str(value))
    return spelling(value)


def fits_float32(value: float) -> bool:
    return not abs(value) > float(np.finfo(np.float32).max)


def name_key(name: str) -> str:
    return tidy(name.replace("_", " ")).casefold()


class Names:
    """Finds a name by its exact spelling or, failing that, whatever its letter case, spaces and underscores."""

    def __init__(self, names: Iterable[str]) -> None:
        self._exact = {name: name for name in names}
        self._loose: dict[str, list[str]] = {}
        for name in self._exact:
            self._loose.setdefault(name_key(name), []).append(name)

    def get(self, wanted: str) -> str | None:
        if exact := self._exact.get(wanted):
            return exact
        alike = self._loose.get(name_key(wanted), [])
        alike = [name for name in alike if tidy(name) == tidy(wanted)] or alike
        if len(alike) > 1:
            raise CwcfError(f"{wanted!r} could mean {alike[0]!r} or {alike[1]!r}")
        return alike[0] if alike else None

    def find(self, wanted: str, complaint: str) -> str:
        """`complaint` opens the error if there is no such name."""
        if (name := self.get(wanted)) is None:
            raise CwcfError(f"{complaint}; {self.hint(wanted)}")
        return name

    def nearest(self, wanted: str, cutoff: float = 0.6) -> str | None:
        close = difflib.get_close_matches(name_key(wanted), self._loose, n=1, cutoff=cutoff)
        return self._loose[close[0]][0] if close else None

    def hint(self, wanted: str) -> str:
        nearest = self.nearest(wanted)
        return f"did you mean {nearest!r}?" if nearest else f"there are {listing(self._exact)}"


def listing(items: Iterable[Any], most: int = 6) -> str:
    shown = [repr(item[:40] if isinstance(item, str) else item) for item in items]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")
