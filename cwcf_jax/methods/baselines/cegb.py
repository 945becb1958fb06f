"""`cegb`: LightGBM's cost-efficient gradient boosting (Peter et al., 2017)."""

import importlib.util
from collections.abc import Iterator
from typing import Any

import numpy as np

from cwcf_jax.errors import CwcfError
from cwcf_jax.methods.baselines import ensembles, search
from cwcf_jax.methods.baselines.search import Search
from cwcf_jax.methods.method import Candidate, Context, Task
from cwcf_jax.models.trees import TreeModel, Trees

SNAPSHOTS = (0.125, 0.35, 1.0)  # shares of the rounds


def convert(root: dict[str, Any], output: np.ndarray) -> Trees:
    """One tree of LightGBM's dump. `output` [classes] marks the logit that it adds to."""
    nodes, fields = [root], []
    for node in nodes:  # children are appended on the way
        if "leaf_value" in node:
            fields.append((-1, 0.0, False, (0, 0), node["leaf_value"] * output))
            continue
        # In a column that had no gaps, LightGBM reads a gap as 0.
        gap_left = node["default_left"] if node["missing_type"] == "NaN" else node["threshold"] >= 0
        children = len(nodes), len(nodes) + 1
        fields.append((node["split_feature"], node["threshold"], gap_left, children, node["internal_value"] * output))
        nodes += [node["left_child"], node["right_child"]]
    return ensembles.tree(*zip(*fields, strict=True))


def rounds_of(booster: Any, class_count: int) -> list[Trees]:
    outputs = np.eye(class_count)[1:] if class_count == 2 else np.eye(class_count)
    dumped = booster.dump_model()["tree_info"]
    trees = [convert(tree["tree_structure"], outputs[number % len(outputs)]) for number, tree in enumerate(dumped)]
    return [ensembles.joined(trees[first : first + len(outputs)]) for first in range(0, len(trees), len(outputs))]


class CEGB(Search):
    """LightGBM's cost-efficient gradient boosting."""

    def defaults(self, task: Task, context: Context) -> dict[str, Any]:
        if importlib.util.find_spec("lightgbm") is None:
            raise CwcfError("--method=cegb needs LightGBM: pip install lightgbm")
        return {"steps": 200}

    def fit(self, task: Task, context: Context) -> Iterator[Candidate]:
        import lightgbm

        rules, train, classes = task.rules, task.train, len(task.prior)
        # LightGBM prices columns, so a panel's price is spread over its own.
        prices = (search.relative_prices(task) / rules.column_counts)[rules.test_of_column]
        options: dict[str, Any] = (
            {"objective": "binary"} if classes == 2 else {"objective": "multiclass", "num_class": classes}
        )
        options |= {
            "seed": context.seed,
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": 1,
            "verbosity": -1,
        }
        options |= {"lambda_l2": 1.0, "min_data_in_leaf": int(np.clip(len(train) / 50, 3, 20))}
        # Its penalty is weighed against one round's gain, though later rounds use the feature too, so it must be high.
        for level in search.levels(task, 4, 64, 2):
            penalties = {"cegb_tradeoff": level, "cegb_penalty_feature_lazy": prices.tolist()}
            booster = lightgbm.train(options | penalties, lightgbm.Dataset(train.values, train.labels), self.steps)
            rounds = rounds_of(booster, classes)
            for count in sorted({max(round(share * len(rounds)), 1) for share in SNAPSHOTS}):
                yield Candidate(TreeModel((ensembles.joined(rounds[:count]),), True), {"level": level, "rounds": count})
