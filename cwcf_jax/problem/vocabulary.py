"""Matching a raw value to one of the known categories or classes."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

from cwcf_jax.problem import text

_AMBIGUOUS = -1


class Vocabulary:
    """Finds a value by its exact spelling or, failing that, by ever looser ones, as long as only one name fits."""

    def __init__(self, names: Iterable[Any], synonyms: bool | None = None) -> None:
        """With `synonyms`, any spelling of yes or no finds another. By default the names decide that."""
        self._names = list(names)
        forms: list[Callable[[Any], Any]] = [str, text.spelling, caseless, text.key]
        if has_yes_and_no({text.key(name) for name in self._names}) if synonyms is None else synonyms:
            forms.append(_truth)
        self._tables = [(form, self._table(form)) for form in (*forms, _rounded)]

    def find(self, raw: Any) -> int | None:
        """Returns the position of the name that `raw` spells, if there is exactly one."""
        for form, table in self._tables:
            if (position := table.get(form(raw))) is None:
                continue
            if position == _AMBIGUOUS:
                return None
            # Two long codes that round alike are the same only if one of them has been a float.
            is_float = any(text.EXPONENT_FORM.fullmatch(str(value)) for value in (raw, self._names[position]))
            return position if form is not _rounded or is_float else None
        return None

    def _table(self, form: Callable[[Any], Any]) -> dict[Any, int]:
        table: dict[Any, int] = {}
        for position, name in enumerate(self._names):
            if (spelled := form(name)) is not None:
                table[spelled] = _AMBIGUOUS if spelled in table else position
        return table


def caseless(value: Any) -> str:
    """Returns the spelling without its letter case, but with its leading zeros."""
    return text.spelling(value).casefold()


def is_yes_or_no(keys: Collection[str]) -> bool:
    """Whether all keys spell yes or no. `n`, `f` and `t` do not: they are codes, two of which only look like no."""
    if not all(key in text.TRUTH for key in keys):
        return False
    letters = [key for key in keys if key.isalpha()]
    return any(len(key) > 1 for key in keys) or len(letters) in (4, len({text.TRUTH[key] for key in letters}))


def has_yes_and_no(keys: Collection[str]) -> bool:
    """Whether the keys spell both yes and no, beside nothing but other words such as `unknown`."""
    truths = [key for key in keys if key in text.TRUTH]
    others_are_words = all(len(key) > 1 and key[0].isalpha() for key in keys if key not in text.TRUTH)
    return len({text.TRUTH[key] for key in truths}) == 2 and is_yes_or_no(truths) and others_are_words


def _truth(value: Any) -> float | None:
    return text.TRUTH.get(text.key(value))


def _rounded(value: Any) -> float | None:
    """Returns the float that a long integer becomes."""
    spelled = str(value)
    return float(spelled) if spelled.isdecimal() or text.EXPONENT_FORM.fullmatch(spelled) else None
