"""The classes that released pickles name in this module. Nothing imports it."""

from typing import Any

from cwcf_jax.problem.categories import Categories
from cwcf_jax.problem.schema import Schema, Strange

__all__ = ["Categories", "Encoding", "Strange"]


class Encoding:
    """Becomes a `Schema` as soon as its attributes arrive."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        columns = state["categories"] | state.get("quantities", {})
        vars(self).update(vars(Schema(columns, state["missing_values"], state["label"], state.get("stakes"))))
        self.__class__ = Schema  # type: ignore[assignment]
