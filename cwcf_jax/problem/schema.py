"""From a raw answer to the number that stands for it. Each column stays one number, whatever its kind."""

import dataclasses
import functools
import math
from typing import Any, Self

from cwcf_jax.errors import CwcfError
from cwcf_jax.problem import numerals, text, times
from cwcf_jax.problem.quantity import DATE, DURATION, NUMBER, Ambiguous, Quantity, Unreadable
from cwcf_jax.problem.vocabulary import Vocabulary

_PLAIN = Quantity()


@dataclasses.dataclass(frozen=True)
class Strange:
    """A value that the policy accepts, but that is unlike anything it was trained on.

    Attributes:
      column: the column's name.
      value: as it was given.
      nearest: the most similar category, if any is similar, or the nearer end of the training range.
      message: one line that says all of this.
    """

    column: str
    value: Any
    nearest: str | float | None
    message: str


@dataclasses.dataclass(frozen=True)
class Categories:
    codes: dict[str, float]  # by name
    unseen: float  # the code of any other answer: that of the rare categories, or else one that favours no class
    boolean: bool = False  # yes and no may then be spelled in any of the usual ways
    synonyms: bool = False  # so may they here, where there are further categories
    rare_share: float = 0.0  # of the table's values, those whose category was too rare to be stored

    @functools.cached_property
    def by_key(self) -> dict[str, float]:
        return (text.TRUTH if self.boolean else {}) | {text.key(name): code for name, code in self.codes.items()}

    def known_code(self, raw: Any) -> float | None:
        """Returns the code of the category that `raw` spells, if there is one."""
        position = self._vocabulary.find(raw)
        return None if position is None else self._codes[position]

    def code(self, raw: Any) -> float:
        if (code := self.known_code(raw)) is not None:
            return code
        key = text.key(raw)
        if self.boolean and key in text.MISSING_NUMBER:
            return math.nan
        is_count = self.boolean and key.isdecimal() and text.fits_float32(float(key))
        return float(key) if is_count else self.unseen  # a count that never passed 1 in the table

    def nearest(self, raw: Any) -> str | None:
        """Returns the name that is most like an unseen value, if any is."""
        if not self.boolean:
            return text.Names(self.codes).nearest(text.spelling(raw))
        word = text.Names(word for word in text.TRUTH if len(word) > 1).nearest(text.key(raw))
        return next((name for name, code in self.codes.items() if word and code == text.TRUTH[word]), None)

    @functools.cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.codes, self.boolean or self.synonyms)

    @functools.cached_property
    def _codes(self) -> list[float]:
        return list(self.codes.values())


