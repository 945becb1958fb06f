"""Which rows of a user's sheets train, validate and test. Rows are numbered through all sheets."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np

from cwcf_jax.data.tables import copies, kinds, labels, quantities, splits
from cwcf_jax.data.tables.cells import Cells
from cwcf_jax.errors import CwcfError
from cwcf_jax.problem import text, vocabulary

LEAST_COPIED_SHARE = 0.005  # of the held-out rows; fewer change no score that matters
_REPEATS_ARE_REAL = "if equal rows are different cases, give --nogroup_copies"


@dataclasses.dataclass(frozen=True, eq=False)
class Partition:
    """A split, and what it was drawn from.

    Attributes:
      readers: the sheets by split. A split in `held_out` that has none is drawn from that of `train`.
      strata: [rows of the main sheet], such as the classes' positions.
      column: the name of the column that the split goes by, if any.
      times: [rows of the main sheet].
      groups: [rows]. Those with one number stay together.
      rows: the row numbers of each split.
    """

    readers: dict[str, Cells]
    strata: np.ndarray
    held_out: Sequence[str]
    seed: int
    column: str | None
    times: np.ndarray | None
    groups: np.ndarray | None
    rows: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    warnings: tuple[str, ...] = ()

    def drawn(self) -> Self:
        main = self.readers["train"].sheet
        groups = None if self.groups is None else self.groups[: len(main)]
        lacking = [name for name in self.held_out if name not in self.readers]
        if self.times is None:
            rows = splits.draw(self.strata, groups, lacking, self.seed)
        else:
            rows = splits.by_time(self.times, groups, lacking, self.seed)
        ends = np.cumsum([len(cells.sheet) for cells in self.readers.values()])
        rows |= dict(zip(list(self.readers)[1:], map(np.arange, ends, ends[1:]), strict=True))
        for name in (name for name in self.held_out if not len(rows[name])):
            too_few = f"values of {self.column!r}" if self.column else "rows" if groups is None else "different rows"
            advice = f"; {_REPEATS_ARE_REAL}" * bool(self.rows)
            raise CwcfError(f"{main.origin} has too few {too_few} to spare any for the {name} split{advice}")
        return dataclasses.replace(self, rows={name: rows[name] for name in ("train", *self.held_out)})

    def keeping_together(self, originals: np.ndarray) -> Self:
        """Returns a split in which no copies are apart. `originals` [rows] is the result of `copies.find`.

        Copies become a group. Where that cannot be, as between two files, those in the earlier split are left out.
        """
        count, main = len(originals), len(self.readers["train"].sheet)
        groups = originals if self.groups is None else copies.merged(self.groups, originals)
        if self.groups is not None:
            # A few copies between large groups, such as hospitals, could chain them all into one.
            before, after = (np.bincount(one[:main]).max() for one in (self.groups, groups))
            groups = self.groups if after > max(before, splits.HELD_OUT_SHARE * main) else groups
        grouped = dataclasses.replace(self, groups=groups).drawn()

        side = np.zeros(count, np.int64)
        for rank, (name, rows) in enumerate(grouped.rows.items()):
            side[rows] = rank * count + (0 if name == "test" else groups[rows])
        last = np.zeros(count, np.int64)
        np.maximum.at(last, originals, side)
        is_kept = side == last[originals]
        kept = {name: rows[is_kept[rows]] for name, rows in grouped.rows.items()}
        for name in (name for name, rows in kept.items() if not len(rows)):
            raise CwcfError(
                f"every row of the {name} split is a copy of a held-out row; --data, --validation_data and "
                "--test_data must hold different cases"
            )

        repeated = np.count_nonzero(originals != np.arange(count))
        warning = f"{repeated:,} of the {count:,} rows are copies of others, and stay on one side of every split"
        if left_out := count - np.count_nonzero(is_kept):
            warning += f"; for that, {left_out:,} rows were left out"
        return dataclasses.replace(grouped, rows=kept, warnings=(f"{warning}; {_REPEATS_ARE_REAL}",))

    def warning_of(self, originals: np.ndarray) -> Self:
        """Returns the same split, with a warning if it has many copies on both sides."""
        held_out = np.concatenate([self.rows[name] for name in self.held_out])
        count = np.count_nonzero(np.isin(originals[held_out], originals[self.rows["train"]]))
        if count < LEAST_COPIED_SHARE * len(held_out):
            return self
        warning = f"{count:,} of the {len(held_out):,} held-out rows are copies of training rows"
        return dataclasses.replace(self, warnings=(f"{warning}, so scores may be too good",))


def draw(
    readers: dict[str, Cells],
    strata: np.ndarray,
    group: str | None,
    time: str | None,
    held_out: Sequence[str],
    seed: int,
    exact: bool,
) -> Partition:
    """Splits by the columns `group` and `time`, if given. With `exact`, the groups' cells are codes."""
    groups = _groups(readers, group, exact) if group else None
    times = _times(readers["train"], time) if time else None
    return Partition(readers, strata, held_out, seed, time or group, times, groups).drawn()


def _groups(readers: dict[str, Cells], name: str, exact: bool) -> np.ndarray:
    numbers, owners, count = [], dict[str, str](), 0
    for cells in readers.values():
        words = labels.filled(cells, cells.sheet.find(name, "--group_by"), "group", exact)
        if shared := [word for word in words.names if vocabulary.caseless(word) in owners]:
            raise CwcfError(
                f"{name!r} {text.listing(shared, 3)} has rows both in {owners[vocabulary.caseless(shared[0])]} and "
                f"in {cells.sheet.origin}, though --group_by asks for one split"
            )
        owners |= dict.fromkeys(map(vocabulary.caseless, words.names), cells.sheet.origin)
        numbers.append(count + words.of_row)
        count += len(words.names)
    return np.concatenate(numbers)


def _times(cells: Cells, name: str) -> np.ndarray:
    kind = kinds.of_column(cells, name)
    if kind == kinds.TEXT and (kind := kinds.of_cells(cells, name)) == kinds.TEXT:
        cell = text.listing(cells.sample(name), 2)
        raise CwcfError(f"--time_by needs dates or numbers, but {name!r} of {cells.sheet.origin} has {cell}")
    values = quantities.fit(cells, name, kind)[1]
    labels.refuse_gaps(cells, name, "time", np.isnan(values))
    return values
