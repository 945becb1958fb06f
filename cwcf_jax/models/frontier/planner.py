"""From the outputs of the `frontier` network to a decision, under NumPy or JAX.

Nothing here has a unit. Errors are measured against the cost of a typical error, prices against the mean price, and
λ becomes a `level`, the errors that one mean price is worth. So the currency cannot affect what is learned.
"""

import copy
import dataclasses
import math
from typing import NamedTuple, Self

import numpy as np

from cwcf_jax.models.frontier import network as net
from cwcf_jax.models.frontier.ballot import Ballot
from cwcf_jax.models.frontier.network import EnsembleOutputs, Link, Sums
from cwcf_jax.models.layers import best, log_softmax, pick, softmax
from cwcf_jax.problem.classes import Classes
from cwcf_jax.problem.rules import Array, Case, Rules
from cwcf_jax.problem.target import Estimate

LEVEL_FLOOR = 1e-5  # added before the logarithm, so that a range may begin at λ = 0
CONTEXT_GAIN = 3.0  # brings the constraints' and the tilt's inputs to the size of the branch's others
TILT_INPUTS = 2
ESTIMATE_GAIN = 1 / 6  # brings the logits of a target without classes to the size of probabilities
MOST_SURCHARGE = 20.0  # the factor on a price beyond which the heads see no difference


@dataclasses.dataclass(frozen=True, eq=False)
class Design:
    """What is fixed before training."""

    lambdas: tuple[float, ...]
    knots: np.ndarray  # [columns, bins + 1], rising, in scaled units
    prior: np.ndarray  # [classes]: their shares of the training rows
    horizon: int  # the most tests bought for one case
    price_weight: float  # the nats that a unit of the objective is worth, when tests are ranked
    worth_share: float  # how far that ranking goes by worth, and not by information gain
    worth_floor: float = 0.0  # the share of the risk that a test which tells nothing seems to be worth
    ballot: Ballot | None = None


class Scales(NamedTuple):
    """The planner's numbers that depend on the rows. Training passes them in, so one program serves many tables."""

    knots: Array
    errors: Array  # [classes, decisions], in typical errors
    class_weights: Array  # [classes]
    positive_share: Array  # []: of the typical error, that comes from missing the positive class
    log_low: Array  # []: the ends of the trained range of levels
    log_high: Array
    prices: Array = None  # [tests], relative, in training
    most_paid: Array = None  # []: the horizon and the free tests


class Offer(NamedTuple):
    """What each of a batch of cases may do next, and on what terms."""

    legal_endings: Array  # [cases, terminal actions]
    legal_tests: Array  # [cases, tests]
    prices: Array  # [cases, tests], relative
    external_price: Array  # [cases]
    context: Array  # [cases, `context_size`]
    tilt: Array | None  # [cases]: a factor on the cost of missing the positive class
    surcharges: Array  # [cases, tests]: the logarithm of each price over that of training


class Assessment(NamedTuple):
    """Each field has one entry per case."""

    logits: Array  # [cases, classes]
    entropy: Array  # of the class, weighted by the cost of missing it; for an estimate, its risk
    ending_costs: Array  # [cases, terminal actions]: the expected cost of each way to end now
    ending: Array  # the cheapest legal one
    risk: Array  # its cost
    test: Array  # the best one to buy, if any is legal
    advantage: Array  # its information gain less its weighted price; −inf if none is legal
    surplus: Array  # its worth less λ × its price; −inf if none is legal


def context_size(rules: Rules) -> int:
    return TILT_INPUTS + sum(constraint.input_size for constraint in rules.constraints)


