"""From the outputs of the `frontier` network to a decision, under NumPy or JAX.

Nothing here has a unit. Errors are measured against the cost of a typical error, prices against the mean price, and
λ becomes a `level`, the errors that one mean price is worth. So the currency cannot affect what is learned.
"""

import dataclasses
import math
import operator
from typing import NamedTuple

import numpy as np

from cwcf_jax.models.frontier import network as net
from cwcf_jax.models.frontier.network import FrontierNetwork, Outputs, Sums
from cwcf_jax.models.layers import log_softmax, sigmoid
from cwcf_jax.problem.rules import Array, Case, Rules

LEVEL_FLOOR = 1e-5  # added before the logarithm, so that a range may begin at λ = 0


@dataclasses.dataclass(frozen=True, eq=False)
class Design:
    """What is fixed before training."""

    lambdas: tuple[float, ...]
    knots: np.ndarray  # [columns, bins + 1], rising, in scaled units
    prior: np.ndarray  # [classes]: their shares of the training rows
    horizon: int  # the most tests bought for one case
    price_weight: float  # the nats that a unit of the objective is worth, when tests are ranked
    worth_share: float  # how far that ranking goes by worth, and not by information gain


class Offer(NamedTuple):
    """What each of a batch of cases may do next, and at what relative prices."""

    legal: Array  # [cases, actions]
    prices: Array  # [cases, tests]
    external_price: Array  # [cases]


class Assessment(NamedTuple):
    """Each field has one entry per case."""

    logits: Array  # [cases, classes]
    entropy: Array  # of the class, weighted by the cost of missing it
    ending_costs: Array  # [cases, terminal actions]: the expected cost of each way to end now
    ending: Array  # the cheapest legal one
    risk: Array  # its cost
    test: Array  # the best one to buy, if any is legal
    advantage: Array  # its information gain less its weighted price; −inf if none is legal
    surplus: Array  # its worth less λ × its price; −inf if none is legal

    @property
    def action(self) -> Array:
        xp = self.test.__array_namespace__()
        return xp.where(self.surplus > 0, self.ending_costs.shape[1] + self.test, self.ending)


