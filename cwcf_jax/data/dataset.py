"""A data set as a loader gives it, and as training needs it."""

import dataclasses
import hashlib
import json
from typing import Self

import numpy as np

from cwcf_jax.data import propensities
from cwcf_jax.problem import text
from cwcf_jax.problem.problem import Problem
from cwcf_jax.problem.rules import Rules
from cwcf_jax.problem.scaling import Scaling
from cwcf_jax.problem.schema import Schema

SPLITS = ("train", "validation", "test")
LEAST_CHANCE = 0.002  # of a set of orders, so that no row outweighs 500 others
PREFIXES = "prefixes"  # a further key of `Table.split_rows`


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """Raw rows in their source's order."""

    problem: Problem
    values: np.ndarray  # [rows, columns]; NaN is a gap
    labels: np.ndarray  # [rows] of positions in `problem.classes`, or what another target's `encode` takes
    split_rows: dict[str, np.ndarray]  # row numbers, for each of SPLITS; `test` may be absent
    pooled_scaling: bool = False  # one mean and deviation for all columns, as for pixels
    schema: Schema = dataclasses.field(default_factory=Schema)  # how raw answers became `values`
    default_lambda: float | None = 0.01  # None where prices are real money, and a range is trained
    row_numbers: np.ndarray | None = None  # [rows]: as a spreadsheet shows them; by default from 1
    warnings: tuple[str, ...] = ()  # about the data. They are shared with the results, and quote no single row.
    # Any of `weights`, `stakes` and `groups`, each [rows], and `script` [rows, steps]. See `Split`.
    extras: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    may_pool: bool = False  # whether the validation rows were drawn at random, so that folds can take their place
    identities: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)  # by column, to find rows' copies by


