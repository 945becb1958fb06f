"""The settings of `frontier`, and the one set of rules that derives them from the data and the hardware."""

import dataclasses
import math
from typing import Any, Self

import numpy as np

from cwcf_jax import CwcfError
from cwcf_jax.methods import AUTO, PRECISIONS, CompiledMethod, Context, Task, capacity, most_folds, round_up, setting

LEAST_LANE_STEPS = 12  # so that several short episodes fit, and few are cut
LONGEST_HORIZON = 128  # by default
MOST_FOLDED_ROWS = 100_000
CLEAR_SIGNAL, STRONG_SIGNAL = 20_000, 50_000
REHEARSED_ROWS = 6000  # or as much signal. On less, rehearsals teach the noise sooner.
PRICE_SPREAD = 1.0  # the deviation of the logarithm of a factor on a price, in a repriced episode
FEW_TESTS = 8  # up to which every plan is tried often enough for its worth to be trusted


@dataclasses.dataclass(frozen=True, kw_only=True)
class FrontierConfig(CompiledMethod):
    spans_lambdas = hands_over = weighs_rows = True
    presets = ("default", "fast", "best")
    obeys = ("rounds", "prerequisites", "referral", "sensitivity", "stakes", "not_ordered", "open answers")
    losses = ("error", "log", "brier", "squared", "absolute")
    per_shard = ("environments",)

    members: int = setting("Networks that train together, and whose mean is the policy.", AUTO, at_least=1, at_most=32)
    folds: int = setting(
        "Folds of the rows. Each member holds one out; with 1, none does.", AUTO, at_least=1, at_most=64
    )
    boosting: bool = setting("Add boosted trees to the belief, if held-out rows show a gain.", AUTO)
    width: int = setting("Units in a hidden layer.", AUTO, at_least=1)
    depth: int = setting("Hidden layers, the running sum included.", AUTO, at_least=1)
    bins: int = setting("Linear pieces in each column's embedding, between quantiles.", AUTO, at_least=1, at_most=1024)
    cliffs: bool = setting("Put more pieces where the class changes abruptly along a column.", True)
    ramp: float = setting("The size of an embedding's part that is linear in the value itself.", 2.0, at_least=0)
    category_scale: float = setting("The size of a category's own embedding; 0 orders categories.", 1.0, at_least=0)
    cover_stakes: bool = setting("Train on a wider range of λ, so that a case can have other --stakes.", True)
    horizon: int = setting("The most tests that the policy buys for one case.", AUTO, at_least=1)
    environments: int = setting(
        "Cases in progress. In an update each takes --horizon + 1 steps, at least 12.", AUTO, at_least=1
    )
    warm_up: float = setting("The share of the run over which exploration falls.", AUTO, above=0, at_most=1)
    overrun: float = setting(
        "The chance that training goes on where the policy would stop.", 0.5, at_least=0, at_most=1
    )
    probes: bool = setting("In each state, also learn what one other test would have brought.", AUTO)
    rehearsals: int = setting(
        "Fresh rows for each environment, which teach the belief under the tests that it bought.", AUTO, at_least=0
    )
    detours: float = setting("The share of episodes with outages and unasked results.", AUTO, at_least=0, at_most=1)
    budget_share: float = setting("The share of episodes under a random budget.", AUTO, at_least=0, at_most=1)
    repricing: float = setting("The share of episodes under other prices.", AUTO, at_least=0, at_most=1)
    discount: float = setting("A factor on the savings of each later step.", AUTO, above=0, at_most=1)
    worth_floor: float = setting(
        "The share of the risk that a test must save beyond its price.", 0.005, at_least=0, at_most=1
    )
    lookahead: float = setting(
        "The share of the next test's advantage that counts as gain.", AUTO, at_least=0, at_most=1
    )
    price_weight: float = setting("Tests are ranked by gain in nats less this × λ × price.", AUTO, at_least=0)
    worth_share: float = setting("How far tests are ranked by worth, not by gain.", AUTO, at_least=0, at_most=1)
    worth_label_share: float = setting(
        "How far a test's worth is learned from the label, not the belief.", AUTO, at_least=0, at_most=1
    )
    trace_decay: float = setting("Retrace's own λ: 0 learns from one step, 1 from all.", AUTO, at_least=0, at_most=1)
    target_rate: float = setting("The averaged network's step towards the online one.", AUTO, above=0, at_most=1)
    averaging: float = setting(
        "The policy is a mean over about this share of the updates so far; 0 keeps the network that plays.",
        AUTO,
        at_least=0,
        at_most=1,
    )
    shielding: float = setting(
        "The share of the gain's and worth's gradient that is kept from the hidden layers.", AUTO, at_least=0, at_most=1
    )
    learning_rate: float = setting("The peak learning rate.", AUTO, above=0)
    table_rate: float = setting("A factor on the learning rate of the embeddings.", AUTO, at_least=0)
    additive_rate: float = setting(
        "The same for their direct path to the class logits; 0 removes it.", AUTO, at_least=0
    )
    muon: bool = setting("Move the hidden layers with Muon, not Adam.", True)
    initial_scale: float = setting("The standard deviation of the embeddings at the start.", AUTO, at_least=0)
    smoothness: float = setting(
        "An embedding's nth frequency is damped by n to this power.", AUTO, at_least=0, at_most=8
    )
    jitter: float = setting("Noise on a training value, as a share of its column's quantile range.", AUTO, at_least=0)
    sparsity: float = setting("The strength of the group lasso that silences columns.", AUTO, at_least=0)
    weight_decay: float = setting("Weight decay of the dense layers.", AUTO, at_least=0)
    table_decay: float = setting("Weight decay of the embeddings.", AUTO, at_least=0)
    precision: str = setting("Number type of the matrix products in training.", "float32", choices=tuple(PRECISIONS))

    def __post_init__(self) -> None:
        super().__post_init__()
        if {"members", "folds"} <= self.given.keys() and self.folds > 1 and self.folds % self.members:
            raise CwcfError(f"--folds={self.folds} must be 1 or a multiple of --members={self.members}")

    @property
    def cross_validation(self) -> tuple[int, int] | None:
        return (self.folds, self.members) if self.folds > 1 else None

    @property
    def lanes_per_shard(self) -> int:
        """The environments of a shard, rounded up so that every fold and member has as many."""
        return round_up(self.environments / self.shards, max(self.folds, self.members))

    def trained_lambdas(self, task: Task) -> tuple[float, ...]:
        """Stakes divide λ, so they widen its range."""
        low, high = task.stakes if self.cover_stakes else (1, 1)
        return task.lambdas if low == high == 1 else (min(task.lambdas) / high, max(task.lambdas) / low)

    @property
    def lane_steps(self) -> int:
        """The steps that each environment takes in an update."""
        return _lane_steps(self.horizon)

    def defaults(self, task: Task, context: Context) -> dict[str, Any]:
        """Returns the values that the table's difficulty calls for. They never ask which data set this is."""
        given, (signal, is_hungry), rows = self.given, capacity.measure(task), task.effective_rows
        tests, is_vast = len(task.problem.tests), is_hungry and rows > 30_000
        is_strong = signal > STRONG_SIGNAL and not is_hungry
        # Errors count only which class is likeliest. Under any other loss, every detail of the belief counts.
        counts_errors = task.problem.target.loss == "error"
        is_ample = is_hungry or (not counts_errors and rows >= REHEARSED_ROWS)
        rehearses = is_ample or (not counts_errors and signal >= REHEARSED_ROWS)
        is_fine = not task.problem.classes and signal >= CLEAR_SIGNAL
        values = _size(task, context.preset, signal, is_hungry) | _ensemble(task, context.preset, is_hungry, given)
        if is_strong:  # Half the updates on twice the batch learn as much, with half the optimiser's work.
            values["steps"] //= 2
        steps, shards = given.get("steps", values["steps"]), given.get("shards", context.shards)
        horizon = min(given.get("horizon", _horizon(task)), tests)
        lane_steps = _lane_steps(horizon)
        # Each member of an ensemble learns from all environments but its own, so fewer serve.
        steps_at_once: float = {1: 2560 if is_hungry and not is_vast else 1536, 2: 1280}.get(values["members"], 640)
        steps_at_once *= 1.5 if context.preset == "best" else 1
        environments = max(steps_at_once / lane_steps, 48 if is_vast else 40)
        environments *= 8 * context.accelerators or 1
        unit = shards * max(values["folds"], values["members"])
        prices = {price for test in task.problem.tests if test.price for price in (test.price, test.later_price)}
        needs_planning = (
            len(prices) > 1 or task.problem.rounds or task.problem.has_prerequisites or task.problem.constraints
        )
        is_reweighed = task.problem.missing == "not_ordered"
        trust, scarcity = min(60 / tests, 1), (120 / signal) ** 0.8  # The best of many noisy estimates overshoots.
        fewness = np.clip(2 - tests / FEW_TESTS, 0, 1) if needs_planning else 0
        evaluations = 5 if values["folds"] > 1 else 10
        values |= dict.fromkeys(("evaluate_every", "epoch_length"), math.ceil(steps / evaluations)) | {
            "patience": 5 if is_vast else 8,  # beyond the warm-up, in which there may well be no gain
            "rate_decay": 1.0,
            "shards": shards,
            "horizon": horizon,
            "environments": unit * max(round(environments / unit), 1) * (2 if is_strong else 1),
            "bins": int(max(min(np.clip(rows**0.5 / 4, 16, 32), 2400 / len(task.problem.columns)), 2)),
            "boosting": values["folds"] > 1 and context.preset != "fast",
            "probes": context.preset != "fast" and not is_ample,
            "rehearsals": round(lane_steps / 3) if rehearses and not is_reweighed else 0,
        }
        numbers = {
            "learning_rate": np.clip(0.3 / steps**0.5, 0.003, 0.008 if is_hungry else 0.006),
            "warm_up": min(800 / steps, 0.1) if is_vast else 0.4,
            # A long run meets enough mishaps at a small share, and has a use for every other episode.
            "detours": 0.05 if is_vast else 0.2,
            "budget_share": 0.05 if is_vast else 0.15,
            # Other prices lead to other tests, of which a weak signal cannot teach many.
            "repricing": 0 if is_vast else 0.25 * np.clip(2 - tests / 60, 0, 1) * min(signal / 500, 1),
            # Under any other loss, the gain is in the objective's own unit.
            "price_weight": 3 if counts_errors else 1,
            # Whether a trace could go on would depend on who was tested.
            "trace_decay": 0 if is_reweighed else 0.8,
            "averaging": 0.1 if is_vast else 0,
            "shielding": 0.8 if is_vast else 0,
            "target_rate": 0.03,
            "table_rate": 1,
            "additive_rate": 1 if is_vast else 3,
            "initial_scale": 0.1 if is_vast else 0.3,
            "lookahead": 0.4 * trust,
            # Gain is the less noisy guide, but only worth can weigh a cheap test against a dear one, or plan ahead.
            "worth_share": 0.8 * trust + 0.2 * fewness if needs_planning else 0,
            # A discount keeps noise from adding up over many steps, but counts against a cheap test before a dear one.
            "discount": 0.97 + 0.03 * fewness,
            # A label is a fair target only for a member that has not learned it by heart.
            "worth_label_share": 0.6 if values["folds"] > 1 else np.clip(math.log10(rows / 50_000), 0, 0.6),
            "smoothness": np.clip(2.2 - 3 * math.log10(rows / 50_000), 0.4, 2.2),
            "jitter": np.clip(0.07 * scarcity, 0.015, 0.12),
            "sparsity": min(0.35 * scarcity, 0.5) if signal < CLEAR_SIGNAL else 0,
            "weight_decay": np.clip(5000 / rows, 0.1, 0.5),
            "table_decay": max(0.5 * min(10_000 / rows, 1) ** 1.3, 0.15),
        }
        if is_strong:  # A long run has time for small steps, which leave less noise.
            numbers |= {"learning_rate": 0.0045, "target_rate": 0.05, "additive_rate": 1, "initial_scale": 0.1}
        if is_hungry or is_fine:  # Its detail is real, so little holds the network back.
            numbers |= {"jitter": 0, "sparsity": 0, "weight_decay": 0.1, "table_decay": min(3000 / rows, 0.1)}
            numbers |= {"table_rate": 3} | ({"worth_label_share": 0.3} if values["folds"] > 1 else {})
        if is_fine:
            values["bins"] = max(values["bins"], min(96, 800 // len(task.problem.columns)))
            numbers |= {"smoothness": min(numbers["smoothness"], 1.3)}
            numbers |= {"worth_label_share": 1} if values["folds"] > 1 else {}
        if _has_few_votes(task):
            numbers |= {"smoothness": 3, "jitter": max(numbers["jitter"], 0.08)}
        if is_vast:  # Of many tests, each is met too seldom for large steps.
            numbers["learning_rate"] *= np.clip(200 / tests, 0.4, 1)
            numbers["table_rate"] = np.clip(600 / tests, 1, 3)
        return values | {name: float(f"{value:.2g}") for name, value in numbers.items()}

    def resolved(self, task: Task, context: Context) -> Self:
        method = super().resolved(task, context)
        if task.problem.missing == "not_ordered" and (method.rehearsals or method.trace_decay):
            raise CwcfError(
                "--rehearsals and --trace_decay must be 0 under --missing=not_ordered, as they would bias it"
            )
        return dataclasses.replace(method, horizon=min(method.horizon, len(task.problem.tests)))


def _size(task: Task, preset: str, signal: float, is_hungry: bool) -> dict[str, Any]:
    effort = {"fast": 0.5, "default": 1, "best": 2}[preset]
    if is_hungry:
        steps = min(len(task.train) * len(task.problem.tests) ** 0.5 / 28, 20_000)
        return {"width": 128 if preset == "fast" else 256, "depth": 3, "steps": round_up(effort * steps, 100)}
    if signal < 1000 or _has_few_votes(task):  # A longer run would only learn the noise.
        return {"width": 64, "depth": 2, "steps": 500 if preset == "fast" or _has_few_votes(task) else 1000}
    return {"width": 128, "depth": 3, "steps": round_up(effort * np.clip(18 * signal**0.5, 1800, 6000), 100)}


def _has_few_votes(task: Task) -> bool:
    """Where most tests are votes, only the voters' errors teach, so a small table is smaller than it looks."""
    return 2 * len(task.voters) >= len(task.problem.tests) and task.effective_rows < 2000


def _ensemble(task: Task, preset: str, is_hungry: bool, given: dict[str, Any]) -> dict[str, Any]:
    """The fewer the rows, the more members, and the greater the share of the rows that is held out by one."""
    rows, most = len(task.train), most_folds(task.train)
    members, folds = (5, 5) if rows < 2000 else (1, 10) if is_hungry else (2, 6)
    if preset == "best":
        members, folds = (10, 10) if rows < 2000 else (3, 9) if is_hungry else (6, 6)
    elif preset == "fast" and rows >= 1000:
        members, folds = (3, 6) if rows < 2000 else (1, 8)
    if rows > MOST_FOLDED_ROWS or (members == 1 and not task.may_pool) or most < folds:
        members, folds = 3 if preset == "best" else 1, 1
    if "members" in given:
        members, folds = given["members"], 1 if folds == 1 else round_up(min(folds, 5), given["members"])
    elif "folds" in given:
        members = max(count for count in range(1, members + 1) if given["folds"] % count == 0)
    return {"members": members, "folds": given.get("folds", folds)}


def _lane_steps(horizon: int) -> int:
    return max(horizon + 1, LEAST_LANE_STEPS)


def _horizon(task: Task) -> int:
    """Returns as many of the cheapest tests as the budget allows, and as cost 0.4 of a guess's risk at the lowest λ."""
    worthwhile = int(np.clip(task.tests_within(0.4), LEAST_LANE_STEPS - 1, LONGEST_HORIZON))
    return max(min(worthwhile, task.problem.tests_for(task.problem.budget)), 1)