@dataclasses.dataclass(frozen=True)
class Schema:
    categories: dict[str, Categories] = dataclasses.field(default_factory=dict)
    missing_values: tuple[str, ...] = ()  # the user's own marks for a gap
    label: str | None = None  # the name of the column of classes
    quantities: dict[str, Quantity] = dataclasses.field(default_factory=dict)  # a column in neither is a plain number
    stakes: str | None = None  # the name of the column of stakes

    @functools.cached_property
    def gap_keys(self) -> frozenset[str]:
        return text.MISSING | {text.key(mark) for mark in self.missing_values}

    @functools.cached_property
    def gap_values(self) -> dict[str, list[float]]:
        """For each kind of quantity, the values of the marks for a gap, which are gaps however they are spelled."""
        numbers = [mark for mark in map(numerals.parse, self.missing_values) if not numerals.is_measure(mark.unit)]
        return {
            NUMBER: [value for mark in numbers if not mark.bound for value in mark.values.values()],
            DATE: [value for mark in self.missing_values for value in times.days(mark).values()],
            DURATION: [value for value in map(times.seconds, self.missing_values) if value is not None],
        }

    @functools.cached_property
    def _special(self) -> frozenset[str]:
        """The columns in which a float does not simply stand for itself, unless there are marks for a gap."""
        changed = (name for name, one in self.quantities.items() if one.offset or one.kind != NUMBER or one.unit == "%")
        return frozenset([*self.categories, *changed])

    @property
    def is_format_1(self) -> bool:
        """Whether format 1 says all that a caller of the ONNX graph needs: numbers go in as they are."""
        return not any(one.offset or one.kind != NUMBER for one in self.quantities.values()) and not any(
            one.synonyms or len(one.by_key) < len(one.codes) for one in self.categories.values()
        )

    def knows(self, column: str, raw: Any) -> bool:
        """Whether the policy holds this category."""
        return column in self.categories and self.categories[column].known_code(raw) is not None

    def encode(self, column: str, raw: Any) -> float:
        """Returns the number that stands for a raw value, or NaN for a gap."""
        if type(raw) is float and not self.missing_values and column not in self._special and abs(raw) < 1e38:
            return raw
        key = text.key(raw)
        if key in self.gap_keys:
            may_be_code = key in text.SPREADSHEET_ERRORS or (key in text.CODE_LIKE and isinstance(raw, str))
            if not (may_be_code and self.knows(column, raw)):
                return math.nan
        if column in self.categories:
            return self.categories[column].code(raw)
        if key in text.MISSING_NUMBER:
            return math.nan
        quantity = self.quantities.get(column, _PLAIN)
        numeral = quantity.parse(raw)
        if numeral.is_ambiguous and quantity.convention is None:
            # Format 1 stored no reading, and took every point for a decimal one.
            is_point = "," not in str(raw) if quantity is _PLAIN else quantity.assumes_point(str(raw), numeral)
            quantity = dataclasses.replace(quantity, convention="." if is_point else None)
        try:
            value = quantity.value(numeral)
        except Unreadable as fault:
            opening = f"the value of {column!r}"
            if isinstance(fault, Ambiguous):
                raise CwcfError(f"{opening} is {raw!r}, {fault}; write it so") from None
            if not any(map(text.fits_float32, numeral.values.values())):
                wanted = "finite number" if quantity.kind == NUMBER else quantity.kind
                raise CwcfError(f"{opening} must be a {wanted} or blank, not {raw!r}") from None
            raise CwcfError(f"{opening} is {raw!r}, {fault}") from None
        return math.nan if value in self.gap_values[quantity.kind] else value - quantity.offset

    def strange(self, column: str, raw: Any) -> Strange | None:
        """Returns a flag for an unseen category, or a value far outside the training range. Raises as `encode` does."""
        if math.isnan(value := self.encode(column, raw)):
            return None
        opening = f"{column!r} is {text.listing([text.spelling(raw) if not isinstance(raw, str) else raw])}"
        if categories := self.categories.get(column):
            if categories.known_code(raw) is not None:
                return None
            name = categories.nearest(raw)
            hint = f"did you mean {name!r}?" if name else f"it knows {text.listing(categories.codes) or 'none'}"
            why = ", as it is new or was rare in training" if categories.rare_share else ""
            return Strange(column, raw, name, f"{opening}, a category that the policy does not know{why}; {hint}")
        quantity = self.quantities.get(column, _PLAIN)
        if quantity.range is None or not quantity.is_far(value + quantity.offset):
            return None
        low, high = quantity.range
        end = low if value + quantity.offset < low else high
        nearest = end if quantity.kind == NUMBER and quantity.unit != "%" else quantity.text(end)
        message = f"{opening}, far outside the training range of {quantity.text(low)} to {quantity.text(high)}"
        return Strange(column, raw, nearest, message)

    def shown(self, column: str, value: float) -> str | None:
        """Returns an encoded number as a user would write it, or None where that is the number itself."""
        quantity = self.quantities.get(column, _PLAIN)
        if not math.isfinite(value) or (quantity.kind == NUMBER and not quantity.unit and not quantity.offset):
            return None
        return quantity.text(float(value) + quantity.offset)

    def to_json(self) -> dict[str, Any]:
        """Leaves out what format 1 lacks, unless it is set."""
        stored = dataclasses.asdict(self)
        for entry in stored["categories"].values():
            for name in ("synonyms", "rare_share"):
                if not entry[name]:
                    del entry[name]
        quantities = {
            column: {name: value for name, value in entry.items() if value is not None}
            for column, entry in stored.pop("quantities").items()
        }
        if stored["stakes"] is None:
            del stored["stakes"]
        return stored | ({"quantities": quantities} if quantities else {})

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        categories = {column: Categories(**entry) for column, entry in stored["categories"].items()}
        quantities = {
            column: Quantity(**entry | {name: tuple(entry[name]) for name in ("range", "fences") if name in entry})
            for column, entry in stored.get("quantities", {}).items()
        }
        return cls(categories, tuple(stored["missing_values"]), stored["label"], quantities, stored.get("stakes"))
