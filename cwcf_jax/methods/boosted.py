"""LightGBM's boosted trees, fitted alike on any machine and turned into arrays."""

import concurrent.futures
import contextlib
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np
import threadpoolctl

from cwcf_jax.methods import ensembles
from cwcf_jax.models.trees import Trees

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
Rows = tuple[np.ndarray, np.ndarray, np.ndarray | None]  # values, labels and weights


def options(class_count: int, seed: int) -> dict[str, Any]:
    """One thread to a fit, since OpenMP's spin for minutes on a machine that is busy."""
    objective = {"objective": "binary"} if class_count == 2 else {"objective": "multiclass", "num_class": class_count}
    return objective | {"seed": seed, "deterministic": True, "force_col_wise": True, "num_threads": 1, "verbosity": -1}


def fit(settings: dict[str, Any], train: Rows, rounds: int, held_out: Rows | None = None, patience: int = 10) -> Any:
    """Returns a booster. With `held_out` rows, it is cut where their loss is least."""
    import lightgbm  # slow to import

    rows = lightgbm.Dataset(train[0], train[1], weight=train[2])
    if held_out is None:
        return lightgbm.train(settings, rows, rounds)
    checks = [rows.create_valid(held_out[0], held_out[1], weight=held_out[2])]
    return lightgbm.train(settings, rows, rounds, checks, callbacks=[lightgbm.early_stopping(patience, verbose=False)])


def logits(booster: Any, values: np.ndarray) -> np.ndarray:
    """[rows, classes]."""
    raw = booster.predict(values, raw_score=True, num_threads=1)
    return np.asarray(raw if raw.ndim == 2 else np.stack([np.zeros_like(raw), raw], axis=1), np.float32)


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Gives each fit one thread, and drops scikit-learn's remarks: a fit that has not converged still serves."""
    # Recorded, since scikit-learn empties the filters for a moment in each fit, which another thread can then see.
    with warnings.catch_warnings(record=True), threadpoolctl.threadpool_limits(1):
        warnings.filterwarnings("ignore", module="sklearn")
        yield


def side_by_side(work: Callable[[Item], Outcome], items: Iterable[Item]) -> list[Outcome]:
    """Runs fits on all cores. They release the interpreter's lock."""
    import joblib  # slow to import

    with quietly(), concurrent.futures.ThreadPoolExecutor(joblib.cpu_count()) as pool:
        return list(pool.map(work, items))


def convert(root: dict[str, Any], output: np.ndarray) -> Trees:
    """Returns one tree of LightGBM's dump. `output` [classes] marks the logit that it adds to."""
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


def as_trees(booster: Any, class_count: int, factor: float = 1.0) -> Trees:
    trees = ensembles.joined(rounds_of(booster, class_count))
    return trees._replace(value=trees.value * np.float32(factor))
