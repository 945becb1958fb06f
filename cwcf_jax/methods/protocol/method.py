"""The method `protocol`."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from cwcf_jax.methods import Candidate, Context, Frontier, Method, Split, Task, assign_folds, most_folds, setting
from cwcf_jax.methods.baselines import forward
from cwcf_jax.methods.protocol.pruning import Pruner
from cwcf_jax.methods.protocol.search import Search
from cwcf_jax.models.protocol import ProtocolModel

MOST_ROWS = 20_000
MOST_COLUMNS = 40
BREADTHS = (4, 3, 2, 2, 1, 1, 1, 1)
ROUND_BREADTHS = (3, 2, 1, 1, 1, 1, 1, 1)  # Under rounds, each question also comes in several bundles.
FREE_BREADTHS = (2, 1, 1)  # of the flowchart that buys nothing
FOLDS = 5


@dataclasses.dataclass(frozen=True, kw_only=True)
class Protocol(Method):
    """A small flowchart with round thresholds, which can be printed and followed by hand."""

    weighs_rows = True
    obeys = ("rounds", "prerequisites", "referral", "sensitivity")

    max_nodes: int = setting(
        "The most boxes in the flowchart, questions and answers together.", 15, at_least=1, at_most=127
    )
    yardstick: bool = setting("Also train the default method, to show what the simplicity costs.", True)

    def fit(self, task: Task, context: Context) -> Iterator[Candidate]:
        breadths = ROUND_BREADTHS if task.problem.rounds else BREADTHS
        yield from candidates(task, self.max_nodes, MOST_ROWS, breadths)
        if self.yardstick:
            context = dataclasses.replace(context, preset="fast")
            task = dataclasses.replace(task, may_pool=False)
            for candidate in Frontier().resolved(task, context).fit(task, context):
                yield candidate._replace(settings={"method": "frontier"}, is_yardstick=True)

    def guess(self, task: Task, context: Context) -> Candidate:
        """Returns a flowchart on the free columns, with as many questions as help on held-out training rows."""
        train = task.train.head(MOST_ROWS)
        columns = forward.promising_columns(task, train, MOST_COLUMNS, task.rules.free)
        most = min(len(FREE_BREADTHS), (self.max_nodes - 1) // 2)
        costs = task.problem.decision_costs

        def by_questions(rows: Split, most: int) -> list[ProtocolModel]:
            search = Search(task, rows, columns, FREE_BREADTHS[:most])
            pruner = Pruner(search, task.rules, costs[None], np.zeros(1), most)
            return [pruner.model(0, questions) for questions in range(most + 1)]

        errors = np.zeros(most + 1)
        fold_of_row = assign_folds(train.labels, train.groups, FOLDS)
        for fold in range(FOLDS if len(columns) and most_folds(train) >= 2 * FOLDS else 0):
            held_out = train.take(fold_of_row == fold)
            for questions, model in enumerate(by_questions(train.take(fold_of_row != fold), most)):
                answers = model.decide(task.rules.case(held_out.values), 0.0).action
                weights = 1 if held_out.weights is None else held_out.weights
                errors[questions] += (weights * costs[held_out.labels, answers]).sum()
        return Candidate(by_questions(train, int(errors.argmin()))[-1])


def candidates(task: Task, max_nodes: int, rows: int, breadths: Sequence[int]) -> Iterator[Candidate]:
    """Yields the best protocol on the training rows for each λ and tilt, in a few sizes."""
    train, questions, problem = task.train.head(rows), (max_nodes - 1) // 2, task.problem
    search = Search(task, train, forward.promising_columns(task, train, MOST_COLUMNS), breadths[:questions])
    settings = list(itertools.product(task.lambdas, task.tilts or [None]))
    costs = np.array([problem.tilted_costs(tilt or 1.0) for _, tilt in settings])
    pruner = Pruner(search, task.rules, costs, np.array([lambda_ for lambda_, _ in settings]), questions)
    for number, (lambda_, tilt) in enumerate(settings):
        # The smaller come first, and so win a tie.
        models = (pruner.model(number, size) for size in sorted({round(questions * share) for share in (0.3, 0.6, 1)}))
        for nodes, model in {len(model.column): model for model in models}.items():
            yield Candidate(model, {"nodes": nodes}, (lambda_,), tilt=tilt)
