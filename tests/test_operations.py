"""An operator's loop: serve, log, monitor, retrain."""

import concurrent.futures
import http.client
import json
import random
import socket
import threading

import numpy as np
import pytest
import uvicorn

import cwcf_jax as cwcf
from cwcf_jax.cli import main
from examples.serve import service
from tests.helpers import spawn

COSTS = {"amount": 0, "old": 1, "more": 2, "new": 1}
QUICK = {"method": "protocol", "yardstick": False, "lambda_": 0.01, "verbose": False}


def payments(count, seed, drifted=False):
    """Before the drift `old` and `more` tell the class. After it only `new` does, and no column looks different."""
    values = np.random.RandomState(seed).normal(size=(5, count)).round(3)
    score = values[3] if drifted else values[1] + 0.5 * values[2]
    return dict(zip(COSTS, values, strict=False)) | {"y": np.where(score + 0.2 * values[4] > 0, "fraud", "fine")}


def cases(table):
    return [
        dict(zip(table, row, strict=True)) for row in zip(*(column.tolist() for column in table.values()), strict=True)
    ]


def log(path, policy, table, **terms):
    random.seed(0)
    lines = (json.loads(policy.classify(case.get, **terms).to_json()) | {"label": case["y"]} for case in cases(table))
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "policy.npz"
    cwcf.train(payments(4000, 0), "y", costs=COSTS, **QUICK).policy.save(path)
    return path


@pytest.fixture(scope="module")
def policy(model):
    return cwcf.Policy.load(model)


@pytest.fixture
def monitor(model, capsys):
    def alarms(path, *flags):
        try:
            main(["monitor", f"--model={model}", f"--logs={path}", *flags])
        except SystemExit as stopped:
            assert stopped.code == 2
        return [line.split(":")[1].strip() for line in capsys.readouterr().out.splitlines() if line.startswith("alarm")]

    return alarms


@pytest.mark.slow
def test_the_monitor_is_quiet_without_drift_and_names_what_moved(policy, monitor, tmp_path):
    table = payments(1000, 1)
    assert monitor(log(tmp_path / "a.jsonl", policy, table, explore=0.05)) == []
    drifted = log(tmp_path / "b.jsonl", policy, payments(1000, 1, drifted=True))
    assert sorted(monitor(drifted)) == ["errors 'error rate'", "errors 'missed positives'"]
    found = monitor(log(tmp_path / "c.jsonl", policy, table | {"more": 100 * table["more"]}))
    assert "column 'more'" in found and "column 'old'" not in found
    assert "alarm(s): more" in (tmp_path / "c.jsonl.monitor.html").read_text()


@pytest.mark.slow
def test_lines_on_other_terms_raise_no_false_alarm_and_need_no_jax(policy, model, refusal, tmp_path):
    table = payments(600, 2)
    path = log(tmp_path / "a.jsonl", policy, table, budget=1)
    assert "give --data" in refusal("monitor", f"--model={model}", f"--logs={path}")
    reference = tmp_path / "rows.npz"
    np.savez(reference, **payments(1500, 3))
    program = "import sys; sys.modules['jax'] = None; from cwcf_jax.cli import main; main(sys.argv[1:])"
    said = spawn(
        "-c", program, "monitor", f"--model={model}", f"--logs={path}", f"--data={reference}", "--budget=1"
    ).communicate()
    assert "600 were compared in full" in said[0] and "no alarm" in said[0], said


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda line: line[:40] + "\n", "line 3 is not a line of JSON"),
        (lambda line: "[1]\n", "line 3 is not a line of `decision.to_json()`"),
        (lambda line: line.replace('"bought"', '"bougt"'), "line 3 has no 'bought'"),
        (lambda line: line.replace('"format": 1', '"format": 9'), "line 3 has format 9"),
        (lambda line: line.replace('"label": "', '"label": "x'), "line 3: the label 'xf"),
    ],
)
def test_a_bad_line_is_named(policy, model, refusal, tmp_path, damage, cause):
    lines = log(path := tmp_path / "a.jsonl", policy, payments(5, 1)).read_text().splitlines(keepends=True)
    path.write_text("".join([*lines[:2], damage(lines[2]), *lines[3:]]))
    assert cause in refusal("monitor", f"--model={model}", f"--logs={path}")


@pytest.mark.slow
def test_retraining_on_explored_logs_finds_the_new_test_and_promises_the_truth(policy, tmp_path):
    path = log(tmp_path / "a.jsonl", policy, payments(3000, 1, drifted=True), explore=0.15)
    path.write_text(path.read_text()[:-30])
    said = []
    listener = type("Listener", (cwcf.Callback,), {"on_message": lambda self, text: said.append(text)})()
    run, fresh = cwcf.train(logs=path, callbacks=[listener], **QUICK), payments(5000, 9, drifted=True)
    assert any("line 3000 is cut short" in text for text in said) and run.policy.prices == COSTS
    outcome, promised = run.policy.predict(fresh), run.chosen["test"]
    assert np.mean(outcome.label != fresh["y"]) == pytest.approx(
        promised["error_cost"], abs=2 * promised["error_cost_se"]
    )
    assert np.mean(outcome.label != fresh["y"]) < 0.1 and {tests[0] for tests in outcome.tests} == {"new"}
    assert not run.policy._saved.problem.has_gaps
    both = cwcf.train(payments(200, 4, drifted=True), "y", logs=path, costs=COSTS, **QUICK)
    assert sum(both.result["data"]["rows"].values()) == 200 + sum(run.result["data"]["rows"].values())


