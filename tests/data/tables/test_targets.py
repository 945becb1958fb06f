import json

import numpy as np
import pandas as pd
import pytest

import cwcf_jax as cwcf
from cwcf_jax import CwcfError
from cwcf_jax.data.tables import in_memory, reading, rows
from cwcf_jax.data.tables.config import TableConfig
from cwcf_jax.problem.schema import Schema
from cwcf_jax.problem.votes import ABSTAINS, Votes, answer_code
from cwcf_jax.training import api

COUNT = 400
RANDOM = np.random.RandomState(0)
X = RANDOM.normal(size=COUNT)
AMOUNTS = np.round(2000 + 300 * X + 200 * RANDOM.normal(size=COUNT), 2)


def read(columns, label="y", said=None, **flags):
    objects = {"data": pd.DataFrame(columns)} | ({} if isinstance(label, str) else {"label": label})
    config = TableConfig(data="X", label=label if isinstance(label, str) else "(y)", **flags)
    return reading.read(config, ([] if said is None else said).append, objects)


def stored(table):
    return Schema.from_json(json.loads(json.dumps(table.schema.to_json()))).completed(table.problem)


def voter(truth, accuracy, size, seed):
    """Is right in the given share of rows, and otherwise draws one of `size` numbers."""
    random = np.random.RandomState(seed)
    return np.where(random.rand(len(truth)) < accuracy, truth, random.randint(size, size=len(truth)))


def voters_of(table):
    return [name for name, column in table.schema.columns.items() if isinstance(column, Votes)]


@pytest.mark.parametrize(
    "spell",
    [
        str,
        "${:,.2f}".format,
        "{:.2f} kg".format,
        lambda amount: f"{amount:,.2f} €".translate(str.maketrans(",.", ".,")),
    ],
)
def test_a_number_is_read_alike_in_training_in_later_tables_and_in_logs(spell, tmp_path):
    frame = pd.DataFrame({"x": X, "y": [*map(spell, AMOUNTS.tolist())]})
    frame.to_csv(path := tmp_path / "t.csv", index=False)
    table = reading.read(TableConfig(data=str(path), label="y"), (said := []).append)
    assert table.labels.tolist() == AMOUNTS[:, None].tolist() and "is read as a number, under --loss=squared" in said[0]
    assert table.problem.target.centres == pytest.approx([AMOUNTS[table.split_rows["train"]].mean()])
    schema = stored(table)
    assert rows.read(path, schema, label="y").labels.tolist() == table.labels.tolist()
    assert schema.encode_label(frame["y"][0]) == schema.encode_label(AMOUNTS[0]) == [AMOUNTS[0]]
    assert schema.is_label(0) and not any(map(schema.is_label, [None, "NA", "-", []]))
    assert not {*map(str, AMOUNTS)} & {*json.dumps(schema.to_json()).replace("]", ",").replace("[", " ").split(", ")}


def test_a_later_label_that_could_be_read_both_ways_goes_by_training():
    schema = stored(read({"x": X, "y": [f"{amount:.2f}".replace(".", ",") for amount in AMOUNTS]}))
    assert rows.read({"x": [1], "y": ["1.250"]}, schema, label="y").labels == schema.encode_label("1.250") == [1250]


@pytest.mark.parametrize(
    ("y", "flags", "target"),
    [
        (np.arange(COUNT) % 30, {}, "30 classes"),
        (np.arange(COUNT) % 2 + 0.5, {}, "a number"),
        (np.arange(COUNT) % 2, {"loss": "absolute"}, "a number"),
        (np.arange(COUNT) % 31, {"loss": "log"}, "31 classes"),
        (np.arange(COUNT) % 31, {"categorical": ("y",)}, "31 classes"),
        (np.arange(COUNT) % 31, {"balanced": True}, "31 classes"),
        (["1", "2", "3", ">3"] * 100, {}, "4 classes"),
        (["10%", "20%"] * 200, {}, "2 classes"),
        (["0.5", "1.5", "2.5", "other"] * 100, {}, "4 classes"),
    ],
)
def test_what_a_label_holds(y, flags, target):
    assert str(read({"x": X, "y": y}, **flags).problem.target) == target


