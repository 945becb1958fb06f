"""The monitor under each kind of target, on seeded logs."""

import dataclasses
import functools
import io
import json

import numpy as np
import pandas as pd
import pytest

from cwcf_jax import CwcfError
from cwcf_jax.cli import main
from cwcf_jax.problem.meters import Meter
from cwcf_jax.runtime import expectations, monitoring, significance, storage
from cwcf_jax.runtime.logged_cases import LoggedCases
from tests.runtime.worlds import COLUMNS, TARGETS, TESTS, draw, expecting, logged, policy, split


@functools.cache
def trained(kind, seed=0):
    return expecting(policy(kind), split(policy(kind), draw(kind, 1000, seed)))


@functools.cache
def usual(kind):
    return logged(policy(kind), draw(kind, 400, 100))


def verdict(saved, lines, rows=None):
    cases = LoggedCases(saved, io.BytesIO(), whole_terms=rows is not None)
    for number, line in enumerate(lines, 1):
        cases.add(line, f"line {number}")
    return monitoring.compare(monitoring.Reference(saved, rows), cases)


def alarms(saved, lines, rows=None):
    found = verdict(saved, lines, rows)
    assert not found.refusals
    return {(check.kind, check.name) for check in found.alarms}


def labelled(lines, is_kept):
    return [line | ({} if is_kept(number, line) else {"label": None}) for number, line in enumerate(lines)]


@pytest.mark.parametrize("kind", TARGETS)
def test_usual_logs_raise_no_alarm_however_few_have_a_label(kind):
    for seed, every in enumerate((1, 3, 15)):
        found = verdict(trained(kind, seed % 2), labelled(usual(kind), lambda n, _, every=every: n % every == 0))
        assert not found.alarms and not found.refusals
        assert {"answers", "errors"} <= {check.kind for check in found.checks}


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        ("log", {"loss"}),
        ("squared", {"loss", "share outside the interval"}),
        ("several", {"loss", "share outside the interval of 'days'", "share outside the interval of 'weight'"}),
        ("votes", {"error rate"}),
        ("open answers", {"error rate", "overconfidence"}),
    ],
)
def test_results_that_explain_less_are_an_alarm(kind, names):
    found = alarms(trained(kind), logged(policy(kind), draw(kind, 250, 101, noise=2.5)))
    assert names <= {name for check, name in found if check == "errors"}


@pytest.mark.parametrize(("kind", "dial"), [("brier", "probability of 'ill'"), ("squared", "value")])
def test_another_mix_of_answers_is_found_without_labels(kind, dial):
    lines = labelled(logged(policy(kind), draw(kind, 250, 102, shift=1.5)), lambda *_: False)
    assert ("answers", dial) in alarms(trained(kind), lines)


def test_a_voter_that_sticks_to_one_of_many_classes_is_found():
    lines = labelled(logged(policy("votes"), draw("votes", 250, 102, shift=0.6)), lambda *_: False)
    assert ("column", "first") in alarms(trained("votes"), lines)


def test_the_mix_of_many_classes_is_not_held_to_those_that_the_reference_happened_to_favour():
    mixes = [one for seed in (0, 1) for one in verdict(trained("votes", seed), usual("votes")).checks]
    assert min(one.p_value for one in mixes if one.kind == "answers") > 0.01


def test_a_bias_is_named_in_the_labels_unit():
    lines = [line | {"label": line["label"] | {"days": line["label"]["days"] - 3}} for line in usual("several")]
    found = {check.name: check for check in verdict(trained("several"), lines).checks if check.kind == "errors"}
    assert found["bias of 'days'"].alarm and not found["bias of 'weight'"].alarm
    assert float(found["bias of 'days'"].seen.split()[0]) == pytest.approx(3, abs=0.8)
    lines = [line | ({"label": "ill"} if number % 5 == 0 else {}) for number, line in enumerate(usual("log"))]
    assert {("errors", "bias in the probability of 'ill'"), ("errors", "overconfidence")} <= alarms(
        trained("log"), lines
    )


def test_coverage_is_held_to_the_promise_and_needs_no_replay():
    def narrowed(line):
        return line | {"interval": [(line["prediction"] + end) / 2 for end in line["interval"]]}

    assert alarms(trained("squared"), map(narrowed, usual("squared"))) == {("errors", "share outside the interval")}
    assert not alarms(trained("squared"), [line | {"interval": [None, None]} for line in usual("squared")])


def test_labels_that_follow_the_estimate_raise_no_alarm():
    followed = labelled(usual("log"), lambda number, line: line["probabilities"][1] > 0.1 or number % 8 == 0)
    assert not alarms(trained("log"), followed)
    found = verdict(trained("squared"), labelled(usual("squared"), lambda _, line: line["prediction"] > 50))
    assert not found.alarms and not found.refusals and "errors after a value from -inf to" in found.notes[0]


