"""The classes that released pickles name in this module. Nothing imports it."""

import dataclasses
from typing import Any

from cwcf_jax.problem.schema import Categories, Schema, Strange

__all__ = ["Categories", "Encoding", "Strange"]


class Encoding:
    """Becomes a `Schema` as soon as its attributes arrive."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A copy leaves behind what the earlier release had cached.
        categories = {name: dataclasses.replace(column) for name, column in state["categories"].items()}
        quantities = state.get("quantities", {})
        schema = Schema(categories, state["missing_values"], state["label"], quantities, state.get("stakes"))
        vars(self).update(vars(schema))
        self.__class__ = Schema  # type: ignore[assignment]
