"""One step of a policy, at one λ, as an ONNX graph. docs/formats.md describes its inputs and outputs."""

import dataclasses
import json
import os
from typing import NamedTuple

import numpy as np

from cwcf_jax.errors import CwcfError
from cwcf_jax.models.cascade import LINEAR_REACH
from cwcf_jax.models.frontier import network as net
from cwcf_jax.models.frontier.model import FrontierModel
from cwcf_jax.models.frontier.planner import CONTEXT_GAIN
from cwcf_jax.models.guess import AtLambda, GuessModel
from cwcf_jax.models.model import Model
from cwcf_jax.models.promised import safe_answer
from cwcf_jax.models.q import QModel, belief_map
from cwcf_jax.models.trees import GAP, Trees
from cwcf_jax.problem.constraints import MONEY_SCALES
from cwcf_jax.problem.rules import Rules, step
from cwcf_jax.problem.scaling import BEND, LARGEST
from cwcf_jax.runtime import rollout
from cwcf_jax.runtime.onnx_graph import BOOL, DOUBLE, FLOAT, INT64, Graph, Tensor
from cwcf_jax.runtime.saved import SavedPolicy

FORMAT = 3
CHECKED_CASES = 256
_NEVER = float("-inf")


class _Given(NamedTuple):
    """The graph's inputs. Each field is [cases, columns] or [cases, tests]."""

    raw: Tensor
    gaps: Tensor
    bought: Tensor  # the free tests included
    unavailable: Tensor
    spent: Tensor  # [cases, 1], in money
    discounted: Tensor  # 0 or 1


class _Case(NamedTuple):
    """Each field is [cases, columns] or [cases, tests]."""

    values: Tensor  # scaled, with 0 for a gap and for what is not seen
    gaps: Tensor  # all that the caller marked, as 0 or 1
    seen_columns: Tensor  # 0 or 1
    bought: Tensor  # 0 or 1, the free tests included
    discounted: Tensor  # 0 or 1
    legal: Tensor
    money_left: Tensor | None  # [cases, 1], in mean prices, under a budget


def export(saved: SavedPolicy) -> bytes:
    """The file's content, once onnxruntime has made the same moves with it as the policy."""
    problem, graph = saved.problem, Graph()
    kept, model, lambda_ = _served(saved)
    model, level = (model.model, model.lambda_) if isinstance(model, AtLambda) else (model, lambda_)
    if problem.has_external or not isinstance(model, FrontierModel | QModel | GuessModel):
        raise CwcfError(
            "ONNX is for the methods frontier, retrace, dqn and linear with their own networks, trained without --hpc"
        )
    if problem.rounds:
        raise CwcfError(
            "ONNX gives one test at a time, so it cannot hold a policy with --rounds; deploy the policy file"
        )
    for constraint in problem.constraints:
        raise CwcfError(f"ONNX cannot hold the constraint {constraint.name!r}; deploy the policy file")
    is_held = "sensitivity" in kept or (kept and saved.is_repriced)  # to the purchases of training
    rules = saved.as_trained.rules if is_held else saved.rules
    if is_held and saved.is_repriced and rules.terms.budget is not None:
        raise CwcfError(
            f"ONNX cannot keep to {saved.promise} under both new prices and the --budget of training; "
            "deploy the policy file"
        )

    given = _inputs(graph, saved)
    is_offered = _is_offered(graph, saved.rules, given)
    if "sensitivity" in kept:
        case = _case(graph, saved, rules, given, given.gaps & ~saved.gapless)
    else:
        case = _case(graph, saved, rules, given, given.gaps)
        case = case._replace(legal=case.legal & is_offered)
    if isinstance(model, FrontierModel):
        action, probabilities = _frontier(graph, model, case, level, rules)
    elif isinstance(model, QModel):
        action, probabilities = _q_network(graph, model, case, rules)
    else:
        action, probabilities = _guess(graph, model, case, rules)
    if "sensitivity" in kept:
        is_off = _is_off_path(graph, saved, given, is_offered, action)
        action = graph("Where", is_off, [safe_answer(problem)], action)

    prices = graph("Where", given.discounted.cast(BOOL), *saved.rules.listed[::-1])
    graph.output("action", graph("Squeeze", action, [1]), INT64)
    graph.output("price", graph("Squeeze", _of_action(graph, saved.rules, prices, action), [1]), DOUBLE)
    graph.output("probabilities", probabilities, FLOAT, len(problem.classes))
    if "sensitivity" in kept:
        graph.output("off_path", graph("Squeeze", is_off, [1]), BOOL)
    header = {
        "format": FORMAT,
        "lambda": lambda_,
        "problem": problem.to_json(),
        "encoding": saved.schema.to_json(),
        "promise": saved.promise and dataclasses.asdict(dataclasses.replace(saved.promise, spends=())),
    }
    content = graph.serialised({"cwcf": json.dumps(header)})
    _check(content, saved)
    return content


