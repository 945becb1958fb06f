"""Playing episodes. Each lane packs as many as fit into a fixed number of steps, with no padding."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from chex import Array

from cwcf_jax import Case, Rows
from cwcf_jax.methods import join_shards, order, receive, select, shard_keys
from cwcf_jax.methods.frontier import lanes
from cwcf_jax.methods.frontier.basis import Basis
from cwcf_jax.methods.frontier.config import PRICE_SPREAD, FrontierConfig
from cwcf_jax.methods.frontier.lanes import RowSampler, below
from cwcf_jax.methods.frontier.parameters import Hyperparameters
from cwcf_jax.models.frontier import network as net
from cwcf_jax.models.frontier.network import EnsembleOutputs, FrontierNetwork, Sums
from cwcf_jax.models.frontier.planner import Assessment, Offer, Planner, Scales
from cwcf_jax.models.layers import best, sigmoid

EPSILON = 0.1  # the share of purchases that explore, after the warm-up
FIRST_EPSILON = 0.6
LASTING_SHARE = 0.02  # of episodes that never stop by choice; at the start, all
COPY_SHARE = 0.7  # of exploratory purchases that copy another case's best test, which is likelier to be useful
EDGE = 1.2  # widens the range from which λ is drawn, so that each end of it gets a twelfth of the draws
OUTAGE_SHARE = 0.35  # of the best tests on a detour that turn out unavailable
GIFT_SHARE = 0.3  # of the first two steps of a detour that get any test at all, as `known=` would
EARLY_WAIT_SHARE = 0.1  # of the chances to add to an order that are passed up
OTHER_ROUNDS_SHARE = 0.3  # of the lanes that get any number of rounds, up to one more than the problem's
MOST_WEIGHT = 100.0  # of a row that stands in for those that lack its results
NO_LIMIT = 2**31 - 1


class Constants(NamedTuple):
    """All that a step needs to know of the table, beside its rows."""

    scales: Scales
    terms: Any  # the prices and limits of `case.terms`
    basis: Basis
    hyper: Hyperparameters
    sampler: RowSampler
    jitter_scale: Array  # [columns]: 0 for categories
    log_tilts: Array | None  # [2]: the ends of their range

    def jittered(self, positions: jax.Array, columns: jax.Array, noise: jax.Array, bins: int) -> jax.Array:
        """Returns the positions of values in those columns, with jitter made from standard normal `noise`."""
        shift = self.hyper.jitter * bins * jnp.asarray(self.jitter_scale)[columns] * noise
        return jnp.clip(positions + shift, 0, bins)


class Uniforms(NamedTuple):
    """One step's uniform numbers, each [lanes]."""

    row: jax.Array
    lasting: jax.Array
    explore: jax.Array
    copy: jax.Array
    pick: jax.Array
    overrun: jax.Array
    detour: jax.Array
    mishap: jax.Array
    probe: jax.Array


class Purchases(NamedTuple):
    """Tests that were bought in a step, or tried out beside it, with what came of them."""

    test: jax.Array
    charge: jax.Array  # λ × its price
    is_real: jax.Array  # False where the test could not be bought, or the outcome was not seen
    after: Assessment  # of the next state as the policy sees it
    hindsight: Assessment  # of that state once every result is in
    weight: jax.Array | None  # of the row in that state


class Steps(NamedTuple):
    """Each field is [steps, lanes, ...]. A step that buys nothing waits for results, or else ends its episode."""

    row: jax.Array
    place: jax.Array  # of λ in its range
    tilt: jax.Array | None
    context: jax.Array
    assessment: Assessment
    hindsight: Assessment  # the same unless results are pending
    buys: jax.Array
    waits: jax.Array
    pending: jax.Array  # whether any is
    test: jax.Array
    charge: jax.Array
    positions: jax.Array  # of the test's values among their knots, jittered
    surcharges: jax.Array | None  # [tests]
    votes: jax.Array | None  # [voters]
    weight: jax.Array | None  # of the row, where it stands in for those that lack its results
    probe: Purchases | None = None


class _Running(NamedTuple):
    """The episodes in progress. Each field has one entry per lane."""

    row: jax.Array
    case: Case  # without its terms, which `Player._case` adds; under rounds, its `pending` is always a mask
    depth: jax.Array  # purchases so far
    sums: Sums  # of the results that are in
    pending: Sums | None  # of those that are not
    lasting: jax.Array
    detours: jax.Array
    weight: jax.Array | None


