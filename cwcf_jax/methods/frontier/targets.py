"""What the heads of `frontier` should have said, for steps [steps, lanes] that were played."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from cwcf_jax.methods.frontier.episodes import Steps
from cwcf_jax.methods.frontier.gates import Gates
from cwcf_jax.methods.frontier.recipe import Recipe
from cwcf_jax.methods.neural import returns
from cwcf_jax.models.frontier.planner import Assessment, Planner

GAIN_LABEL_SHARE = 0.7  # of the gain's target; the rest is the next belief
GATE_LOOKAHEAD = 1.0  # A gate's gain includes this share of the best advantage that it opens up.


class Targets(NamedTuple):
    """Each field is [steps, lanes]."""

    test: jax.Array
    is_real: jax.Array  # whether it was bought. The other fields mean something only then.
    gain: jax.Array
    worth: jax.Array
    weight: jax.Array | None = None  # of the row in the next state


def of(planner: Planner, recipe: Recipe, gates: Gates, steps: Steps, labels: jax.Array) -> Targets:
    following = jax.tree.map(lambda array: jnp.roll(array, -1, axis=0), steps)
    gain, saving = jax.vmap(lambda *each: _gain_and_saving(planner, recipe, *each))(steps, following, labels)
    opened = jnp.maximum(jnp.maximum(following.hindsight.advantage, following.assessment.advantage), 0)
    gain += jnp.where(gates.includes(steps.test), GATE_LOOKAHEAD, recipe.lookahead) * opened
    return Targets(steps.test, steps.buys, gain, _worth(recipe, steps, saving), following.weight)


def _gain_and_saving(
    planner: Planner, recipe: Recipe, step: Steps, following: Steps, labels: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Returns two falls from before a purchase to after it, both as they look once every result is in.

    The gain is the fall in cross-entropy (Gadgil et al., 2024). The saving is the fall in the cost of the answer.
    Under rounds, it counts what later rounds would save too. For an estimate, both are falls in its own loss.
    """
    before, after = step.hindsight, following.hindsight
    if planner.estimate:
        beliefs = planner.belief(before.logits), planner.belief(after.logits)
        expected = planner.estimate.regret(*beliefs)
        realised = planner.estimate.losses(beliefs[0], labels) - planner.estimate.losses(beliefs[1], labels)
        gain, saving = (
            expected + share * (realised - expected) for share in (GAIN_LABEL_SHARE, recipe.worth_label_share)
        )
    else:
        gain, saving = _between_decisions(planner, recipe, before, after, step.tilt, labels)
    if planner.rules.problem.has_external:  # Handing over has become cheaper by the test's price, which is no saving.
        saving += jnp.where(before.ending == len(planner.rules.problem.classes), step.charge, 0)
    if planner.rules.problem.rounds:
        saving += jnp.maximum(after.surplus, 0) - jnp.where(step.pending, jnp.maximum(before.surplus, 0), 0)
    return gain, saving


def _between_decisions(
    planner: Planner,
    recipe: Recipe,
    before: Assessment,
    after: Assessment,
    tilt: jax.Array | None,
    labels: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """Returns the falls in cross-entropy and in error cost, where the answer is a class."""
    rise = planner.log_belief(after.logits, tilt) - planner.log_belief(before.logits, tilt)
    gain = (_outcome(after.logits, labels, GAIN_LABEL_SHARE) * planner.class_weights(tilt) * rise).sum(axis=1)
    costs = planner.decision_costs(_outcome(after.logits, labels, recipe.worth_label_share), tilt)
    costs = jnp.concatenate([costs, after.ending_costs[:, costs.shape[1] :]], axis=1)
    endings = jnp.arange(costs.shape[1])[None]
    saving = (costs * (endings == before.ending[:, None]) - costs * (endings == after.ending[:, None])).sum(axis=1)
    return gain, saving


def _worth(recipe: Recipe, steps: Steps, saving: jax.Array) -> jax.Array:
    """Returns how much of the objective a test saved, its own price aside, if the greedy policy goes on from there.

    Savings are summed by Retrace, which cuts a trace where the greedy policy would stop and at an exploratory step.
    """
    surplus = jnp.maximum(steps.assessment.surplus, 0)
    on_policy = steps.buys & (steps.test == steps.assessment.test) & (surplus > 0)
    trace = returns.Trace(
        reward=saving - steps.charge,
        discount=recipe.discount * steps.buys,
        expected_value=surplus,
        taken_value=surplus,
        target_prob=on_policy.astype(jnp.float32),
        behaviour_prob=jnp.ones_like(saving),
    )
    return steps.charge + jax.vmap(lambda trace: returns.retrace(trace, recipe.trace_decay, jnp.float32(0))[0], 1, 1)(
        trace
    )


def _outcome(logits: jax.Array, labels: jax.Array, label_share: jax.Array | float) -> jax.Array:
    """Returns the class distribution that a step is scored on: a mixture of the label and the next belief.

    The next belief is a low-variance target but is biased when the classifier is miscalibrated. The label is unbiased.
    """
    belief = jax.nn.softmax(logits)
    return belief + label_share * (jax.nn.one_hot(labels, belief.shape[-1]) - belief)