def _served(saved: SavedPolicy) -> tuple[dict[str, float], Model, float]:
    """Returns the limits that the policy is held to, its model, and its λ."""
    lambda_, promise = saved.promised(None)
    if promise:
        promise.check_stakes(None)
    kept = promise.kept if promise else {}
    return kept, *(saved.as_trained if kept else saved).serving(lambda_)


def _inputs(graph: Graph, saved: SavedPolicy) -> _Given:
    rules, columns, tests = saved.rules, len(saved.problem.columns), len(saved.problem.tests)
    raw = graph.input("values", FLOAT, columns)
    bought = graph("Or", graph.input("bought", BOOL, tests), rules.free)
    unavailable = graph.input("unavailable", BOOL, tests)
    spent = graph("Unsqueeze", graph.input("spent", DOUBLE), [1])
    discounted = bought.cast(FLOAT) * 0.0
    if len(members := rules.members.astype(np.float32)):
        discounted = graph("Sign", bought.cast(FLOAT) @ members.T @ members)
    return _Given(raw, graph("IsNaN", raw), bought, unavailable, spent, discounted)


def _ticks_left(graph: Graph, rules: Rules, given: _Given) -> Tensor:
    """[cases, 1]. A price with more digits than a tick has is rounded up, as the rules do."""
    spent = given.spent * np.float64(rules.ticks_per_unit) + np.float64(0 if rules.has_whole_ticks else 0.499)
    return graph("Sub", np.float64(rules.terms.budget), graph("Round", spent))


def _is_affordable(graph: Graph, rules: Rules, given: _Given) -> Tensor:
    ticks = graph("Where", given.discounted.cast(BOOL), *np.array([rules.terms.later_price, rules.terms.price], float))
    return graph("LessOrEqual", ticks, _ticks_left(graph, rules, given))


def _is_offered(graph: Graph, rules: Rules, given: _Given) -> Tensor:
    """[cases, tests]: whether each is in service, and within today's budget."""
    return ~given.unavailable & (np.True_ if rules.terms.budget is None else _is_affordable(graph, rules, given))


def _case(graph: Graph, saved: SavedPolicy, rules: Rules, given: _Given, gaps: Tensor) -> _Case:
    """Returns what a model sees under `rules`, if every test is in service. Only the `gaps` count as such."""
    seen = graph("Gather", given.bought, rules.test_of_column, axis=1)
    scaled = graph("Clip", (given.raw - saved.scaling.mean) / saved.scaling.deviation, -LARGEST, LARGEST)
    if saved.scaling.compressed is not None:
        excess = graph("Log", graph("Log", graph("Relu", graph("Abs", scaled) - BEND) + 1.0) + 1.0)
        bent = graph("Clip", scaled, -BEND, BEND) + graph("Sign", scaled) * excess
        scaled = graph("Where", saved.scaling.compressed, bent, scaled)
    values = graph("Where", seen & ~given.gaps, scaled, 0.0)

    legal, money_left = ~given.bought & ~rules.unlearned, None
    if len(rules.prerequisites.needed):
        lacking = graph("Gather", (~given.bought).cast(FLOAT), rules.prerequisites.needed, axis=1)
        legal &= graph("Less", lacking @ rules.prerequisites.needs.astype(np.float32), 0.5)
    if rules.terms.budget is not None:
        legal &= _is_affordable(graph, rules, given)
        money_left = graph("Relu", _ticks_left(graph, rules, given).cast(FLOAT) / float(rules.terms.ticks_per_price))
    if rules.gaps_are_known:
        filled = graph("Gather", (~gaps).cast(FLOAT), rules.columns_of_test, axis=1)
        legal &= graph("ReduceMax", filled, axes=[2], keepdims=0).cast(BOOL)
    bought = given.bought.cast(FLOAT)
    return _Case(values, gaps.cast(FLOAT), seen.cast(FLOAT), bought, given.discounted, legal, money_left)


