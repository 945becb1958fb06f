import numpy as np
import pytest

from cwcf_jax import CwcfError
from cwcf_jax.data.tables import categories, splits
from cwcf_jax.data.tables.cells import Words
from cwcf_jax.problem.scores import auroc
from tests.clinic import read

HELD_OUT = ["validation", "test"]


@pytest.mark.parametrize("seed", range(5))
def test_splits_cover_the_rows_keep_class_shares_and_follow_the_seed(seed):
    labels = np.random.RandomState(seed).permutation(np.repeat([0, 1, 2, 3], [500, 45, 5, 1]))
    rows = splits.draw(labels, None, HELD_OUT, seed)
    assert sorted(np.concatenate(list(rows.values()))) == list(range(551))
    counts = [np.bincount(labels[part], minlength=4).tolist() for part in rows.values()]
    assert counts == [[300, 27, 3, 1], [100, 9, 1, 0], [100, 9, 1, 0]]
    np.testing.assert_equal(splits.draw(labels, None, HELD_OUT, seed), rows)
    assert set(splits.draw(labels, None, HELD_OUT, seed + 1)["test"]) != set(rows["test"])


@pytest.mark.parametrize("seed", range(5))
def test_a_groups_rows_stay_together(seed):
    random = np.random.RandomState(seed)
    groups = random.randint(200, size=1000)
    labels = ((groups < 40) & (random.rand(1000) < 0.8)).astype(int)
    rows = splits.draw(labels, groups, HELD_OUT, seed)
    assert sum(len(set(groups[part])) for part in rows.values()) == len(set(groups))
    assert [len(part) for part in rows.values()] == pytest.approx([600, 200, 200], abs=20)
    assert [labels[part].mean() for part in rows.values()] == pytest.approx([labels.mean()] * 3, abs=0.04)
    np.testing.assert_equal(splits.draw(labels, 500 - groups, HELD_OUT, seed), rows)


def fit(index, labels, train):
    names = [f"c{number}" for number in range(index.max() + 1)]
    return categories.fit(Words(names, names, index, []), labels, train)


def test_categories_that_behave_alike_are_neighbours_and_only_training_rows_count():
    random = np.random.RandomState(0)
    index = np.append(random.randint(-1, 9, size=2000), 9)
    labels = np.where(random.rand(2001) < 0.9, index % 3, 0)
    fitted, column = fit(index, labels, np.arange(1000))
    assert np.count_nonzero(np.diff([int(name[1]) % 3 for name in sorted(fitted.codes, key=fitted.codes.get)])) == 2
    np.testing.assert_array_equal(column, [np.nan if n < 0 else fitted.encode("x", f"c{n}", ()) for n in index])
    assert "c9" not in fitted.codes and 0 < column[-1] < 8
    assert fit(index, np.where(np.arange(2001) < 1000, labels, 1), np.arange(1000))[0] == fitted


def test_many_thin_categories_do_not_leak_their_labels_but_still_tell_what_they_know():
    random, train = np.random.RandomState(0), np.arange(3000)
    index, noise = random.randint(500, size=4000), random.randint(2, size=4000)
    assert auroc(fit(index, noise, train)[1][train], noise[train] == 1) == pytest.approx(0.5, abs=0.04)
    assert abs(auroc(fit(index, index % 2, train)[1], index % 2 == 1) - 0.5) > 0.49
    assert not fit(np.arange(4000), noise, train)[0].codes


def test_the_latest_rows_are_held_out_and_a_time_or_a_group_is_never_divided():
    random = np.random.RandomState(0)
    times, groups = random.randint(100, size=1000).astype(float), None
    train, validation, test = splits.by_time(times, groups, HELD_OUT, 0).values()
    assert times[train].max() < times[validation].min() and times[validation].max() < times[test].min()
    assert [len(train), len(validation), len(test)] == pytest.approx([600, 200, 200], abs=15)
    groups = (times + random.randint(5, size=1000)).astype(int)
    parts = splits.by_time(times, groups, HELD_OUT, 0).values()
    assert sum(len(set(groups[part])) for part in parts) == len(set(groups)) and all(map(len, parts))


@pytest.mark.parametrize("sizes", [(90, 5, 5), (5, 90, 5), (5, 5, 90)])
def test_three_uneven_years_give_three_splits(sizes):
    rows = splits.by_time(np.repeat([2021.0, 2022, 2023], sizes), None, HELD_OUT, 0)
    assert tuple(map(len, rows.values())) == sizes


def test_time_by_reads_dates_and_names_what_prevents_the_split(tmp_path):
    days = np.random.RandomState(0).permutation(30) + 1
    rows = [["seen", "x", "diagnosis"], *([f"{day}/1/2024", f"x{day % 4}", day % 2] for day in days)]
    table, _ = read(tmp_path / "t.csv", rows, time_by="Seen")
    assert table.problem.columns == ("x",) and sorted(days[table.split_rows["test"]]) == list(range(25, 31))
    for last, flags, message in [
        (["", "x1", 0], {"time_by": "seen"}, "row 32: the time 'seen' is missing"),
        (["31/1/2024", "x1", 2], {"time_by": "seen"}, "class 2 is only in the latest rows"),
        (["31/1/2024", "x1", 0], {"time_by": "x"}, "needs dates or numbers"),
    ]:
        with pytest.raises(CwcfError, match=message):
            read(tmp_path / "t.csv", [*rows, last], **flags)
