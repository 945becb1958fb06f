"""One step of a policy, at one λ, as an ONNX graph. docs/formats.md describes its inputs and outputs."""

import dataclasses
import json
import os

import numpy as np

from cwcf_jax.errors import CwcfError
from cwcf_jax.models.cascade import LINEAR_REACH
from cwcf_jax.models.frontier import network as net
from cwcf_jax.models.frontier.model import FrontierModel
from cwcf_jax.models.guess import AtLambda, GuessModel
from cwcf_jax.models.layers import softmax
from cwcf_jax.models.model import Model
from cwcf_jax.models.promised import safe_answer
from cwcf_jax.models.q import QModel
from cwcf_jax.models.tracing import Traced
from cwcf_jax.models.trees import Trees, tree_inputs
from cwcf_jax.problem.constraints import Budget
from cwcf_jax.problem.rules import Array, Case, Rules, step
from cwcf_jax.problem.scaling import BEND, LARGEST, Scaling
from cwcf_jax.runtime import onnx_graph, rollout
from cwcf_jax.runtime.saved import SavedPolicy

FORMAT = 3
CHECKED_CASES = 256
Exportable = FrontierModel | QModel | GuessModel


def export(saved: SavedPolicy) -> bytes:
    """The file's content, once onnxruntime has made the same moves with it as the policy."""
    problem = saved.problem
    kept, model, lambda_ = _served(saved)
    model, level = (model.model, model.lambda_) if isinstance(model, AtLambda) else (model, lambda_)
    if problem.has_external or not isinstance(model, Exportable):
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

    columns, tests = len(problem.columns), len(problem.tests)
    inputs = {
        "values": Traced(np.zeros((1, columns), np.float32)),
        "bought": Traced(np.zeros((1, tests), bool)),
        "unavailable": Traced(np.zeros((1, tests), bool)),
        "spent": Traced(np.zeros(1)),
    }
    outputs = _step(saved, rules, model, level, "sensitivity" in kept, inputs)
    header = {
        "format": FORMAT,
        "lambda": lambda_,
        "problem": problem.to_json(),
        "encoding": saved.schema.to_json(),
        "promise": saved.promise and dataclasses.asdict(dataclasses.replace(saved.promise, spends=())),
    }
    content = onnx_graph.serialised(inputs, outputs, {"cwcf": json.dumps(header)})
    _check(content, saved)
    return content


def _served(saved: SavedPolicy) -> tuple[dict[str, float], Model, float]:
    """Returns the limits that the policy is held to, its model, and its λ."""
    lambda_, promise = saved.promised(None)
    if promise:
        promise.check_stakes(None)
    kept = promise.kept if promise else {}
    return kept, *(saved.as_trained if kept else saved).serving(lambda_)


def _step(
    saved: SavedPolicy, rules: Rules, model: Exportable, lambda_: float, has_floor: bool, inputs: dict[str, Array]
) -> dict[str, Array]:
    """Returns the graph's outputs for its inputs. The model chooses under `rules`, which may be those of training."""
    raw, bought, unavailable, spent = inputs.values()
    values = _scaled(saved.scaling, raw)
    today = _case(saved.rules, values, bought, spent)
    affordable = Budget().allows(today)
    barred = unavailable if affordable is None else unavailable | ~affordable
    if has_floor:
        lacking = np.isnan(values) & saved.gapless
        case = _case(rules, np.where(lacking, 0, values), bought, spent)
    else:
        case = _case(rules, values, bought, spent)
        case = case.replace(closed=case.closed | barred)
    action, probabilities, *_ = _choice(model, case, lambda_)

    flags = {}
    if has_floor:  # As in `CertifiedPath`: the wanted test cannot be had, or one that was read gave no result.
        faults = [barred & case.orders(action), unavailable & case.seen, lacking & rules.columns_of(case.seen)]
        flags["off_path"] = np.concat(faults, axis=1).any(axis=1)
        action = np.where(flags["off_path"], safe_answer(saved.problem), action)
    listed = today.replace(terms=today.terms._replace(price=saved.rules.listed[0], later_price=saved.rules.listed[1]))
    price = np.where(today.orders(action), listed.ticks, 0).sum(axis=1)
    return {"action": action, "price": price, "probabilities": probabilities.astype(np.float32)} | flags