def _of_action(graph: Graph, rules: Rules, by_test: Tensor, action: Tensor) -> Tensor:
    """[cases, 1]: the entry of the action's test, or 0 for an answer."""
    return graph("GatherElements", graph("Pad", by_test, [0, rules.problem.terminal_count, 0, 0]), action, axis=1)


def _is_off_path(graph: Graph, saved: SavedPolicy, given: _Given, is_offered: Tensor, action: Tensor) -> Tensor:
    """`CertifiedPath`: [cases, 1], whether the wanted test cannot be had, or one that was read gave no result."""
    rules = saved.rules
    lacking = given.gaps & saved.gapless & graph("Gather", given.bought, rules.test_of_column, axis=1)
    faults = lacking.cast(FLOAT).sum(1) + (given.unavailable & given.bought).cast(FLOAT).sum(1)
    return graph("Greater", faults + _of_action(graph, rules, (~is_offered).cast(FLOAT), action), 0.0)


def _guess(graph: Graph, model: GuessModel, case: _Case, rules: Rules) -> tuple[Tensor, Tensor]:
    belief = case.bought.sum(1) * 0.0 + model.prior.astype(np.float32)
    if blend := model.blend:
        values, gaps = (graph("Gather", part, blend.columns, axis=1) for part in (case.values, case.gaps))
        linear = graph("Concat", graph("Clip", values, -LINEAR_REACH, LINEAR_REACH), gaps, axis=1)
        belief = graph("Softmax", linear @ blend.kernel[:-1] + blend.kernel[-1]) * float(blend.shares[0])
        values = graph("Where", gaps.cast(BOOL), float("nan"), values)
        if blend.boosted:
            belief += graph("Softmax", _trees(graph, Trees(*blend.boosted), values, case)) * float(blend.shares[1])
        if blend.forest:
            belief += _trees(graph, Trees(*blend.forest), values, case) * float(blend.shares[2])
        belief /= belief.sum(1)
    return graph("ArgMin", belief @ rules.problem.decision_costs.astype(np.float32), axis=1), belief


def _q_network(graph: Graph, model: QModel, case: _Case, rules: Rules) -> tuple[Tensor, Tensor]:
    problem, class_count = rules.problem, len(rules.problem.classes)
    gaps = [case.gaps if rules.gaps_are_known else case.gaps * case.seen_columns] * problem.has_gaps
    values = graph("Concat", case.values, case.bought, *gaps, axis=1)
    if (waves := model.waves).size:
        columns, masks = (np.repeat(part, len(waves.frequencies)) for part in (waves.columns, waves.masks))
        angles = graph("Gather", values, columns, axis=1) * np.resize(waves.frequencies, len(columns)).astype("f")
        cosines = graph("Cos", angles) * graph("Gather", values, masks, axis=1)
        values = graph("Concat", values, graph("Sin", angles), cosines, axis=1)
    for depth, (kernel, bias) in enumerate(model.layers):
        values = (graph("Relu", values) if depth else values) @ kernel + bias
    classes = values.columns(0, class_count)
    legal = (
        case.legal & graph("Less", case.bought.sum(1), float(model.horizon + rules.free.sum()))
        if model.horizon
        else case.legal
    )
    tests = graph("Where", legal, values.columns(problem.terminal_count, problem.action_count), _NEVER)
    kernel, bias = (part.astype(np.float32) for part in belief_map(problem.error_costs, class_count))
    belief = graph("Relu", classes @ kernel + bias)
    return graph(
        "ArgMax", graph("Concat", values.columns(0, problem.terminal_count), tests, axis=1), axis=1
    ), belief / belief.sum(1)


