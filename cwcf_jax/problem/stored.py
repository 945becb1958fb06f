"""Small frozen dataclasses that a policy file holds by name: targets and constraints."""

import dataclasses
from typing import Any, ClassVar, Self

from cwcf_jax.errors import CwcfError


class Stored:
    """A family of them has its own `kinds`, and each member a `name`. Fields are numbers, text and tuples of those."""

    kinds: ClassVar[dict[str, Any]]
    name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            cls.kinds[cls.name] = cls

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)  # type: ignore[call-overload, no-any-return]

    @classmethod
    def from_json(cls, name: str, stored: dict[str, Any]) -> Self:
        """Takes the kind's own fields from `stored`."""
        if (kind := cls.kinds.get(name)) is None:
            raise CwcfError(
                f"the policy has a {cls.__name__.lower()} {name!r} that this release lacks; upgrade cwcf-jax"
            )
        return kind(**fields_of(kind, stored))  # type: ignore[no-any-return]


def fields_of(kind: Any, stored: dict[str, Any]) -> dict[str, Any]:
    """Returns the entries of JSON that are fields of a dataclass, with tuples for lists."""
    return {field.name: _frozen(stored[field.name]) for field in dataclasses.fields(kind) if field.name in stored}


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
