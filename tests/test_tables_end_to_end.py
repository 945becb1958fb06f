"""One run on a user's table, and every way of using what it leaves."""

import contextlib
import csv
import html.parser
import io
import json
import shutil

import numpy as np
import pytest

from cwcf_jax import Policy
from cwcf_jax.cli import main
from tests.clinic import PRICES, patients, write
from tests.helpers import SMALL_FLAGS, optimising, spawn

pytestmark = pytest.mark.slow

NASTY = "=1+1<script>alert('$x$')</script>"


def renamed(rows):
    return [[{"ill": NASTY, "marker": "<b>marker"}.get(cell, cell) for cell in row] for row in rows]


ROWS = renamed(patients(900))


def train(folder, *flags):
    data, costs = write(folder / "t.csv", ROWS), write(folder / "p.csv", PRICES.replace("marker", "<b>marker"))
    main(["train", f"--data={data}", f"--costs={costs}", "--label=diagnosis", f"--workdir={folder}/run", *flags])
    return json.loads((folder / "run/result.json").read_text())


def table(path):
    return list(csv.DictReader(io.StringIO(path.read_text())))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The folder, with the test rows in held_out.csv."""
    folder = tmp_path_factory.mktemp("clinic")
    with contextlib.redirect_stdout(io.StringIO()), optimising():
        train(folder, "--mean_budget=15", "--budget=40", "--steps=400", "--width=32", "--devices=1")
    numbers = [int(line["row"]) for line in table(folder / "run/test_predictions.csv")]
    write(folder / "held_out.csv", [row[::-1] for row in (ROWS[0], *(ROWS[number - 1] for number in numbers))])
    return folder


def chosen(folder):
    result = json.loads((folder / "run/result.json").read_text())
    return next(point for point in result["points"] if point["lambda"] == result["chosen"]["lambda"])


def test_both_budgets_hold_and_the_policy_has_learned(run):
    result = json.loads((run / "run/result.json").read_text())
    assert result["chosen"]["met"] and 5 < chosen(run)["validation"]["mean_cost"] <= 15
    # The run's 180 test rows have a standard error of 0.03, and these of 0.004. A guess has 0.6.
    fresh = renamed(patients(10_000, seed=1))
    labels = Policy.load(run / "run").predict(write(run / "fresh.csv", fresh)).label
    assert len(result["points"]) >= 8 and np.mean(labels == [row[-1] for row in fresh[1:]]) > 0.8
    assert result["points"][0]["test"]["accuracy"] > 0.82
    assert max(float(line["cost"]) for line in table(run / "run/test_predictions.csv")) <= 40


def test_predict_evaluate_and_ask_agree_with_the_training_evaluator(run, capsys, monkeypatch):
    flags = [f"--model={run}/run", f"--data={run}/held_out.csv"]
    main(["predict", *flags, f"--output={run}/out.csv", "--keep=age"])
    predicted, expected = table(run / "out.csv"), table(run / "run/test_predictions.csv")
    assert list(predicted[0]) == ["age", "prediction", "cost", "tests", f"probability_{NASTY}", "probability_well"]
    assert [(line["prediction"], line["cost"]) for line in predicted] == [
        (e["prediction"], e["cost"]) for e in expected
    ]
    assert {line["prediction"] for line in predicted} == {f"'{NASTY}", "well"}

    capsys.readouterr()
    main(["evaluate", *flags])
    found = json.loads(capsys.readouterr().out)
    assert {name: found[name] for name in chosen(run)["test"]} == pytest.approx(chosen(run)["test"], abs=1e-4)

    for row, line in zip(table(run / "held_out.csv")[:40], predicted, strict=False):
        monkeypatch.setattr("builtins.input", lambda prompt, row=row: row[prompt.split()[0].rstrip(":")] or "blank")
        main(["ask", flags[0]])
        said = capsys.readouterr().out
        assert f"Prediction: {line['prediction'].lstrip(chr(39))}\n" in said
        bill = [entry.split(maxsplit=1) for entry in said.partition("Bill:\n")[2].splitlines()]
        assert "; ".join(name for _, name in bill[:-1]) == line["tests"]
        assert float(bill[-1][0]) == float(line["cost"])


def test_ask_takes_bad_answers_calmly_and_waits_for_a_result_without_jax(run, tmp_path):
    def ask(answers, *flags):
        program = "import sys, cwcf_jax.cli as cli; cli.main(); assert 'jax' not in sys.modules"
        process = spawn("-c", program, "ask", f"--model={run}/run", *flags, stdin=-1)
        return *process.communicate(answers), process.returncode

    state = f"--state={tmp_path}/case.json"
    said, _, status = ask("\nold\n54\n", state, "--known=région=nowhere")
    assert status == 0 and "must be a finite number" in said and "expected gain" in said and "Kept in" in said
    said, _, status = ask("unavailable\nstop\n", state)
    assert status == 0 and "age" not in said and "0.00  in all" in said
    _, error, status = ask("")
    assert status == 1 and "--state" in error


def test_predict_names_a_missing_column_unless_it_is_unavailable(run, refusal, tmp_path, capsys):
    data = write(tmp_path / "new.csv", [row[:5] + row[6:] for row in ROWS[:30]])
    flags = ["predict", f"--model={run}/run", f"--data={data}"]
    assert "has no column '<b>marker'" in refusal(*flags)
    assert "would overwrite an input" in refusal(*flags, f"--output={data}")
    assert "--model is required" in refusal("predict", f"--data={data}")
    assert "trained for" in refusal(*flags, "--lambda=99")
    main([*flags, "--unavailable=<b>marker", "--budget=13"])
    lines = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert len(lines) == 29 and 0 < max(float(line["cost"]) for line in lines) <= 13
    assert not any("marker" in line["tests"] for line in lines)


def test_an_export_is_the_whole_policy_with_another_default(run, tmp_path):
    policy = Policy.load(run / "run")
    flags = [f"--lambda={policy.lambdas[0]}", f"--output={tmp_path}/p.cwcf", f"--onnx={tmp_path}/p.onnx"]
    main(["export", f"--model={run}/run", *flags])
    exported = Policy.load(tmp_path / "p.cwcf")
    for row in table(run / "held_out.csv")[:20]:
        assert exported.classify(row.get) == policy.classify(row.get, policy.lambdas[0])
    assert exported.resume(policy.start().to_json()).question == policy.start().question
    assert (tmp_path / "p.onnx").stat().st_size > 1000
    assert all(array.dtype != object for array in np.load(tmp_path / "p.cwcf").values())


def test_the_report_is_whole_fetches_nothing_and_keeps_text_as_text(run):
    tags, addresses, words = [], [], []

    class Parser(html.parser.HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append(tag)
            addresses.extend(value for name, value in attributes if name in ("src", "href"))

        def handle_data(self, data):
            words.append(data)

    Parser().feed((run / "run/report.html").read_text())
    page, test = " ".join(" ".join(words).split()), chosen(run)["test"]
    assert "script" not in tags and NASTY in page and "<b>marker" in page
    assert len(addresses) == 4 and all(address.startswith("data:image/svg+xml") for address in addresses)
    assert f"{100 * test['accuracy']:.1f} % accuracy" in page and "cross-validated scores on 720 of them" in page
    assert "Buying nothing 0.00" in page and "Buying everything 122.00" in page
    assert all(
        part in page for part in ("Free, and always known: age", "The panel less the policy", "made-up cases", "AUROC")
    )


def test_the_flagfile_resumes_and_changed_prices_are_refused(run, refusal, tmp_path):
    folder = shutil.copytree(run / "run", tmp_path / "run")
    flags = ["train", f"--flagfile={folder}/config.flags", f"--workdir={folder}"]
    dearer = write(tmp_path / "p.csv", (run / "p.csv").read_text().replace("90", "91"))
    assert "other prices" in refusal(*flags, f"--costs={dearer}")
    main([*flags, f"--data={shutil.copy(run / 't.csv', tmp_path)}", "--noreport"])
    assert (folder / "result.json").read_text() == (run / "run/result.json").read_text()


def test_error_costs_make_lambda_one_and_an_unmet_budget_is_said(tmp_path, capsys):
    errors = write(tmp_path / "e.csv", [["", "well", NASTY], ["well", 0, 300], [NASTY, 2000, 0]])
    flags = [f"--error_costs={errors}", *SMALL_FLAGS, "--method=linear", "--steps=40", "--devices=1", "--noreport"]
    (point,) = train(tmp_path, *flags)["points"]
    costs = {(f"'{NASTY}", "well"): 2000, ("well", f"'{NASTY}"): 300}
    lines = table(tmp_path / "run/test_predictions.csv")
    expected = np.mean([costs.get((line["label"], line["prediction"]), 0) + float(line["cost"]) for line in lines])
    assert (point["lambda"], point["test"]["objective"]) == (1, pytest.approx(expected))

    shutil.rmtree(tmp_path / "run")
    with pytest.raises(SystemExit, match="3"):
        train(tmp_path, flags[0], "--method=full_svm", "--mean_budget=0.01")
    assert "warning: the mean budget of 0.01 cannot be met" in capsys.readouterr().err
    assert "cannot be met" in (tmp_path / "run/report.html").read_text()