class Planner:
    """A problem as the network sees it.

    Attributes:
      target: the problem's own or, where the votes are anonymous, classes that are their slots.
      estimate: that target, if its answer is the belief itself.
    """

    def __init__(self, rules: Rules, design: Design) -> None:
        self.rules = rules
        self.design = design
        self.ballot = design.ballot
        self.bins = design.knots.shape[1] - 1
        problem, prior = rules.problem, design.prior
        if self.is_anonymous:
            assert self.ballot
            named = problem.classification if problem.classes else Classes((0, 1))
            problem = dataclasses.replace(
                problem, target=dataclasses.replace(named, classes=tuple(range(self.ballot.slots)), positive=None)
            )
            prior = np.full(self.ballot.slots, 1 / self.ballot.slots)
        self.target = problem.target
        self.estimate = self.target if isinstance(self.target, Estimate) else None
        self.error_unit, weights = problem.error_weights(prior)
        self.level_per_lambda = rules.mean_price / self.error_unit
        # Rounded, so that the last bits of a converted currency do not reach the training.
        levels = (float(np.float32(edge(design.lambdas) * self.level_per_lambda)) for edge in (min, max))
        low, high = (np.float32(math.log(level + LEVEL_FLOOR)) for level in levels)
        errors = (np.ones((1, 1)) if self.estimate else problem.decision_costs / self.error_unit).astype(np.float32)
        positive_share = np.float32((prior * weights)[problem.positive or 0])
        limits = rules.terms.relative_price, np.int32(design.horizon + rules.free.sum())
        self.scales = Scales(design.knots, errors, weights, positive_share, low, high, *limits)
        self.free_columns = np.flatnonzero(rules.free[rules.test_of_column]).astype(np.int32)
        self._is_positive = np.arange(len(problem.classes))[None] == problem.positive

    @property
    def is_anonymous(self) -> bool:
        return self.ballot is not None and self.ballot.is_anonymous

    @property
    def sizes(self) -> tuple[int, int]:
        """How many outputs the class layer has, and how many numbers of the belief the heads read."""
        own = 0 if self.is_anonymous else self.target.head_size
        return (own, own) if self.ballot is None else (own + len(self.ballot), own + len(self.ballot) + 1)

    def link(self, votes: Array | None) -> Link:
        """Returns how to read the network's outputs for cases with those `votes` [..., voters]."""
        if (ballot := self.ballot) is None:
            return Link() if self.target.classes else Link(lambda outputs: (outputs, ESTIMATE_GAIN * outputs))

        def read(outputs: Array) -> tuple[Array, Array]:
            logits, named = ballot.logits(outputs, votes)
            belief = softmax(logits)
            parts = [(belief[..., None, :] * named).sum(axis=-1), belief.max(axis=-1, keepdims=True)]
            return logits, belief.__array_namespace__().concat(parts + [belief] * (not ballot.is_anonymous), axis=-1)

        return Link(read, ballot.inputs(votes))

    def truth(self, values: Array, labels: Array) -> Array:
        """Returns the labels of whole rows as `target` has them."""
        if self.ballot is None or not self.is_anonymous:
            return labels
        return self.ballot.slot_of_truth(self.ballot.codes(values), labels)

    def with_scales(self, scales: Scales) -> Self:
        planner = copy.copy(self)
        planner.scales = scales
        return planner

    def level_at(self, place: Array) -> Array:
        """The level at a place from −1 to 1, evenly spread on a logarithmic scale."""
        xp, low, high = place.__array_namespace__(), self.scales.log_low, self.scales.log_high
        return xp.maximum(xp.exp(low + (place + 1) / 2 * (high - low)) - LEVEL_FLOOR, 0)

    def place_of(self, level: Array) -> Array:
        xp, span = level.__array_namespace__(), self.scales.log_high - self.scales.log_low
        place = 2 * (xp.log(level + LEVEL_FLOOR) - self.scales.log_low) / xp.maximum(span, 1e-3) - 1
        return xp.minimum(xp.maximum(place, -1), 1) * (span >= 1e-3)

    def offer(self, case: Case, tilt: Array | None = None, factors: Array | None = None) -> Offer:
        """Returns the terms for one more test, after those that are pending, with any `factors` on the prices."""
        xp, rules, legal, billed = case.xp, self.rules, case.legal_tests, case.billed
        legal = legal & (billed.paid.sum(axis=1, keepdims=True) < self.scales.most_paid)
        external_price, prices = xp.zeros((), dtype=xp.float32), billed.relative_prices
        prices = prices if factors is None else prices * factors
        ratios = (prices + 1e-6) / (self.scales.prices[None] + 1e-6)
        surcharges = xp.log(xp.minimum(xp.maximum(ratios, 1 / MOST_SURCHARGE), MOST_SURCHARGE))
        endings = xp.ones((1, self.target.ending_count), dtype=bool) if self.is_anonymous else case.legal_endings
        if rules.problem.has_external:
            external_price = case.bill(case.remaining).astype(xp.float32) / case.terms.ticks_per_price
        if tilt is not None:
            prices = prices / self._typical_error(tilt)
        return Offer(endings, legal, prices, external_price, self._context(case, tilt), tilt, surcharges)

    def opening(self, tables: Sums, member: Array, values: Array) -> Sums:
        """Returns the sums before any purchase: the free columns of `values` [..., columns], and gaps that show."""
        xp, shape = values.__array_namespace__(), np.broadcast_shapes(member.shape, (*values.shape[:-1], 1))[:-1]
        sums = Sums(*(xp.zeros((*shape, table.shape[-1]), dtype=table.dtype) for table in tables))
        if len(self.free_columns):
            columns = xp.broadcast_to(self.free_columns, (*values.shape[:-1], len(self.free_columns)))
            places = net.positions(self.scales.knots, columns, values[..., self.free_columns])
            sums = net.embed(tables, self.bins, member, columns, places, columns >= 0)
        return self.with_known_gaps(sums, tables, values)

    def with_known_gaps(self, sums: Sums, tables: Sums, values: Array) -> Sums:
        """Adds the embeddings of the gaps in `values` [..., columns], if those show before any purchase."""
        if not self.rules.gaps_are_known:
            return sums
        gaps = values.__array_namespace__().isnan(values).astype(np.float32)
        return Sums(*(part + gaps @ table[:, -1] for part, table in zip(sums, tables, strict=True)))

    def columns_of(self, test: Array) -> tuple[Array, Array]:
        """Turns tests [...] into their columns [..., widest panel], and which of those are not padding."""
        xp = test.__array_namespace__()
        columns = xp.asarray(self.rules.columns_of_test)[test]
        slots = xp.broadcast_to(xp.arange(columns.shape[-1]), columns.shape)
        return columns, slots < xp.asarray(self.rules.column_counts)[test][..., None]

    def class_weights(self, tilt: Array | None) -> Array:
        """[cases or 1, classes]: the cost of missing each, in typical errors."""
        return self.scales.class_weights[None] * self._emphasis(tilt)

    def log_belief(self, logits: Array, tilt: Array | None) -> Array:
        """Log-probabilities that lean to the classes which are costly to miss. Under 0/1 errors, the plain ones."""
        return log_softmax(logits + logits.__array_namespace__().log(self.class_weights(tilt)))

    def decision_costs(self, probabilities: Array, tilt: Array | None) -> Array:
        """[cases, decisions]: the expected cost of each class, and of a referral."""
        costs = (probabilities * self._emphasis(tilt)) @ self.scales.errors
        if tilt is None or not self.rules.problem.has_referral:
            return costs
        referral = self.scales.errors[0, -1] / self._typical_error(tilt)
        return costs.__array_namespace__().concat([costs[:, :-1], referral], axis=1)

    def assess(self, outputs: EnsembleOutputs, level: Array, offer: Offer) -> tuple[Assessment, Array]:
        """The decision rule. Returns the assessment at a `level` [cases], and every test's advantage [cases, tests]."""
        xp, design = level.__array_namespace__(), self.design
        entropy, ending_costs = self._uncertainty(outputs.logits, offer.tilt)
        if self.rules.problem.has_external:
            handing_over = self.scales.errors.max() * outputs.external_share + level * offer.external_price
            ending_costs = xp.concat([ending_costs, handing_over[:, None]], axis=1)
        ending, reward = best(-ending_costs, offer.legal_endings)
        risk = -reward

        gains = entropy[:, None] * outputs.gain_shares
        if design.worth_share:
            gains += design.worth_share * (design.price_weight * risk[:, None] * outputs.worth_shares - gains)
        advantages = gains - design.price_weight * level[:, None] * offer.prices
        test, advantage = best(advantages, offer.legal_tests)
        worth = risk * (outputs.worth_share(test) - design.worth_floor)
        surplus = xp.where(advantage > -xp.inf, worth - level * pick(offer.prices, test), -xp.inf)
        return Assessment(outputs.logits, entropy, ending_costs, ending, risk, test, advantage, surplus), advantages

    def belief(self, logits: Array) -> Array:
        """Returns `target.belief`, in the logits' own precision."""
        return softmax(logits) if self.target.classes else self.target.belief(logits)

    def _uncertainty(self, logits: Array, tilt: Array | None) -> tuple[Array, Array]:
        """Returns what a test's gain is a share of [cases], and the cost [cases, endings] of each way to end."""
        belief = self.belief(logits)
        if self.estimate:
            risks = self.estimate.risks(belief)
            return risks[:, 0], risks
        entropy = -(belief * self.class_weights(tilt) * self.log_belief(logits, tilt)).sum(axis=1)
        return entropy, self.decision_costs(belief, tilt)

    def _typical_error(self, tilt: Array) -> Array:
        """[cases, 1]. Everything is divided by it, so that tilted cases weigh no more in training than others."""
        return 1 + (tilt[:, None] - 1) * self.scales.positive_share

    def _emphasis(self, tilt: Array | None) -> Array:
        return 1 if tilt is None else (1 + (tilt[:, None] - 1) * self._is_positive) / self._typical_error(tilt)

    def _context(self, case: Case, tilt: Array | None) -> Array:
        xp = case.xp
        parts = [(constraint.inputs(case), constraint.input_size) for constraint in self.rules.constraints]
        leaning = None if tilt is None else xp.stack([xp.log(tilt) / 3, 1 / (1 + tilt) - 0.5], axis=1)
        parts.insert(2, (leaning, TILT_INPUTS))  # Stored networks read it after the budget and the rounds.
        filled = [xp.zeros((len(case.seen), size), dtype=xp.float32) if part is None else part for part, size in parts]
        return CONTEXT_GAIN * xp.concat(filled, axis=1)
