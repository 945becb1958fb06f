"""What the label holds, be it classes, numbers or open answers, and reading it from any sheet."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cwcf_jax.data import folds
from cwcf_jax.data.tables import kinds, labels, limits, numeric_labels, privacy, ranges, voters
from cwcf_jax.data.tables.cells import Cells
from cwcf_jax.data.tables.config import TableConfig
from cwcf_jax.errors import CwcfError
from cwcf_jax.problem import text, votes
from cwcf_jax.problem.answers import OpenAnswers
from cwcf_jax.problem.classes import Classes
from cwcf_jax.problem.column import Column
from cwcf_jax.problem.numbers import NUMBER_LOSSES, Numbers
from cwcf_jax.problem.quantity import NUMBER
from cwcf_jax.problem.schema import Schema
from cwcf_jax.problem.target import Target
from cwcf_jax.problem.vocabulary import Vocabulary

MOST_WHOLE_CLASSES = 30
MANY_SINGLES = 0.05  # the share of rows with a label of their own, and so of new cases that would be in no class
OFTEN = 0.2  # the share of rows in which a column must equal the label, for that to be open answers


class Truth(NamedTuple):
    """The labels of all sheets, in their order."""

    schema: Schema  # with how they are read. Its columns are those that hold open answers.
    labels: np.ndarray  # as in a `Table`

    def strata(self, count: int) -> np.ndarray:
        """Returns the stratum of each of the first `count` rows."""
        own = self.labels[:count]
        return folds.strata(own / (own.std(axis=0) + 1e-300) if self.schema.numbers else own)


def read(cells: Cells, label: str | None = None) -> np.ndarray:
    """Returns a sheet's labels as a `Table` holds them, whatever the target.

    Args:
      cells: under the schema of a table or a policy.
      label: a value of --label. The default is that of training.
    """
    schema, label = cells.schema, label or cells.schema.label or "label"
    if schema.numbers:
        return numeric_labels.read(cells, label)
    label = cells.sheet.find(label, "--label")
    if not schema.voters:
        return labels.positions(cells, label, schema.classes)
    truth = cells.encoded(label, schema.voters[0])
    labels.refuse_gaps(cells, label, "label", np.isnan(truth))
    # A voter that the sheet lacks is unavailable, and so never right.
    headings = map(cells.sheet.names.get, schema.voters)
    said = [cells.encoded(one, name) if one else -1 for one, name in zip(headings, schema.voters, strict=True)]
    return np.column_stack([one == truth for one in said]).astype(np.float32)


def is_in(cells: Cells) -> bool:
    """Whether a sheet has the label's columns, under the names that they had in training."""
    schema = cells.schema
    return all(map(cells.sheet.names.get, schema.numbers if len(schema.numbers) > 1 else [schema.label or "label"]))


def decide(readers: dict[str, Cells], config: TableConfig, names: Sequence[str], columns: Sequence[str]) -> Truth:
    """Decides from the main sheet what the label's columns `names` hold. `columns` are the features."""
    main, *others = readers.values()
    schema = dataclasses.replace(main.schema, label=numeric_labels.joined(names))
    is_code = any(main.sheet.names.get(name) in names for name in config.categorical or ())
    if len(names) > 1 and config.loss not in (None, *NUMBER_LOSSES):
        raise CwcfError(f"several labels are numbers, so they do not go with --loss={config.loss}")
    if len(names) > 1 or config.loss in NUMBER_LOSSES:
        if is_code:
            raise CwcfError("--categorical makes classes of the label, but --loss or a list of labels asks for numbers")
        held = "numbers"
    else:
        held = "classes" if is_code else _what_is_held(main, others, config, names[0], columns)

    if held == "numbers":
        fitted = {name: numeric_labels.fit(main, name, privacy.Holders(config.least_rows)) for name in names}
        schema = dataclasses.replace(schema, numbers={name: reading for name, (reading, _) in fitted.items()})
        first = np.column_stack([values for _, values in fitted.values()])
    else:
        if held == "answers":
            schema = dataclasses.replace(schema, columns=_answers(main, names[0], columns))
        else:
            schema = dataclasses.replace(schema, classes=labels.classes_of(main, names[0], is_code))
        first = read(dataclasses.replace(main, schema=schema))
    return Truth(schema, np.concatenate([first, *(read(dataclasses.replace(one, schema=schema)) for one in others)]))


def fitted(
    truth: Truth, loss: str | None, train: np.ndarray, weights: np.ndarray | None, holders: privacy.Holders
) -> tuple[Target, Schema]:
    """Returns the target and the label's schema, with what the training rows `train` add to them."""
    schema, own = truth.schema, truth.labels[train]
    if not schema.numbers:
        return OpenAnswers(schema.voters) if schema.voters else Classes(schema.classes), schema
    numbers = {
        name: dataclasses.replace(ranges.fit(reading, values, holders.take(train)), offset=0.0)
        for (name, reading), values in zip(schema.numbers.items(), own.T, strict=True)
    }
    target = Numbers.fitted(list(numbers), loss or "squared", own, None if weights is None else weights[train])
    return target, dataclasses.replace(schema, numbers=numbers)


