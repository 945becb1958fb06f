"""Every value of --method."""

from cwcf_jax.methods import expected_utility
from cwcf_jax.methods.baselines import adapt_gbrt, budget_prune, cegb, lasso, svm
from cwcf_jax.methods.baselines import static as networks
from cwcf_jax.methods.frontier import learner
from cwcf_jax.methods.interface import Registration
from cwcf_jax.methods.joint import agent as joint
from cwcf_jax.methods.q_learning import agent
from cwcf_jax.methods.search import Search

METHODS: dict[str, Registration | Search] = {
    "frontier": learner.REGISTRATION,
    "retrace": agent.variant(),
    "dqn": agent.variant(double_q=False, dueling=False, retrace=False, pretrain=False),
    "linear": agent.variant(double_q=False, dueling=False, retrace=False, pretrain=False, depth=0),
    "joint": joint.REGISTRATION,
    "expected_utility": expected_utility.REGISTRATION,
    "lasso": lasso.LASSO,
    "static": networks.STATIC,
    "random": networks.RANDOM,
    "full_mlp": networks.FULL_MLP,
    "full_svm": svm.FULL_SVM,
    "budget_prune": budget_prune.BUDGET_PRUNE,
    "adapt_gbrt": adapt_gbrt.ADAPT_GBRT,
    "cegb": cegb.CEGB,
}


def methods_with(flag: str) -> list[str]:
    return [name for name, method in METHODS.items() if method.config_type.pick({flag: None})]
