"""A trained `frontier` policy as plain arrays."""

import dataclasses
import functools
from typing import Any, Self

import numpy as np

from cwcf_jax.models import layers as dense
from cwcf_jax.models import serialisation
from cwcf_jax.models.frontier import network as net
from cwcf_jax.models.frontier.network import FrontierNetwork, Opinion, Sums
from cwcf_jax.models.frontier.planner import Assessment, Design, Planner
from cwcf_jax.models.frontier.single import Single
from cwcf_jax.models.model import Choice, Model
from cwcf_jax.models.serialisation import Stored
from cwcf_jax.models.trees import Trees, tree_inputs
from cwcf_jax.problem.rules import Array, Case, Rules, order

_SINGLE_ARRAYS = [name for name in FrontierNetwork._fields if name not in ("tables", "hidden_kernels", "hidden_biases")]


@dataclasses.dataclass(frozen=True, eq=False)
class FrontierModel(Model):
    """One network or an ensemble, whose members' logits and heads are averaged, and perhaps trees beside it."""

    kind = "frontier"

    planner: Planner
    network: FrontierNetwork
    temperature: Array  # divides the logits of the reported probabilities; decisions do not use it
    trees: Trees | None = None  # their sum is added to the logits
    network_share: float = 1.0  # a factor on the network's logits, where there are trees
    tilt: float | None = None  # a factor on the cost of missing the positive class

    @property
    def traceable(self) -> bool:  # type: ignore[override]
        return self.trees is None and self.planner.rules.problem.rounds is None

    def lambda_range(self) -> tuple[float, float]:
        return min(self.planner.design.lambdas), max(self.planner.design.lambdas)

    def member(self, number: int) -> Self:
        return dataclasses.replace(self, network=self.stacked.map(lambda array: array[number]))

    @functools.cached_property
    def stacked(self) -> FrontierNetwork:
        return self.network.stacked()

    def start(self, case: Case) -> tuple[Array, ...]:
        """Returns the running sums [cases, members, ...], and which tests are in them."""
        counted = case.seen.__array_namespace__().broadcast_to(case.rules.free, case.seen.shape)
        sums = self.planner.opening(self.stacked.tables, self._members, case.values[None])
        return *(part.swapaxes(0, 1) for part in sums), counted

    def decide(self, case: Case, lambda_: Array) -> Choice:
        xp, planner = case.seen.__array_namespace__(), self.planner
        problem = planner.rules.problem
        is_plain = case.terms.rounds is None and not (problem.has_external or problem.constraints)
        if xp is np and len(case.seen) == 1 and is_plain:
            return self._single.decide(case, lambda_ if isinstance(lambda_, float) else float(np.ravel(lambda_)[0]))
        *earlier, counted = case.cache or self.start(case)
        columns, present = self._new_columns(case.seen & ~counted)
        places = net.positions(planner.scales.knots, columns, case.values[xp.arange(len(columns))[:, None], columns])
        added = net.embed(self.stacked.tables, planner.bins, self._members, columns[None], places[None], present[None])
        sums = Sums(*(old.swapaxes(0, 1) + new for old, new in zip(earlier, added, strict=True)))
        level = xp.full(len(counted), lambda_, dtype=xp.float32) * planner.level_per_lambda
        from_trees = None if self.trees is None else self.trees.outputs(tree_inputs(case))

        assessment, advantages, opinion = self._assess(case, sums, level, from_trees)
        gains = planner.error_unit * assessment.risk[:, None] * opinion.worth_shares()
        probabilities = dense.probabilities(assessment.logits, self.temperature)
        tests = None if case.terms.rounds is None else self._round(case, sums, level, from_trees, assessment)
        cache = *(part.swapaxes(0, 1) for part in sums), case.seen
        return Choice(assessment.action, probabilities, assessment.logits, advantages, gains, cache, tests)

    def _assess(
        self, case: Case, sums: Sums, level: Array, from_trees: Array | None
    ) -> tuple[Assessment, Array, Opinion]:
        xp, planner, count = level.__array_namespace__(), self.planner, len(self._members)
        offer = planner.offer(case, None if self.tilt is None else xp.full_like(level, self.tilt))
        outputs = net.forward(self.stacked, sums, planner.place_of(level)[None], offer.context[None])

        def mean(array: Array) -> Array:
            return array[0] if count == 1 else array.sum(axis=0) / count

        logits = mean(outputs.logits) if from_trees is None else self.network_share * mean(outputs.logits) + from_trees
        opinion = Opinion(self.stacked, outputs, mean, lambda array: array[None], logits)
        return *planner.assess(opinion, level, offer), opinion

    def _round(self, case: Case, sums: Sums, level: Array, from_trees: Array | None, first: Assessment) -> np.ndarray:
        """Adds one test after another to the order, for as long as that is worth more than waiting for results."""
        tests, assessment, marks = np.zeros_like(case.seen), first, self.stacked.pending_table
        assert marks is not None
        while len(going := np.flatnonzero(assessment.surplus > 0)):
            tests[going, assessment.test[going]] = True
            pending = sums._replace(deep=sums.deep + tests.astype(np.float32) @ marks)
            assessment = self._assess(order(case, tests), pending, level, from_trees)[0]
        return tests

    @functools.cached_property
    def _single(self) -> Single:
        return Single(self)

    @functools.cached_property
    def _members(self) -> np.ndarray:
        return np.arange(len(self.stacked.class_bias), dtype=np.int32)[:, None, None]

    def _new_columns(self, tests: Array) -> tuple[Array, Array]:
        """Returns the columns [cases, n] of the tests in a mask, and which of them are not padding."""
        if isinstance(tests, np.ndarray):
            new = self.planner.rules.columns_of(tests)
            if (most := new.sum(axis=1).max()) == 1:
                return new.argmax(axis=1)[:, None], new.any(axis=1)[:, None]
            columns = np.argsort(~new, axis=1, kind="stable")[:, :most]
            return columns, new[np.arange(len(new))[:, None], columns]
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
            "worth_floor": design.worth_floor,
            "temperature": float(self.temperature),
            "network_share": self.network_share,
            "tilt": self.tilt,
            "layers": len(network.hidden_kernels),
        }
        arrays = {"knots": design.knots, "prior": design.prior} | network.tables._asdict()
        arrays |= {name: array for name in _SINGLE_ARRAYS if (array := getattr(network, name)) is not None}
        arrays |= {} if self.trees is None else {f"trees.{name}": array for name, array in self.trees._asdict().items()}
        return entry, arrays | dense.to_arrays(tuple(zip(network.hidden_kernels, network.hidden_biases, strict=True)))

    @classmethod
    def from_stored(cls, entry: dict[str, Any], arrays: dict[str, np.ndarray], rules: Rules) -> Self:
        ranking = entry["horizon"], entry["price_weight"], entry["worth_share"], entry.get("worth_floor", 0.0)
        design = Design(tuple(entry["trained_lambdas"]), arrays["knots"], arrays["prior"], *ranking)
        network = FrontierNetwork(
            tables=Sums(*(arrays[name] for name in Sums._fields)),
            hidden_kernels=tuple(arrays[f"kernel{depth}"] for depth in range(entry["layers"])),
            hidden_biases=tuple(arrays[f"bias{depth}"] for depth in range(entry["layers"])),
            **{name: arrays[name] for name in _SINGLE_ARRAYS if name in arrays},
        )
        columns, knots = design.knots.shape
        shape = (knots + rules.problem.has_gaps, len(rules.problem.columns))
        if columns != shape[1] or any(table.shape[-3:-1] != shape for table in network.tables):
            raise ValueError("its embeddings do not fit its columns")
        trees = Trees(**fields).checked() if (fields := serialisation.under("trees.", arrays)) else None
        belief = trees, entry.get("network_share", 1.0), entry.get("tilt")
        return cls(Planner(rules, design), network, entry["temperature"], *belief)
