"""The built-in methods, and what they and a method of one's own are made of. docs/reference.md has each name."""

from typing import TYPE_CHECKING, Any

from cwcf_jax.data.dataset import Split
from cwcf_jax.data.folds import assign as assign_folds
from cwcf_jax.data.folds import by_weight, most_folds
from cwcf_jax.methods.compiled import PRECISIONS, CompiledMethod, Inputs, Learner, Report, Stage
from cwcf_jax.methods.method import Candidate, Context, Method, Task, round_up
from cwcf_jax.models.model import whole_round
from cwcf_jax.problem.numbers import Estimates, Numbers
from cwcf_jax.problem.problem import Problem
from cwcf_jax.problem.rules import Rules, order, receive
from cwcf_jax.problem.scaling import LEAST_SHARED
from cwcf_jax.problem.scores import Record
from cwcf_jax.problem.target import LOSSES, Estimate
from cwcf_jax.runtime.rollout import steps as play
from cwcf_jax.settings import AUTO, setting

# The built-in methods come last, since they import the names above from here.
# isort: split
from cwcf_jax.methods.baselines.adapt_gbrt import AdaptGBRT
from cwcf_jax.methods.baselines.budget_prune import BudgetPrune
from cwcf_jax.methods.baselines.cascade import Cascade
from cwcf_jax.methods.baselines.cegb import CEGB
from cwcf_jax.methods.baselines.lasso import Lasso
from cwcf_jax.methods.baselines.static import FullMLP, Random, Static
from cwcf_jax.methods.baselines.svm import FullSVM
from cwcf_jax.methods.expected_utility.method import ExpectedUtility
from cwcf_jax.methods.frontier.method import Frontier
from cwcf_jax.methods.joint.config import Joint
from cwcf_jax.methods.masked.methods import AACO, DIME, GDFS
from cwcf_jax.methods.protocol.method import Protocol
from cwcf_jax.methods.q_learning.method import DQN, Linear, Retrace

if TYPE_CHECKING:
    from cwcf_jax.core.environment import select
    from cwcf_jax.core.sharding import AXIS, Sharded, join_shards, mean_over_devices, shard_keys

__all__ = ["AUTO", "Candidate", "Context", "Method", "Problem", "Record", "Rules", "Split", "Task", "setting"]
__all__ += ["LEAST_SHARED", "assign_folds", "by_weight", "most_folds", "order", "play", "receive", "whole_round"]
__all__ += ["LOSSES", "Estimate", "Estimates", "Numbers"]
__all__ += ["PRECISIONS", "CompiledMethod", "Inputs", "Learner", "Report", "Stage", "round_up"]
__all__ += ["AXIS", "Sharded", "join_shards", "mean_over_devices", "select", "shard_keys"]
__all__ += ["AACO", "DIME", "DQN", "GDFS", "ExpectedUtility", "Frontier", "Joint", "Linear", "Protocol", "Retrace"]
__all__ += ["CEGB", "AdaptGBRT", "BudgetPrune", "Cascade", "FullMLP", "FullSVM", "Lasso", "Random", "Static"]


def __getattr__(name: str) -> Any:
    """Gives the names that need JAX only when they are asked for."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from cwcf_jax.core import environment, sharding

    return getattr(environment if name == "select" else sharding, name)
