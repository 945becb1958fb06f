"""Frozen configs whose fields carry their own help and limits. The command line makes its flags from them."""

import dataclasses
import enum
import functools
import math
import numbers
import os
import types
import typing
from collections.abc import Collection
from typing import Any, NamedTuple

from cwcf_jax.errors import CwcfError

LARGEST_COUNT = 2**31 - 1  # counters live in int32 on the device
_KINDS: dict[Any, tuple[Any, str]] = {
    bool: (bool, "True or False"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    str: (str, "text"),
}
FLAG_KINDS = (*_KINDS, tuple[int, ...], tuple[float, ...], tuple[str, ...])
# Former settings by the name of their config, each with the value that is now a constant. Stored runs name them.
_RETIRED: dict[str, dict[str, float]] = {
    "FrontierConfig": {"epsilon": 0.1, "gain_label_share": 0.7},
    "JointConfig": {"return_steps": 4, "epsilon_end": 0.1},
    "QConfig": {"discount": 1.0, "eta_start": 0.5, "eta_end": 0.0, "min_learning_rate": 1e-7, "max_gradient_norm": 1.0},
}

# Former settings, each with the value that it is now fixed at, or else its type. A run that had another may go on.
_GONE: dict[str, dict[str, Any]] = {
    "FrontierConfig": dict.fromkeys(("cliffs", "cover_stakes", "muon"), True)
    | {"ramp": 2.0, "category_scale": 1.0, "overrun": 0.5, "worth_floor": 0.005, "probes": bool}
    | dict.fromkeys(("additive_rate", "discount", "initial_scale", "price_weight", "smoothness", "table_decay"), float)
    | dict.fromkeys(("table_rate", "target_rate", "trace_decay", "warm_up", "worth_label_share"), float),
}


class _Auto(enum.Enum):
    AUTO = "AUTO"

    def __repr__(self) -> str:
        return self.name


AUTO: Any = _Auto.AUTO  # the default of a setting that a method derives from the task


class Setting(NamedTuple):
    """One field of a config."""

    name: str = ""
    kind: Any = None  # `int` for `int | None`
    default: Any = dataclasses.MISSING
    help: str = ""
    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None
    choices: Collection[str] = ()
    changes_result: bool = True
    is_retired: bool = False  # Then it is no field, and only its default is accepted.
    is_gone: bool = False  # It is retired, but a stored run may have any value.

    @property
    def flag(self) -> str:
        return self.name.removesuffix("_")  # `lambda_` is --lambda

    @property
    def is_flag(self) -> bool:
        """False for an object, such as a network, which only Python can give."""
        return self.kind in FLAG_KINDS

    def checked(self, value: Any) -> Any:
        """Returns the value in the setting's own type, or refuses it. One item will do for a tuple."""
        if value is AUTO or (value is None and self.default is None) or not self.is_flag:
            return value
        if self.kind in _KINDS:
            return self._item(self.kind, value)
        value = value.tolist() if hasattr(value, "tolist") else value
        items = value if isinstance(value, Collection) and not isinstance(value, str) else [value]
        kind = typing.get_args(self.kind)[0]
        return tuple(self._item(kind, str(item) if kind is str else item) for item in items)

    def _item(self, kind: Any, item: Any) -> Any:
        item = os.fspath(item) if isinstance(item, os.PathLike) else item
        item = item.item() if getattr(item, "ndim", 1) == 0 else item
        accepted, demand = _KINDS[kind]
        if isinstance(item, accepted) or (kind is bool and item in (0, 1)):
            item = kind(item)
            if (unmet := self._unmet_limit(item)) is None:
                return item
            demand = unmet
        raise CwcfError(f"--{self.flag} must be {demand}, not {item!r}")

    def _unmet_limit(self, item: Any) -> str | None:
        if self.is_retired and not self.is_gone and item != self.default:
            return f"{self.default} (it is no longer a setting)"
        if self.choices and item not in self.choices:
            return "one of " + ", ".join(self.choices)
        if isinstance(item, str):
            return None
        if isinstance(item, float) and not math.isfinite(item):
            return "a finite number"
        if self.at_least is not None and item < self.at_least:
            return f"at least {self.at_least}"
        if self.above is not None and item <= self.above:
            return f"above {self.above}"
        if self.at_most is not None and item > self.at_most:
            return f"at most {self.at_most}"
        return f"at most {LARGEST_COUNT}" if isinstance(item, int) and item > LARGEST_COUNT else None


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
    """Returns a dataclass field with help and limits. One that does not change the result may differ on resuming."""
    described = Setting("", None, default, help, at_least, above, at_most, choices, changes_result)
    return dataclasses.field(default=default, metadata={"setting": described})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """Base of every config."""

    def __post_init__(self) -> None:
        for field in self.live_settings().values():
            object.__setattr__(self, field.name, field.checked(getattr(self, field.name)))

    @classmethod
    @functools.cache
    def settings(cls) -> dict[str, Setting]:
        """Returns what a user or a stored run may name: the fields, and the retired settings."""
        former: dict[str, Setting] = {}
        for base in cls.__mro__:
            constants, gone = _RETIRED.get(base.__name__, {}), _GONE.get(base.__name__, {})
            former |= {name: Setting(name, type(value), value, is_retired=True) for name, value in constants.items()}
            for name, value in gone.items():
                kind, default = (value, dataclasses.MISSING) if isinstance(value, type) else (type(value), value)
                former[name] = Setting(name, kind, default, is_retired=True, is_gone=True)
        return former | cls.live_settings()

    @classmethod
    @functools.cache
    def live_settings(cls) -> dict[str, Setting]:
        """Returns the fields by flag name. One that a subclass gives a new default keeps its help and limits."""
        hints, found = typing.get_type_hints(cls), {}
        for field in dataclasses.fields(cls):
            versions = (getattr(base, "__dataclass_fields__", {}).get(field.name) for base in cls.__mro__)
            described = next(
                (one.metadata["setting"] for one in versions if one and "setting" in one.metadata), Setting()
            )
            kind = hints[field.name]
            is_union = typing.get_origin(kind) in (types.UnionType, typing.Union)
            if is_union and typing.get_args(kind)[1:] == (type(None),):
                kind = typing.get_args(kind)[0]
            described = described._replace(name=field.name, kind=kind, default=field.default)
            found[described.flag] = described
        return found

    def as_flags(self, *, changes_result: bool) -> dict[str, Any]:
        """Returns values by flag name: the ones that change the result, or the ones that do not."""
        return {
            flag: getattr(self, field.name)
            for flag, field in self.live_settings().items()
            if field.is_flag and field.changes_result == changes_result
        }

    @classmethod
    def field_defaults(cls) -> dict[str, Any]:
        """Returns the defaults that need no preset, by flag name."""
        defaults = ((flag, field.default) for flag, field in cls.settings().items())
        return {flag: value for flag, value in defaults if value is not dataclasses.MISSING and value is not AUTO}

    @classmethod
    def pick(cls, flags: dict[str, Any]) -> dict[str, Any]:
        """Returns the entries of `flags` that belong to this config, by field name, once they are checked."""
        checked = {flag: field.checked(flags[flag]) for flag, field in cls.settings().items() if flag in flags}
        return {field.name: checked[flag] for flag, field in cls.live_settings().items() if flag in flags}


def flag_text(value: Any) -> str:
    """Returns a value as a flag spells it."""
    if isinstance(value, tuple | list):
        items = map(flag_text, value)
        return ",".join('"' + item.replace('"', '""') + '"' if set(item) & set(',"') else item for item in items)
    if value is None:
        return "unset"
    return str(value).lower() if isinstance(value, bool) else str(value)


def from_json(flags: dict[str, Any]) -> dict[str, Any]:
    """Restores the tuples that JSON has made lists of."""
    return {name: tuple(value) if isinstance(value, list) else value for name, value in flags.items()}


def flagfile_text(flags: dict[str, Any]) -> str:
    return "".join(f"--{name}={flag_text(value)}\n" for name, value in flags.items() if value not in (None, ()))
