"""What each mistake costs: a matrix with a row for each true class, and a column for each predicted one."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cwcf_jax.data.tables import quantities, sources
from cwcf_jax.data.tables.cells import Cells
from cwcf_jax.data.tables.sheet import Sheet
from cwcf_jax.errors import CwcfError
from cwcf_jax.problem import text
from cwcf_jax.problem.problem import Label
from cwcf_jax.problem.vocabulary import Vocabulary, is_yes_or_no

Matrix = tuple[tuple[float, ...], ...]


def read(path: Path, classes: Sequence[Label], decimal: str | None) -> Matrix:
    is_truth = is_yes_or_no({text.key(label) for label in classes})
    synonyms = ("yes", "no", "true", "false") if is_truth else ()
    return from_sheet(sources.read(path, [*map(str, classes), *synonyms], is_list=True), classes, decimal)


def from_sheet(sheet: Sheet, classes: Sequence[Label], decimal: str | None) -> Matrix:
    """Reads a matrix whose classes are matched by name, so their order is free. An empty cell on the diagonal is 0."""
    cells, known = Cells(sheet, decimal=decimal), Vocabulary(classes)
    corner, *predicted = sheet.columns
    if predicted and {known.find(cell) for cell in cells.text(corner).to_pylist()} == {None}:
        *predicted, corner = sheet.columns  # the true classes may stand last
    layout = f"a header of the predicted classes {text.listing(classes)}, and rows that each begin with a true class"
    lacks_corner = known.find(corner) is not None and len(predicted) < len(classes)
    if lacks_corner or all(known.find(name) is None for name in predicted):
        raise CwcfError(f"{sheet.origin} must have {layout}; the header's first cell may be empty")
    if text.key(corner).startswith("pred"):
        raise CwcfError(f"{sheet.origin}: its first column is called {corner!r}, but it must have {layout}")

    def positions(names: Sequence[str], kind: str) -> list[int]:
        found = [known.find(name) for name in names]
        others = [name for name, number in zip(names, found, strict=True) if number is None]
        for number, label in enumerate(classes):
            if others and number not in found:
                hint = text.Names(map(str, classes)).hint(others[0])
                raise CwcfError(f"{sheet.origin}: {others[0]!r} is not a class; {hint}")
            if (count := found.count(number)) != 1:
                raise CwcfError(f"{sheet.origin} must have one {kind} for the class {label!r}, but has {count}")
        return [found.index(number) for number in range(len(classes))]

    rows = positions(cells.text(corner).to_pylist(), "row")
    columns = [quantities.money(cells, predicted[number]) for number in positions(predicted, "column")]
    matrix = np.stack(columns, axis=1)[rows]
    np.fill_diagonal(matrix, np.nan_to_num(matrix.diagonal()))
    for row, column in np.argwhere(~(matrix >= 0)):
        raise CwcfError(
            f"{sheet.where(rows[row])}: the cost of predicting {classes[column]!r} must be a number of at least 0"
        )
    return as_tuples(matrix)


def balanced(labels: np.ndarray, class_count: int, row_weights: np.ndarray | None = None) -> Matrix:
    """Under these costs the mean error is 1 − balanced accuracy."""
    counts = np.bincount(labels, row_weights, class_count)
    weights = counts.sum() / class_count / np.where(counts > 0, counts, counts.sum() / len(labels))
    return as_tuples(weights[:, None] * (1 - np.eye(class_count)))


def as_tuples(matrix: np.ndarray) -> Matrix:
    if not matrix.any():
        raise CwcfError("the error costs are all 0, so there is nothing to learn")
    return tuple(map(tuple, matrix.tolist()))