def account(truth: Truth, target: Target, count: int) -> list[str]:
    """Returns the lines that say how the label was read in the first `count` rows. They go on from "the label"."""
    schema, own = truth.schema, truth.labels[:count]
    if schema.numbers:
        spans = [
            f"{f'{name!r} ' * (own.shape[1] > 1)}from {reading.text(values.min())} to {reading.text(values.max())}"
            for (name, reading), values in zip(schema.numbers.items(), own.T, strict=True)
        ]
        return [f"is read as {target}, under --loss={target.loss}", "  " + ", ".join(spans[:20])]
    if schema.voters:
        opening = "holds open answers, so the policy returns one of those that it buys"
        return [opening, f"  {text.listing(schema.voters)} answer, and one is right in {own.max(axis=1).mean():.1%}"]
    counts = list(zip(schema.classes, np.bincount(own), strict=True))
    more = f" and {len(counts) - 20:,} more" * (len(counts) > 20)
    return ["has the classes", "  " + ", ".join(f"{name!r} ({count:,})" for name, count in counts[:20]) + more]


def _what_is_held(cells: Cells, others: Sequence[Cells], config: TableConfig, name: str, columns: Sequence[str]) -> str:
    """Returns `classes`, `numbers` or `answers`, for one label of which no flag says that it is a number."""
    counts = np.asarray(cells.text(name).value_counts().field("counts"))
    if len(counts) <= voters.MOST_ROWS:  # Merging spellings is slow, and makes no difference among more.
        counts = np.bincount(cells.words(name).of_row + 1)[1:]
    is_many, is_number = len(counts) > MOST_WHOLE_CLASSES, kinds.of_column(cells, name) == NUMBER
    is_dense = labels.are_too_many(len(counts), len(cells.sheet)) or len(counts) > limits.LIMITS["classes"]
    singles = int(np.count_nonzero(counts == 1))
    is_rare = is_many and singles >= max(MANY_SINGLES * len(cells.sheet), len(counts) / 2)

    may_be_open = config.votes and config.loss in (None, "error") and not config.has_class_flags
    shares = voters.of_answers(cells, columns, name).values() if may_be_open and (is_many or is_dense) else ()
    # One column that often equals a number is more likely its earlier value than an answer.
    is_answered = sum(share >= OFTEN for share in shares) > is_number
    if shares and is_dense and not is_number:
        return "answers"
    if is_answered and not is_dense and singles:
        is_rare |= _has_new_values(others, cells, name)
    if is_answered and (is_dense or (is_rare and not config.loss)):
        return "answers"
    if config.loss or not is_number or (config.has_class_flags and not is_many):
        return "classes"
    try:
        if numeric_labels.has_fractions(cells, name):
            return "answers" if is_answered else "numbers"
    except CwcfError:
        if is_many and not is_answered and not config.has_class_flags:
            raise
        return "classes"  # such as 1, 2 and `other`
    if not is_many or config.has_class_flags or (config.votes and not is_dense and _is_voted(cells, name, columns)):
        return "classes"
    raise CwcfError(
        f"the label {name!r} of {cells.sheet.origin} has {len(counts):,} different whole numbers, which could be "
        "amounts or classes; give --loss=squared or --loss=absolute for amounts, or --loss=error for classes"
    )


def _has_new_values(others: Sequence[Cells], main: Cells, name: str) -> bool:
    """Whether a held-out sheet has a label that the main one lacks, for which its classes would be refused."""
    known = Vocabulary(main.words(name).names)
    return any(known.find(word) is None for one in others for word in one.words(one.sheet.find(name, "--label")).names)


def _is_voted(cells: Cells, name: str, columns: Sequence[str]) -> bool:
    """Whether some column plainly votes for the label's values as classes."""
    words = cells.words(name)
    rows = np.random.RandomState(0).permutation(len(cells.sheet))
    return any(one.is_plain for one in voters.agreements(cells, columns, words.names, words.of_row, rows).values())


def _answers(cells: Cells, label: str, columns: Sequence[str]) -> dict[str, Column]:
    """Returns the readings of the columns that answer. A mark such as `NA` is an answer if it is ever a right one."""
    names = list(voters.of_answers(cells, columns, label))

    def marks_of(name: str) -> np.ndarray:
        spellings, index = cells.distinct(name)
        return np.array([key if key in text.CODE_LIKE else "" for key in map(text.key, spellings)])[index]

    truth = marks_of(label)
    marks = {str(mark) for name in (names if any(truth) else ()) for mark in truth[truth == marks_of(name)]}
    marks -= {"", *map(text.key, cells.schema.missing_values)}
    if marks:
        cells.sheet.warnings.append(
            f"the label {label!r} has {text.listing(sorted(marks))}, which was read as an answer and not as a gap"
        )
    return dict.fromkeys(names, votes.Answers(tuple(sorted(marks))))