@pytest.mark.parametrize(
    ("y", "flags", "message"),
    [
        (np.arange(COUNT) % 31, {}, "31 different whole numbers.*--loss=squared.*--loss=error"),
        (["low", "high"] * 200, {"loss": "squared"}, "row 1: 'y' is 'low', which is no number"),
        ([*map(str, AMOUNTS[1:]), "pending"], {}, "row 400: 'y' is 'pending'"),
        ([*AMOUNTS[1:], np.inf], {}, "row 400: the label 'y' is infinite"),
        ([*AMOUNTS[1:], np.nan], {}, "row 400: the label 'y' is missing"),
        ([*AMOUNTS[1:], -999], {"missing_values": ("-999",)}, "row 400: .* missing"),
        (np.full(COUNT, 2.5), {}, "2.5 in every training row"),
        (AMOUNTS, {"loss": "squared", "categorical": ("y",)}, "--categorical makes classes"),
        (AMOUNTS, {"label": "y,z", "loss": "log"}, "several labels are numbers"),
        (AMOUNTS, {"label": "y,y"}, "names 'y' twice"),
        (AMOUNTS, {"label": "y,w"}, "no column 'w'"),
        (AMOUNTS, {"label": pd.DataFrame({"y": X, "v": X})}, "'y' is a column both of X and of the labels"),
    ],
)
def test_a_doubtful_label_is_refused_with_the_cause(y, flags, message):
    with pytest.raises(CwcfError, match=message):
        read({"x": X, "z": -X, "y": y}, **flags)


def test_several_labels_by_name_or_as_a_table():
    both = pd.DataFrame({"a": AMOUNTS, "b, in all": np.arange(COUNT) % 3})
    whole = both.assign(x=X)
    label = api._launch({"data": whole, "label": both.columns}, None, True).given["label"]
    for table in (read(whole, label), read({"x": X}, both), read({"x": X}, both.to_numpy())):
        assert table.labels.tolist() == both.to_numpy().tolist() and table.problem.columns == ("x",)
    assert table.problem.target.names == ("y0", "y1")
    schema = stored(read(whole, label))
    assert rows.read(whole, schema, label='"b, in all",a').labels.tolist() == table.labels.tolist()
    assert schema.encode_label({"b, in all": 1, "A": "7"}).tolist() == schema.encode_label([7, 1]).tolist() == [7, 1]
    with pytest.raises(CwcfError, match="has 1 number"):
        schema.encode_label(7)
    assert read({"a": X, "b": X, "a,b": AMOUNTS}, "a,b").problem.target.names == ("a,b",)
    assert not in_memory.names_columns(whole, ["a", "x"] * 200)
    assert not in_memory.names_columns(whole, [f"answer {row}" for row in range(COUNT)])


def test_splits_codes_and_the_leak_warning_follow_a_number():
    kind = np.array([*"cadb"])[np.digitize(X, [-1, 0, 1])]
    table = read({"x": X, "kind": kind, "copy": np.log(AMOUNTS), "y": AMOUNTS})
    assert table.schema.categories["kind"].codes == {"c": 0, "a": 1, "d": 2, "b": 3}
    assert [warning.split()[0] for warning in table.warnings if "gives the label away" in warning] == ["'copy'"]
    top = np.quantile(AMOUNTS, 0.9)
    assert [np.count_nonzero(AMOUNTS[own] > top) for own in table.split_rows.values()] == [24, 8, 8]


def test_copies_of_a_row_with_a_number_stay_together():
    table = read({"x": np.tile(X, 2), "z": np.tile(X[::-1], 2), "y": np.tile(AMOUNTS, 2)})
    assert not {*table.split_rows["train"] % COUNT} & {*table.split_rows["test"] % COUNT}


