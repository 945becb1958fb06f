"""One step of a policy, at one λ, as an ONNX graph. docs/formats.md describes its inputs and outputs."""

import json
import os
from typing import NamedTuple

import numpy as np

from cwcf_jax.errors import CwcfError
from cwcf_jax.models.frontier import network as net
from cwcf_jax.models.frontier.model import FrontierModel
from cwcf_jax.models.q import QModel, belief_map
from cwcf_jax.problem.rules import Rules
from cwcf_jax.problem.scaling import BEND, LARGEST
from cwcf_jax.runtime import rollout
from cwcf_jax.runtime.onnx_graph import BOOL, DOUBLE, FLOAT, INT64, Graph, Tensor
from cwcf_jax.runtime.saved import SavedPolicy

FORMAT = 2
CHECKED_CASES = 256
_NEVER = float("-inf")


class _Case(NamedTuple):
    """Each field is [cases, columns] or [cases, tests]."""

    values: Tensor  # scaled, with 0 for a gap and for what is not seen
    gaps: Tensor  # all that the caller marked, as 0 or 1
    seen_columns: Tensor  # 0 or 1
    bought: Tensor  # 0 or 1, the free tests included
    discounted: Tensor  # 0 or 1
    legal: Tensor


def export(saved: SavedPolicy) -> bytes:
    """The file's content, once onnxruntime has made the same moves with it as the policy."""
    (model, lambda_), problem, graph = saved.serving(None), saved.problem, Graph()
    if problem.has_external or not isinstance(model, FrontierModel | QModel):
        raise CwcfError(
            "ONNX is for the methods frontier, retrace, dqn and linear with their own networks, trained without --hpc"
        )
    case, prices = _inputs(graph, saved)
    if isinstance(model, FrontierModel):
        action, probabilities = _frontier(graph, model, case, lambda_)
    else:
        action, probabilities = _q_network(graph, model, case, saved.rules)
    every_price = graph("Pad", prices, [0, len(problem.classes), 0, 0])
    price = graph("GatherElements", every_price, action, axis=1) / np.float64(saved.rules.ticks_per_unit)
    graph.output("action", graph("Squeeze", action, [1]), INT64)
    graph.output("price", graph("Squeeze", price, [1]), DOUBLE)
    graph.output("probabilities", probabilities, FLOAT, len(problem.classes))
    version = 1 if saved.encoding.is_format_1 else FORMAT  # so that callers written for format 1 go on working
    header = {"format": version, "lambda": lambda_, "problem": problem.to_json(), "encoding": saved.encoding.to_json()}
    content = graph.serialised({"cwcf": json.dumps(header)})
    _check(content, saved)
    return content


def _inputs(graph: Graph, saved: SavedPolicy) -> tuple[_Case, Tensor]:
    """The rules of `Rules`. Also gives each test's price in ticks."""
    rules, columns, tests = saved.rules, len(saved.problem.columns), len(saved.problem.tests)
    raw = graph.input("values", FLOAT, columns)
    bought = graph("Or", graph.input("bought", BOOL, tests), rules.free)
    legal = ~bought & ~graph.input("unavailable", BOOL, tests)
    spent = graph("Unsqueeze", graph.input("spent", DOUBLE), [1])

    gaps, seen = graph("IsNaN", raw), graph("Gather", bought, rules.test_of_column, axis=1)
    scaled = graph("Clip", (raw - saved.scaling.mean) / saved.scaling.deviation, -LARGEST, LARGEST)
    if saved.scaling.compressed is not None:
        excess = graph("Log", graph("Log", graph("Relu", graph("Abs", scaled) - BEND) + 1.0) + 1.0)
        bent = graph("Clip", scaled, -BEND, BEND) + graph("Sign", scaled) * excess
        scaled = graph("Where", saved.scaling.compressed, bent, scaled)
    values = graph("Where", seen & ~gaps, scaled, 0.0)
    mask, discounted = bought.cast(FLOAT), bought.cast(FLOAT) * 0.0
    if len(members := rules.members.astype(np.float32)):
        discounted = graph("Sign", mask @ members.T @ members)
    terms = rules.terms
    prices = discounted.cast(DOUBLE) * (terms.later_price - terms.price).astype(float) + terms.price.astype(float)
    if terms.budget is not None:
        ticks = graph("Round", spent * np.float64(rules.ticks_per_unit))
        legal &= graph("LessOrEqual", ticks + prices, np.float64(terms.budget))
    if rules.gaps_are_known:
        filled = graph("Gather", (~gaps).cast(FLOAT), rules.columns_of_test, axis=1)
        legal &= graph("ReduceMax", filled, axes=[2], keepdims=0).cast(BOOL)
    return _Case(values, gaps.cast(FLOAT), seen.cast(FLOAT), mask, discounted, legal), prices


