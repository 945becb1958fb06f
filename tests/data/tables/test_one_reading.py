"""Training, `cwcf predict`, the estimator and a session read the same text as the same value."""

import csv
import dataclasses
import datetime
import io
import json

import numpy as np
import pandas as pd
import pytest

from cwcf_jax import CostlyClassifier, Policy
from cwcf_jax.cli import main
from cwcf_jax.data.tables import logged, rows
from cwcf_jax.data.tables.config import TableConfig
from cwcf_jax.models.guess import GuessModel
from cwcf_jax.problem.scaling import Scaling
from cwcf_jax.problem.schema import Schema
from cwcf_jax.runtime import logs
from cwcf_jax.runtime.logged_cases import LoggedCases
from cwcf_jax.runtime.saved import SavedPolicy
from tests.clinic import as_csv, read, write


def random_table(seed, count=80):
    """Returns columns of text in one locale's spellings, the labels, and the values that the first column means."""
    random = np.random.RandomState(seed)
    labels = random.randint(2, size=count)
    marks = str.maketrans(",.", ".,") if seed % 2 else {}
    order = random.choice(["%d/%m/%Y", "%m/%d/%y %H:%M", "%d-%b-%y", "%Y-%m-%dT%H:%M:%SZ"])
    spellers = {
        "income": lambda u: f"{int(9000 * u):,}".translate(marks),
        "level": lambda u: f"{4 * u - 2:.3f}".translate(marks),
        "balance": lambda u: (f"({u * 9:.2f}) €" if u < 0.3 else f"{u * 4000:,.2f} €").translate(marks),
        "share": lambda u: f"{30 + 20 * u:.0f}" + "%" * (random.rand() < 0.8),
        "weight": lambda u: f"{3 * u:.3f} kg".translate(marks),
        "crp": lambda u: ("<0.1" if u < 0.3 else f"{9 * u:.1f}").translate(marks),
        "seen": lambda u: (datetime.datetime(2023, 1, 1) + datetime.timedelta(400 * u)).strftime(order),
        "wait": lambda u: str(datetime.timedelta(seconds=int(2e5 * u))),
        "serial": lambda u: str(20240300 + int(30 * u)),
        "smoker": lambda u: random.choice(["yes", "Y", "TRUE"] if u > 0.5 else ["no", "n", "0"]),
        "code": lambda u: ["007", "7", "AA", "Aa"][int(4 * u)],
    }
    columns = {name: [spell(u) for u in (random.rand(count) + labels) / 2] for name, spell in spellers.items()}
    incomes = [int(cell.replace(",", "").replace(".", "")) for cell in columns["income"]]
    for cells in list(columns.values())[1:]:
        for row in random.choice(count, 4):
            cells[row] = random.choice(["", "NA", "#DIV/0!", "-999"])
    return pd.DataFrame(columns, dtype=object), labels, incomes


def as_file(path, frame):
    return write(path, as_csv([list(frame), *frame.to_numpy().tolist()], delimiter=";"))


@pytest.mark.parametrize("seed", range(8))
def test_any_few_rows_are_encoded_as_they_were_in_training(seed, tmp_path):
    frame, labels, incomes = random_table(seed)
    as_file(tmp_path / "t.csv", frame.assign(diagnosis=labels))
    table, _ = read(tmp_path / "t.csv", None, categorical=("code",), missing_values=("-999",))
    schema = Schema.from_json(json.loads(json.dumps(table.schema.to_json()))).completed(table.problem)
    assert schema == table.schema and table.values[:, 0].tolist() == incomes
    answers = [[schema.encode(name, row[name]) for name in schema.columns] for row in frame.to_dict("records")]
    np.testing.assert_array_equal(np.float32(answers), table.values)
    for some in np.split(np.random.RandomState(seed).permutation(len(frame)), [1, 2, 3, 5, 10]):
        as_file(tmp_path / "new.csv", frame.iloc[some])
        for source in (tmp_path / "new.csv", frame.iloc[some], frame.iloc[some].to_numpy()):
            found = rows.read(source, schema)
            np.testing.assert_array_equal(found.values, table.values[some])
            assert not found.sheet.warnings


def typed(random, column, cell, value):
    """Returns the cell, or now and then a Python value that means the same."""
    if random.rand() < 0.6 or column.levels is not None:
        return cell
    if np.isnan(value):
        return [None, np.nan][random.randint(2)]
    if column.kind == "duration":
        return datetime.timedelta(seconds=value + column.offset)
    return value + column.offset if column.kind == "number" else cell


@pytest.mark.parametrize("seed", range(8))
def test_a_raw_value_is_the_same_number_in_a_table_a_session_and_its_log(seed, tmp_path):
    frame, labels, _ = random_table(seed)
    as_file(tmp_path / "t.csv", frame.assign(diagnosis=labels))
    flags = {"missing_values": ("-999",), "group_copies": False}
    table, _ = read(tmp_path / "t.csv", None, categorical=("code",), **flags)
    schema, random, width = table.schema, np.random.RandomState(seed), frame.shape[1]
    cases = [
        {name: typed(random, schema.columns[name], cell, schema.encode(name, cell)) for name, cell in row.items()}
        for row in frame.sample(random.randint(2, 30), random_state=seed).to_dict("records")
    ]
    expected = np.float32([[schema.encode(name, raw) for name, raw in case.items()] for case in cases])
    np.testing.assert_array_equal(rows.read(pd.DataFrame(cases, dtype=object), schema).values, expected)

    problem = dataclasses.replace(table.problem, has_gaps=True)
    unscaled = Scaling(np.zeros(width, "f"), np.ones(width, "f"))
    saved = SavedPolicy(problem, unscaled, {(0.1,): GuessModel(np.array([0.4, 0.6]))}, schema)
    sessions = [Policy(saved).start(explore=1) for _ in cases]
    lines = [json.loads(one.run(case.get).to_json()) | {"label": 1} for one, case in zip(sessions, cases, strict=True)]
    np.testing.assert_array_equal([one._ledger.case.values[0] for one in sessions], expected)

    write(tmp_path / "log", "".join(json.dumps(line) + "\n" for line in lines))
    monitored = LoggedCases(saved, io.BytesIO(), whole_terms=False)
    for _, line in logs.read(tmp_path / "log", print):
        monitored.add(line, "log")
    np.testing.assert_array_equal(next(monitored.batches()).values, expected)
    extended = logged.beside(
        table, TableConfig(data="t", label="diagnosis", logs=str(tmp_path / "log"), **flags), print
    )
    np.testing.assert_array_equal(extended.values[len(frame) :], expected)


def test_the_estimator_predict_and_a_session_give_the_same_probabilities(tmp_path):
    frame, labels, _ = random_table(1, 120)
    options = {"missing_values": ["-999"]}
    model = CostlyClassifier(lambda_=1e-4, method="lasso", categorical=["code"], options=options).fit(frame, labels)
    model.policy_.save(tmp_path / "policy.npz")
    first, policy = frame[:15], Policy.load(tmp_path)
    main(
        [
            "predict",
            f"--model={tmp_path}",
            f"--data={as_file(tmp_path / 'new.csv', first)}",
            f"--output={tmp_path}/out.csv",
        ]
    )
    predicted = [
        float(line["probability_1"]) for line in csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    ]
    asked = [policy.classify(row.get).probabilities[1] for row in first.to_dict("records")]
    np.testing.assert_allclose([predicted, asked], [model.predict_proba(frame)[:15, 1]] * 2, atol=1e-5)
    assert np.mean((np.array(asked) > 0.5) == labels[:15]) > 0.8