def _frontier(graph: Graph, model: FrontierModel, case: _Case, lambda_: float, rules: Rules) -> tuple[Tensor, Tensor]:
    """`Planner.assess`."""
    planner, design = model.planner, model.planner.design
    level = np.full(1, lambda_, np.float32) * planner.level_per_lambda
    tilt = None if model.tilt is None else np.full(1, model.tilt, np.float32)
    price_factor, context = planner.constant_terms(tilt)
    logits, gain_shares, worth_shares = _members(graph, model, case, planner.place_of(level), context)
    if model.trees is not None:
        logits = logits * float(model.network_share) + _trees(
            graph, model.trees, _tree_inputs(graph, case, rules), case
        )

    belief, weights = graph("Softmax", logits), planner.class_weights(tilt)
    each_class = np.eye(len(rules.problem.classes), dtype=np.float32)
    risks = belief @ planner.decision_costs(each_class, None if tilt is None else tilt.repeat(len(each_class)))
    gains = (belief * -weights * graph("LogSoftmax", logits + np.log(weights))).sum(1) * gain_shares
    risk, terms = graph("ReduceMin", risks, axes=[1]), rules.terms
    gains += (risk * worth_shares * float(design.price_weight) - gains) * float(design.worth_share)
    charges = case.discounted * (terms.relative_later_price - terms.relative_price) + terms.relative_price
    charges *= level * np.float32(price_factor)
    legal = case.legal & graph("Less", case.bought.sum(1), float(design.horizon + rules.free.sum()))
    test = graph("ArgMax", graph("Where", legal, gains - charges * float(design.price_weight), _NEVER), axis=1)
    surpluses = graph("Where", legal, risk * (worth_shares - float(design.worth_floor)) - charges, _NEVER)
    buys = graph("Greater", graph("GatherElements", surpluses, test, axis=1), 0.0)
    buying = test + [rules.problem.terminal_count]  # noqa: RUF005
    return graph("Where", buys, buying, graph("ArgMin", risks, axis=1)), graph(
        "Softmax", logits / float(model.temperature)
    )


def _members(graph: Graph, model: FrontierModel, case: _Case, place: np.ndarray, context: np.ndarray) -> list[Tensor]:
    """`network.forward`. Returns the members' mean logits, gain shares and worth shares."""
    network, shares = model.stacked, _knot_shares(graph, model, case)
    deep, additive = (shares @ table.reshape(len(table), -1, table.shape[-1]) for table in network.tables)
    hidden = graph("Relu", deep + place[None] ** np.arange(3, dtype=np.float32)[None] @ network.level_kernel)
    for kernel, bias in zip(network.hidden_kernels, network.hidden_biases, strict=True):
        hidden = graph("Relu", hidden @ kernel + bias[:, None])
    logits = hidden @ network.class_kernel + network.class_bias[:, None] + additive
    branch = hidden @ network.branch_kernel + graph("Softmax", logits) * net.BELIEF_GAIN @ network.belief_kernel
    if network.context_kernel is not None:
        branch += context @ network.context_kernel
        if case.money_left:
            money = graph("Exp", case.money_left / -MONEY_SCALES) * CONTEXT_GAIN
            branch += money @ network.context_kernel[:, : MONEY_SCALES.size]
    branch = graph("Relu", branch + network.branch_bias[:, None])
    outputs = [logits, *(graph("Sigmoid", branch @ kernel + bias) for kernel, bias in network.folded_heads())]
    return [graph("ReduceMean", output, axes=[0], keepdims=0) for output in outputs]


