"""Models as JSON and arrays of numbers. A stored name is only looked up among classes that are already defined."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from cwcf_jax.errors import CwcfError
from cwcf_jax.problem.rules import Rules

Stored = tuple[dict[str, Any], dict[str, np.ndarray]]
_KINDS: dict[str, Any] = {}


class UnknownKind(CwcfError):
    def __init__(self, kind: str) -> None:
        super().__init__(
            f"the policy holds a model from outside the package, {kind[:80]!r}, and a file never imports code; "
            "give the method that trained it, as Policy.load(path, method=...) or --method=module:Name"
        )


class Storable:
    """Registers each subclass under its `kind`, which is `module:Name` unless it sets one."""

    kind: ClassVar[str]

    def __init_subclass__(cls) -> None:
        cls.kind = vars(cls).get("kind", f"{cls.__module__}:{cls.__qualname__}")
        _KINDS[cls.kind] = cls


def store(model: Any) -> Stored:
    entry, arrays = model.to_stored()
    arrays = {name: np.asarray(array) for name, array in arrays.items()}
    for name, array in arrays.items():
        if array.dtype.hasobject:
            raise CwcfError(f"{type(model).__name__} cannot be saved: its array {name!r} holds objects, not numbers")
    return entry | {"kind": model.kind}, arrays


def restore(entry: dict[str, Any], arrays: dict[str, np.ndarray], rules: Rules) -> Any:
    """Rebuilds a model. Its class may have moved, as from a script to a module, if no other has its name."""
    kind = entry["kind"]
    namesakes = [known for known in _KINDS if ":" in kind and known.endswith(kind[kind.index(":") :])]
    if kind not in _KINDS and len(namesakes) != 1:
        raise UnknownKind(kind)
    return _KINDS[kind if kind in _KINDS else namesakes[0]].from_stored(entry, arrays, rules)


def under(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Returns the arrays whose names begin with `prefix`, without it."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def store_fields(model: Any, *names: str) -> Stored:
    """Stores the named attributes, or all fields of a dataclass."""
    arrays: dict[str, np.ndarray] = {}
    advice = "give it `to_stored` and `from_stored`"

    def encode(value: Any, path: str) -> Any:
        if isinstance(value, Storable):
            entry, own = store(value)
            arrays.update({f"{path}/{name}": array for name, array in own.items()})
            return {"model": entry}
        if hasattr(value, "__array_namespace__"):
            arrays[path] = np.asarray(value)
            return {"array": None}
        if type(value) in (list, tuple):
            return {type(value).__name__: [encode(item, f"{path}/{place}") for place, item in enumerate(value)]}
        if isinstance(value, Mapping) and all(isinstance(name, str) for name in value):
            return {"dict": [[name, encode(value[name], f"{path}/{place}")] for place, name in enumerate(value)]}
        if value is None or isinstance(value, int | float | str):
            return {"plain": value}
        raise CwcfError(f"{type(model).__name__} cannot be saved: {path!r} is a {type(value).__name__}; {advice}")

    if not (names or dataclasses.is_dataclass(model)):
        raise CwcfError(f"{type(model).__name__} cannot be saved: make it a dataclass, or {advice}")
    names = names or tuple(field.name for field in dataclasses.fields(model) if field.init)
    return {"fields": {name: encode(getattr(model, name), name) for name in names}}, arrays


def restore_fields(entry: dict[str, Any], arrays: dict[str, np.ndarray], rules: Rules) -> dict[str, Any]:
    def decode(node: dict[str, Any], path: str) -> Any:
        ((form, content),) = node.items()
        if form == "model":
            return restore(content, under(f"{path}/", arrays), rules)
        if form == "dict":
            return {name: decode(item, f"{path}/{place}") for place, (name, item) in enumerate(content)}
        if form in ("list", "tuple"):
            items = [decode(item, f"{path}/{place}") for place, item in enumerate(content)]
            return items if form == "list" else tuple(items)
        return arrays[path] if form == "array" else content

    return {name: decode(node, name) for name, node in entry["fields"].items()}
