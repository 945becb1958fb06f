"""A trained `frontier` policy as plain arrays."""

import dataclasses
from typing import Any, Self

import numpy as np

from cwcf_jax.models import layers as dense
from cwcf_jax.models.frontier import network as net
from cwcf_jax.models.frontier.network import FrontierNetwork, Sums
from cwcf_jax.models.frontier.planner import Design, Planner
from cwcf_jax.models.model import Choice, Model
from cwcf_jax.models.serialisation import Stored
from cwcf_jax.problem.rules import Array, Case, Rules

_SINGLE_ARRAYS = [name for name in FrontierNetwork._fields if name not in ("tables", "hidden_kernels", "hidden_biases")]


@dataclasses.dataclass(frozen=True, eq=False)
class FrontierModel(Model):
    kind = "frontier"
    traceable = True

    planner: Planner
    network: FrontierNetwork
    temperature: Array  # divides the logits of the reported probabilities; decisions do not use it

    def start(self, case: Case) -> tuple[Array, ...]:
        """Returns the running sums, and which tests are in them."""
        counted = case.seen.__array_namespace__().broadcast_to(case.rules.free, case.seen.shape)
        return *self.planner.opening(self.network.tables, case.values), counted

    def decide(self, case: Case, lambda_: Array) -> Choice:
        xp, planner, network = case.seen.__array_namespace__(), self.planner, self.network
        deep, additive, counted = case.cache or self.start(case)
        columns, present = self._new_columns(case.seen & ~counted)
        places = net.positions(planner.design.knots, columns, xp.take_along_axis(case.values, columns, axis=1))
        added = net.embed(network.tables, planner.bins, columns, places, present)
        sums = Sums(deep + added.deep, additive + added.additive)
        level = xp.full(len(deep), lambda_, dtype=xp.float32) * planner.level_per_lambda
        assessment, outputs, advantages = planner.survey(network, sums, level, planner.offer(case))
        gains = planner.error_unit * assessment.risk[:, None] * dense.sigmoid(net.every_worth_logit(network, outputs))
        probabilities = dense.probabilities(assessment.logits, self.temperature)
        return Choice(assessment.action, probabilities, assessment.logits, advantages, gains, (*sums, case.seen))

    def _new_columns(self, tests: Array) -> tuple[Array, Array]:
        """Returns the columns [cases, n] of the tests in a mask, and which of them are not padding."""
        if isinstance(tests, np.ndarray):
            new = self.planner.rules.columns_of(tests)
            columns = np.argsort(~new, axis=1, kind="stable")[:, : new.sum(axis=1).max()]
            return columns, np.take_along_axis(new, columns, axis=1)
        # A compiled program needs fixed shapes. It buys one test in a step, and always passes the cache on.
        columns, present = self.planner.columns_of((tests * np.arange(tests.shape[1])[None]).max(axis=1))
        return columns, present & tests.any(axis=1, keepdims=True)

    def to_stored(self) -> Stored:
        design, network = self.planner.design, self.network
        entry = {
            "trained_lambdas": design.lambdas,
            "horizon": design.horizon,
            "price_weight": design.price_weight,
            "worth_share": design.worth_share,
            "temperature": float(self.temperature),
            "layers": len(network.hidden_kernels),
        }
        arrays = {"knots": design.knots, "prior": design.prior} | network.tables._asdict()
        arrays |= {name: getattr(network, name) for name in _SINGLE_ARRAYS}
        return entry, arrays | dense.to_arrays(tuple(zip(network.hidden_kernels, network.hidden_biases, strict=True)))

    @classmethod
    def from_stored(cls, entry: dict[str, Any], arrays: dict[str, np.ndarray], rules: Rules) -> Self:
        ranking = entry["horizon"], entry["price_weight"], entry["worth_share"]
        design = Design(tuple(entry["trained_lambdas"]), arrays["knots"], arrays["prior"], *ranking)
        network = FrontierNetwork(
            tables=Sums(*(arrays[name] for name in Sums._fields)),
            hidden_kernels=tuple(arrays[f"kernel{depth}"] for depth in range(entry["layers"])),
            hidden_biases=tuple(arrays[f"bias{depth}"] for depth in range(entry["layers"])),
            **{name: arrays[name] for name in _SINGLE_ARRAYS},
        )
        columns, knots = design.knots.shape
        shape = (knots + rules.problem.has_gaps, len(rules.problem.columns))
        if columns != shape[1] or any(table.shape[:2] != shape for table in network.tables):
            raise ValueError("its embeddings do not fit its columns")
        return cls(Planner(rules, design), network, entry["temperature"])
