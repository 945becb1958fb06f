"""`cegb`: LightGBM's cost-efficient gradient boosting (Peter et al., 2017)."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from cwcf_jax.methods import Candidate, Context, Task, boosted, ensembles
from cwcf_jax.methods.baselines import search
from cwcf_jax.methods.baselines.search import Search
from cwcf_jax.models.trees import TreeModel

SNAPSHOTS = (0.125, 0.35, 1.0)  # shares of the rounds


class CEGB(Search):
    """LightGBM's cost-efficient gradient boosting."""

    def defaults(self, task: Task, context: Context) -> dict[str, Any]:
        return {"steps": 200}

    def fit(self, task: Task, context: Context) -> Iterator[Candidate]:
        rules, train, classes = task.rules, task.train, len(task.prior)
        # LightGBM prices columns, so a panel's price is spread over its own.
        prices = (search.relative_prices(task) / rules.column_counts)[rules.test_of_column]
        options = boosted.options(classes, context.seed)
        options |= {"lambda_l2": 1.0, "min_data_in_leaf": int(np.clip(len(train) / 50, 3, 20))}
        # Its penalty is weighed against one round's gain, though later rounds use the feature too, so it must be high.
        for level in search.levels(task, 4, 64, 2):
            penalties = {"cegb_tradeoff": level, "cegb_penalty_feature_lazy": prices.tolist()}
            booster = boosted.fit(options | penalties, (train.values, train.labels, None), self.steps)
            rounds = boosted.rounds_of(booster, classes)
            for count in sorted({max(round(share * len(rounds)), 1) for share in SNAPSHOTS}):
                trees = ensembles.between_rows(ensembles.joined(rounds[:count]), train.values)
                yield Candidate(TreeModel((trees,), True), {"level": level, "rounds": count})