@pytest.mark.parametrize("flags", [{}, {"loss": "log"}])
def test_an_environment_is_only_for_errors_between_classes(flags):
    with pytest.raises(CwcfError, match="an environment"):
        cwcf.load_environment({"x": X, "y": X > 0 if flags else AMOUNTS}, "y", **flags)


@pytest.mark.parametrize("size", [2, 4, 40])
@pytest.mark.parametrize("spell", [int, "class {}".format])
def test_strong_and_weak_voters_are_told_from_related_features(size, spell):
    random = np.random.RandomState(size)
    level = random.normal(size=3000)

    def scale(values):
        return np.argsort(np.argsort(values)) * size // len(values)

    y = scale(level)
    said = {f"{name}_says": voter(y, share, size, n) for n, (name, share) in enumerate([("big", 0.98), ("tiny", 0.15)])}
    columns = {name: [*map(spell, column)] for name, column in (said | {"y": y}).items()}
    columns["related"] = scale(level + random.normal(size=3000))
    table = read(columns, said=(lines := []))
    assert voters_of(table) == list(said) and not table.warnings and any("as votes" in line for line in lines)
    assert [table.problem.classes[int(code)] for code in table.values[:, 1]] == columns["tiny_says"]
    assert not voters_of(read(columns, votes=False, loss="error"))


def test_a_yes_or_no_feature_is_no_vote_beside_one():
    y = X > 0
    assert voters_of(read({"model": voter(y, 0.9, 2, 1), "smoker": voter(y, 0.4, 2, 2), "y": y + 0})) == ["model"]


@pytest.mark.parametrize("cell", ["Refund.", "**refund**", "not sure."])
def test_a_vote_that_abstains_for_its_punctuation_is_warned_of(cell):
    names, y = np.array(["login", "refund", "returns"], object), np.arange(COUNT) % 3
    said = names[voter(y, 0.7, 3, 1)]
    said[0] = cell
    table = read({"model": said, "y": names[y]}, said=(lines := []))
    assert table.values[0, 0] == ABSTAINS
    assert any(repr(cell) in line for line in lines) == bool(table.warnings) == (cell != "not sure.")
    assert cell not in "".join(table.warnings)


def test_abstentions_gaps_and_a_class_that_looks_like_one():
    names = np.array(["NA", "EU", "AS", "unsure", ""])
    y = np.arange(COUNT) % 3
    said = np.where(RANDOM.rand(COUNT) < 0.3, y, 3 + (X > 1))
    table = read({"shy": names[said], "copy": names[y], "y": names[y]})
    np.testing.assert_array_equal(table.values[:, 0], np.array([2, 1, 0, ABSTAINS, np.nan])[said])
    schema = stored(table)
    assert schema.strange("shy", "no idea") is None and schema.strange("copy", "no idea")
    assert schema.encode("shy", " eu") == 1 and [warning.split()[0] for warning in table.warnings] == ["'copy'"]


@pytest.mark.parametrize("name", ["services/digit", "services/yelp", "tables/churn", "tables/dermatology"])
def test_real_services_vote_even_as_numbers_and_real_features_do_not(name, real_data):
    frame = pd.read_csv(real_data(name.partition("/")[0]) / f"{name}.csv.gz").sample(frac=1, random_state=0)[:3000]
    if said := [column for column in frame if column.endswith("_says")]:
        frame = frame.assign(**{column: frame[column].str[1:].astype(int) for column in [*said, "label"]})
    assert voters_of(read(frame, "label")) == said


def test_only_training_rows_make_a_voter():
    y = np.arange(COUNT) % 2
    noise = voter(y, 0, 2, 1)
    train = read({"x": X, "v": noise, "y": y}).split_rows["train"]
    assert voters_of(read({"x": X, "v": np.where(np.isin(np.arange(COUNT), train), y, noise), "y": y})) == ["v"]
    assert not voters_of(read({"x": X, "v": np.where(np.isin(np.arange(COUNT), train), noise, y), "y": y}))


