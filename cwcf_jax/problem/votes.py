"""The stored readings of a column that holds another model's answer."""

import dataclasses
import functools
import zlib
from typing import Any

from cwcf_jax.problem import text
from cwcf_jax.problem.column import Column
from cwcf_jax.problem.target import Label
from cwcf_jax.problem.vocabulary import Vocabulary

ABSTAINS = -1.0
ANSWER_CODES = 2**24  # as many whole numbers as a float32 holds


@dataclasses.dataclass(frozen=True)
class Votes(Column):
    """Its values are the label's classes. A vote's code is its class's position, and any other value abstains."""

    name = "votes"
    is_exact = True

    classes: tuple[Label, ...]

    @property
    def levels(self) -> dict[str, float]:
        return {str(label): float(position) for position, label in enumerate(self.classes)}

    def encode(self, name: str, raw: Any, marks: tuple[str, ...]) -> float:
        return ABSTAINS if (position := self._vocabulary.find(raw)) is None else float(position)

    def are_strange(self, values: Any) -> Any:
        return values == ABSTAINS

    def doubt(self, raw: Any, value: float) -> tuple[str | None, str]:
        return text.Names(self.levels).nearest(text.spelling(raw)), "which is no class, and counts as an abstention"

    def shown(self, value: float, slack: float = 0.0) -> str:
        return "an abstention" if round(value) < 0 else str(self.classes[round(value)])

    @functools.cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.classes)


@dataclasses.dataclass(frozen=True)
class Answers(Column):
    """Its values are open answers. Each becomes a hash, which tells only whether two agree, so none is stored."""

    name = "answers"
    is_exact = True

    def encode(self, name: str, raw: Any, marks: tuple[str, ...]) -> float:
        return float(zlib.crc32(text.key(raw).encode()) % ANSWER_CODES)

    def are_strange(self, values: Any) -> Any:
        return values < 0

    def doubt(self, raw: Any, value: float) -> tuple[None, str]:
        return None, "which is no answer"

    def shown(self, value: float, slack: float = 0.0) -> str:
        return "an answer"
