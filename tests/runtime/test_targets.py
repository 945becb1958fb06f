"""Sessions, tables and the commands serve numbers, risks and open answers."""

import csv
import dataclasses
import io
import json
import pickle

import numpy as np
import pandas as pd
import pytest

import cwcf_jax as cwcf
from cwcf_jax.cli import main
from cwcf_jax.models.model import Choice
from cwcf_jax.runtime import logs
from cwcf_jax.training import verdict
from tests.runtime import least_squares

METHOD = "--method=tests.runtime.least_squares:LeastSquares"
ROWS = least_squares.table(400, seed=1)
CASE = {name: float(column[0]) for name, column in ROWS.items()}


@pytest.fixture(scope="module")
def several(tmp_path_factory):
    flags = {"workdir": tmp_path_factory.mktemp("run"), "report": False, "mean_budget": 3, "coverage": 0.8}
    return least_squares.train(least_squares.table(2000), ["y", "count"], test_data=ROWS, **flags)


@pytest.fixture
def command(tmp_path, capsys):
    def printed(name, run, rows, *flags):
        pd.DataFrame(rows).to_csv(tmp_path / "rows.csv", index=False)
        run.policy.save(tmp_path / "policy.npz")
        capsys.readouterr()
        main([name, f"--model={tmp_path / 'policy.npz'}", f"--data={tmp_path / 'rows.csv'}", *flags])
        return capsys.readouterr().out

    return printed


def test_several_numbers_are_dicts_by_name_in_their_own_units(several, tmp_path):
    decision, table = several.policy.classify(CASE.get), several.policy.predict(ROWS)
    assert decision.label == decision.value == pytest.approx({name: one[0] for name, one in table.value.items()})
    assert decision.interval["y"] == pytest.approx(table.interval["y"][0], abs=1e-4)
    assert (decision.probabilities, decision.probability, table.probabilities.shape) == ({}, None, (400, 0))
    assert np.corrcoef(table.value["y"], ROWS["y"])[0, 1] > 0.9 and table.interval["count"].min() == 0
    (tmp_path / "log").write_text(json.dumps(json.loads(decision.to_json()) | {"label": {"y": 1, "count": 0}}))
    ((_, line),) = logs.read(tmp_path / "log", print)
    assert line["prediction"] == decision.value and line["interval"]["y"] == list(decision.interval["y"])
    assert "probabilities" not in line and line["seconds"] == len(decision.tests)
    for name in ("prediction_y", "low_y", "high_count"):
        assert several.test_predictions[name] == pytest.approx(table.to_dict()[name], abs=1e-4)


def test_explanations_of_numbers_are_in_their_own_units(several):
    session = several.policy.start(known={"hard": CASE["hard"]})
    before, (low, high) = session.value, session.question.would_change
    assert (low.column, low.results[:5], high.results[:4]) == ("a", "at -1", "at 1")
    assert (low.label["y"], high.label["y"]) == pytest.approx((-6, 6), abs=0.6)
    decision = session.run(CASE.get)
    assert decision.effects["b"]["y"] == pytest.approx(2 * CASE["b"], abs=0.2)
    assert before["y"] + sum(effect["y"] for effect in decision.effects.values()) == pytest.approx(decision.value["y"])


def test_predict_and_evaluate_agree_with_the_run_at_any_lambda(several, command):
    written = pd.read_csv(io.StringIO(command("predict", several, ROWS, METHOD)))
    assert list(written)[:7] == [
        "prediction_y",
        "low_y",
        "high_y",
        "prediction_count",
        "low_count",
        "high_count",
        "cost",
    ]
    assert written["high_y"].tolist() == pytest.approx(several.test_predictions["high_y"], abs=1e-4)
    for point in several.result["points"]:
        found = json.loads(command("evaluate", several, ROWS, METHOD, f"--lambda={point['lambda']}"))
        assert {key: found[key] for key in point["test"]} == pytest.approx(point["test"], rel=1e-4, abs=1e-6)
        assert 0.74 < found["coverage:y"] < 0.88 and found["interval_width:count"] > 0