def _q_network(graph: Graph, model: QModel, case: _Case, rules: Rules) -> tuple[Tensor, Tensor]:
    problem, class_count = rules.problem, len(rules.problem.classes)
    gaps = [case.gaps if rules.gaps_are_known else case.gaps * case.seen_columns] * problem.has_gaps
    values = graph("Concat", case.values, case.bought, *gaps, axis=1)
    for depth, (kernel, bias) in enumerate(model.layers):
        values = (graph("Relu", values) if depth else values) @ kernel + bias
    classes = values.columns(0, class_count)
    tests = graph("Where", case.legal, values.columns(class_count, problem.action_count), _NEVER)
    kernel, bias = (part.astype(np.float32) for part in belief_map(problem.error_costs, class_count))
    belief = graph("Relu", classes @ kernel + bias)
    return graph("ArgMax", graph("Concat", classes, tests, axis=1), axis=1), belief / belief.sum(1)


def _frontier(graph: Graph, model: FrontierModel, case: _Case, lambda_: float) -> tuple[Tensor, Tensor]:
    """`frontier_network.forward` and `Planner.assess`."""
    planner, network, design = model.planner, model.network, model.planner.design
    level = np.full(1, lambda_, np.float32) * planner.level_per_lambda
    (place,), (bias, slope, curve) = planner.place_of(level), network.level_kernel
    deep, additive = _running_sums(graph, model, case)
    hidden = graph("Relu", deep + (bias + place * (slope + place * curve)))
    for kernel, bias in zip(network.hidden_kernels, network.hidden_biases, strict=True):
        hidden = graph("Relu", hidden @ kernel + bias)
    logits = hidden @ network.class_kernel + network.class_bias + additive
    belief = graph("Softmax", logits)
    branch = hidden @ network.branch_kernel + belief * net.BELIEF_GAIN @ network.belief_kernel + network.branch_bias
    branch = graph("Relu", branch)
    shared = branch @ network.state_kernel + network.state_bias

    log_belief = graph("LogSoftmax", logits + np.log(planner.class_weights))
    entropy, risks = (belief * -planner.class_weights * log_belief).sum(1), belief @ planner.errors
    gains = entropy * graph("Sigmoid", branch @ network.gain_kernel.T + network.gain_bias + shared.columns(0, 1))
    worths = graph("Sigmoid", branch @ network.worth_kernel.T + network.worth_bias + shared.columns(1, 2))
    worths *= graph("ReduceMin", risks, axes=[1])
    gains += (worths * float(design.price_weight) - gains) * float(design.worth_share)
    terms = planner.rules.terms
    charges = (case.discounted * (terms.relative_later_price - terms.relative_price) + terms.relative_price) * level
    legal = case.legal & graph("Less", case.bought.sum(1), float(design.horizon + planner.rules.free.sum()))
    test = graph("ArgMax", graph("Where", legal, gains - charges * float(design.price_weight), _NEVER), axis=1)
    surplus = graph("GatherElements", graph("Where", legal, worths - charges, _NEVER), test, axis=1)
    buying = test + [len(planner.errors)]  # noqa: RUF005
    action = graph("Where", graph("Greater", surplus, 0.0), buying, graph("ArgMin", risks, axis=1))
    return action, graph("Softmax", logits / float(model.temperature))


def _running_sums(graph: Graph, model: FrontierModel, case: _Case) -> list[Tensor]:
    """As one product of each knot's share of each column with the tables."""
    rules, knots = model.planner.rules, model.planner.design.knots.T  # [knots, columns]
    values, gaps, seen = (graph("Unsqueeze", part, [1]) for part in (case.values, case.gaps, case.seen_columns))
    places = graph("Clip", (values - knots[:-1]) / np.maximum(np.diff(knots, axis=0), 1e-12), 0.0, 1.0).sum(1)
    distances = graph("Abs", places - np.arange(len(knots), dtype=np.float32)[:, None])
    shares = graph("Relu", graph("Sub", 1.0, distances)) * (seen - seen * gaps)
    if rules.problem.has_gaps:
        shares = graph("Concat", shares, gaps * (seen + float(rules.gaps_are_known)), axis=1)
    return [graph("Flatten", shares) @ table.reshape(-1, table.shape[-1]) for table in model.network.tables]


def _check(content: bytes, saved: SavedPolicy) -> None:
    """On made-up cases with up to five tests bought. A rare tie may fall the other way."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    (model, lambda_), rules, random = saved.serving(None), saved.rules, np.random.default_rng(0)
    noise = random.normal(size=(CHECKED_CASES, len(saved.problem.columns)))
    noise[random.random(noise.shape) < 0.02] *= 5
    raw = (saved.scaling.mean + saved.scaling.deviation * noise).astype(np.float32)
    raw[random.random(raw.shape) < 0.1] = np.nan
    values = saved.scaling.apply(raw)
    case = rollout.wander(rules.case(values), values, random, 5)
    expected = rollout.decide(model, case, lambda_)

    inputs = {"values": raw, "bought": case.paid, "unavailable": case.closed, "spent": rules.money(case.spent)}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    runtime = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    action, probabilities = runtime.run(["action", "probabilities"], inputs)
    if np.mean(action != expected.action) > 0.01 or not np.allclose(probabilities, expected.probabilities, atol=1e-3):
        raise CwcfError("onnxruntime does not repeat the policy's moves with the ONNX graph, so it was not written")
