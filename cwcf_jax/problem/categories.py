"""The stored reading of a column of categories."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from cwcf_jax.problem import text
from cwcf_jax.problem.column import Column
from cwcf_jax.problem.vocabulary import Vocabulary


@dataclasses.dataclass(frozen=True)
class Categories(Column):
    name = "categories"

    codes: dict[str, float]  # by name
    unseen: float  # the code of any other answer: that of the rare categories, or else one that favours no class
    boolean: bool = False  # yes and no may then be spelled in any of the usual ways
    synonyms: bool = False  # so may they here, where there are further categories
    rare_share: float = 0.0  # of the table's values, those whose category was too rare to be stored

    @property
    def levels(self) -> dict[str, float]:
        return self.codes

    @property
    def count(self) -> int:
        """How many codes there are if they are numbered from 0, and otherwise 0. The rare categories have one."""
        codes = sorted(set(self.codes.values()))
        if self.rare_share and float(self.unseen).is_integer():
            codes = sorted({*codes, self.unseen})
        return len(codes) if codes == list(range(len(codes))) and not self.boolean else 0

    def known_code(self, raw: Any) -> float | None:
        """Returns the code of the category that `raw` spells, if there is one."""
        vocabulary, codes = self._lookup
        return None if (position := vocabulary.find(raw)) is None else codes[position]

    def knows(self, raw: Any) -> bool:
        return self.known_code(raw) is not None

    def encode(self, name: str, raw: Any, marks: tuple[str, ...]) -> float:
        if (code := self.known_code(raw)) is not None:
            return code
        key = text.key(raw)
        if self.boolean and key in text.MISSING_NUMBER:
            return math.nan
        is_count = self.boolean and key.isdecimal() and text.fits_float32(float(key))
        return float(key) if is_count else self.unseen  # a count that never passed 1 in the table

    def are_strange(self, values: Any) -> Any:
        return np.isclose(values, self.unseen, atol=1e-6)

    def is_strange(self, raw: Any, value: float) -> bool:
        return self.known_code(raw) is None

    def doubt(self, raw: Any, value: float) -> tuple[str | None, str]:
        if self.boolean:
            word = text.Names(word for word in text.TRUTH if len(word) > 1).nearest(text.key(raw))
            nearest = next((name for name, code in self.codes.items() if word and code == text.TRUTH[word]), None)
        else:
            nearest = text.Names(self.codes).nearest(text.spelling(raw))
        hint = f"did you mean {nearest!r}?" if nearest else f"it knows {text.listing(self.codes) or 'none'}"
        why = ", as it is new or was rare in training" if self.rare_share else ""
        return nearest, f"a category that the policy does not know{why}; {hint}"

    def shown(self, value: float, slack: float = 0.0) -> str:
        names = [name for name, code in self.codes.items() if abs(code - value) <= slack]
        return "an unseen category" if not names else names[0] if len(names) == 1 else f"one of {len(names)} alike"

    @functools.cached_property
    def _lookup(self) -> tuple[Vocabulary, list[float]]:
        return Vocabulary(self.codes, self.boolean or self.synonyms), list(self.codes.values())