def _knot_shares(graph: Graph, model: FrontierModel, case: _Case) -> Tensor:
    """[cases, knots × columns]: its product with a table is the running sum."""
    rules, knots = model.planner.rules, model.planner.design.knots.T  # [knots, columns]
    values, gaps, seen = (graph("Unsqueeze", part, [1]) for part in (case.values, case.gaps, case.seen_columns))
    places = graph("Clip", (values - knots[:-1]) / np.maximum(np.diff(knots, axis=0), 1e-12), 0.0, 1.0).sum(1)
    distances = graph("Abs", places - np.arange(len(knots), dtype=np.float32)[:, None])
    shares = graph("Relu", graph("Sub", 1.0, distances)) * (seen - seen * gaps)
    if rules.problem.has_gaps:
        shares = graph("Concat", shares, gaps * (seen + float(rules.gaps_are_known)), axis=1)
    return graph("Flatten", shares)


def _tree_inputs(graph: Graph, case: _Case, rules: Rules) -> Tensor:
    is_gap, is_seen = case.gaps.cast(BOOL), case.seen_columns.cast(BOOL)
    values = graph("Where", is_gap, float(GAP if rules.problem.has_gaps else "nan"), case.values)
    return graph("Where", graph("Or", is_seen, is_gap) if rules.gaps_are_known else is_seen, values, float("nan"))


def _trees(graph: Graph, trees: Trees, values: Tensor, case: _Case) -> Tensor:
    """`Trees.outputs`, a level at a time. A leaf is its own child."""
    children = np.where(trees.column[:, None] < 0, np.arange(len(trees.column))[:, None], trees.children)
    nodes = (case.bought.sum(1) * 0.0).cast(INT64) + trees.roots.astype(np.int64)[None]
    for _ in trees.layers():
        value = graph("GatherElements", values, graph("Gather", np.maximum(trees.column, 0), nodes), axis=1)
        gap_left = graph("IsNaN", value) & graph("Gather", trees.gap_goes_left, nodes)
        left = graph("Or", graph("LessOrEqual", value, graph("Gather", trees.threshold, nodes)), gap_left)
        nodes = graph("Where", left, *(graph("Gather", side, nodes) for side in children.T))
    return graph("ReduceSum", graph("Gather", trees.value, nodes), [1], keepdims=0)


def _check(content: bytes, saved: SavedPolicy) -> None:
    """On made-up cases with up to five tests bought. A rare tie may fall the other way."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    (kept, model, lambda_), rules, random = _served(saved), saved.rules, np.random.default_rng(0)
    model = saved.guarded(model, kept)
    noise = random.normal(size=(CHECKED_CASES, len(saved.problem.columns)))
    noise[random.random(noise.shape) < 0.02] *= 5
    raw = (saved.scaling.mean + saved.scaling.deviation * noise).astype(np.float32)
    raw[random.random(raw.shape) < 0.1] = np.nan
    values = saved.scaling.apply(raw)
    case = rules.case(values)
    case = case.replace(closed=(case.closed | (random.random(case.closed.shape) < 0.05)) & ~rules.free)
    if "sensitivity" in kept:  # A certified path has no other states than its own.
        for _ in range(5):
            tests = rollout.ordered(case, rollout.decide(model, case, lambda_))
            case = step(case, tests & (random.random((len(raw), 1)) < 0.5), values)
    else:
        case = rollout.wander(case, values, random, 5)
    expected = rollout.decide(model, case, lambda_)
    inputs = {"values": raw, "bought": case.paid, "unavailable": case.closed, "spent": rules.money(case.spent)}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    runtime = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    action, probabilities = runtime.run(["action", "probabilities"], inputs)
    if (
        np.mean(action != expected.action) > 0.01
        or np.mean(np.abs(probabilities - expected.probabilities).max(axis=1) > 1e-3) > 0.01
    ):
        raise CwcfError("onnxruntime does not repeat the policy's moves with the ONNX graph, so it was not written")
