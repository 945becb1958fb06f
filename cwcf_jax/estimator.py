"""The scikit-learn estimators."""

import functools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self, cast

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from cwcf_jax.data.tables import in_memory, sources
from cwcf_jax.errors import CwcfError, one_line
from cwcf_jax.methods import registry
from cwcf_jax.methods.method import Method
from cwcf_jax.problem import text
from cwcf_jax.problem.numbers import NUMBER_LOSSES, Numbers
from cwcf_jax.problem.problem import Label
from cwcf_jax.problem.vocabulary import Vocabulary
from cwcf_jax.runtime import intervals, rollout, targets
from cwcf_jax.training.api import train
from cwcf_jax.training.config import COVERAGE

_OPTIONS = (
    "preset",
    "devices",
    "time_limit",
    "ignore",
    "missing_values",
    "decimal",
    "date_order",
    "time_by",
    "scaling",
    "split_seed",
    "group_copies",
    "cluster_categories",
    "least_rows",
    "rounds",
    "deadline",
)


class _CostlyEstimator(BaseEstimator):
    """What the two estimators share. Each of their parameters is a keyword of `train`, but for those declared here."""

    _options: ClassVar[tuple[str, ...]] = _OPTIONS
    method: Method | str
    options: Mapping[str, Any] | None
    random_state: Any

    def spend(self, X: Any) -> np.ndarray:
        """Returns what each row's tests cost."""
        return self._run(X).cost

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "policy_")  # the usual test would take the parameter `lambda_` for a fitted attribute

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        tags.input_tags.sparse = True
        return tags

    def _run(self, X: Any) -> rollout.Results:
        check_is_fitted(self)
        sheet, saved = sources.from_memory("X", X), self.policy_._saved
        has_same_names = hasattr(self, "feature_names_in_") or set(sheet.columns) == set(self._names)
        if not (sources.has_names(X) and has_same_names):
            if sources.has_names(X):  # as scikit-learn's own estimators do
                warnings.warn(f"X has feature names, but {type(self).__name__} was fitted without them", stacklevel=3)
            if len(sheet.columns) != len(self._names):
                raise CwcfError(
                    f"X has {len(sheet.columns)} features, but {type(self).__name__} is expecting "
                    f"{len(self._names)} features as input"
                )
            sheet = sheet.renamed(self._names)
        spelling = {name: (self.options or {}).get(name) for name in ("decimal", "date_order")}
        rows = in_memory.rows_of(sheet, saved.schema, **spelling)
        return rollout.classify(saved, rows.values, warn=functools.partial(warnings.warn, stacklevel=4))

    def _keywords(self) -> dict[str, Any]:
        options, seed = dict(self.options or {}), self.random_state
        own = {flag for kind in registry.kinds([self.method]) for flag in kind.settings()}
        for name in options.keys() - own - set(self._options):
            raise CwcfError(f"options has no {name!r}; {text.Names([*self._options, *sorted(own)]).hint(name)}")
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31 - 1)
        given = {name: value for name, value in self.get_params(deep=False).items() if value is not None}
        return options | {name: given[name] for name in given.keys() - {"options", "random_state"}} | {"seed": seed}

    def _train(self, X: Any, y: Any, groups: Any, sample_weight: Any, **settled: Any) -> None:
        names = list(sources.from_memory("X", X).columns)
        run = train(X, y, group_by=groups, weight=sample_weight, test_split=False, **self._keywords() | settled)
        self.n_features_in_, self._names = len(names), names
        self.__dict__.pop("feature_names_in_", None)
        if sources.has_names(X):
            self.feature_names_in_ = np.array(names, object)
        self.policy_, self.chosen_lambda_ = run.policy, run.policy.chosen_lambda
        self.curve_ = {point["lambda"]: point["validation"] for point in run.result["points"]}


