"""A scikit-learn estimator."""

import functools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from cwcf_jax.data.tables import in_memory, sources
from cwcf_jax.errors import CwcfError, one_line
from cwcf_jax.methods import registry
from cwcf_jax.methods.method import Method
from cwcf_jax.problem import text
from cwcf_jax.problem.problem import Label
from cwcf_jax.problem.vocabulary import Vocabulary
from cwcf_jax.runtime import rollout
from cwcf_jax.training.api import train

_OPTIONS = (
    "preset",
    "devices",
    "ignore",
    "missing_values",
    "decimal",
    "date_order",
    "time_by",
    "scaling",
    "split_seed",
    "group_copies",
    "least_rows",
    "rounds",
    "refer_cost",
    "sensitivity",
    "positive",
    "confidence",
)


class CostlyClassifier(ClassifierMixin, BaseEstimator):
    """A classifier that pays for the features that it looks at.

    Arguments without an entry here are the flags of `cwcf train` of the same names.

    Args:
      costs: a price list as a file or a DataFrame, a mapping from column to price, or one price per column.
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

    def __init__(
        self,
        costs: Any = None,
        *,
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
        names = list(sources.from_memory("X", X).columns)
        y = sources.aligned(y, X, "y")
        try:
            y = column_or_1d(y, warn=True)
            if y.dtype != object:  # Objects, such as the intervals of `pd.cut`, are checked as a table's labels are.
                check_classification_targets(y)
        except (ValueError, TypeError) as error:
            raise CwcfError(f"y cannot be read as classes: {one_line(error)}") from error
        keywords = self._keywords()
        codes = in_memory.column_names(X, keywords.get("categorical", ()))
        keywords["categorical"] = [*codes, in_memory.PLACEHOLDERS["label"]]
        run = train(X, y, group_by=groups, weight=sample_weight, test_split=False, **keywords)
        self.classes_, self.n_features_in_, self._names = _as_given(run.policy.classes, y), len(names), names
        self.__dict__.pop("feature_names_in_", None)
        if sources.has_names(X):
            self.feature_names_in_ = np.array(names, object)
        self.policy_, self.chosen_lambda_ = run.policy, run.policy.chosen_lambda
        self.curve_ = {point["lambda"]: point["validation"] for point in run.result["points"]}
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Returns the class with the least expected error cost, which under 0/1 errors is the likeliest."""
        results, target = self._classify(X), self.policy_._saved.problem.classification
        return np.asarray(self.classes_[target.positions(results.prediction, results.probabilities)])

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._classify(X).probabilities

    def spend(self, X: Any) -> np.ndarray:
        """Returns what each row's tests cost."""
        return self._classify(X).cost

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "policy_")  # the usual test would take the parameter `lambda_` for a fitted attribute

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        tags.input_tags.sparse = True
        return tags

    def _classify(self, X: Any) -> rollout.Results:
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
        for name in options.keys() - own - set(_OPTIONS):
            raise CwcfError(f"options has no {name!r}; {text.Names([*_OPTIONS, *sorted(own)]).hint(name)}")
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31 - 1)
        given = {name: value for name, value in self.get_params(deep=False).items() if value is not None}
        return options | {name: given[name] for name in given.keys() - {"options", "random_state"}} | {"seed": seed}


def _as_given(classes: Sequence[Label], y: np.ndarray) -> np.ndarray:
    """Returns the policy's classes as members of `y`, whose type a policy file may not be able to hold."""
    known = Vocabulary(given := np.unique(y))
    return np.asarray(given[np.array([known.find(label) for label in classes])])
