"""A sheet's cells as text, and as categories."""

import collections
import dataclasses
import functools
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cwcf_jax.data.tables.sheet import Sheet, decoded, holds_text
from cwcf_jax.errors import CwcfError
from cwcf_jax.problem import numerals, text, vocabulary
from cwcf_jax.problem.schema import Schema

DECIMAL_MARKS = {"point": ".", "comma": ","}
SAMPLE_ROWS = 2000
PLAIN_GAPS = ["", "?", "NA", "N/A", "NaN", "null", "NULL"]


class Words(NamedTuple):
    """A column as categories, in the order of their keys."""

    keys: list[str]  # two are equal where letter case or leading zeros tell categories apart
    names: list[str]  # the commonest spelling of each
    of_row: np.ndarray  # each row's position among them; −1 is a gap
    merged: list[tuple[str, str]]  # spellings that were read as one, other than those of yes and no


@dataclasses.dataclass(frozen=True, eq=False)
class Cells:
    """`decimal` and `date_order` are the flags, which settle what a column itself does not."""

    sheet: Sheet
    schema: Schema = dataclasses.field(default_factory=Schema)
    decimal: str | None = None
    date_order: str | None = None

    def words(self, name: str, exact: bool = False) -> Words:
        """Returns the column as categories.

        With `exact`, letter case counts, letters are not yes and no, and `NA` is a code unless it stands among numbers.
        """
        spellings, index = self.distinct(name)
        keys = [text.key(spelling) for spelling in spellings]
        filled = set(keys) - self.schema.gap_keys
        if exact and not all(numerals.parse(key).values for key in filled):
            filled |= text.CODE_LIKE.intersection(keys).difference(map(text.key, self.schema.missing_values))
        has_word = any(len(key) > 1 for key in filled & text.TRUTH.keys())
        has_synonyms = vocabulary.has_yes_and_no(filled) and (has_word or (not exact and filled <= text.TRUTH.keys()))
        identify = text.spelling if exact else vocabulary.caseless
        groups: dict[str | float, collections.Counter[str]] = collections.defaultdict(collections.Counter)
        identities = [
            text.TRUTH[key] if has_synonyms and key in text.TRUTH and filled - {"0", "1"} else identify(spelling)
            for key, spelling in zip(keys, spellings, strict=True)
        ]
        for key, identity, spelling, count in zip(keys, identities, spellings, np.bincount(index), strict=True):
            if key in filled:
                is_float = text.EXPONENT_FORM.fullmatch(spelling)
                groups[identity][text.spelling(spelling) if is_float else text.tidy(spelling)] += count
        ranked = {identity: [name for name, _ in group.most_common()] for identity, group in groups.items()}
        key_of = {identity: text.key(names[0]) for identity, names in ranked.items()}
        order = sorted(ranked, key=lambda identity: (key_of[identity], str(identity)))
        position = {identity: number for number, identity in enumerate(order)}
        return Words(
            [key_of[identity] for identity in order],
            [ranked[identity][0] for identity in order],
            np.array([position.get(identity, -1) for identity in identities], np.int32)[index],
            [(ranked[one][0], ranked[one][1]) for one in order if len(ranked[one]) > 1 and isinstance(one, str)],
        )

    def text(self, name: str) -> pa.ChunkedArray:
        """Returns the column as strings, of which a gap is empty."""
        column = self.sheet.columns[name]
        try:
            if pa.types.is_duration(column.type):  # Arrow would print a bare count, in a unit that varies
                counts = pc.binary_join_element_wise(column.cast(pa.string()), column.type.unit, " ")
                return counts.fill_null("")
            return column.cast(pa.string()).fill_null("")
        except pa.ArrowException:
            raise CwcfError(
                f"{self.sheet.origin}: {name!r} holds {column.type}, not numbers or text; leave it out with --ignore"
            ) from None

    def distinct(self, name: str) -> tuple[list[str], np.ndarray]:
        """Returns the column's different spellings, and each row's position among them."""
        column = self.text(name)
        distinct = column.unique()
        return distinct.to_pylist(), np.asarray(pc.index_in(column, distinct))

    def encoded(self, heading: str, name: str) -> np.ndarray:
        """Returns the sheet's column `heading`, cell by cell as the schema reads its column `name`."""
        spellings, index = self.distinct(heading)
        return np.array([self.schema.encode(name, spelling) for spelling in spellings])[index]

    def sample(self, name: str) -> collections.Counter[str]:
        """Counts the spellings in evenly spaced rows that are no gaps."""
        filled = self.text(name)
        filled = filled.filter(pc.invert(pc.is_in(filled, pa.array(PLAIN_GAPS))))
        counts = collections.Counter(filled.take(np.arange(0, len(filled), len(filled) // SAMPLE_ROWS + 1)).to_pylist())
        # Only the user's own marks can make a gap of a cell that begins with a digit.
        suspects = [cell for cell in counts if self.schema.missing_values or not cell.lstrip("-")[:1].isdigit()]
        for cell in suspects:
            if text.key(cell) in self.schema.gap_keys:
                del counts[cell]
        return counts

    def is_gap(self, cell: object) -> bool:
        """Whether a cell among numbers, dates or durations has no value."""
        key = text.key(cell)
        return key in self.schema.gap_keys or key in text.MISSING_NUMBER

    @functools.cached_property
    def proven_marks(self) -> set[tuple[str, str]]:
        """Each column of text, with each decimal mark that its first rows prove."""
        return {
            (name, numeral.proves)
            for name, column in self.sheet.columns.items()
            if holds_text(column)
            for numeral in map(numerals.parse, decoded(column[:SAMPLE_ROWS]).unique().drop_null().to_pylist())
            if numeral.proves and (not numerals.is_measure(numeral.unit) or numerals.is_common_unit(str(numeral.unit)))
        }
