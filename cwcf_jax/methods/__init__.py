"""The built-in methods, and what a method of one's own is made of."""

from typing import TYPE_CHECKING, Any

from cwcf_jax.methods.baselines.adapt_gbrt import AdaptGBRT
from cwcf_jax.methods.baselines.budget_prune import BudgetPrune
from cwcf_jax.methods.baselines.cascade import Cascade
from cwcf_jax.methods.baselines.cegb import CEGB
from cwcf_jax.methods.baselines.lasso import Lasso
from cwcf_jax.methods.baselines.static import FullMLP, Random, Static
from cwcf_jax.methods.baselines.svm import FullSVM
from cwcf_jax.methods.compiled import CompiledMethod, Inputs, Learner, Report, Stage
from cwcf_jax.methods.expected_utility.method import ExpectedUtility
from cwcf_jax.methods.frontier.method import Frontier
from cwcf_jax.methods.joint.config import Joint
from cwcf_jax.methods.masked.methods import AACO, DIME, GDFS
from cwcf_jax.methods.method import Candidate, Context, Method, Task
from cwcf_jax.methods.protocol.method import Protocol
from cwcf_jax.methods.q_learning.method import DQN, Linear, Retrace
from cwcf_jax.settings import AUTO, setting

if TYPE_CHECKING:
    from cwcf_jax.core.sharding import Sharded, mean_over_devices, shard_keys

__all__ = [
    "AACO",
    "AUTO",
    "CEGB",
    "DIME",
    "DQN",
    "GDFS",
    "AdaptGBRT",
    "BudgetPrune",
    "Candidate",
    "Cascade",
    "CompiledMethod",
    "Context",
    "ExpectedUtility",
    "Frontier",
    "FullMLP",
    "FullSVM",
    "Inputs",
    "Joint",
    "Lasso",
    "Learner",
    "Linear",
    "Method",
    "Protocol",
    "Random",
    "Report",
    "Retrace",
    "Sharded",
    "Stage",
    "Static",
    "Task",
    "mean_over_devices",
    "setting",
    "shard_keys",
]


def __getattr__(name: str) -> Any:
    """Gives the names that need JAX only when they are asked for."""
    if name not in ("Sharded", "mean_over_devices", "shard_keys"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from cwcf_jax.core import sharding

    return getattr(sharding, name)
