"""Copies of a row stay on one side of every split and fold, and repeats by chance change nothing."""

import itertools

import numpy as np
import pytest

from cwcf_jax import CwcfError
from cwcf_jax.data import external, folds
from cwcf_jax.data.dataset import Dataset
from cwcf_jax.data.tables import reading, sources, splits
from cwcf_jax.data.tables.config import TableConfig

RANDOM = np.random.RandomState(0)
CASES = {"a": RANDOM.normal(size=200), "town": RANDOM.randint(60, size=200).astype(str), "y": np.arange(200) % 2}
THRICE = RANDOM.permutation(np.tile(np.arange(200), 3))


def assembled(train, flags=None, **others):
    sheets = {name: sources.from_memory(name, columns) for name, columns in ({"train": train} | others).items()}
    return reading.assemble(sheets, TableConfig(label="y", **flags or {}), None, lambda _: None)


def cases(numbers, **more):
    return {name: column[numbers] for name, column in CASES.items()} | more


def are_apart(parts):
    return all(not set(one) & set(other) for one, other in itertools.combinations(parts, 2))


@pytest.mark.parametrize(
    ("more", "flags"),
    [
        ({}, {}),
        ({}, {"categorical": ("town",)}),
        ({"row_id": np.arange(600)}, {}),
        ({"seen": np.arange(600)}, {"time_by": "seen"}),
        ({"patient": np.arange(600)}, {"group_by": "patient"}),
        ({"site": np.arange(600) % 10}, {"group_by": "site"}),
    ],
)
def test_copies_share_a_split_and_a_fold(more, flags):
    table = assembled(cases(THRICE, **more), flags)
    assert are_apart([THRICE[rows] for rows in table.split_rows.values()])
    assert set(THRICE[np.concatenate(list(table.split_rows.values()))]) == set(range(200))
    assert any("400 of the 600 rows are copies" in warning for warning in table.warnings)
    train = folds.cross_validated(Dataset.from_table(table), 3, 3).splits["train"]
    assert are_apart([THRICE[train.source_rows[train.folds == fold]] for fold in range(3)])
    if "group_by" in flags:
        assert are_apart([more[flags["group_by"]][rows] for rows in table.split_rows.values()])


def test_the_external_classifier_is_not_fitted_on_a_rows_copies():
    dataset = Dataset.from_table(table := assembled(cases(THRICE)))
    train = table.split_rows["train"]
    assert np.mean(external.predict("neighbour", dataset, seed=0)[train] == table.labels[train]) < 0.65


def test_a_copy_in_a_given_file_is_left_out_of_the_earlier_split():
    numbers = np.r_[0:150, 130:170, 160:200]
    table = assembled(cases(numbers[:150]), validation=cases(numbers[150:190]), test=cases(numbers[190:]))
    found = [sorted(numbers[rows]) for rows in table.split_rows.values()]
    assert found == [[*range(130)], [*range(130, 160)], [*range(160, 200)]] and "30 rows were left" in table.warnings[0]
    with pytest.raises(CwcfError, match="every row of the validation split is a copy"):
        assembled(cases(numbers[:150]), validation=cases(numbers[190:]), test=cases(numbers[190:]))


def test_the_groups_of_a_given_file_are_told_apart():
    table = assembled(
        cases(np.r_[:150], who=np.r_[:150]), {"group_by": "who"}, test=cases(np.r_[150:200], who=np.r_[150:200])
    )
    assert len(set(table.extras["groups"])) == 200


def test_without_grouping_the_split_is_the_plain_one_and_has_a_warning():
    table = assembled(cases(THRICE), {"group_copies": False})
    np.testing.assert_equal(table.split_rows, splits.draw(table.labels, None, ["validation", "test"], 0))
    assert "held-out rows are copies of training rows" in table.warnings[-1]


CHANCE = {
    "no repeats": lambda random: random.normal(size=(1000, 3)),
    "few values": lambda random: random.randint(3, size=(1000, 6)),
    "one-hot": lambda random: np.eye(6)[random.randint(6, size=(1000, 4))].reshape(1000, -1),
    "often all zero": lambda random: random.normal(size=(1000, 5)) * (random.rand(1000, 1) < 0.6),
    "symptoms": lambda random: (
        (random.rand(4, 20) < 0.5)[random.randint(4, size=1000)] ^ (random.rand(1000, 20) < 0.05)
    ),
    "a few products": lambda random: random.normal(size=(30, 4))[random.randint(30, size=1000)],
}


@pytest.mark.parametrize("kind", CHANCE)
def test_repeats_by_chance_leave_the_split_as_it_is(kind):
    values = CHANCE[kind](random := np.random.RandomState(1))
    table = assembled({f"x{n}": column for n, column in enumerate(values.T)} | {"y": random.rand(1000) < 0.3})
    np.testing.assert_equal(table.split_rows, splits.draw(table.labels, None, ["validation", "test"], 0))
    assert not table.warnings and "groups" not in table.extras