def test_ask_shows_numbers_with_their_intervals(several, monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.StringIO("0.5\n1\nstop\n"))
    main(["ask", f"--model={several.workdir}", METHOD])
    session = several.policy.start(known={"hard": 0.5})
    session.answer(1.0)
    (low, high), printed = session.interval["y"], capsys.readouterr().out
    assert (
        f"Prediction: y {round(session.value['y'], 2):g} ({round(low, 2):g} to {round(high, 2):g}), count " in printed
    )
    assert "a moved the prediction by y +" in printed and "80% of cases" in printed and "Time: 1 s" in printed
    assert "accuracy" not in printed and "probability" not in printed


def test_ask_asks_again_for_an_amount_that_gives_no_price(tmp_path, monkeypatch, capsys):
    costs = pd.DataFrame(least_squares.COSTS | {"per": ["", "hard", "", "", ""]})
    least_squares.train(ROWS, costs=costs, lambda_=0.001).policy.save(tmp_path / "policy.npz")
    monkeypatch.setattr("sys.stdin", io.StringIO("unavailable\n-3\n1e6\n0.5\nstop\n"))
    main(["ask", f"--model={tmp_path / 'policy.npz'}", METHOD])
    printed = capsys.readouterr().out
    assert printed.count("tests are priced per 'hard'") == 3 and "Next: a for 0.50" in printed


def test_tests_that_nobody_ordered_are_no_blanks_and_are_weighed_out(command):
    def records(count, seed):
        whole = least_squares.table(count, seed)
        is_ordered = np.random.default_rng(seed + 9).random(count) < np.where(whole["hard"] > 0.5, 0.9, 0.25)
        return whole, whole | {"b": np.where(is_ordered, whole["b"], np.nan)}

    run = least_squares.train(records(1500, 0)[1], missing="not_ordered", lambda_=0.001)
    assert run.policy.classify((CASE | {"b": None}).get).unavailable == ("b",)
    whole, partial = records(4000, 1)
    truth, found = (json.loads(command("evaluate", run, rows, METHOD)) for rows in (whole, partial))
    unweighed = json.loads(command("evaluate", run, pd.DataFrame(partial).dropna(), METHOD))
    assert found["loss"] == pytest.approx(truth["loss"], rel=0.1) and unweighed["loss"] > 1.3 * truth["loss"]
    assert (found["mean_cost"], truth["effective_rows"]) == (pytest.approx(4), 4000) and found["effective_rows"] < 2000
    assert found["coverage"] == pytest.approx(truth["coverage"], abs=0.02)


@dataclasses.dataclass(frozen=True)
class Marker(cwcf.GreedyModel):
    def predict(self, case):
        return np.hstack([0 * case.values[:, :1], 2 * case.values[:, :1] - 1])

    def acquire(self, case, lambda_):
        return np.array([[1.0, -1.0]])


@dataclasses.dataclass(frozen=True)
class UntilTwoAgree(cwcf.Model):
    """Asks each voter in turn. A later one is likelier to be right, and one that has company likelier still."""

    def decide(self, case, lambda_):
        target, said = case.rules.problem.target, np.where(case.known, case.values, np.nan)
        company = (said[:, :, None] == said[:, None]).sum(axis=2)
        belief = np.where(company > 1, 0.9, company * np.array([[0.5, 0.6, 0.7]]))
        buys = case.legal_tests.any(axis=1) & (company.max(axis=1) < 2)
        action = np.where(buys, target.ending_count + case.legal_tests.argmax(axis=1), target.best_ending(belief))
        return Choice(action, belief)


class Fixed(cwcf.methods.Method):
    losses = ("error", "log")
    obeys = ("open answers",)
    yields_to_a_guess = False

    def fit(self, task, context):
        yield Marker() if task.problem.classes else UntilTwoAgree()


