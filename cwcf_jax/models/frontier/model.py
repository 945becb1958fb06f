"""A trained `frontier` policy as plain arrays."""

import dataclasses
from typing import Any, Self

import numpy as np

from cwcf_jax.models.frontier import network as net
from cwcf_jax.models.frontier.network import Network, Sums
from cwcf_jax.models.frontier.planner import Design, Planner
from cwcf_jax.models.model import Moves, View
from cwcf_jax.problem.rules import Rules

KIND = "frontier"
_SINGLE_ARRAYS = [name for name in Network._fields if name not in ("tables", "hidden_kernels", "hidden_biases")]


@dataclasses.dataclass(frozen=True, eq=False)
class FrontierModel:
    planner: Planner
    network: Network
    temperature: float  # divides the logits of the reported probabilities; decisions do not use it

    @property
    def lambdas(self) -> tuple[float, ...]:
        return self.planner.design.lambdas

    def moves(self, rules: Rules, view: View, lambda_: float) -> Moves:
        """The notes are the running sums, and which columns are in them."""
        planner, tables = self.planner, self.network.tables
        seen = (view.seen & ~rules.free)[:, rules.test_of_column]
        if view.notes is None:
            earlier, new = list(planner.opening(tables, view.values)), seen
        else:
            *earlier, counted = np.split(view.notes, np.cumsum([table.shape[-1] for table in tables]), axis=1)
            new = seen & (counted == 0)
        cases, columns = (
            np.arange(len(seen))[:, None],
            np.argsort(~new, axis=1, kind="stable")[:, : new.sum(axis=1).max()],
        )
        places = net.positions(planner.design.knots, columns, view.values[cases, columns])
        sums = Sums(*map(np.add, earlier, net.embed(tables, planner.bins, columns, places, new[cases, columns])))
        level = np.full(len(seen), lambda_, np.float32) * planner.level_per_lambda
        offer = planner.offer(view.values, view.paid, view.legal)
        assessment, outputs, advantages = planner.survey(self.network, sums, level, offer)
        worths = assessment.risk[:, None] * net.sigmoid(net.every_worth_logit(self.network, outputs))
        probabilities = np.exp(net.log_softmax(assessment.logits.astype(np.float64) / self.temperature))
        return Moves(
            assessment.action, probabilities, advantages, worths * planner.error_unit, np.concat([*sums, seen], axis=1)
        )

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        design, network = self.planner.design, self.network
        entry = {
            "kind": KIND,
            "lambdas": design.lambdas,
            "horizon": design.horizon,
            "price_weight": design.price_weight,
            "worth_share": design.worth_share,
            "temperature": self.temperature,
            "layers": len(network.hidden_kernels),
        }
        arrays = {"knots": design.knots, "prior": design.prior} | network.tables._asdict()
        arrays |= {name: getattr(network, name) for name in _SINGLE_ARRAYS}
        for depth, (kernel, bias) in enumerate(zip(network.hidden_kernels, network.hidden_biases, strict=True)):
            arrays |= {f"kernel{depth}": kernel, f"bias{depth}": bias}
        return entry, arrays

    @classmethod
    def from_stored(cls, entry: dict[str, Any], arrays: dict[str, np.ndarray], rules: Rules) -> Self:
        ranking = entry["horizon"], entry["price_weight"], entry["worth_share"]
        design = Design(tuple(entry["lambdas"]), arrays["knots"], arrays["prior"], *ranking)
        network = Network(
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
