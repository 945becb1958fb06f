"""Classification with costly features. docs/reference.md describes the Python interface.

The names in `__all__` need NumPy only. Those in `_LAZY` import JAX when they are first named. Every other
submodule is internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

from cwcf_jax.errors import CwcfError, Unavailable
from cwcf_jax.models.model import Choice, GreedyModel, Model
from cwcf_jax.problem.rules import Case
from cwcf_jax.problem.schema import Strange
from cwcf_jax.runtime.outcomes import Decision, Question
from cwcf_jax.runtime.policy import Policy
from cwcf_jax.runtime.predictions import Predictions
from cwcf_jax.runtime.promises import Promise
from cwcf_jax.runtime.session import Session

if TYPE_CHECKING:
    from cwcf_jax import methods as methods
    from cwcf_jax import testing as testing
    from cwcf_jax.core.environment import Environment as Environment
    from cwcf_jax.core.environment import Rows as Rows
    from cwcf_jax.core.environment import State as State
    from cwcf_jax.estimator import CostlyClassifier as CostlyClassifier
    from cwcf_jax.estimator import CostlyRegressor as CostlyRegressor
    from cwcf_jax.training.api import load_environment as load_environment
    from cwcf_jax.training.api import train as train
    from cwcf_jax.training.callbacks.base import Callback as Callback
    from cwcf_jax.training.run import Run as Run

__version__ = "0.1.0"
__all__ = [
    "Case",
    "Choice",
    "CwcfError",
    "Decision",
    "GreedyModel",
    "Model",
    "Policy",
    "Predictions",
    "Promise",
    "Question",
    "Session",
    "Strange",
    "Unavailable",
]
_LAZY = {
    "methods": "methods",
    "testing": "testing",
    "Environment": "core.environment",
    "Rows": "core.environment",
    "State": "core.environment",
    "CostlyClassifier": "estimator",
    "CostlyRegressor": "estimator",
    "load_environment": "training.api",
    "train": "training.api",
    "Callback": "training.callbacks.base",
    "Run": "training.run",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = importlib.import_module(f"{__name__}.{_LAZY[name]}")
    return module if name == _LAZY[name] else getattr(module, name)


def __dir__() -> list[str]:
    return [*__all__, *_LAZY, "__version__"]
