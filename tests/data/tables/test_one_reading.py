"""Training, `cwcf predict`, the estimator and a session read the same text as the same value."""

import csv
import datetime
import json

import numpy as np
import pandas as pd
import pytest

from cwcf_jax import CostlyClassifier, Policy
from cwcf_jax.cli import main
from cwcf_jax.data.tables import reading, sources
from cwcf_jax.data.tables.cells import Cells
from cwcf_jax.problem.schema import Schema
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
    schema, columns = Schema.from_json(json.loads(json.dumps(table.schema.to_json()))), table.problem.columns
    assert schema == table.schema and table.values[:, 0].tolist() == incomes
    answers = [[schema.encode(name, row[name]) for name in columns] for row in frame.to_dict("records")]
    np.testing.assert_array_equal(np.float32(answers), table.values)
    for rows in np.split(np.random.RandomState(seed).permutation(len(frame)), [1, 2, 3, 5, 10]):
        as_file(tmp_path / "new.csv", frame.iloc[rows])
        for sheet in (sources.read(tmp_path / "new.csv", columns), sources.from_memory("X", frame.iloc[rows])):
            np.testing.assert_array_equal(reading.encode(Cells(sheet, schema), columns, schema), table.values[rows])
            assert not sheet.warnings


def test_the_estimator_predict_and_a_session_give_the_same_probabilities(tmp_path):
    frame, labels, _ = random_table(1, 120)
    options = {"missing_values": ["-999"]}
    model = CostlyClassifier(lambda_=1e-4, method="lasso", categorical=["code"], options=options).fit(frame, labels)
    model.policy_.save(tmp_path / "policy.npz")
    rows, policy = frame[:15], Policy.load(tmp_path)
    main(
        [
            "predict",
            f"--model={tmp_path}",
            f"--data={as_file(tmp_path / 'new.csv', rows)}",
            f"--output={tmp_path}/out.csv",
        ]
    )
    predicted = [
        float(line["probability_1"]) for line in csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    ]
    asked = [policy.classify(row.get).probabilities[1] for row in rows.to_dict("records")]
    np.testing.assert_allclose([predicted, asked], [model.predict_proba(frame)[:15, 1]] * 2, atol=1e-5)
    assert np.mean((np.array(asked) > 0.5) == labels[:15]) > 0.8
