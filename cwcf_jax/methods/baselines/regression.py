"""The predictor of numbers for a fixed set of columns, with a model of its own errors on rows that it had not seen."""

from typing import Any, NamedTuple

import numpy as np

from cwcf_jax.methods import Numbers, Split, boosted, ensembles
from cwcf_jax.methods.baselines import blends
from cwcf_jax.models.cascade import NumberBlend, Predictor, linear_inputs, with_errors
from cwcf_jax.models.trees import Trees

RIDGE = 1.0  # in rows
MEDIAN_STEPS, MEDIAN_SOFTNESS = 15, 0.02
LABEL_STEP = 2.0**-7  # A median of labels is one row's, so the trees learn labels that are rounded to this.
SHARES = np.linspace(0, 1, 11, dtype=np.float32)
ERROR_TREES, ERROR_LEAVES, ERROR_LEAF_ROWS, ERROR_ROWS = 10, 48, 15, 6000
ERROR_RIDGE, ERROR_STEPS = 50.0, 4
DOUBT = 0.02  # the share of all rows' errors in those that are expected of one
JUDGE_TREES = 24


class Fit(NamedTuple):
    kernel: np.ndarray
    boosters: list[Any]  # one for each number, or none

    def values(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns [rows, numbers] by the linear model, and by the trees."""
        linear = linear_inputs(rows) @ self.kernel
        return linear, np.stack([boosted.outputs(one, rows) for one in self.boosters], 1) if self.boosters else linear


def fit(target: Numbers, train: Split, columns: np.ndarray, held_out: int, seed: int) -> blends.Fitted:
    """Fits on all of `train`, and without each of its first `held_out` folds."""
    assert train.folds is not None
    values, labels, folds, weights = train.values[:, columns], train.labels, train.folds, blends.unit_weights(train)
    count, held = labels.shape[1], folds < held_out
    rounded = labels if target.loss == "squared" else np.round(labels / LABEL_STEP) * LABEL_STEP

    def learners(fold: int, rounds: list[int]) -> Fit:
        own, boosters = folds != fold, []
        settings = boosted.number_options(target.loss, seed) | boosted.sized_for(own.sum())
        for label, most in zip(rounded.T, rounds, strict=False):
            rows, checks = ((values[part], label[part], weights[part]) for part in (own, ~own))
            boosters.append(boosted.fit(settings, rows, most, checks if fold >= 0 else None))
        return Fit(linear_kernel((values[own], rounded[own], weights[own]), target.loss), boosters)

    rounds = int(np.clip(blends.BOOSTING_WORK // (len(train) * count), blends.LEAST_ROUNDS, blends.MOST_ROUNDS))
    fits = boosted.side_by_side(lambda fold: learners(fold, [rounds] * count * bool(len(columns))), range(held_out))
    unseen = np.zeros((2, *labels.shape), np.float32)
    for fold, one in enumerate(fits):
        unseen[:, folds == fold] = one.values(values[folds == fold])
    shares = _shares(unseen[0, held], unseen[1, held], labels[held], weights[held], target.loss)
    each_number = zip(*(one.boosters for one in fits), strict=True)
    with boosted.quietly():
        final = learners(-1, [blends.final_rounds(list(boosters)) for boosters in each_number])

    def mixed(linear: np.ndarray, trees: np.ndarray) -> np.ndarray:
        return np.asarray(np.clip(linear + shares * (trees - linear), *target.bounds))

    value = mixed(*unseen)
    inputs, errors = np.hstack([values, value]), labels - value

    def error_model(fold: int) -> Trees:
        own = held & ((folds != fold) | (held_out == 1))
        return _error_model((inputs[own], errors[own], weights[own]), target.loss, seed, is_constant=not len(columns))

    error_models = boosted.side_by_side(error_model, range(-1, held_out))
    means = np.zeros((len(train), 5 * count), np.float32)
    for fold, trees in enumerate(error_models[1:]):
        means[folds == fold] = trees.outputs(inputs[folds == fold])

    def predict(rows: np.ndarray) -> np.ndarray:
        own = mixed(*final.values(rows[:, columns]))
        return np.asarray(with_errors(own, error_models[0].outputs(np.hstack([rows[:, columns], own]))))

    def stored(one: Fit, spread: Trees) -> Predictor:
        marks = np.diag(shares)[:, None]
        parts = [tree for n in np.flatnonzero(shares) for tree in boosted.each_tree(one.boosters[n], marks[n])]
        trees = blends.private(ensembles.joined(parts), values) if parts else None
        return NumberBlend(columns, one.kernel * (1 - shares), trees, target.bounds, tuple(spread))

    return blends.Fitted(
        "a blend of a linear model and boosted trees",
        with_errors(value[held], means[held]),
        predict,
        lambda: list(map(stored, [final, *fits], error_models)),
    )


def held_out_values(train: Split, columns: np.ndarray, weights: np.ndarray, loss: str, seed: int) -> np.ndarray:
    """Returns [rows, numbers] quickly, by a linear model and a small forest that did not see each row."""
    values, labels = np.ascontiguousarray(train.values[:, columns]), train.labels
    weights, linear = weights / weights.mean(), np.zeros_like(labels)
    if not len(columns):
        return linear
    for own in np.arange(len(train)) % 4 == np.arange(4)[:, None]:
        linear[own] = linear_inputs(values[own]) @ linear_kernel((values[~own], labels[~own], weights[~own]), "squared")
    totals, counts = 1e-3 * linear, np.full((len(train), 1), 1e-3)
    grown = forest((values, labels, None), JUDGE_TREES, seed, bootstrap=True, min_samples_leaf=5)
    for tree, drawn in zip(grown.estimators_, grown.estimators_samples_, strict=True):
        unseen = np.bincount(drawn, minlength=len(train)) == 0
        totals[unseen] += tree.tree_.predict(values[unseen]).reshape(-1, labels.shape[1])
        counts[unseen] += 1
    trees = totals / counts
    return np.asarray(linear + _shares(linear, trees, labels, weights, loss) * (trees - linear))


def linear_kernel(rows: boosted.Rows, loss: str) -> np.ndarray:
    """Returns a ridge regression [inputs, numbers]. Under `absolute` it is reweighted until it fits the median."""
    inputs, labels = linear_inputs(rows[0]).astype(np.float64), rows[1]
    weights = np.ones(len(labels)) if rows[2] is None else rows[2]

    def solved(label: np.ndarray, weights: np.ndarray) -> np.ndarray:
        weighted = inputs.T * weights
        return np.linalg.solve(weighted @ inputs + RIDGE * np.eye(inputs.shape[1]), weighted @ label)

    kernel = solved(labels, weights)
    for _ in range(MEDIAN_STEPS if loss == "absolute" else 0):
        distances = np.maximum(abs(labels - inputs @ kernel), MEDIAN_SOFTNESS)
        kernel = np.stack([solved(label, weights / far) for label, far in zip(labels.T, distances.T, strict=True)], 1)
    return kernel.astype(np.float32)


def error_kernel(inputs: np.ndarray, errors: np.ndarray, loss: str) -> np.ndarray:
    """Returns [inputs, 3 × numbers], to the logarithms of the risk and of both distances. The last input is always 1.

    All three follow one gamma regression of the errors' size, by Fisher scoring.
    """
    sizes = abs(errors) + 1e-3
    inverse = np.linalg.inv(inputs.T @ inputs + ERROR_RIDGE * np.eye(inputs.shape[1]))
    kernel, usual = np.zeros((inputs.shape[1], errors.shape[1])), sizes.mean(axis=0)
    for _ in range(ERROR_STEPS):
        surprise = np.minimum(sizes / usual / np.exp(inputs @ kernel), 8) - 1
        kernel += inverse @ (inputs.T @ surprise - ERROR_RIDGE * kernel)
    power = 2 if loss == "squared" else 1
    kernel = np.hstack([power * kernel, kernel, kernel])
    counted = np.hstack([np.ones_like(errors), errors < 0, errors > 0]) + 1e-9
    observed = (counted * np.hstack([sizes**power, sizes, sizes])).sum(axis=0)
    kernel[-1] += np.log(observed / (counted * np.exp(inputs @ kernel)).sum(axis=0))
    return kernel.astype(np.float32)


def forest(rows: boosted.Rows, count: int, seed: int, **options: Any) -> Any:
    from sklearn.ensemble import ExtraTreesRegressor  # slow to import

    values, labels, weights = rows
    grown = ExtraTreesRegressor(count, random_state=seed, **{"max_features": 0.7} | options)
    return grown.fit(values, labels[:, 0] if labels.shape[1] == 1 else labels, weights)


def _shares(linear: np.ndarray, trees: np.ndarray, labels: np.ndarray, weights: np.ndarray, loss: str) -> np.ndarray:
    """Returns [numbers]: the share of the trees in the mixture that loses least."""
    losses = [weights @ _losses(labels - linear - share * (trees - linear), loss) for share in SHARES]
    return np.asarray(SHARES[np.argmin(losses, axis=0)])


def _losses(errors: np.ndarray, loss: str) -> np.ndarray:
    return errors**2 if loss == "squared" else abs(errors)


def _error_model(rows: boosted.Rows, loss: str, seed: int, is_constant: bool) -> Trees:
    """Returns trees from the inputs to the means that `with_errors` takes. The rows' labels are errors."""
    from sklearn.ensemble import RandomForestRegressor  # slow to import

    inputs, errors, weights = (np.asarray(part)[:ERROR_ROWS] for part in rows)
    means = np.hstack([_losses(errors, loss), np.maximum(-errors, 0), np.maximum(errors, 0), errors < 0, errors > 0])
    overall = np.average(means, axis=0, weights=weights) + 1e-6
    if is_constant:
        return ensembles.constant(overall)
    # The distances choose the splits, since a few squared errors would outweigh all others.
    emphasis = np.repeat([0.1, 1, 1, 0.1, 0.1], errors.shape[1]) / overall
    size = {"min_samples_leaf": ERROR_LEAF_ROWS, "max_leaf_nodes": ERROR_LEAVES}
    grown = RandomForestRegressor(ERROR_TREES, max_features=0.5, random_state=seed, **size)
    trees = ensembles.of_forest(grown.fit(inputs, means * emphasis, weights), len(overall))
    value = (1 - DOUBT) * trees.value / emphasis + DOUBT * overall / ERROR_TREES
    return ensembles.between_rows(trees._replace(value=value.astype(np.float32)), inputs)