class CostlyClassifier(ClassifierMixin, _CostlyEstimator):
    """A classifier that pays for the features that it looks at.

    Arguments without an entry here are the flags of `cwcf train` of the same names.

    Args:
      costs: a price list as a file or a DataFrame, a mapping from column to price, or one price per column.
      loss: `error`, or `log` or `brier` to buy for the quality of `predict_proba`.
      error_costs: a file, or a matrix [true, predicted] in the order of `classes_`.
      categorical: names, or positions, of columns whose numbers are codes.
      method: a value of --method, or an object such as `methods.Frontier(width=64)`.
      options: further flags by name, such as {"width": 32}.
      verbose: print what a command would. Warnings are raised either way.

    Attributes:
      policy_: the trained `Policy`, for sessions and for saving.
      chosen_lambda_: the λ that `predict` uses.
      curve_: for each λ, its validation scores.
    """

    _options = (*_OPTIONS, "votes", "refer_cost", "sensitivity", "positive", "confidence")
    loss = "error"  # An earlier release's pickles have none.

    def __init__(
        self,
        costs: Any = None,
        *,
        loss: str = "error",
        lambda_: Any = None,
        budget: float | None = None,
        mean_budget: float | None = None,
        error_costs: Any = None,
        balanced: bool | None = None,
        missing: str = "blank",
        categorical: Any = None,
        method: Method | str = "frontier",
        steps: int | None = None,
        options: Mapping[str, Any] | None = None,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.costs = costs
        self.loss = loss
        self.lambda_ = lambda_
        self.budget = budget
        self.mean_budget = mean_budget
        self.error_costs = error_costs
        self.balanced = balanced
        self.missing = missing
        self.categorical = categorical
        self.method = method
        self.steps = steps
        self.options = options
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """Learns the policy. `groups` keeps each group's rows in one fold, and `sample_weight` weighs rows."""
        if self.loss in NUMBER_LOSSES:
            raise CwcfError(f"the loss {self.loss!r} is for numbers, which CostlyRegressor predicts")
        sources.from_memory("X", X)  # Its faults come before those of y.
        y = sources.aligned(y, X, "y")
        try:
            y = column_or_1d(y, warn=True)
            if y.dtype != object:  # Objects, such as the intervals of `pd.cut`, are checked as a table's labels are.
                check_classification_targets(y)
        except (ValueError, TypeError) as error:
            raise CwcfError(f"y cannot be read as classes: {one_line(error)}") from error
        codes = in_memory.column_names(X, () if self.categorical is None else self.categorical)
        # A categorical label is never taken for open answers.
        self._train(X, y, groups, sample_weight, categorical=[*codes, in_memory.PLACEHOLDERS["label"]])
        self.classes_ = _as_given(self.policy_.classes, y)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Returns the class with the least expected error cost, which under 0/1 errors is the likeliest."""
        results, target = self._run(X), self.policy_._saved.problem.classification
        return np.asarray(self.classes_[target.positions(results.prediction, results.probabilities)])

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._run(X).probabilities


class CostlyRegressor(RegressorMixin, _CostlyEstimator):
    """A regressor that pays for the features that it looks at. Several outputs share one set of purchases.

    Its other arguments and its attributes are those of `CostlyClassifier`.

    Args:
      loss: `squared` predicts the mean, and `absolute` the median.
      coverage: the share of true values that `predict_interval` holds.
    """

    def __init__(
        self,
        costs: Any = None,
        *,
        loss: str = "squared",
        coverage: float = COVERAGE,
        lambda_: Any = None,
        budget: float | None = None,
        mean_budget: float | None = None,
        missing: str = "blank",
        categorical: Any = None,
        method: Method | str = "frontier",
        steps: int | None = None,
        options: Mapping[str, Any] | None = None,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.costs = costs
        self.loss = loss
        self.coverage = coverage
        self.lambda_ = lambda_
        self.budget = budget
        self.mean_budget = mean_budget
        self.missing = missing
        self.categorical = categorical
        self.method = method
        self.steps = steps
        self.options = options
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """Learns the policy for `y`, which is [rows] or [rows, outputs]. The rest is as for `CostlyClassifier`."""
        if self.loss not in NUMBER_LOSSES:
            raise CwcfError(f"the loss of numbers is {' or '.join(NUMBER_LOSSES)}, not {self.loss!r}")
        sources.from_memory("X", X)  # Its faults come before those of y.
        if y is None:  # scikit-learn's estimator checks look for this wording.
            raise CwcfError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        y = sources.aligned(y, X, "y")
        try:
            numbers = check_array(y, dtype=np.float64, ensure_2d=False, ensure_min_samples=2, input_name="y")
        except (ValueError, TypeError) as error:
            raise CwcfError(f"y cannot be read as numbers: {one_line(error)}") from error
        self._train(X, y if sources.has_names(y) else numbers, groups, sample_weight)
        self._output_shape = numbers.shape[1:]
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Returns [rows] or [rows, outputs], as `y` was."""
        return self._decoded(self._run(X).prediction)

    def predict_interval(self, X: Any) -> np.ndarray:
        """Returns the low and the high end of each prediction's interval, as [rows, 2] or [rows, outputs, 2]."""
        belief, saved = self._run(X).probabilities, self.policy_._saved
        ends = intervals.ends(self._target, targets.factors(saved, saved.serving(None)[1]), belief)
        return np.stack([self._decoded(end) for end in ends], axis=-1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @property
    def _target(self) -> Numbers:
        return cast(Numbers, self.policy_._saved.problem.target)

    def _decoded(self, standard: np.ndarray) -> np.ndarray:
        return self._target.decode(standard).reshape(len(standard), *self._output_shape)


def _as_given(classes: Sequence[Label], y: np.ndarray) -> np.ndarray:
    """Returns the policy's classes as members of `y`, whose type a policy file may not be able to hold."""
    known = Vocabulary(given := np.unique(y))
    return np.asarray(given[np.array([known.find(label) for label in classes])])
