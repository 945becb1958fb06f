"""What the heads of `frontier` should have said, for steps [steps, environments] that were played.

A target is meaningful only where `learnable` holds.
"""

import jax
import jax.numpy as jnp

from cwcf_jax.core import returns
from cwcf_jax.methods.frontier.config import FrontierConfig
from cwcf_jax.methods.frontier.episodes import Steps
from cwcf_jax.models.frontier.planner import Planner


def learnable(steps: Steps) -> jax.Array:
    """The purchases whose outcome was seen."""
    return steps.buys.at[-1].set(False)


def gain(config: FrontierConfig, planner: Planner, steps: Steps, labels: jax.Array) -> jax.Array:
    """The fall in cross-entropy (Gadgil et al., 2024), and a share of the best advantage that the test opened up."""
    log_belief = jax.vmap(planner.log_belief)(steps.assessment.logits)
    outcome = _outcome(steps, labels, config.gain_label_share)
    fall = (outcome * planner.class_weights[None, None] * (_next(log_belief) - log_belief)).sum(axis=-1)
    return fall + config.lookahead * jnp.maximum(_next(steps.assessment.advantage), 0)


def worth(config: FrontierConfig, planner: Planner, steps: Steps, labels: jax.Array) -> jax.Array:
    """How much of the objective the test saved, its own price aside, if the greedy policy goes on from there.

    A step's saving is the cost of the answer before it less that of the answer after it. Savings
    are summed by Retrace, which cuts a trace where the greedy policy would stop and at an exploratory step.
    """
    now = steps.assessment
    class_costs = _outcome(steps, labels, config.worth_label_share) @ planner.errors
    costs = _next(now.ending_costs).at[..., : len(planner.errors)].set(class_costs)
    before, after = (jnp.take_along_axis(costs, end[..., None], -1)[..., 0] for end in (now.ending, _next(now.ending)))
    # Handing over has become cheaper by the test's price, which is no saving.
    fall = before - after + jnp.where(now.ending == len(planner.errors), steps.charge, 0)

    surplus = jnp.maximum(now.surplus, 0)
    on_policy = learnable(steps) & (steps.test == now.test) & (surplus > 0)
    trace = returns.Trace(
        reward=fall - steps.charge,
        discount=learnable(steps).astype(jnp.float32),
        expected_value=surplus,
        taken_value=surplus,
        target_prob=on_policy.astype(jnp.float32),
        behaviour_prob=jnp.ones_like(fall),
    )
    net_worth = jax.vmap(lambda trace: returns.retrace(trace, config.trace_decay, jnp.float32(0))[0], 1, 1)(trace)
    return net_worth + steps.charge


def _outcome(steps: Steps, labels: jax.Array, label_share: float) -> jax.Array:
    """Returns the class distribution that a step is scored on: a mixture of the label and the next belief.

    The next belief is a low-variance target but is biased when the classifier is miscalibrated. The label is unbiased.
    """
    belief = jax.nn.softmax(_next(steps.assessment.logits))
    return belief + label_share * (jax.nn.one_hot(labels, belief.shape[-1]) - belief)


def _next(array: jax.Array) -> jax.Array:
    return jnp.roll(array, -1, axis=0)