def test_under_the_log_loss_the_label_is_the_likeliest_class():
    rows = {"a": ROWS["a"], "b": ROWS["b"], "ill": np.where(ROWS["y"] > 2, "yes", "no")}
    policy = cwcf.train(rows, "ill", method=Fixed, loss="log", verbose=False).policy
    ((column, results, label),) = policy.start().question.would_change
    assert (column, results[:9], label) == ("a", "above 0.4", "yes")
    decision = policy.classify({"a": 2.0}.get)
    assert (decision.label, decision.value, decision.interval) == ("yes", None, None)
    assert decision.probability == decision.probabilities["yes"] > 0.9 and decision.effects["a"] > 0.6


@pytest.fixture(scope="module")
def answering():
    random = np.random.default_rng(0)
    truth = np.array([f"Secret {number}" for number in range(300)], object)
    rows = {name: np.where(random.random(300) < 0.7, truth, f"not {name} " + truth) for name in ("s", "m", "l")}
    return cwcf.train(rows | {"truth": truth}, "truth", method=Fixed, verbose=False)


def test_an_open_answer_is_returned_as_it_was_bought(answering, tmp_path):
    policy, said = answering.policy, {"s": "Lyon", "m": " Paris", "l": "PARIS"}
    session = policy.start()
    assert session.probabilities == {} and session.question.would_change == (("s", "any answer", "s"),)
    session.answer("Lyon")
    assert session.probabilities == {"s": 0.5} and session.question.would_change == (("m", "a new answer", "m"),)
    decision = policy.resume(session.to_json()).run(said.get)
    assert (decision.label, decision.voter, decision.probability, decision.value) == (" Paris", "m", 0.9, None)
    assert decision.effects == pytest.approx({"s": 0.5, "m": 0.1, "l": 0.3})
    nothing = policy.classify(said.get, budget=0)
    assert (nothing.label, nothing.voter, nothing.probability, nothing.probabilities) == (None, None, None, {})
    (tmp_path / "log").write_text(f"{decision.to_json()}\n{nothing.to_json()}\n")
    lines = [line for _, line in logs.read(tmp_path / "log", print)]
    assert [(line["prediction"], line["voter"]) for line in lines] == [(" Paris", "m"), (None, None)]
    assert policy.voters == ("s", "m", "l") and b"ecret" not in pickle.dumps(policy)


def test_tables_and_commands_give_open_answers_as_text(answering, command, monkeypatch, capsys, tmp_path):
    rows = {"s": ["007", "=1+1", "x"], "m": ["007", "y", "z"], "l": ["q", "=1+1", "w"], "truth": ["007", "y", "w"]}
    method = "--method=tests.runtime.test_targets:Fixed"
    found = answering.policy.predict(rows)
    assert (found.label.tolist(), found.voter.tolist()) == (["007", "=1+1", "w"], ["s", "s", "l"])
    assert answering.policy.predict(rows, budget=0).label.tolist() == [None] * 3
    written = list(csv.DictReader(io.StringIO(command("predict", answering, rows, method))))
    assert [(row["prediction"], row["probability"]) for row in written] == [
        ("007", "0.9"),
        ("'=1+1", "0.9"),
        ("w", "0.7"),
    ]
    assert json.loads(command("evaluate", answering, rows, method))["accuracy"] == pytest.approx(2 / 3)
    monkeypatch.setattr("sys.stdin", io.StringIO("Rome\nrome\n"))
    main(["ask", f"--model={tmp_path / 'policy.npz'}", method])
    assert "So far: the answer of s (50.0%)" in (printed := capsys.readouterr().out) and "Prediction: Rome\n" in printed


def test_scores_that_speak_for_few_cases_are_warned_of(several):
    def warnings(**scores):
        point = several.chosen | {"validation": several.chosen["validation"] | scores}
        return verdict.warnings(several.result | {"points": [point]})

    assert warnings(support=0.95, effective_rows=150) == []
    support, rows = warnings(support=0.6, effective_rows=40.2)
    assert "speak for about 60% of the cases" in support and "rest on 40 effective rows" in rows
