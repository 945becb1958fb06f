"""The values of --method: a built-in name, or `module:Name`."""

import importlib
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from cwcf_jax import methods
from cwcf_jax.errors import CwcfError, one_line
from cwcf_jax.methods.method import Method

METHODS: dict[str, type[Method]] = {
    "frontier": methods.Frontier,
    "cascade": methods.Cascade,
    "protocol": methods.Protocol,
    "retrace": methods.Retrace,
    "dqn": methods.DQN,
    "linear": methods.Linear,
    "joint": methods.Joint,
    "expected_utility": methods.ExpectedUtility,
    "gdfs": methods.GDFS,
    "dime": methods.DIME,
    "aaco": methods.AACO,
    "lasso": methods.Lasso,
    "static": methods.Static,
    "random": methods.Random,
    "full_mlp": methods.FullMLP,
    "full_svm": methods.FullSVM,
    "budget_prune": methods.BudgetPrune,
    "adapt_gbrt": methods.AdaptGBRT,
    "cegb": methods.CEGB,
}


def resolve(method: Any) -> Method:
    """Returns the method that a name, a class or an object stands for."""
    found = (METHODS.get(method) or _imported(method)) if isinstance(method, str) else method
    if isinstance(found, type) and issubclass(found, Method):
        try:
            return found()
        except TypeError as error:
            raise CwcfError(f"{found.__name__} cannot be built with its defaults: {one_line(error)}") from error
    if not isinstance(found, Method):
        raise CwcfError(f"--method={method} is not a subclass or an instance of cwcf_jax.methods.Method")
    return found


def name_of(method: Method) -> str:
    built_in = {kind: name for name, kind in METHODS.items()}
    return built_in.get(type(method), f"{type(method).__module__}:{type(method).__qualname__}")


def methods_with(flag: str) -> list[str]:
    return [name for name, method in METHODS.items() if flag in method.live_settings()]


def kinds(names: Iterable[Any]) -> list[type[Method]]:
    """Returns the classes of all built-in methods, and last those of the named ones, whose flags so take precedence."""
    return [*METHODS.values(), *(type(resolve(name)) for name in names)]


def _imported(name: str) -> Any:
    if not re.fullmatch(r"\w+(\.\w+)*:\w+", name) or ".py:" in name:
        raise CwcfError(
            f"--method must be one of {', '.join(METHODS)}, or module:Name as in my_methods:Mine, not {name!r}"
        )
    module, attribute = name.split(":")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # Last, so that a file such as `random.py` hides no module of Python's.
    try:
        return getattr(importlib.import_module(module), attribute)
    except Exception as error:
        raise CwcfError(f"--method={name} could not be imported: {type(error).__name__}: {one_line(error)}") from error
