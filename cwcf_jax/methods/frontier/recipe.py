"""The one recipe of `frontier`: every default, as a function of the table's size. Only the horizon reads values."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from cwcf_jax.methods import Context, Task, most_folds, round_up

if TYPE_CHECKING:
    from cwcf_jax.methods.frontier.config import FrontierConfig

EFFORTS: dict[str, float] = {"default": 1, "fast": 0.5, "best": 2}  # a factor on the updates and on the members
LANE_STEPS = 12  # in an update, whatever the horizon
WARM_UP_STEPS, WARM_UP_SHARES = 500, (0.1, 0.4)  # over which exploration falls, within those shares of the run
LONGEST_HORIZON = 128  # by default
GATED_HORIZON = 0.6  # times the root of the rows: the longest by default, in a table with a gate
MOST_FOLDED_ROWS = 100_000
MOST_BITS, NUMBER_BITS = 5, 3  # that a class, and a number, count for
VOTE_WORTH = 0.1  # of a row whose tests are all votes
FEW_CATEGORIES = 17  # up to which each has a knot, however few the rows
FEW_TESTS = 8  # up to which every plan is tried often enough for its worth to be trusted
LEAST_NARROWED_WIDTH = 128  # below which products are too small a part of an update for bfloat16 to pay
SHRINKAGE: dict[float, float] = {120: 0.25, 1000: 0.12, 15_000: 0.08, 170_000: 0.025}  # by bits
PRICE_SPREAD = 1.0  # the deviation of the logarithm of a factor on a price, in a repriced episode


def along(size: float, points: dict[float, float]) -> float:
    """Interpolates between the values at some sizes, on a logarithmic scale of size. It is constant beyond them."""
    return float(np.interp(math.log(size), np.log(list(points)), list(points.values())))


def defaults(task: Task, context: Context, given: dict[str, Any]) -> dict[str, Any]:
    """Returns a value for each setting. Sizes are rounded coarsely, so that similar tables share a compiled program."""
    rows, tests, effort = _teaching_rows(task), len(task.problem.tests), EFFORTS[context.preset]
    members, folds = _ensemble(task, effort, given)
    bits = rows * _label_bits(task)
    length = along(bits, {300: 600, 1200: 850, 3000: 1500, 15_000: 2400, 60_000: 4500, 500_000: 12_000})
    length *= along(tests, {60: 1, 800: 1.6})
    steps = round_up(effort * context.updates_factor * length, 100)
    steps, shards = given.get("steps", steps), given.get("shards", context.shards)
    lanes = along(rows, {3000: 48, 15_000: 80, 200_000: 128}) * context.batch_factor
    unit = shards * max(folds, members)
    counts = [] if task.category_counts is None else task.category_counts.tolist()
    counts += [len(task.problem.classes) + 1] * bool(len(task.voters))  # A voter may also abstain.
    least_bins = max((round_up(count - 1, 8) for count in counts if count <= FEW_CATEGORIES), default=0)
    bins = max(along(task.effective_rows, {500: 8, 4000: 16, 16_000: 32}), least_bins)
    bins = min(bins, 2400 / len(task.problem.columns))
    width = along(bits, {1500: 64, 15_000: 128, 60_000: 160, 170_000: 192}) * along(tests, {200: 1, 800: 1.33})
    rehearsals = along(rows, {1000: 0, 10_000: 4, 40_000: 6}) * along(tests, {60: 1, 400: 1.4})
    evaluations = round(along(rows, {1000: 5, 10_000: 10}))
    scarcity = (120 / rows) ** 0.8 * along(rows, {5000: 1, 20_000: 0})
    trust = min(60 / tests, 1)  # The best of many noisy estimates overshoots.
    # A long run meets enough outages, budgets and prices at a smaller share of its episodes.
    variety = along(steps, {3000: 1, 12_000: 0.25})
    sizes = dict.fromkeys(("evaluate_every", "epoch_length"), math.ceil(steps / evaluations)) | {
        "steps": steps,
        "patience": round(along(rows, {1000: 4, 10_000: 2})),  # On few rows, a curve may well rise by chance.
        "rate_decay": 1.0,
        "shards": shards,
        "members": members,
        "folds": folds,
        "boosting": folds > 1 and effort >= 1,
        "width": 32 * round(width / 32),
        "depth": round(along(bits, {1000: 2, 5000: 3, 150_000: 3, 500_000: 4})),
        "bins": max(8 * round(bins / 8) if bins > 8 else int(bins), 2),
        "horizon": _horizon(task),
        "environments": unit * max(round(lanes / unit), 1),
        "rehearsals": 0 if task.problem.missing == "not_ordered" else 2 * round(rehearsals / 2),
    }
    sizes["precision"] = "bfloat16" if context.has_bfloat16 and sizes["width"] >= LEAST_NARROWED_WIDTH else "float32"
    numbers = {
        "learning_rate": along(rows, {3000: 0.004, 100_000: 0.003}) * along(tests, {200: 1, 500: 0.4}),
        "weight_decay": along(rows, {500: 0.5, 5000: 0.1}),
        "jitter": min(0.07 * scarcity, 0.12),
        "sparsity": min(0.35 * scarcity, 0.5),
        "detours": 0.2 * variety,
        "budget_share": 0.15 * variety,
        # Other prices lead to other tests, of which few rows cannot teach many.
        "repricing": 0.25 * variety * np.clip(2 - tests / 60, 0, 1) * min(rows / 1000, 1),
        "lookahead": 0.4 * trust,
        # Gain is the less noisy guide, but only worth can weigh a cheap test against a dear one, or plan ahead.
        "worth_share": (0.8 * trust + 0.2 * _fewness(task)) * _needs_planning(task),
        "shielding": along(steps, {4000: 0, 12_000: 0.8}),
        "averaging": 0.1,
    }
    return sizes | {"shrinkage": _shrinkage(task)} | {name: float(f"{value:.2g}") for name, value in numbers.items()}


class Recipe(NamedTuple):
    """The numbers of a training that shape no array. A step gets them as arguments, so none causes a compilation."""

    steps: Any
    horizon: Any
    learning_rate: Any
    weight_decay: Any
    jitter: Any
    sparsity: Any
    detours: Any
    budget_share: Any
    repricing: Any
    lookahead: Any
    worth_share: Any
    shielding: Any
    averaging: Any
    # The rest are no settings.
    smoothness: Any  # An embedding's nth frequency is damped by n to this power.
    initial_scale: Any  # the standard deviation of the embeddings at the start
    table_rate: Any  # a factor on the learning rate of the embeddings
    additive_rate: Any  # the same for their direct path to the class logits
    table_decay: Any  # the embeddings' weight decay
    warm_up: Any  # the share of the run over which exploration falls
    price_weight: Any  # Tests are ranked by their gain less this × λ × price.
    worth_label_share: Any  # how far a test's worth is learned from the label, and not from the next belief
    discount: Any  # a factor on the savings of each later step
    trace_decay: Any  # Retrace's own λ

    @classmethod
    def of(cls, config: "FrontierConfig", task: Task) -> Self:
        problem, rows, tests = task.problem, _teaching_rows(task), len(task.problem.tests)
        # Against the next belief alone, that belief's noise counts as a saving, and the policy buys too much. But
        # without folds a wide table's labels are learned by heart, and their noise disturbs a ranking by worth. A short
        # run cannot average that noise out.
        trust = along(tests, {60: 1, 120: 0}) * (1 - config.worth_share) * along(config.steps, {500: 0, 2000: 1})
        trust = max(trust, along(rows, {50_000: 0, 200_000: 1}))
        # Fine detail needs many rows in all, and many for each column.
        smoothness = along(rows, {3000: 2.2, 200_000: 0.4}), along(rows / len(problem.columns), {700: 2.2, 3700: 0.4})
        return cls(
            **{name: getattr(config, name) for name in cls._fields if name in config.live_settings()},
            smoothness=max(smoothness),
            initial_scale=along(rows, {10_000: 0.3, 50_000: 0.1}),
            table_rate=along(rows, {500: 1, 3000: 3}) ** along(tests, {200: 1, 600: 0}),
            additive_rate=along(rows, {10_000: 3, 50_000: 1}),
            table_decay=along(rows, {500: 0.5, 3000: 0.15, 15_000: 0.1, 200_000: 0.015}),
            warm_up=config.exploring_steps / config.steps,
            # Under any loss but errors, the gain is in the objective's own unit.
            price_weight=3 if problem.target.loss == "error" else 1,
            worth_label_share=0.6 if config.folds > 1 else 0.6 * trust,
            # A discount keeps noise from adding up over many steps, but counts against a cheap test before a dear one.
            discount=0.97 + 0.03 * _fewness(task),
            # Under `not_ordered`, whether a trace could go on would depend on who was tested.
            trace_decay=0 if problem.missing == "not_ordered" else 0.8,
        )


def _shrinkage(task: Task) -> float:
    """Returns the share of the risk at which a policy counts a test's worth half. Training itself counts all of it.

    A worth is learned from one member's changes of mind, of which the small ones are mostly its noise. The fewer
    the rows, the more so. Under the log loss it gains nothing, so estimates have none.
    """
    if task.problem.target.loss != "error":
        return 0.0
    return round(along(task.effective_rows * _label_bits(task), SHRINKAGE), 3)


def _teaching_rows(task: Task) -> float:
    """Returns the effective rows. Of votes only the errors teach, so a table of them is smaller than it looks."""
    return task.effective_rows * (1 - (1 - VOTE_WORTH) * min(len(task.voters) / len(task.problem.tests), 1))


def _label_bits(task: Task) -> float:
    """Returns about how much one row can teach. Where there are votes, only whether they are right is to be learned."""
    classes = len(task.problem.classes)
    return 1 if len(task.voters) else min(math.log2(max(classes, 2)), MOST_BITS) if classes else NUMBER_BITS


def _needs_planning(task: Task) -> bool:
    problem = task.problem
    prices = {price for test in problem.tests if test.price for price in (test.price, test.later_price)}
    return bool(len(prices) > 1 or problem.rounds or problem.has_prerequisites or problem.constraints)


def _fewness(task: Task) -> float:
    """Returns 1 if plans matter and there are so few that each is tried often, and 0 from twice as many tests."""
    return float(np.clip(2 - len(task.problem.tests) / FEW_TESTS, 0, 1)) * _needs_planning(task)


def _ensemble(task: Task, effort: float, given: dict[str, Any]) -> tuple[int, int]:
    """Returns the members and the folds. The fewer the rows, the more of them some member holds out."""
    rows = len(task.train)
    members = max(round(effort * along(rows, {1000: 5, 3000: 2, 12_000: 1})), 1)
    folds = round_up(along(rows, {3000: 5, 12_000: 10}), members)
    if rows > MOST_FOLDED_ROWS or (members == 1 and not task.may_pool) or most_folds(task.train) < folds:
        members, folds = max(round(effort), 1), 1
    if "members" in given:
        members, folds = given["members"], 1 if folds == 1 else round_up(min(folds, 5), given["members"])
    elif "folds" in given:
        members = max(count for count in range(1, members + 1) if given["folds"] % count == 0)
    return members, given.get("folds", folds)


def _horizon(task: Task) -> int:
    """Returns as many of the cheapest tests as the budget allows, and as cost 0.4 of a guess's risk at the lowest λ."""
    worthwhile = int(np.clip(task.tests_within(0.4), LANE_STEPS - 1, LONGEST_HORIZON))
    # Behind a gate most tests are noise for any one case. On few rows, long episodes would teach little but that noise.
    if (learnable := max(round(GATED_HORIZON * len(task.train) ** 0.5), LANE_STEPS - 1)) < worthwhile:
        from cwcf_jax.methods.frontier.gates import Gates

        worthwhile = learnable if Gates.of(task, len(task.problem.columns)).count else worthwhile
    return max(min(worthwhile, task.problem.tests_for(task.problem.budget)), 1)
