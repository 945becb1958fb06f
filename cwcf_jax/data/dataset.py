"""A data set as a loader gives it, and as training needs it."""

import dataclasses
import hashlib
import json
from typing import Self

import numpy as np

from cwcf_jax.problem.encoding import Encoding
from cwcf_jax.problem.problem import Problem
from cwcf_jax.problem.scaling import Scaling

SPLITS = ("train", "validation", "test")


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """Raw rows in their source's order."""

    problem: Problem
    values: np.ndarray  # [rows, columns]; NaN is a gap
    labels: np.ndarray  # [rows]: positions in `problem.classes`
    split_rows: dict[str, np.ndarray]  # row numbers, for each of SPLITS; `test` may be absent
    pooled_scaling: bool = False  # one mean and deviation for all columns, as for pixels
    encoding: Encoding = dataclasses.field(default_factory=Encoding)  # how raw answers became `values`
    default_lambda: float | None = 0.01  # None where prices are real money, and a range is trained
    row_numbers: np.ndarray | None = None  # [rows]: as a spreadsheet shows them; by default from 1
    warnings: tuple[str, ...] = ()  # about its columns and labels, for whoever trains on it


@dataclasses.dataclass(frozen=True, eq=False)
class Split:
    values: np.ndarray  # [rows, columns], scaled float32
    labels: np.ndarray  # [rows], int32
    external: np.ndarray  # [rows], int32: the external classifier's predictions; zeros without one
    source_rows: np.ndarray  # [rows]: each row's number in the source

    def __len__(self) -> int:
        return len(self.labels)

    def shares(self, class_count: int) -> np.ndarray:
        """[classes]: their shares of these rows."""
        return np.bincount(self.labels, minlength=class_count) / len(self)

    def take(self, rows: np.ndarray | slice) -> "Split":
        return Split(*(getattr(self, field.name)[rows] for field in dataclasses.fields(self)))

    def head(self, count: int) -> "Split":
        return self.take(slice(count))


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    problem: Problem
    scaling: Scaling
    splits: dict[str, Split]
    row_numbers: np.ndarray  # of each row in the source, dropped ones included
    digest: str  # SHA-256 of the raw rows of each split
    encoding: Encoding
    warnings: tuple[str, ...] = ()

    @classmethod
    def from_table(cls, table: Table, *, robust: bool = True) -> Self:
        """Splits first and scales after, so that only training rows shape the scaling."""
        scaling = Scaling.fit(table.values[table.split_rows["train"]], pooled=table.pooled_scaling, robust=robust)
        digest = hashlib.sha256(json.dumps([table.problem.columns, table.problem.classes]).encode())
        splits, has_gaps = {}, False
        for name, rows in table.split_rows.items():
            raw, labels = (
                np.ascontiguousarray(table.values[rows], np.float32),
                table.labels[rows].astype(np.int32),
            )
            digest.update(raw.data)
            digest.update(labels.data)
            has_gaps |= bool(np.isnan(raw).any())
            splits[name] = Split(scaling.apply(raw), labels, np.zeros_like(labels), rows)
        problem = dataclasses.replace(table.problem, has_gaps=has_gaps)
        numbers = np.arange(1, len(table.labels) + 1) if table.row_numbers is None else table.row_numbers
        return cls(problem, scaling, splits, numbers, digest.hexdigest(), table.encoding, table.warnings)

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


def cut(rows: np.ndarray, train: int, validation: int) -> dict[str, np.ndarray]:
    """Cuts `rows` in order. The test split takes the rest."""
    return dict(zip(SPLITS, np.split(rows, [train, train + validation]), strict=True))


def shuffled(count: int, seed: int) -> np.ndarray:
    # RandomState, because the published splits came from it and NumPy keeps its stream fixed.
    return np.random.RandomState(seed).permutation(count)
