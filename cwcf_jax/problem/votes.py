"""The stored readings of a column that holds another model's answer."""

import dataclasses
import functools
import re
import zlib
from typing import Any

from cwcf_jax.problem import text
from cwcf_jax.problem.column import Column
from cwcf_jax.problem.target import Label
from cwcf_jax.problem.vocabulary import Vocabulary

ABSTAINS = -1.0
ANSWER_CODES = 2**24  # as many whole numbers as a float32 holds
_DECIMAL = re.compile(r"[+-]?(\d*\.\d+|\d(\.\d+)?e-\d+)")
_GROUPED = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")


@dataclasses.dataclass(frozen=True)
class Votes(Column):
    """Its values are the label's classes. A vote's code is its class's position, and any other value abstains.

    Attributes:
      abstains: whether it did so in training, which makes an abstention nothing strange.
    """

    name = "votes"
    is_exact = True

    classes: tuple[Label, ...]
    abstains: bool = False

    @functools.cached_property
    def levels(self) -> dict[str, float]:
        return {str(label): float(position) for position, label in enumerate(self.classes)}

    def knows(self, raw: Any) -> bool:
        return self._vocabulary.find(raw) is not None

    def encode(self, name: str, raw: Any, marks: tuple[str, ...]) -> float:
        return ABSTAINS if (position := self._vocabulary.find(raw)) is None else float(position)

    def are_strange(self, values: Any) -> Any:
        return (values == ABSTAINS) & (not self.abstains)

    def doubt(self, raw: Any, value: float) -> tuple[str | None, str]:
        return text.Names(self.levels).nearest(text.spelling(raw)), "which is no class, and counts as an abstention"

    def shown(self, value: float, slack: float = 0.0) -> str:
        return "an abstention" if round(value) < 0 else str(self.classes[round(value)])

    @functools.cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.classes)


@dataclasses.dataclass(frozen=True)
class Answers(Column):
    """Its values are open answers. Each becomes a hash, which tells only whether two agree, so none is stored.

    Attributes:
      words: those of the usual marks for a gap, such as `na`, that are answers here.
    """

    name = "answers"
    is_exact = True

    words: tuple[str, ...] = ()

    def knows(self, raw: Any) -> bool:
        return text.key(raw) in self.words

    def encode(self, name: str, raw: Any, marks: tuple[str, ...]) -> float:
        return float(answer_code(raw))

    def are_strange(self, values: Any) -> Any:
        return values < 0

    def doubt(self, raw: Any, value: float) -> tuple[None, str]:
        return None, "which is no answer"

    def shown(self, value: float, slack: float = 0.0) -> str:
        return "an answer"


def answer_code(raw: Any) -> int:
    """Returns a hash that all spellings of an answer share: `Paris` and `paris `, `.50` and 0.5, `1,200` and 1200."""
    is_grouped = isinstance(raw, str) and _GROUPED.fullmatch(raw.strip())
    key = text.key(raw.replace(",", "") if is_grouped else raw)
    if _DECIMAL.fullmatch(key):
        key = text.key(float(key))
    return zlib.crc32(key.encode(errors="replace")) % ANSWER_CODES
