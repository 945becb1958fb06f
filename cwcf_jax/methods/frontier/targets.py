"""What the heads of `frontier` should have said, for steps [steps, lanes] that were played."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from cwcf_jax.methods.frontier.episodes import Purchases, Steps
from cwcf_jax.methods.frontier.recipe import Recipe
from cwcf_jax.methods.neural import returns
from cwcf_jax.models.frontier.planner import Assessment, Planner

GAIN_LABEL_SHARE = 0.7  # of the gain's target; the rest is the next belief


class Targets(NamedTuple):
    """Each field is [steps, lanes, purchases]: the one that was made, and then any probe."""

    test: jax.Array
    is_real: jax.Array  # the other fields mean something only here
    gain: jax.Array
    worth: jax.Array
    weight: jax.Array | None = None


def of(planner: Planner, recipe: Recipe, steps: Steps, labels: jax.Array) -> Targets:
    following = steps.assessment, steps.hindsight, steps.weight
    after, hindsight, weight = jax.tree.map(lambda array: jnp.roll(array, -1, axis=0), following)
    made = Purchases(steps.test, steps.charge, steps.buys, after, hindsight, weight)

    def one_step(bought: Purchases) -> tuple[jax.Array, jax.Array]:
        return jax.vmap(lambda *each: _gain_and_saving(planner, recipe, *each))(steps, bought, labels)

    gain, saving = one_step(made)
    found = [Targets(made.test, made.is_real, gain, _worth(recipe, steps, made, saving), made.weight)]
    if (probe := steps.probe) is not None:
        gain, saving = one_step(probe)
        worth = saving + recipe.discount * jnp.maximum(probe.after.surplus, 0)
        found.append(Targets(probe.test, probe.is_real, gain, worth, probe.weight))
    targets: Targets = jax.tree.map(lambda *parts: jnp.stack(parts, axis=-1), *found)
    return targets


def _gain_and_saving(
    planner: Planner, recipe: Recipe, step: Steps, bought: Purchases, labels: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Returns two falls from before a purchase to after it, both as they look once every result is in.

    The gain is the fall in cross-entropy (Gadgil et al., 2024), and a share of the best advantage that the test opened
    up. The saving is the fall in the cost of the answer. Under rounds, it counts what later rounds would save too.
    For an estimate, both are falls in its own loss.
    """
    before, after = step.hindsight, bought.hindsight
    if planner.estimate:
        beliefs = planner.belief(before.logits), planner.belief(after.logits)
        expected = planner.estimate.regret(*beliefs)
        realised = planner.estimate.losses(beliefs[0], labels) - planner.estimate.losses(beliefs[1], labels)
        gain, saving = (
            expected + share * (realised - expected) for share in (GAIN_LABEL_SHARE, recipe.worth_label_share)
        )
    else:
        gain, saving = _between_decisions(planner, recipe, before, after, step.tilt, labels)
    gain += recipe.lookahead * jnp.maximum(jnp.maximum(after.advantage, bought.after.advantage), 0)
    if planner.rules.problem.has_external:  # Handing over has become cheaper by the test's price, which is no saving.
        saving += jnp.where(before.ending == len(planner.rules.problem.classes), bought.charge, 0)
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


def _worth(recipe: Recipe, steps: Steps, made: Purchases, saving: jax.Array) -> jax.Array:
    """Returns how much of the objective a test saved, its own price aside, if the greedy policy goes on from there.

    Savings are summed by Retrace, which cuts a trace where the greedy policy would stop and at an exploratory step.
    """
    surplus = jnp.maximum(steps.assessment.surplus, 0)
    on_policy = made.is_real & (made.test == steps.assessment.test) & (surplus > 0)
    trace = returns.Trace(
        reward=saving - made.charge,
        discount=recipe.discount * made.is_real,
        expected_value=surplus,
        taken_value=surplus,
        target_prob=on_policy.astype(jnp.float32),
        behaviour_prob=jnp.ones_like(saving),
    )
    return made.charge + jax.vmap(lambda trace: returns.retrace(trace, recipe.trace_decay, jnp.float32(0))[0], 1, 1)(
        trace
    )


def _outcome(logits: jax.Array, labels: jax.Array, label_share: jax.Array | float) -> jax.Array:
    """Returns the class distribution that a step is scored on: a mixture of the label and the next belief.

    The next belief is a low-variance target but is biased when the classifier is miscalibrated. The label is unbiased.
    """
    belief = jax.nn.softmax(logits)
    return belief + label_share * (jax.nn.one_hot(labels, belief.shape[-1]) - belief)