class Player:
    """Plays one batch for this device's shards."""

    def __init__(
        self,
        config: FrontierConfig,
        planner: Planner,
        constants: Constants,
        network: FrontierNetwork,
        rows: Rows,
        key: jax.Array,
        product: net.Product,
    ) -> None:
        self._config, self._planner, self._constants, self._network = config, planner, constants, network
        self._rows, self._product, self._rules = rows, product, planner.rules
        (place, budgeted, budget, rounds, tilt), self._uniforms, self._noise = self._draw(key)
        self._place, self._lane = jnp.clip(EDGE * (2 * place - 1), -1, 1), np.arange(len(place))
        self._level, self._member = planner.level_at(self._place), (self._lane % config.members)[:, None]
        self._terms, self._tilt = self._draw_terms(budgeted, budget, rounds), None
        if (ends := constants.log_tilts) is not None:
            self._tilt = jnp.exp(ends[0] + tilt * (ends[1] - ends[0]))
        self._factors = self._draw_factors(key) if config.repricing else None

    def play(self, progress: jax.Array) -> Steps:
        warmth = jnp.maximum(1 - progress / self._constants.hyper.warm_up, 0)
        first = Uniforms(*(field[0] for field in self._uniforms))
        later = Uniforms(*(field[1:] for field in self._uniforms))
        advance = functools.partial(self._step, warmth)
        steps, states = jax.lax.scan(advance, self._begin(first, warmth), (later, self._noise))[1]
        if not self._config.probes:
            return steps
        return steps._replace(probe=jax.vmap(self._probe)(states, steps.assessment.test, later, self._noise))

    def _begin(self, uniforms: Uniforms, warmth: jax.Array) -> _Running:
        row, count = self._constants.sampler.draw(uniforms.row), len(self._lane)
        case = self._rules.case(self._rows.values[row])
        sums = Sums(*(jnp.zeros((count, table.shape[-1])) for table in self._network.tables))
        habits = uniforms.lasting < LASTING_SHARE + warmth, uniforms.detour < self._constants.hyper.detours
        pending = None if self._terms.rounds is None else sums
        weight = None if self._constants.sampler.stand_in is None else jnp.ones(count)
        return _Running(row, self._carried(case), jnp.zeros(count, jnp.int32), sums, pending, *habits, weight)

    def _step(
        self, warmth: jax.Array, running: _Running, drawn: tuple[Uniforms, jax.Array]
    ) -> tuple[_Running, tuple[Steps, _Running]]:
        config, lane, (uniforms, noise) = self._config, self._lane, drawn
        assessment, advantages, offer = self._assess(running)
        legal = offer.legal_tests

        test = assessment.test
        outage = running.detours & (uniforms.mishap < OUTAGE_SHARE) & (assessment.surplus > 0)
        if config.detours:
            closed = running.case.closed | (self._mask(test) & outage[:, None])
            running = running._replace(case=running.case.replace(closed=closed))
            legal = legal & ~closed
            test = best(advantages, legal)[0]
        gift = running.detours & (running.depth < 2) & (uniforms.mishap > 1 - GIFT_SHARE)
        other = self._other(assessment.test, uniforms.pick, (uniforms.copy < COPY_SHARE) & ~gift)
        epsilon = EPSILON + warmth * (FIRST_EPSILON - EPSILON)
        test = jnp.where(((uniforms.explore < epsilon) | gift) & legal[lane, other], other, test)
        # The cost of stopping is known in every state, so going on past the greedy stop loses no information.
        goes_on = (assessment.surplus > 0) | running.lasting | (uniforms.overrun < config.overrun)
        hindsight, pending = assessment, jnp.zeros_like(goes_on)
        if running.case.pending is not None:
            hindsight, pending = self._assess(self._settled(running))[0], running.case.pending.any(axis=1)
            adds = (assessment.surplus > 0) | (uniforms.overrun < jnp.maximum(config.overrun / 2, 0.8 * warmth))
            goes_on = jnp.where(pending, adds & (uniforms.overrun < 1 - EARLY_WAIT_SHARE), goes_on)
        if (script := self._constants.sampler.script) is not None:
            logged = jnp.asarray(script)[running.row, jnp.minimum(running.depth, script.shape[1] - 1)]
            test = jnp.where(logged >= 0, logged, test)
            goes_on = (goes_on | (logged >= 0) & ~pending) & (logged != -1)
        buys = goes_on & legal[lane, test]

        following, positions = self._buy(running, test, noise)
        otherwise = self._begin(uniforms, warmth)
        waits = pending & ~buys
        if following.weight is not None:  # Buying another test in its place would tell that this one was not ordered.
            buys &= following.weight > 0
        if running.pending is not None:
            otherwise = select(waits, self._settled(running), otherwise)
        setting = running.row, self._place, self._tilt, offer.context
        bought = test, self._level * offer.prices[lane, test], positions
        surcharges = None if self._network.price_kernel is None else offer.surcharges
        inputs = surcharges, self._votes(running), running.weight
        record = Steps(*setting, assessment, hindsight, buys, waits, pending, *bought, *inputs)
        return select(buys, following, otherwise), (record, running)

    def _probe(self, running: _Running, wanted: jax.Array, uniforms: Uniforms, noise: jax.Array) -> Purchases:
        """Tries out one more test in each state, so that the heads also learn of those that are not chosen."""
        test, lane = self._other(wanted, uniforms.probe, uniforms.copy > 0.5), self._lane
        offer = self._planner.offer(self._case(running), self._tilt, self._factors)
        is_real = offer.legal_tests[lane, test]
        if (script := self._constants.sampler.script) is not None:
            is_real &= jnp.asarray(script)[running.row, 0] == -2
        following = self._buy(running, test, noise)[0]
        after = self._assess(following)[0]
        hindsight = after if running.pending is None else self._assess(self._settled(following))[0]
        return Purchases(test, self._level * offer.prices[lane, test], is_real, after, hindsight, following.weight)

    def _other(self, wanted: jax.Array, uniform: jax.Array, copies: jax.Array) -> jax.Array:
        """Returns the test that another lane of the shard wants, or any test."""
        per_shard = self._config.lanes_per_shard
        neighbour = self._lane - self._lane % per_shard + below(uniform, per_shard)
        return jnp.where(copies, wanted[neighbour], below(uniform, len(self._rules.free)))

    def _case(self, running: _Running) -> Case:
        return running.case.replace(terms=self._terms)

    def _carried(self, case: Case) -> Case:
        """Returns a case with nothing pending as a scan can carry it: of one structure, with lanes in each leaf."""
        return case.replace(terms=None, pending=None if self._terms.rounds is None else jnp.zeros_like(case.seen))

    def _assess(self, running: _Running) -> tuple[Assessment, jax.Array, Offer]:
        planner, network, case = self._planner, self._network, self._case(running)
        spread = functools.partial(lanes.to_players, members=self._config.members)
        offer, members = planner.offer(case, self._tilt, self._factors), np.arange(self._config.members)[:, None, None]
        opening = planner.opening(network.tables, members, spread(case.values))
        sums = jax.tree.map(lambda own, free: spread(own) + free, running.sums, opening)
        if case.pending is not None and network.pending_table is not None:
            sums = sums._replace(deep=sums.deep + spread(case.pending).astype(jnp.float32) @ network.pending_table)
        inputs = sums, spread(self._place), spread(offer.context), self._product
        link = planner.link(jax.tree.map(spread, self._votes(running)))
        outputs = net.forward(network, *inputs, link=link, surcharges=spread(offer.surcharges))

        def worth_share(test: jax.Array) -> jax.Array:
            """Computes the one test's alone, so that XLA drops the others' unless the ranking reads them."""
            return lanes.from_players(sigmoid(outputs.worth.logits(spread(test[:, None]))))[:, 0]

        ensemble = EnsembleOutputs.of(outputs, lanes.from_players)._replace(worth_share=worth_share)
        return *planner.assess(ensemble, self._level, offer), offer

    def _votes(self, running: _Running) -> jax.Array | None:
        if (ballot := self._planner.ballot) is None:
            return None
        values = self._rows.values[running.row]
        return jnp.asarray(ballot.votes(ballot.codes(values, running.case.known), ballot.codes(values)))

    def _buy(self, running: _Running, test: jax.Array, noise: jax.Array) -> tuple[_Running, jax.Array]:
        planner, tests = self._planner, self._mask(test)
        columns, present = planner.columns_of(test)
        positions = net.positions(planner.scales.knots, columns, self._rows.values[running.row[:, None], columns])
        positions = self._constants.jittered(positions, columns, noise, planner.bins)
        added = net.embed(self._network.tables, planner.bins, self._member, columns, positions, present)
        running = running._replace(depth=running.depth + 1)
        if running.weight is not None:
            factor = jnp.asarray(self._constants.sampler.stand_in)[running.row, test]
            running = running._replace(weight=jnp.minimum(running.weight * factor, MOST_WEIGHT))
        if running.pending is None:
            case = receive(order(self._case(running), tests), self._rows.values[running.row])
            sums = jax.tree.map(jnp.add, running.sums, added)
            return running._replace(case=self._carried(case), sums=sums), positions
        pending = jax.tree.map(jnp.add, running.pending, added)
        return running._replace(case=order(running.case, tests), pending=pending), positions

    def _settled(self, running: _Running) -> _Running:
        """Returns the state once the results of its order are in."""
        case = receive(self._case(running), self._rows.values[running.row])
        sums = jax.tree.map(jnp.add, running.sums, running.pending)
        pending = jax.tree.map(jnp.zeros_like, running.pending)
        return running._replace(case=self._carried(case), sums=sums, pending=pending)

    def _mask(self, test: jax.Array) -> jax.Array:
        return test[:, None] == np.arange(len(self._rules.free))[None]

    def _draw_terms(self, budgeted: jax.Array, budget: jax.Array, rounds: jax.Array) -> Any:
        """Returns each lane's own. Some get a tighter budget or deadline, or another number of rounds."""
        terms = self._constants.terms
        if self._config.budget_share:
            prices = jnp.asarray(terms.price, jnp.float32)
            least = jnp.where(prices > 0, prices, prices.max()).min()
            most = jnp.minimum(prices.sum(), self._config.horizon * terms.ticks_per_price)
            drawn = (least * jnp.maximum(most / jnp.maximum(least, 1), 1) ** budget).astype(jnp.int32)
            # The heads see the money left, so where all prices are equal it should be a whole number of them.
            unit = jnp.maximum(jnp.where(terms.price > 0, terms.price, terms.price.max()).min(), 1)
            ceiling = NO_LIMIT if terms.budget is None else terms.budget
            tighter = jnp.minimum((drawn + unit // 2) // unit * unit, ceiling)
            terms = terms._replace(budget=jnp.where(budgeted < self._constants.hyper.budget_share, tighter, ceiling))
        if self._config.budget_share and (deadline := self._rules.deadline):
            whole = max(deadline.ticks.sum(), 1)
            quickest = deadline.ticks[deadline.ticks > 0].min(initial=whole)
            drawn = (quickest * (whole / quickest) ** budget).astype(jnp.int32)
            ceiling = NO_LIMIT if terms.deadline is None else terms.deadline
            is_hurried = 1 - budgeted < self._constants.hyper.budget_share
            terms = terms._replace(deadline=jnp.where(is_hurried, jnp.minimum(drawn, ceiling), ceiling))
        if terms.rounds is not None:
            others = 1 + below(rounds / OTHER_ROUNDS_SHARE, terms.rounds + 1)
            terms = terms._replace(rounds=jnp.where(rounds < OTHER_ROUNDS_SHARE, others, terms.rounds))
        return terms

    def _draw_factors(self, key: jax.Array) -> jax.Array:
        """Returns [lanes, tests]: factors on the prices, which are 1 in most lanes."""
        config, shape = self._config, (self._config.lanes_per_shard, 1 + len(self._rules.free))
        keys = shard_keys(jax.random.fold_in(key, config.shards + 1), config.shards)
        uniform = join_shards(jax.vmap(lambda key: jax.random.uniform(key, shape))(keys))
        is_repriced = uniform[:, :1] < self._constants.hyper.repricing
        return jnp.exp(is_repriced * PRICE_SPREAD * lanes.normal(uniform[:, 1:]))

    def _draw(self, key: jax.Array) -> tuple[jax.Array, Uniforms, jax.Array]:
        """Returns each shard's own numbers, with the shards side by side along the lanes."""
        config, widest = self._config, self._rules.columns_of_test.shape[1]
        steps, fields = config.lane_steps, len(Uniforms._fields)

        def in_shard(key: jax.Array) -> jax.Array:
            size = 5 + (steps + 1) * fields + steps * widest
            return jax.random.uniform(key, (config.lanes_per_shard, size))

        uniform = join_shards(jax.vmap(in_shard)(shard_keys(key, config.shards))).T
        own, uniforms, noise = jnp.split(uniform, [5, 5 + (steps + 1) * fields])
        noise = lanes.normal(noise).reshape(steps, widest, -1).swapaxes(1, 2)
        return own, Uniforms(*uniforms.reshape(fields, steps + 1, -1)), noise