def test_many_classes_and_open_answers_leave_little_and_no_answer():
    assert len(json.dumps(trained("votes").expected)) < 2 * len(json.dumps(trained("log").expected)) < 10_000
    saved = trained("open answers")
    stored = expectations.Expectations.from_json(saved, saved.expected)
    (summary,) = stored.summaries.values()
    assert not any(cell.edges for name in COLUMNS[1:] for cell in [stored.columns[name], *summary.cells[name].values()])
    lines = logged(saved, draw("open answers", 100, 3))
    for line in lines[::2]:
        line["bought"][0]["values"]["first"] = None
    assert ("blank", "first") in alarms(saved, lines)


def test_rows_with_tests_that_nobody_ordered_stand_for_all():
    """The second test was mostly ordered after a high first result, which the policy cares little about."""
    saved = policy("squared", missing="not_ordered", has_gaps=True)
    rows = split(saved, draw("squared", 3000, 0))
    chances = np.where(rows.values[:, 1] > 0, 0.9, 0.15)
    is_ordered = np.random.default_rng(0).random(len(rows)) < chances
    rows.values[~is_ordered, 2] = np.nan
    propensities = np.column_stack([np.ones((len(rows), 2)), chances * is_ordered])
    lines = logged(saved, draw("squared", 600, 100))
    assert not alarms(expecting(saved, dataclasses.replace(rows, propensities=propensities)), lines)
    unweighted = expecting(saved, dataclasses.replace(rows, propensities=1.0 * (propensities > 0)))
    assert ("purchases", "second") in alarms(unweighted, lines)


def test_a_replay_follows_each_cases_prices_and_its_deadline():
    tests = TESTS[0], dataclasses.replace(TESTS[1], seconds=1), dataclasses.replace(TESTS[2], per="size", seconds=2)
    saved = policy("log", tests=tests, meters=(Meter("size", 10, 512),), budget=76)
    saved = dataclasses.replace(saved, problem=saved.problem.with_deadline(None))
    rows, cases = split(saved, draw("log", 1000, 0)), draw("log", 200, 100)
    saved, lines = expecting(saved, rows), logged(saved, cases)
    spend = next(check for check in verdict(saved, lines).checks if check.name == "mean spend")
    assert float(spend.seen) == pytest.approx(np.mean([line["cost"] for line in lines]), abs=0.01)
    assert not alarms(saved, lines)

    hurried = logged(saved, cases, deadline=2)
    assert "another budget, deadline" in verdict(saved, hurried).refusals[0]
    assert not alarms(saved, hurried, expectations.Rows(rows.values, rows.labels, np.ones(1000), np.arange(1000)))
    with pytest.raises(CwcfError, match="line 1: tests are priced per 'size', so it cannot be negative"):
        verdict(saved, [lines[0] | {"free": {"size": -1}}])


@pytest.mark.parametrize("kind", ["several", "open answers"])
def test_the_command_takes_a_table_of_rows(kind, tmp_path, capsys):
    cases = draw(kind, 300, 0)
    labels = pd.DataFrame(cases.labels if kind == "several" else {"label": cases.labels})
    pd.DataFrame(cases.values).join(labels).to_csv(tmp_path / "rows.csv", index=False)
    saved = trained(kind)
    schema = dataclasses.replace(saved.schema, label=",".join(labels))
    storage.write(tmp_path / "policy.npz", dataclasses.replace(saved, schema=schema))
    (tmp_path / "log").write_text("".join(json.dumps(line) + "\n" for line in usual(kind)))
    for flags in ([], [f"--data={tmp_path / 'rows.csv'}"]):
        main(["monitor", f"--model={tmp_path}", f"--logs={tmp_path / 'log'}", *flags])
        assert "no alarm" in capsys.readouterr().out
        page = (tmp_path / "log.monitor.html").read_text()
        assert "400 labelled cases" in page and "The mix of answers" in page and "100: " not in page


@pytest.mark.parametrize(
    ("kind", "damage", "cause"),
    [
        ("squared", {"label": "long"}, "'long'"),
        ("squared", {"interval": [1]}, "'interval'"),
        ("squared", {"prediction": None}, "'prediction'"),
        ("several", {"label": {"days": 3}}, "'weight'"),
        ("log", {"probabilities": None}, "'probabilities'"),
        ("open answers", {"voter": "third"}, "'third'"),
    ],
)
def test_a_damaged_line_is_named(kind, damage, cause):
    with pytest.raises(CwcfError, match=f"line 1: .*{cause}"):
        verdict(trained(kind), [usual(kind)[0] | damage])


@pytest.mark.parametrize("sizes", [(300, 15), (15, 300)])
def test_a_change_in_a_skewed_mean_is_no_more_often_significant_than_its_p_value_says(sizes):
    random = np.random.default_rng(0)
    samples = (random.exponential(size=(3000, size)) - 1 for size in sizes)
    old, new = ((one[..., None] ** np.arange(3)).sum(axis=1) for one in samples)
    assert np.mean(np.array(list(map(significance.change_p_value, old, new))) < 0.01) < 0.013
