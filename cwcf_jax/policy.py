"""Opens policies and estimators that were pickled while their classes lived in `cwcf_jax.policy.*`.

Unpickling imports this module, which answers for those modules. Nothing else uses it.
"""

import sys
import types
from typing import Any

from cwcf_jax import models
from cwcf_jax.models import joint, trees, utility
from cwcf_jax.models.frontier import network, planner
from cwcf_jax.problem.rules import Rules
from cwcf_jax.runtime import outcomes, policy, session
from cwcf_jax.runtime.saved import SavedPolicy


class _Fields:
    """Receives the attributes of a pickled model or planner."""


def _model(old: Any, rules: Rules) -> Any:
    if hasattr(old, "planner"):
        return models.FrontierModel(planner.Planner(rules, old.planner.design), old.network, old.temperature)
    if hasattr(old, "horizon"):
        return models.JointModel(old.network, old.horizon)
    if hasattr(old, "design"):
        return models.UtilityModel(old.network, old.design)
    if hasattr(old, "order"):
        return models.PlanModel(old.order, old.layers, old.centres, old.gamma)
    return models.TreeModel(old.ensembles, old.gives_logits) if hasattr(old, "ensembles") else models.QModel(old.layers)


class _Saved:
    """Becomes a `SavedPolicy` as soon as its attributes arrive."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        rules, schema = Rules(state["problem"]), state["encoding"]
        served = {getattr(getattr(model, "planner", None), "design", model): model for model in state["models"]}
        rebuilt = {vars(key).get("lambdas") or (key.lambda_,): _model(model, rules) for key, model in served.items()}
        vars(self).update(vars(SavedPolicy(rules.problem, state["scaling"], rebuilt, schema, state["chosen_lambda"])))
        self.__class__ = SavedPolicy  # type: ignore[assignment]


_MODULES: dict[str, dict[str, Any]] = {
    "policy": {"Policy": policy.Policy},
    "saved": {"SavedPolicy": _Saved},
    "session": {"Decision": outcomes.Decision, "Question": outcomes.Question, "Session": session.Session},
    "frontier_model": {"FrontierModel": _Fields},
    "frontier_network": {"Network": network.FrontierNetwork, "Sums": network.Sums},
    "frontier_planner": {"Planner": _Fields, "Design": planner.Design},
    "joint_model": {"JointModel": _Fields, "Network": joint.JointNetwork, "Encoder": joint.Encoder},
    "plan_model": {"PlanModel": _Fields},
    "q_model": {"QModel": _Fields},
    "tree_model": {"TreeModel": _Fields, "Trees": trees.Trees},
    "utility_model": {"UtilityModel": _Fields, "Network": utility.UtilityNetwork, "Design": utility.Design},
}
for _name, _classes in _MODULES.items():
    sys.modules[f"{__name__}.{_name}"] = _module = types.ModuleType(f"{__name__}.{_name}")
    vars(_module).update(_classes)