class Planner:
    def __init__(self, rules: Rules, design: Design) -> None:
        self.rules, self.design, problem = rules, design, rules.problem
        self.bins = design.knots.shape[1] - 1
        self.error_unit, self.class_weights = problem.error_weights(design.prior)
        self.errors = (problem.error_matrix / self.error_unit).astype(np.float32)

        self.level_per_lambda = rules.mean_price / self.error_unit
        # Rounded, so that the last bits of a converted currency do not reach the training.
        low, high = (float(np.float32(edge(design.lambdas) * self.level_per_lambda)) for edge in (min, max))
        self._log_low, self._log_high = math.log(low + LEVEL_FLOOR), math.log(high + LEVEL_FLOOR)
        self._free_columns = np.flatnonzero(rules.free[rules.test_of_column]).astype(np.int32)

    def level_at(self, place: Array) -> Array:
        """The level at a place from −1 to 1, evenly spread on a logarithmic scale."""
        xp = place.__array_namespace__()
        logarithm = self._log_low + (place + 1) / 2 * (self._log_high - self._log_low)
        return xp.maximum(xp.exp(logarithm) - LEVEL_FLOOR, 0)

    def place_of(self, level: Array) -> Array:
        xp = level.__array_namespace__()
        span = self._log_high - self._log_low
        if span < 1e-3:
            return xp.zeros_like(level)
        return xp.clip(2 * (xp.log(level + LEVEL_FLOOR) - self._log_low) / span - 1, -1, 1)

    def offer(self, case: Case) -> Offer:
        xp, rules = case.seen.__array_namespace__(), self.rules
        is_ending = np.arange(rules.problem.action_count) < rules.problem.terminal_count
        within_horizon = case.paid.sum(axis=1, keepdims=True) < self.design.horizon + int(rules.free.sum())
        external_price = xp.zeros((), dtype=xp.float32)
        if rules.problem.has_external:
            external_price = rules.money(case.bill(case.remaining)) / rules.mean_price
        return Offer(case.legal & (within_horizon | is_ending[None]), case.relative_prices, external_price)

    def opening(self, tables: Sums, values: Array) -> Sums:
        """The sums before any purchase, from `values` [cases, columns]: the free columns, and gaps that show."""
        xp = values.__array_namespace__()
        sums = Sums(*(xp.zeros((len(values), table.shape[-1]), dtype=table.dtype) for table in tables))
        if len(self._free_columns):
            columns = xp.broadcast_to(self._free_columns, (len(values), len(self._free_columns)))
            places = net.positions(self.design.knots, columns, values[:, self._free_columns])
            sums = net.embed(tables, self.bins, columns, places, columns >= 0)
        if self.rules.gaps_are_known:
            gaps = xp.isnan(values).astype(xp.float32)
            sums = Sums(*(part + gaps @ table[-1] for part, table in zip(sums, tables, strict=True)))
        return sums

    def columns_of(self, test: Array) -> tuple[Array, Array]:
        """[cases] tests to their columns [cases, widest panel], and which of those are not padding."""
        xp = test.__array_namespace__()
        columns = xp.asarray(self.rules.columns_of_test)[test]
        return columns, xp.arange(columns.shape[1])[None] < xp.asarray(self.rules.column_counts)[test][:, None]

    def log_belief(self, logits: Array) -> Array:
        """Log-probabilities tilted towards the classes that are costly to miss. Under 0/1 errors, the plain ones."""
        return log_softmax(logits + np.log(self.class_weights)[None])

    def assess(
        self, network: FrontierNetwork, sums: Sums, level: Array, offer: Offer, product: net.Product = operator.matmul
    ) -> Assessment:
        return self.survey(network, sums, level, offer, product)[0]

    def survey(
        self, network: FrontierNetwork, sums: Sums, level: Array, offer: Offer, product: net.Product = operator.matmul
    ) -> tuple[Assessment, Outputs, Array]:
        """The assessment, the outputs behind it, and every test's advantage."""
        xp, terminal_count = level.__array_namespace__(), self.rules.problem.terminal_count
        outputs = net.forward(network, sums, self.place_of(level), product)
        probabilities = xp.exp(log_softmax(outputs.logits))
        entropy = -(probabilities * self.class_weights[None] * self.log_belief(outputs.logits)).sum(axis=1)
        ending_costs = self._ending_costs(outputs, probabilities, level, offer)
        ending, least = _best(-ending_costs, offer.legal[:, :terminal_count])

        gains = entropy[:, None] * sigmoid(net.every_gain_logit(network, outputs, product))
        if share := self.design.worth_share:
            worths = -least[:, None] * sigmoid(net.every_worth_logit(network, outputs, product))
            gains += share * (self.design.price_weight * worths - gains)
        advantages = gains - self.design.price_weight * level[:, None] * offer.prices
        test, advantage = _best(advantages, offer.legal[:, terminal_count:])
        worth = -least * sigmoid(net.worth_logit(network, outputs, test))
        price = offer.prices[xp.arange(len(test)), test]
        surplus = xp.where(advantage > -xp.inf, worth - level * price, -xp.inf)
        assessment = Assessment(outputs.logits, entropy, ending_costs, ending, -least, test, advantage, surplus)
        return assessment, outputs, advantages

    def _ending_costs(self, outputs: Outputs, probabilities: Array, level: Array, offer: Offer) -> Array:
        risks = probabilities @ self.errors
        if not self.rules.problem.has_external:
            return risks
        handing_over = self.errors.max() * sigmoid(outputs.external) + level * offer.external_price
        return level.__array_namespace__().concat([risks, handing_over[:, None]], axis=1)


def _best(values: Array, legal: Array) -> tuple[Array, Array]:
    """Each row's first legal maximum, and its value. On a CPU, XLA's argmax takes several times as long."""
    xp = values.__array_namespace__()
    values = xp.where(legal & ~xp.isnan(values), values, -xp.inf)
    top = values.max(axis=1)
    numbers = xp.arange(values.shape[1], dtype=xp.float32)[None]
    return xp.where(values == top[:, None], numbers, xp.inf).min(axis=1).astype(xp.int32), top
