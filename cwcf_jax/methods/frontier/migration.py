"""Going on from a checkpoint of format 1. Its weights are taken over, and the optimiser starts anew."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from cwcf_jax.methods import Sharded
from cwcf_jax.methods.frontier import hidden, knots, padding
from cwcf_jax.methods.frontier.basis import Basis
from cwcf_jax.methods.frontier.parameters import Parameters
from cwcf_jax.models.frontier import network as net
from cwcf_jax.models.frontier.network import FrontierNetwork, Sums

if TYPE_CHECKING:
    from cwcf_jax.methods.frontier.learner import FrontierLearner

AVERAGE, BEST = "state.shared.average", "best.0"


def of(
    learner: "FrontierLearner", arrays: dict[str, np.ndarray], settings: Mapping[str, Any]
) -> tuple[Sharded, list[Any]] | None:
    if f"{AVERAGE}.class_bias" not in arrays:  # Today it is under `network`.
        return None
    config, columns = learner.config, learner.columns
    first = learner.init(jax.random.key(0)).shared
    earlier = _earlier_columns(learner, settings)
    basis = Basis.of(
        earlier,
        settings.get("smoothness", learner.recipe.smoothness),
        learner.env.problem.has_gaps,
        settings.get("ramp", 0),
    )
    basis = basis._replace(own=basis.own * settings.get("category_scale", 0), by_column=None)

    def moved(network: FrontierNetwork) -> FrontierNetwork:
        return network._replace(tables=Sums(*(_at(columns.knots, earlier.knots, table) for table in network.tables)))

    network = moved(basis.network(_read(arrays, AVERAGE, first.online.network, config.depth), config.bins))
    inverse = np.linalg.pinv(learner.constants.basis.matrices(config.bins).T.astype(float), rcond=1e-6)
    tables = (np.einsum("cke,mkcw->mecw", inverse[: len(columns.knots)], table) for table in network.tables)
    layers = hidden.parameters_of(network.hidden_kernels, network.hidden_biases)
    online = Parameters(network._replace(tables=Sums(*tables), hidden_kernels=(), hidden_biases=()), layers)
    online = jax.tree.map(lambda old, new: padding.array(old.astype(new.dtype), new.shape), online, first.online)

    best = []
    if f"{BEST}.temperature" in arrays:
        weights, network = learner.weights(first), _read(arrays, f"{BEST}.network", first.online.network, config.depth)
        network = moved(padding.unpadded(network, learner.env.problem))
        network = network.map(lambda array: array[0]) if config.members == 1 else network
        best.append(weights._replace(network=network, temperature=arrays[f"{BEST}.temperature"]))
    return learner.state_from(online), best


def _earlier_columns(learner: "FrontierLearner", settings: Mapping[str, Any]) -> knots.Columns:
    task = learner.task
    if settings.get("cliffs", True) and settings.get("category_scale", 0):
        return learner.columns
    edges, distinct = knots.fit(
        task.train.values, task.train.labels if settings.get("cliffs", True) else None, learner.config.bins
    )
    is_nominal = learner.columns.is_nominal & bool(settings.get("category_scale", 0))
    edges[is_nominal] = learner.columns.knots[is_nominal]
    return learner.columns._replace(knots=edges, distinct=distinct, is_nominal=is_nominal)


def _read(arrays: dict[str, np.ndarray], prefix: str, template: FrontierNetwork, depth: int) -> FrontierNetwork:
    """Returns a stored network with its axis of members. A kernel that it did not have is zero."""
    is_single = arrays[f"{prefix}.class_bias"].ndim == 1

    def stored(path: Any, leaf: np.ndarray) -> np.ndarray:
        array = arrays.get(f"{prefix}.{jax.tree_util.keystr(path, simple=True, separator='.')}")
        return np.zeros_like(leaf) if array is None else array[None] if is_single else array

    layers = (np.zeros(()),) * (depth - 1)
    return FrontierNetwork(
        *jax.tree.map_with_path(stored, template._replace(hidden_kernels=layers, hidden_biases=layers))
    )


def _at(new_knots: np.ndarray, old_knots: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Reads a table [members, entries, columns, size] at other knots. A gap's entry stays."""
    places = net.positions(old_knots, np.arange(len(old_knots))[None], new_knots.T)
    weights = np.maximum(1 - abs(places[:, None] - np.arange(len(places))[None, :, None]), 0).astype(np.float32)
    inner = np.einsum("kec,mecw->mkcw", weights, table[:, : len(places)])
    return np.concatenate([inner, table[:, len(places) :]], axis=1)
