"""How raw values become numbers. Reading a table gives a `Schema`, and every later reader goes through it."""

import dataclasses
import functools
import math
from typing import Any, Self

from cwcf_jax.problem import text, votes  # noqa: F401 (`votes` registers its kinds of column)
from cwcf_jax.problem.categories import Categories
from cwcf_jax.problem.column import Column
from cwcf_jax.problem.problem import Label, Problem
from cwcf_jax.problem.quantity import PLAIN, Quantity
from cwcf_jax.problem.vocabulary import Vocabulary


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
class Schema:
    columns: dict[str, Column] = dataclasses.field(default_factory=dict)  # the features by name, in their order
    missing_values: tuple[str, ...] = ()  # the user's own marks for a gap
    label: str | None = None  # the name of the column of labels
    stakes: str | None = None  # the name of the column of stakes
    classes: tuple[Label, ...] = ()

    def completed(self, problem: Problem) -> Self:
        """Adds what a policy file keeps in its problem: the classes, the columns' order, and the plain numbers."""
        columns = {name: self.columns.get(name, PLAIN) for name in problem.columns}
        return dataclasses.replace(self, columns=columns, classes=problem.classes)

    @functools.cached_property
    def categories(self) -> dict[str, Categories]:
        return {name: column for name, column in self.columns.items() if isinstance(column, Categories)}

    @functools.cached_property
    def quantities(self) -> dict[str, Quantity]:
        return {name: column for name, column in self.columns.items() if isinstance(column, Quantity)}

    @functools.cached_property
    def gap_keys(self) -> frozenset[str]:
        return text.MISSING | {text.key(mark) for mark in self.missing_values}

    @functools.cached_property
    def class_names(self) -> Vocabulary:
        return Vocabulary(self.classes)

    @functools.cached_property
    def _names(self) -> text.Names:
        return text.Names(self.columns)

    @functools.cached_property
    def _bare(self) -> frozenset[str]:
        """The columns in which a float stands for itself."""
        return frozenset(name for name, one in self.quantities.items() if one.is_bare and not self.missing_values)

    def find(self, name: str, source: str) -> str:
        """Returns the column that `source` means by `name`."""
        return self._names.find(str(name), f"{source} names {name!r}, which is not one of the policy's columns")

    def knows(self, name: str, raw: Any) -> bool:
        """Whether the column holds this category."""
        return name in self.categories and self.categories[name].known_code(raw) is not None

    def encode(self, name: str, raw: Any) -> float:
        """Returns the number that stands for a raw value of a column, or NaN for a gap."""
        if type(raw) is float and name in self._bare and abs(raw) < 1e38:
            return raw
        if (key := text.key(raw)) in self.gap_keys:
            may_be_code = key in text.SPREADSHEET_ERRORS or (key in text.CODE_LIKE and isinstance(raw, str))
            if not (may_be_code and self.knows(name, raw)):
                return math.nan
        return self.columns[name].encode(name, raw, self.missing_values)

    def strange(self, name: str, raw: Any) -> Strange | None:
        """Returns a flag for a value that is unlike any in training. Raises as `encode` does."""
        column = self.columns[name]
        if math.isnan(value := self.encode(name, raw)) or not column.is_strange(raw, value):
            return None
        nearest, doubt = column.doubt(raw, value)
        written = text.listing([raw if isinstance(raw, str) else text.spelling(raw)])
        return Strange(name, raw, nearest, f"{name!r} is {written}, {doubt}")

    def is_label(self, raw: Any) -> bool:
        """Whether a logged label is more than a gap. One such as `NA` is if it is a class."""
        return raw is not None and (self.class_names.find(raw) is not None or text.key(raw) not in self.gap_keys)

    def to_json(self) -> dict[str, Any]:
        """Returns all that `completed` does not add."""
        kinds = {
            kind: {name: one.to_json() for name, one in self.columns.items() if one.name == kind and one != PLAIN}
            for kind in Column.kinds
        }
        return kinds | {"missing_values": self.missing_values, "label": self.label, "stakes": self.stakes}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        kinds = {kind: entries for kind, entries in stored.items() if isinstance(entries, dict)}
        columns = {name: Column.from_json(kind, one) for kind in kinds for name, one in kinds[kind].items()}
        return cls(columns, tuple(stored.get("missing_values", ())), stored.get("label"), stored.get("stakes"))
