"""Classification with costly features.

The names below need NumPy only. With `CostlyClassifier`, which imports JAX and scikit-learn when it is first named,
they are the whole Python interface. Every submodule is internal.
"""

import importlib
from typing import Any

from cwcf_jax.errors import CwcfError
from cwcf_jax.runtime.policy import Policy
from cwcf_jax.runtime.session import Decision, Question, Session

__version__ = "0.1.0"
__all__ = ["CwcfError", "Decision", "Policy", "Question", "Session"]


def __getattr__(name: str) -> Any:
    if name == "CostlyClassifier":
        return importlib.import_module("cwcf_jax.estimator").CostlyClassifier
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
