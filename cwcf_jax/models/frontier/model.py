"""A trained `frontier` policy as plain arrays."""

import dataclasses
import functools
from typing import Any, Self

import numpy as np

from cwcf_jax.models import layers as dense
from cwcf_jax.models import serialisation
from cwcf_jax.models.frontier import network as net
from cwcf_jax.models.frontier.ballot import Ballot
from cwcf_jax.models.frontier.network import EnsembleOutputs, FrontierNetwork, Sums
from cwcf_jax.models.frontier.planner import Assessment, Design, Planner
from cwcf_jax.models.leaf_masks import LeafMasks
from cwcf_jax.models.model import Choice, Model
from cwcf_jax.models.serialisation import Stored
from cwcf_jax.models.tracing import Replayed
from cwcf_jax.models.trees import Trees, tree_inputs
from cwcf_jax.problem.rules import Array, Case, Rules, Terms, order

FEW_COLUMNS = 8  # that are new at once; each number of them up to this or the widest panel gets its own trace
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
    shrinkage: float = 0.0  # the share of the risk at which a test's worth counts half

    @property
    def traceable(self) -> bool:  # type: ignore[override]
        return self.trees is None and self.planner.rules.problem.rounds is None

    def lambda_range(self) -> tuple[float, float]:
        return min(self.planner.design.lambdas), max(self.planner.design.lambdas)

    def belief(self, logits: Array) -> Array:
        target = self.planner.rules.problem.target
        return dense.probabilities(logits, self.temperature) if target.classes else target.belief(logits)

    def member(self, number: int) -> Self:
        return dataclasses.replace(self, network=self.stacked.map(lambda array: array[number]))

    @functools.cached_property
    def stacked(self) -> FrontierNetwork:
        return self.network.stacked()

    def start(self, case: Case) -> tuple[Array, ...]:
        """Returns the running sums [cases, members, ...], and which tests are in them."""
        counted = case.xp.broadcast_to(case.rules.free, case.seen.shape)
        sums = self.planner.opening(self.stacked.tables, self._members, case.values[None])
        return *(part.swapaxes(0, 1) for part in sums), counted

    def decide(self, case: Case, lambda_: Array) -> Choice:
        """For a session's one case, the time would go into Python and not into arithmetic, so a trace is replayed."""
        is_plain = case.terms.rounds is None and case.pending is None and not case.rules.problem.constraints
        # With a λ for each row, it is the last of a batch, which would not repay the tracing.
        if is_plain and len(case.seen) == 1 and isinstance(case.seen, np.ndarray) and not getattr(lambda_, "ndim", 0):
            deep, additive, counted = case.cache or self.start(case)
            columns = case.rules.columns_of(case.seen > counted).nonzero()[1]
            if len(columns) <= max(case.rules.columns_of_test.shape[1], FEW_COLUMNS):
                settings = lambda_ if isinstance(lambda_, float) else float(lambda_), *case.terms
                fields = case.values, case.seen, case.paid, case.closed, case.spent, case.rounds
                arrays = deep, additive, columns, self._from_trees(case), *fields
                *choice, deep, additive = self._replayed(settings, arrays)
                return Choice._make([*choice, (deep, additive, case.seen), None])
        return self.decide_untraced(case, lambda_)

    def decide_untraced(self, case: Case, lambda_: Array) -> Choice:
        deep, additive, counted = case.cache or self.start(case)
        sums = self._added(case, deep, additive, *self._new_columns(case.seen > counted))
        return self.choose(case, sums, lambda_, self._from_trees(case))

    def hidden_layers(self, hidden: Array) -> Array:
        return self.stacked.hidden_layers(hidden)

    def _from_trees(self, case: Case) -> Array | None:
        return None if self.trees is None else self._leaf_masks.outputs(tree_inputs(case))

    def choose(self, case: Case, sums: Sums, lambda_: Array, from_trees: Array | None) -> Choice:
        """`decide`, given the embeddings [members, cases, ...] of what is known and any trees' logits."""
        xp, planner, target = case.xp, self.planner, case.rules.problem.target
        level = xp.broadcast_to(xp.asarray(lambda_, dtype=xp.float32), (len(case.seen),)) * planner.level_per_lambda
        assessment, advantages, outputs = self._assess(case, sums, level, from_trees)
        gains = planner.error_unit * assessment.risk[:, None] * outputs.worth_shares
        ending, logits = assessment.ending, assessment.logits
        if planner.is_anonymous:
            logits = self._named(case, logits)
            ending = target.best_ending(target.belief(logits))
        action = xp.where(assessment.surplus > 0, case.rules.problem.terminal_count + assessment.test, ending)
        tests = None if case.terms.rounds is None else self._round(case, sums, level, from_trees, assessment)
        cache = *(part.swapaxes(0, 1) for part in sums), case.seen
        return Choice(action, self.belief(logits), logits, advantages, gains, cache, tests)

    def _named(self, case: Case, logits: Array) -> Array:
        """Turns the logits of slots into those of the problem's own target."""
        ballot = self.planner.ballot
        assert ballot
        codes = ballot.codes(case.values, case.known)
        chances = ballot.of_voters(dense.softmax(logits), ballot.votes(codes))
        if not case.rules.problem.classes:
            return chances
        return case.xp.log(ballot.of_classes(chances, codes, self.planner.design.prior.astype(np.float32)) + 1e-30)

    def _added(self, case: Case, deep: Array, additive: Array, columns: Array, present: Array) -> Sums:
        """Adds the `columns` [cases, n] that are present to a cache's sums. Returns [members, cases, ...]."""
        planner = self.planner
        positions = net.positions(planner.scales.knots, columns, case.xp.take_along_axis(case.values, columns, axis=1))
        new = net.embed(self.stacked.tables, planner.bins, self._members, columns[None], positions[None], present[None])
        return Sums(deep.swapaxes(0, 1) + new.deep, additive.swapaxes(0, 1) + new.additive)

    def _assess(
        self, case: Case, sums: Sums, level: Array, from_trees: Array | None
    ) -> tuple[Assessment, Array, EnsembleOutputs]:
        planner, count = self.planner, len(self._members)
        offer = planner.offer(case, None if self.tilt is None else case.xp.full(len(level), self.tilt, np.float32))
        votes = planner.ballot and planner.ballot.votes(planner.ballot.codes(case.values, case.known))[None]
        inputs = sums, planner.place_of(level)[None], offer.context[None]
        link, surcharges = planner.link(votes), offer.surcharges[None]
        each = net.forward(self.stacked, *inputs, link=link, surcharges=surcharges, layers=self.hidden_layers)
        outputs = EnsembleOutputs.of(each, lambda array: array[0] if count == 1 else array.sum(axis=0) / count)
        outputs = outputs.shrunk(self.shrinkage) if self.shrinkage else outputs
        if from_trees is not None:
            outputs = outputs._replace(logits=self._network_shares * outputs.logits + from_trees)
        return *planner.assess(outputs, level, offer), outputs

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
    def _replayed(self) -> Replayed:
        return Replayed(self._decide_on_arrays)

    def _decide_on_arrays(self, settings: list[Array], arrays: list[Array]) -> tuple[Array, ...]:
        lambda_, *terms = settings
        deep, additive, columns, from_trees, *fields = arrays
        case = Case(self.planner.rules, *fields, terms=Terms(*terms))  # type: ignore[misc]
        sums = self._added(case, deep, additive, columns[None], np.ones((1, 1), bool))
        choice = self.choose(case, sums, lambda_, from_trees)
        return *choice[:5], *(part.swapaxes(0, 1) for part in sums)

    @functools.cached_property
    def _leaf_masks(self) -> LeafMasks:
        assert self.trees is not None
        return LeafMasks(self.trees)

    @functools.cached_property
    def _network_shares(self) -> Array:
        """An output that the trees leave alone, such as a number's risk, is all the network's."""
        assert self.trees is not None
        is_shared = self.trees.value.any(axis=0) | bool(self.planner.target.classes)
        return np.where(is_shared, np.float32(self.network_share), np.float32(1))[None]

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
            "shrinkage": self.shrinkage,
            "layers": len(network.hidden_kernels),
        }
        arrays = {"knots": design.knots, "prior": design.prior} | network.tables._asdict()
        if ballot := design.ballot:
            entry["ballot"] = {"is_anonymous": ballot.is_anonymous, "commonest": ballot.commonest}
            arrays |= {"voters": ballot.columns, "vote_units": ballot.units}
        arrays |= {name: array for name in _SINGLE_ARRAYS if (array := getattr(network, name)) is not None}
        arrays |= {} if self.trees is None else {f"trees.{name}": array for name, array in self.trees._asdict().items()}
        return entry, arrays | dense.to_arrays(tuple(zip(network.hidden_kernels, network.hidden_biases, strict=True)))

    @classmethod
    def from_stored(cls, entry: dict[str, Any], arrays: dict[str, np.ndarray], rules: Rules) -> Self:
        ranking = entry["horizon"], entry["price_weight"], entry["worth_share"], entry.get("worth_floor", 0.0)
        ballot = Ballot(arrays["voters"], arrays["vote_units"], **entry["ballot"]) if "ballot" in entry else None
        design = Design(tuple(entry["trained_lambdas"]), arrays["knots"], arrays["prior"], *ranking, ballot)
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
        belief = trees, entry.get("network_share", 1.0), entry.get("tilt"), entry.get("shrinkage", 0.0)
        return cls(Planner(rules, design), network, entry["temperature"], *belief)
