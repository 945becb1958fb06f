"""The built-in methods, and what a method of one's own is made of."""

from cwcf_jax.core.sharding import Sharded, mean_over_devices, shard_keys
from cwcf_jax.methods.baselines.adapt_gbrt import AdaptGBRT
from cwcf_jax.methods.baselines.budget_prune import BudgetPrune
from cwcf_jax.methods.baselines.cegb import CEGB
from cwcf_jax.methods.baselines.lasso import Lasso
from cwcf_jax.methods.baselines.static import FullMLP, Random, Static
from cwcf_jax.methods.baselines.svm import FullSVM
from cwcf_jax.methods.compiled import CompiledMethod, Inputs, Learner, Report, Stage
from cwcf_jax.methods.expected_utility import ExpectedUtility
from cwcf_jax.methods.frontier.learner import Frontier
from cwcf_jax.methods.joint.agent import Joint
from cwcf_jax.methods.method import Candidate, Context, Method, Task
from cwcf_jax.methods.q_learning.agent import DQN, Linear, Retrace
from cwcf_jax.settings import AUTO, setting

__all__ = [
    "AUTO",
    "CEGB",
    "DQN",
    "AdaptGBRT",
    "BudgetPrune",
    "Candidate",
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
