"""The method `frontier`: its members are trained, trees may join their belief, and each tilt gets a model."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from cwcf_jax import Model
from cwcf_jax.methods import Candidate, Context, Learner, Record, Rules, Task
from cwcf_jax.methods.frontier import blending, calibration
from cwcf_jax.methods.frontier.config import FrontierConfig
from cwcf_jax.models.frontier.model import FrontierModel


class Frontier(FrontierConfig):
    """The default method: one training for the whole cost-accuracy curve.

    Attributes:
      network: a Flax module from the summed embeddings [cases, width] to features [cases, any size], which the
        belief and the heads read. It takes the place of `depth`.
      optimizer: an optax transformation, in place of `learning_rate` and `weight_decay`. The run's own warm-up and
        decay scale its updates.
    """

    def learner(self, task: Task) -> Learner:
        from cwcf_jax.methods.frontier.learner import FrontierLearner

        return FrontierLearner(self, task)

    def restore(self, entry: dict[str, Any], arrays: dict[str, np.ndarray], rules: Rules) -> Model:
        if self.network is not None:
            from cwcf_jax.methods.frontier.hidden import FlaxFrontierModel

            if entry["kind"] == FlaxFrontierModel.kind:
                return FlaxFrontierModel.with_network(self.network, entry, arrays, rules)
        return super().restore(entry, arrays, rules)

    def calibrated(self, model: Model, validation: Record) -> Model:
        if validation.logits is None or not (isinstance(model, FrontierModel) and model.planner.rules.problem.classes):
            return model
        weights = validation.weights
        if weights is not None and model.planner.rules.problem.missing == "not_ordered":
            weights = calibration.post_stratified(weights, validation.labels, model.planner.design.prior)
        temperature = calibration.temperature(validation.logits[None], validation.labels, weights)
        return dataclasses.replace(model, temperature=temperature)

    def fit(self, task: Task, context: Context) -> Iterator[Candidate]:
        (candidate,) = context.train(self)
        assert isinstance(candidate.model, FrontierModel)
        takes_trees = not (task.problem.has_external or candidate.model.planner.is_anonymous)
        if self.boosting and candidate.held_out and takes_trees and context.has_time_to_spare():
            with context.phase("fitting trees"):
                candidate = blending.with_trees(candidate, task, context, self.repricing)
        if not task.tilts:
            yield candidate
        for tilt in task.tilts:
            model, *held_out = (
                dataclasses.replace(one, tilt=tilt)  # type: ignore[type-var]
                for one in (candidate.model, *candidate.held_out)
            )
            yield candidate._replace(model=model, held_out=held_out, tilt=tilt)