def test_over_a_thousand_classes_need_votes():
    y = np.arange(6000) % 1200
    columns = {"v": voter(y, 0.8, 1200, 1), "x": np.arange(6000) / 7 % 1, "y": y}
    assert str(read(columns).problem.target) == "1200 classes"
    with pytest.raises(CwcfError, match="1,200 classes without votes"):
        read(columns, votes=False, loss="error")


@pytest.mark.parametrize("spell", [int, lambda number: number / 8, "Answer {}".format])
def test_open_answers(spell):
    y = RANDOM.randint(10**5, size=COUNT)
    said = {"small": voter(y, 0.3, 10**5, 1), "large": voter(y, 0.9, 10**5, 2)}
    columns = {name: [*map(spell, column.tolist())] for name, column in (said | {"y": y}).items()} | {"x": X}
    columns["small"][0] = None
    table = read(columns)
    right = np.column_stack(list(said.values())) == y[:, None]
    right[0, 0] = False
    assert table.problem.target.voters == ("small", "large") and (table.labels == right).all()
    schema = stored(table)
    assert json.loads(json.dumps(schema.to_json()))["answers"] == {name: {"words": []} for name in said}
    later = rows.read(columns, schema, label="y")
    assert (later.labels == right).all() and later.answers(schema).T.tolist() == [columns[name] for name in said]
    assert schema.encode_label(f" {spell(8)}".upper(), {"large": spell(8)}).tolist() == [0, 1]


def test_rare_classes_are_open_answers_once_a_held_out_file_has_new_ones():
    y = np.append(np.arange(COUNT) % 40, 40)
    frame = pd.DataFrame({"a": voter(y, 0.9, 40, 1), "b": voter(y, 0.6, 40, 2), "x": RANDOM.rand(len(y)), "y": y})
    config = TableConfig(data="X", test_data="T", label="y", group_copies=False)
    for shift, target in ((0, "41 classes"), (10, "open answers")):
        assert (
            str(reading.read(config, print, {"data": frame, "test_data": frame[:40] + shift}).problem.target) == target
        )


def test_a_loss_for_numbers_or_a_single_equal_column_makes_no_open_answers():
    y = RANDOM.randint(10**5, size=COUNT)
    columns = {"a": voter(y, 0.6, 10**5, 1) / 8, "b": voter(y, 0.6, 10**5, 2) / 8, "y": y / 8}
    for flags in ({"loss": "squared"}, {"ignore": ("b",)}, {"votes": False}):
        assert str(read(columns, **flags).problem.target) == "a number"
    # Agreement on a common value, such as no claim at all, says nothing.
    piled = {name: np.where(X > 0, 0, RANDOM.rand(COUNT)) for name in columns}
    assert str(read(piled).problem.target) == "a number"


def test_a_mark_for_a_gap_is_an_answer_where_it_is_a_right_one():
    y = ["NA", "None", *(f"word {row}" for row in range(COUNT - 2))]
    table = read({"a": [*y[:200], *["null"] * 200], "b": ["?", *y[1:300], *["NA"] * 100], "y": y})
    assert table.labels[:2].tolist() == [[1, 0], [1, 1]] and np.isnan(table.values[-1]).tolist() == [True, False]
    with pytest.raises(CwcfError, match="row 1: the label 'y' is 'NA', which means missing"):
        read({"a": ["", *y[1:]], "y": y})


def test_spellings_of_one_answer():
    alike = [
        ("Paris", " paris"),
        (1, "1.0", "01"),
        (0.5, ".5", "0.50", "0,5"),
        (1200, "1,200"),
        (1.2,),
        (1e-5, "0.00001"),
    ]
    codes = [{*map(answer_code, spellings)} for spellings in alike]
    assert [*map(len, codes)] == [1] * len(alike) and len(set.union(*codes)) == len(alike)
