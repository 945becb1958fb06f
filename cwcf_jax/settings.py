"""Frozen configs whose fields carry their own help and limits. The command line makes its flags from them."""

import dataclasses
import math
from collections.abc import Collection
from typing import Any

from cwcf_jax.errors import CwcfError

LARGEST_COUNT = 2**31 - 1  # counters live in int32 on the device


def setting(
    help: str,
    default: Any = dataclasses.MISSING,
    *,
    at_least: float | None = None,
    above: float | None = None,
    at_most: float | None = None,
    choices: Collection[str] = (),
    changes_result: bool = True,
) -> Any:
    """A config field. One that does not change the result may differ when a run resumes."""
    metadata = {
        "help": help,
        "at_least": at_least,
        "above": above,
        "at_most": at_most,
        "choices": choices,
        "changes_result": changes_result,
    }
    return dataclasses.field(default=default, metadata=metadata)


def flag_name(field: dataclasses.Field[Any]) -> str:
    return field.name.removesuffix("_")  # `lambda_` is --lambda


def flag_text(value: Any) -> str:
    """A value as a flag spells it."""
    if isinstance(value, tuple | list):
        items = map(flag_text, value)
        return ",".join('"' + item.replace('"', '""') + '"' if set(item) & set(',"') else item for item in items)
    if value is None:
        return "unset"
    return str(value).lower() if isinstance(value, bool) else str(value)


def check(field: dataclasses.Field[Any], value: Any) -> None:
    """Refuses a value outside the field's limits. A tuple is checked item by item."""
    limits = field.metadata
    for item in value if isinstance(value, tuple) else [value]:
        if item is None and field.default is None:
            continue
        if limits["choices"] and item not in limits["choices"]:
            demand = "one of " + ", ".join(limits["choices"])
        elif not isinstance(item, int | float):
            continue
        elif isinstance(item, float) and not math.isfinite(item):
            demand = "a finite number"
        elif limits["at_least"] is not None and item < limits["at_least"]:
            demand = f"at least {limits['at_least']}"
        elif limits["above"] is not None and item <= limits["above"]:
            demand = f"above {limits['above']}"
        elif limits["at_most"] is not None and item > limits["at_most"]:
            demand = f"at most {limits['at_most']}"
        elif isinstance(item, int) and item > LARGEST_COUNT:
            demand = f"at most {LARGEST_COUNT}"
        else:
            continue
        raise CwcfError(f"--{flag_name(field)} must be {demand}, not {item!r}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """Base of every config."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            check(field, getattr(self, field.name))

    def as_flags(self, *, changes_result: bool) -> dict[str, Any]:
        """Values by flag name: the ones that change the result, or the ones that do not."""
        return {
            flag_name(field): getattr(self, field.name)
            for field in dataclasses.fields(self)
            if field.metadata["changes_result"] == changes_result
        }

    @classmethod
    def field_defaults(cls) -> dict[str, Any]:
        """By flag name, for the fields that need no preset."""
        return {flag_name(f): f.default for f in dataclasses.fields(cls) if f.default is not dataclasses.MISSING}

    @classmethod
    def pick(cls, flags: dict[str, Any]) -> dict[str, Any]:
        """The entries of `flags` that belong to this config, by field name."""
        return {f.name: flags[flag_name(f)] for f in dataclasses.fields(cls) if flag_name(f) in flags}


def from_json(flags: dict[str, Any]) -> dict[str, Any]:
    """JSON has made lists of the tuples."""
    return {name: tuple(value) if isinstance(value, list) else value for name, value in flags.items()}


def flagfile_text(flags: dict[str, Any]) -> str:
    return "".join(f"--{name}={flag_text(value)}\n" for name, value in flags.items() if value is not None)
