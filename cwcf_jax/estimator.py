"""A scikit-learn estimator."""

import dataclasses
import io
import os
import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from cwcf_jax.data.dataset import Table
from cwcf_jax.data.tables import error_costs, prices, reading, sources
from cwcf_jax.data.tables.cells import Cells
from cwcf_jax.data.tables.sheet import Sheet, column_of
from cwcf_jax.errors import CwcfError
from cwcf_jax.methods.registry import METHODS
from cwcf_jax.problem import text
from cwcf_jax.runtime import rollout
from cwcf_jax.runtime.policy import Policy
from cwcf_jax.settings import flag_name
from cwcf_jax.training import driving, loading, signals
from cwcf_jax.training import run as running
from cwcf_jax.training.cache import Workshop
from cwcf_jax.training.callbacks.progress import Display
from cwcf_jax.training.conclusion import Conclusion
from cwcf_jax.training.config import RunConfig
from cwcf_jax.training.run_folder import RunFolder

_LABEL, _GROUP = "(y)", "(groups)"
_OPTIONS = ("preset", "devices", "ignore", "missing_values", "decimal", "split_seed")  # and the method's own flags


class CostlyClassifier(ClassifierMixin, BaseEstimator):
    """A classifier that pays for the features that it looks at. `fit` keeps a fifth of its rows for validation.

    Arguments without an entry here are the flags of `cwcf train` of the same names.

    Args:
      costs: a price list as a file or a DataFrame, a mapping from column to price, or one price per column.
      error_costs: a file, or a matrix [true, predicted] in the order of `classes_`.
      categorical: names, or positions, of columns whose numbers are codes.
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
        balanced: bool = False,
        missing: str = "blank",
        categorical: Any = None,
        method: str = "frontier",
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

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """`groups` keeps each group's rows on one side of the validation split."""
        sheet, display = sources.from_memory("X", X), Display(None if self.verbose else io.StringIO())
        y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        flags = self._flags(list(sheet.columns)) | ({} if groups is None else {"group_by": _GROUP})
        run = RunConfig.from_flags(flags)
        running.refuse_other_methods_flags(run.method, flags)
        run, dataset = loading.prepare(run, self._table(sheet, run, classes, labels, groups, display))
        config = running.configure_method(run, dataset, flags)
        devices = running.choose_devices(run, config)
        with tempfile.TemporaryDirectory(prefix="cwcf-") as folder:
            try:
                work = running.fit(run, config, dataset, devices, RunFolder(Path(folder)), display, Workshop())
                trained = driving.finish(work)
            except signals.Interrupted as interrupted:
                interrupted.pass_on()
                raise
        conclusion = Conclusion(run, trained)
        if conclusion.chosen().get("met") is False:
            warnings.warn(conclusion.chosen()["reason"], stacklevel=2)

        self._saved, self._names = conclusion.policy, list(sheet.columns)
        self.classes_, self.n_features_in_ = classes, len(self._names)
        self.__dict__.pop("feature_names_in_", None)
        if _has_names(X):
            self.feature_names_in_ = np.array(self._names, object)
        self.policy_, self.chosen_lambda_ = Policy(self._saved), self._saved.chosen_lambda
        self.curve_ = {point["lambda"]: point["validation"] for point in conclusion.points(("validation",))}
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The class with the least expected error cost, which under 0/1 errors is the likeliest."""
        prediction = self._classify(X).prediction
        return np.asarray(self.classes_[prediction])

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._classify(X).probabilities

    def spend(self, X: Any) -> np.ndarray:
        """What each row's tests cost."""
        return self._classify(X).cost

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "policy_")  # the usual test would take the parameter `lambda_` for a fitted attribute

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def _classify(self, X: Any) -> rollout.Results:
        check_is_fitted(self)
        sheet, saved = sources.from_memory("X", X), self._saved
        if not (_has_names(X) and hasattr(self, "feature_names_in_")):
            if len(sheet.columns) != len(self._names):
                raise CwcfError(f"X has {len(sheet.columns)} columns, but had {len(self._names)} in `fit`")
            sheet = dataclasses.replace(sheet, columns=dict(zip(self._names, sheet.columns.values(), strict=True)))
        cells = Cells(sheet, saved.encoding, (self.options or {}).get("decimal"))
        return rollout.classify(saved, reading.encode(cells, saved.problem.columns, saved.encoding))

    def _flags(self, names: list[str]) -> dict[str, Any]:
        options = dict(self.options or {})
        own = {flag_name(field) for method in METHODS.values() for field in dataclasses.fields(method.config_type)}
        for name in options.keys() - own - set(_OPTIONS):
            raise CwcfError(f"options has no {name!r}; {text.Names([*_OPTIONS, *sorted(own)]).hint(name)}")
        if self.balanced and self.error_costs is not None:
            raise CwcfError("balanced and error_costs both say what errors cost; give one")
        seed = self.random_state
        flags = options | {
            "data": "X",
            "label": _LABEL,
            "lambda": None if self.lambda_ is None else tuple(map(float, np.ravel(self.lambda_))),
            "seed": int(seed if isinstance(seed, int | np.integer) else check_random_state(seed).randint(2**31 - 1)),
            "categorical": _tuple(self.categorical, names),
            "ignore": _tuple(options.get("ignore"), names),
            "missing_values": _tuple(options.get("missing_values"), None),
            "error_costs": os.fspath(self.error_costs) if _is_path(self.error_costs) else None,
        }
        for name in ("budget", "mean_budget", "balanced", "missing", "method", "steps"):
            flags[name] = options.get(name) if getattr(self, name) is None else getattr(self, name)
        return {
            name: value.item() if isinstance(value, np.generic) else value
            for name, value in flags.items()
            if value is not None
        }

    def _table(
        self, sheet: Sheet, run: RunConfig, classes: np.ndarray, labels: np.ndarray, groups: Any, display: Display
    ) -> Table:
        def say(line: str) -> None:
            display.say(line)
            if line.startswith("warning: "):
                warnings.warn(line.removeprefix("warning: "), stacklevel=5)

        extra = {_LABEL: labels} | ({} if groups is None else {_GROUP: np.ravel(groups)})
        for name, column in extra.items():
            if len(column) != len(sheet):
                raise CwcfError(f"X has {len(sheet)} rows, but {name.strip('()')} has {len(column)}")
        entries = self._prices(list(sheet.columns), run.decimal, say)
        columns = sheet.columns | {name: pa.chunked_array([column_of(column)]) for name, column in extra.items()}
        sheets = {"train": dataclasses.replace(sheet, columns=columns)}
        table = reading.assemble(sheets, run, entries, say, held_out=("validation",))
        names = tuple(label if isinstance(label, int | str) else str(label) for label in classes.tolist())
        table = dataclasses.replace(
            table,
            problem=dataclasses.replace(table.problem, classes=names),
            encoding=dataclasses.replace(table.encoding, label=None),
        )
        if self.error_costs is None or _is_path(self.error_costs):
            return table
        matrix = error_costs.as_tuples(np.atleast_2d(np.asarray(self.error_costs, float)))
        return dataclasses.replace(table, problem=table.problem.with_error_costs(matrix), default_lambda=1.0)

    def _prices(self, names: list[str], decimal: str | None, say: prices.Say) -> list[prices.Entry] | None:
        costs = self.costs
        if costs is None:
            return None
        if _is_path(costs):
            return prices.read(Path(costs).expanduser(), decimal, say)
        if hasattr(costs, "items") and not hasattr(costs, "columns"):
            costs = {"feature": [str(name) for name, _ in costs.items()], "cost": [cost for _, cost in costs.items()]}
        elif not hasattr(costs, "columns"):
            if np.shape(costs) != (len(names),):
                raise CwcfError(f"costs has {np.size(costs)} price(s) for the {len(names)} columns of X")
            costs = {"feature": names, "cost": list(costs)}
        return prices.from_sheet(sources.from_memory("costs", costs), decimal, say)


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _has_names(table: Any) -> bool:
    return hasattr(table, "columns") or isinstance(table, Mapping)


def _tuple(items: Any, names: list[str] | None) -> tuple[str, ...] | None:
    """With `names`, an integer is a position among them."""
    if items is None:
        return None
    items = [items] if isinstance(items, str) else items
    return tuple(names[item] if names and isinstance(item, int | np.integer) else str(item) for item in items)