def test_logs_without_exploring_say_what_they_cannot_show(policy, tmp_path):
    path = log(tmp_path / "a.jsonl", policy, payments(800, 1))
    with pytest.warns(UserWarning, match="cannot show what 'more', 'new' would bring"):
        run = cwcf.train(logs=path, costs=COSTS, **QUICK)
    assert set(run.policy.predict(payments(50, 2)).tests) == {("old",)}
    assert "new" in run.policy.classify(lambda column: 0.0, explore=1).tests


@pytest.mark.slow
def test_the_default_method_learns_from_the_unexplored_cases_too(policy, tmp_path, optimised):
    path = log(tmp_path / "a.jsonl", policy, payments(2000, 1), explore=0.05)
    run = cwcf.train(logs=path, lambda_=0.01, steps=400, width=32, devices=1, verbose=False)
    fresh = payments(4000, 9)
    assert len(run._task.prefixes) > 1800 and np.mean(run.policy.predict(fresh).label != fresh["y"]) < 0.09


@pytest.mark.slow
def test_weights_and_stakes_decide_what_matters():
    table = payments(1500, 0)
    table["y"] = np.where(
        np.where(is_heavy := np.arange(1500) % 4 == 0, table["new"], table["old"]) > 0, "fraud", "fine"
    )
    for method in ({"method": "lasso"}, {"method": "protocol", "yardstick": False}):
        run = cwcf.train(table | {"w": 1 + 99 * is_heavy}, "y", weight="w", lambda_=0.05, verbose=False, **method)
        assert set(run.policy.predict(table).tests) == {("new",)} and run.chosen["test"]["accuracy"] > 0.9
    table = payments(800, 0) | {"size": np.tile([0.01, 10], 400)}
    run = cwcf.train(table, "y", stakes="size", lambda_=0.05, method="cascade", folds=2, verbose=False)
    assert (run.policy.predict(table).cost > 0).tolist() == [False, True] * 400 and "size" not in run.policy.columns
    with pytest.raises(cwcf.CwcfError, match=r"row 1: the stakes 'size' is -0\.01"):
        cwcf.train(table | {"size": -table["size"]}, "y", stakes="size", verbose=False)


def test_the_commands_take_todays_prices(model, tmp_path, capsys):
    np.savez(tmp_path / "rows.npz", **payments(200, 5))
    (tmp_path / "today.csv").write_text("Feature;Price\nold;2,5\n")
    main(["export", f"--model={model}", f"--costs={tmp_path / 'today.csv'}", f"--output={tmp_path / 'new.npz'}"])
    spends = []
    for flags in (
        [f"--model={model}"],
        [f"--model={model}", f"--costs={tmp_path / 'today.csv'}"],
        [f"--model={tmp_path / 'new.npz'}"],
    ):
        capsys.readouterr()
        main(["evaluate", *flags, f"--data={tmp_path / 'rows.npz'}"])
        spends.append(json.loads(capsys.readouterr().out)["mean_cost"])
    assert spends[1:] == pytest.approx([spends[0] + 1.5] * 2)


def test_the_service_keeps_200_concurrent_cases_apart(policy, tmp_path):
    with socket.create_server(("127.0.0.1", 0), backlog=500) as listener, (tmp_path / "log").open("w") as file:
        server = uvicorn.Server(uvicorn.Config(service(policy, file), log_level="error"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()

        def post(path, body):
            connection = http.client.HTTPConnection(*listener.getsockname(), timeout=60)
            connection.request("POST", path, json.dumps(body))
            return json.load(connection.getresponse())

        def classify(case):
            reply = post("/cases", {})
            everyone.wait()
            while "decision" not in reply:
                answers = {question["test"]: case[question["test"]] for question in reply["questions"]}
                reply = post("/answers", {"state": reply["state"], "answers": answers})
            return reply["decision"]["prediction"], reply["decision"]["cost"]

        try:
            everyone, table = threading.Barrier(200, timeout=60), payments(200, 6)
            with concurrent.futures.ThreadPoolExecutor(200) as pool:
                served = list(pool.map(classify, cases(table)))
            assert "damaged" in post("/answers", {"state": "{}"})["error"]
        finally:
            server.should_exit = True
            thread.join()
    expected = policy.predict(table)
    assert served == list(zip(expected.label, expected.cost, strict=True))
    assert len((tmp_path / "log").read_text().splitlines()) == 200