def _scaled(scaling: Scaling, raw: Array) -> Array:
    """`Scaling.apply`. ONNX does not say what the maximum of NaN and a number is, so gaps are put back."""
    scaled = _clipped((raw - scaling.mean) / scaling.deviation, LARGEST)
    if scaling.compressed is not None:
        excess = np.log(np.log(np.maximum(abs(scaled) - BEND, 0) + 1) + 1)
        scaled = np.where(scaling.compressed, _clipped(scaled, BEND) + np.sign(scaled) * excess, scaled)
    return np.where(np.isnan(raw), raw, scaled.astype(np.float32))


def _clipped(array: Array, bound: float) -> Array:
    return np.minimum(np.maximum(array, -bound), bound)


def _case(rules: Rules, values: Array, bought: Array, spent: Array) -> Case:
    """`spent` is in money. A price with more digits than a tick has is rounded up, as the rules do."""
    ticks = np.rint(spent * rules.ticks_per_unit + (0 if rules.has_whole_ticks else 0.499))
    return rules.case(values, bought | rules.free, ticks)


def _choice(model: Exportable, case: Case, lambda_: float) -> tuple[Array, ...]:
    """Returns the action and the probabilities first. A graph has no cache, so it embeds every column anew."""
    if isinstance(model, QModel):
        return model.decide(case, lambda_)
    if isinstance(model, GuessModel):
        belief = _guess(model, case.values)
        return case.rules.problem.target.best_ending(belief), belief
    planner, tables, values = model.planner, model.stacked.tables, case.values[None]
    positions = net.positions(planner.scales.knots, np.arange(values.shape[-1]), values)
    positions = np.where(np.isnan(values), values, positions)
    sums = net.embed_all(tables, planner.bins, positions, case.rules.columns_of(case.seen)[None])
    from_trees = None if model.trees is None else _trees(model.trees, tree_inputs(case))
    return model.choose(case, planner.with_known_gaps(sums, tables, values), lambda_, from_trees)


def _guess(model: GuessModel, values: Array) -> Array:
    """`Blend.probabilities`, or else the prior for each case."""
    if not (blend := model.blend):
        return np.isnan(values[:, :1]) * np.float32(0) + model.prior.astype(np.float32)
    own = values[:, blend.columns]
    linear = np.concat([np.where(np.isnan(own), 0, _clipped(own, LINEAR_REACH)), np.isnan(own)], axis=1)
    belief = softmax(linear @ blend.kernel[:-1] + blend.kernel[-1]) * float(blend.shares[0])
    if blend.boosted:
        belief += softmax(_trees(Trees(*blend.boosted), own)) * float(blend.shares[1])
    if blend.forest:
        belief += _trees(Trees(*blend.forest), own) * float(blend.shares[2])
    return belief / belief.sum(axis=1, keepdims=True)


def _trees(trees: Trees, values: Array) -> Array:
    """`Trees.outputs`, a level at a time. A leaf is its own child."""
    children = np.where(trees.column < 0, np.arange(len(trees.column)), trees.children.T)
    tables = np.maximum(trees.column, 0), trees.threshold, trees.gap_goes_left, trees.value, *children
    column, threshold, gap_goes_left, leaf, left, right = map(values.__array_namespace__().asarray, tables)
    nodes = trees.roots[None]
    for _ in trees.layers():
        value = np.take_along_axis(values, column[nodes], axis=1)
        goes_left = (value <= threshold[nodes]) | (np.isnan(value) & gap_goes_left[nodes])
        nodes = np.where(goes_left, left[nodes], right[nodes])
    return leaf[nodes].sum(axis=1)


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
