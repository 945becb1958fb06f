"""How raw values become numbers. Reading a table gives a `Schema`, and every later reader goes through it."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from cwcf_jax.errors import CwcfError
from cwcf_jax.problem import text, votes
from cwcf_jax.problem.categories import Categories
from cwcf_jax.problem.column import Column
from cwcf_jax.problem.numbers import Numbers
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
    label: str | None = None  # the name of the column of labels, or a comma list of several
    stakes: str | None = None  # the name of the column of stakes
    classes: tuple[Label, ...] = ()
    numbers: dict[str, Quantity] = dataclasses.field(default_factory=dict)  # the labels by name, if they are numbers

    def completed(self, problem: Problem) -> Self:
        """Adds what a policy file keeps in its problem: the classes, the columns' order, and the plain numbers."""
        columns = {name: self.columns.get(name, PLAIN) for name in problem.columns}
        names = problem.target.names if isinstance(problem.target, Numbers) else ()
        numbers = {name: self.numbers.get(name, PLAIN) for name in names}
        return dataclasses.replace(self, columns=columns, classes=problem.classes, numbers=numbers)

    @functools.cached_property
    def voters(self) -> tuple[str, ...]:
        """The columns that hold open answers."""
        return tuple(name for name, column in self.columns.items() if isinstance(column, votes.Answers))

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
        """Whether the column holds this category, class or answer."""
        return name in self.columns and self.columns[name].knows(raw)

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
        if self.numbers:
            parts = raw.values() if isinstance(raw, Mapping) else raw if isinstance(raw, list | tuple) else [raw]
            return bool(parts) and not (self.gap_keys | text.MISSING_NUMBER) & {*map(text.key, parts)}
        if self.voters:
            return not math.isnan(self.encode(self.voters[0], raw))
        return raw is not None and (self.class_names.find(raw) is not None or text.key(raw) not in self.gap_keys)

    def encode_label(self, raw: Any, answers: Mapping[str, Any] = {}) -> Any:
        """Returns one raw label that `is_label` as a row of a `Table`'s labels, whatever the target.

        Args:
          raw: a class, an open answer or a number. Several numbers are a mapping by name, or a list in their order.
          answers: the case's raw values by column. Only open answers need them, and a voter without one is not right.
        """
        if self.numbers:
            pairs = zip(self.numbers.items(), self.each_number(raw), strict=True)
            return np.array([reading.encode(name, one, self.missing_values) for (name, reading), one in pairs])
        if self.voters:
            truth = self.encode(self.voters[0], raw)
            return np.array([self.encode(name, answers.get(name)) == truth for name in self.voters], np.float32)
        if (position := self.class_names.find(raw)) is None:
            hint = text.Names(map(str, self.classes)).hint(str(raw))
            raise CwcfError(f"the label {text.listing([raw])} is not a class of the policy; {hint}")
        return position

    def each_number(self, raw: Any) -> Sequence[Any]:
        """Returns the raw parts of a label in the order of `numbers`."""
        if isinstance(raw, Mapping):
            keys = text.Names(raw)
            return [raw[keys.find(name, f"the label has no number for {name!r}")] for name in self.numbers]
        parts = raw if isinstance(raw, list | tuple) else [raw]
        if len(parts) != len(self.numbers):
            raise CwcfError(
                f"the label has {len(parts)} number(s), but the policy predicts {text.listing(self.numbers)}"
            )
        return parts

    def to_json(self) -> dict[str, Any]:
        """Returns all that `completed` does not add."""
        kinds = {
            kind: {name: one.to_json() for name, one in self.columns.items() if one.name == kind and one != PLAIN}
            for kind in Column.kinds
        }
        stored = kinds | {"missing_values": self.missing_values, "label": self.label, "stakes": self.stakes}
        numbers = [{"column": name} | reading.to_json() for name, reading in self.numbers.items()]
        return stored | ({"labels": numbers} if numbers else {})

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        kinds = {kind: entries for kind, entries in stored.items() if isinstance(entries, dict)}
        columns = {name: Column.from_json(kind, one) for kind in kinds for name, one in kinds[kind].items()}
        numbers = {one["column"]: Quantity.from_json(Quantity.name, one) for one in stored.get("labels", ())}
        marks = tuple(stored.get("missing_values", ()))
        return cls(columns, marks, stored.get("label"), stored.get("stakes"), numbers=numbers)