@dataclasses.dataclass(frozen=True, eq=False)
class Split:
    values: np.ndarray  # [rows, columns], scaled float32
    labels: np.ndarray  # [rows] int32 for classes; [rows, n] float32 for numbers and open answers
    external: np.ndarray  # [rows], int32: the external classifier's predictions; zeros without one
    source_rows: np.ndarray  # [rows]: each row's number in the source
    weights: np.ndarray | None = None  # [rows]: how much each counts
    stakes: np.ndarray | None = None  # [rows]: a factor on its error costs
    groups: np.ndarray | None = None  # [rows]: those with one number stay together
    folds: np.ndarray | None = None  # [rows], under cross-validation
    script: np.ndarray | None = None  # [rows, steps], of logged cases: the only tests known, in order, and then −1
    # [rows, tests], under --missing=not_ordered: the chance that each test was ordered, given the results before
    # it, or 0 where it was not ordered.
    propensities: np.ndarray | None = None

    def weights_of(self, purchases: np.ndarray) -> np.ndarray | None:
        """Returns how much each row counts for a policy that makes the `purchases`, [tests] or [rows, tests].

        A row that lacks one of those results counts for nothing, and the others stand in for the rows like it.
        The mean weight is then about 1, unless there are kinds of case for which those tests were never ordered.
        """
        if self.propensities is None:
            return self.weights
        chances = np.where(purchases, self.propensities, 1).prod(axis=1, dtype=np.float64)
        weights = np.where(chances > 0, 1 / np.maximum(chances, LEAST_CHANCE), 0)
        return weights if self.weights is None else weights * self.weights / (self.weights.mean() or 1)

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: np.ndarray | slice) -> "Split":
        return Split(**{name: field[rows] for name, field in vars(self).items() if field is not None})

    def joined(self, other: "Split") -> "Split":
        fields = {name: field for name, field in vars(self).items() if field is not None}
        return Split(**{name: np.concatenate([field, getattr(other, name)]) for name, field in fields.items()})

    def head(self, count: int) -> "Split":
        return self.take(slice(count))


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    problem: Problem
    scaling: Scaling
    splits: dict[str, Split]
    row_numbers: np.ndarray  # of each row in the source, dropped ones included
    digest: str  # SHA-256 of the raw rows of each split
    schema: Schema
    warnings: tuple[str, ...] = ()
    may_pool: bool = False
    prefixes: Split | None = None  # logged cases of which only some tests are known
    source: "Dataset | None" = None  # the one that this was rearranged from, as for cross-validation

    @property
    def as_drawn(self) -> "Dataset":
        return self.source or self

    @classmethod
    def from_table(cls, table: Table, *, robust: bool = True) -> Self:
        """Splits first and scales after, so that only training rows shape the scaling."""
        scaling = Scaling.fit(table.values[table.split_rows["train"]], pooled=table.pooled_scaling, robust=robust)
        exact = {name for name, column in table.schema.columns.items() if column.is_exact}
        exact |= {test.per for test in table.problem.tests if test.per}
        scaling = scaling.exact_in(np.isin(table.problem.columns, list(exact)))
        names = [text.tidy(column) for column in table.problem.columns]
        digest = hashlib.sha256(json.dumps([names, table.problem.classes]).encode())
        splits, has_gaps = {}, False
        for name, rows in table.split_rows.items():
            raw = np.ascontiguousarray(table.values[rows], np.float32)
            labels = table.problem.target.encode(table.labels[rows])
            digest.update(raw.data)
            digest.update(labels.data)
            has_gaps |= bool(np.isnan(raw).any())
            extras = {kind: np.ascontiguousarray(column[rows]) for kind, column in table.extras.items()}
            for kind in sorted(extras.keys() - {"groups"}):
                digest.update(extras[kind].tobytes())
            if name != PREFIXES:
                extras.pop("script", None)
            splits[name] = Split(scaling.apply(raw), labels, np.zeros(len(rows), np.int32), rows, **extras)
        warnings, rare = table.warnings, list[str]()
        if table.problem.missing == "not_ordered":
            splits, rare = _with_propensities(splits, Rules(table.problem))
            warnings += (f"{text.listing(rare)}: ordered too seldom to learn from, and so never bought",) * bool(rare)
        has_value = dict(zip(table.problem.columns, ~np.isnan(splits["train"].values).all(axis=0), strict=True))
        empty = [test.name for test in table.problem.tests if test.price and not any(map(has_value.get, test.columns))]
        unlearned = tuple(dict.fromkeys([*table.problem.unlearned, *empty, *rare]))
        problem = dataclasses.replace(table.problem, has_gaps=has_gaps, unlearned=unlearned)
        numbers = np.arange(1, len(table.labels) + 1) if table.row_numbers is None else table.row_numbers
        prefixes, found = splits.pop(PREFIXES, None), (digest.hexdigest(), table.schema, warnings)
        return cls(problem, scaling, splits, numbers, *found, table.may_pool, prefixes)

    @property
    def category_counts(self) -> np.ndarray:
        """[columns]: how many categories each has, where they are numbered from 0. Otherwise 0."""
        counts = {name: column.count for name, column in self.schema.categories.items()}
        return np.array([counts.get(name, 0) for name in self.problem.columns], np.int32)

    @property
    def source_size(self) -> int:
        return len(self.row_numbers)

    def external_answers(self) -> np.ndarray:
        """What `with_external` was given, with zeros for rows in no split."""
        answers = np.zeros(self.source_size, np.int32)
        for split in self.splits.values():
            answers[split.source_rows] = split.external
        return answers

    def with_external(self, predictions: np.ndarray) -> Self:
        """Adds an external classifier, given as one prediction for each row of the source."""
        splits = {
            name: dataclasses.replace(split, external=predictions[split.source_rows].astype(np.int32))
            for name, split in self.splits.items()
        }
        return dataclasses.replace(self, problem=dataclasses.replace(self.problem, has_external=True), splits=splits)


def _with_propensities(splits: dict[str, Split], rules: Rules) -> tuple[dict[str, Split], list[str]]:
    """Also returns the tests with too few results. Test rows have no say in the other rows' propensities."""
    found: dict[str, Split] = {}
    for names in [name for name in splits if name != "test"], list(splits):
        if len(found) < len(splits):
            chances = propensities.fit(np.concatenate([splits[name].values for name in names]), rules)
            parts = np.split(chances, np.cumsum([len(splits[name]) for name in names])[:-1])
            pairs = zip(names, parts, strict=True)
            found = {name: dataclasses.replace(splits[name], propensities=part) for name, part in pairs} | found
    are_rare = propensities.are_too_rare(found["train"].propensities)
    return found, [
        test.name for test, is_rare in zip(rules.problem.tests, are_rare, strict=True) if is_rare and test.price
    ]


def cut(rows: np.ndarray, train: int, validation: int) -> dict[str, np.ndarray]:
    """Cuts `rows` in order. The test split takes the rest."""
    return dict(zip(SPLITS, np.split(rows, [train, train + validation]), strict=True))


def shuffled(count: int, seed: int) -> np.ndarray:
    # RandomState, because the published splits came from it and NumPy keeps its stream fixed.
    return np.random.RandomState(seed).permutation(count)
