"""Intervals hold their coverage, under the terms of training and under any other."""

import json
import math
import pickle

import numpy as np
import pytest

import cwcf_jax as cwcf
from cwcf_jax.problem.numbers import Estimates, Numbers
from cwcf_jax.runtime import intervals
from cwcf_jax.runtime.intervals import UNBOUNDED, Bins, Calibration, Intervals
from cwcf_jax.training.intervals import Sample, conformal_factor, fit
from tests.runtime.least_squares import LeastSquares, table, train

FREE = Numbers(("y",), (0.0,), (1.0,), (None,), (None,))
NEW = table(6000, seed=1)
LAMBDA = 0.001


@pytest.fixture(scope="module")
def run():
    return train(table(1500), validation_data=table(4400, seed=2), test_data=NEW)


def beliefs(value, spread):
    return Estimates(*(np.reshape(part, (-1, 1)) for part in np.broadcast_arrays(value, 1.0, spread, spread))).joined()


def holds(interval, truth):
    interval = np.asarray(interval)
    return (interval[:, 0] <= truth) & (truth <= interval[:, 1])


def case(row):
    return {name: float(column[row]) for name, column in NEW.items()}


@pytest.mark.parametrize(("count", "rank"), [(99, 90), (100, 91), (1000, 901)])
def test_the_factor_is_the_corrected_quantile_rounded_up(count, rank):
    ratios = np.random.default_rng(0).permutation(1.05 ** np.arange(1.0, count + 1))
    assert 1.05**rank < conformal_factor(ratios, np.ones(count), 0.9) < 1.05 ** (rank + 0.5)


def test_weights_move_the_factor_and_count_for_fewer_rows():
    ratios = np.arange(1.0, 1001)
    assert conformal_factor(ratios, np.where(ratios > 500, 1.0, 9.0), 0.9) == pytest.approx(515, abs=15)
    assert conformal_factor(ratios, np.where(ratios > 5, 1e-6, 1.0), 0.9) == math.inf
    assert conformal_factor(ratios[:8], np.ones(8), 0.9) == math.inf > conformal_factor(ratios[:9], np.ones(9), 0.9)


def test_a_factor_that_rests_on_an_extreme_row_keeps_only_its_magnitude():
    factors = {conformal_factor(np.append(np.ones(11), largest), np.ones(12), 0.9) for largest in (70, 80, 90)}
    assert len(factors) == 1 and factors.pop() >= 90


@pytest.mark.parametrize(("count", "coverage", "bins"), [(399, 0.9, 1), (400, 0.9, 2), (5000, 0.9, 4), (3000, 0.99, 1)])
def test_bins_have_enough_rows(count, coverage, bins):
    random = np.random.default_rng(0)
    sample = Sample(beliefs(0.0, random.random(count)), random.normal(size=(count, 1)), np.ones(count))
    assert len(fit(sample, coverage)[0].factors) == bins


def test_errors_of_zero_at_a_bound_and_tied_widths_are_held():
    random, target = np.random.default_rng(0), Numbers(("y",), (0.0,), (1.0,), (0.0,), (None,))
    is_zero = random.random(4000) < 0.6
    labels = np.where(is_zero, 0, 5 + random.normal(size=4000))[:, None]
    belief = beliefs(np.where(is_zero, 0.0, 5.0), np.where(is_zero, 0.0, 1.0))
    factors = fit(Sample(belief, labels, np.ones(4000)), 0.9)
    low, high = intervals.ends(target, factors, belief)
    held = holds(np.hstack([low, high]), labels[:, 0])
    assert held[is_zero].all() and not high[is_zero].any() and 0.9 <= held[~is_zero].mean() < 0.92


def test_factors_between_two_lambdas_are_blended_at_each_width():
    low, high = (Bins((1.0,), (1.0, 2.0)),), (Bins((2.0,), (3.0, 6.0)),)
    found = Intervals((Calibration(0.0, low, high), Calibration(1.0, high, (UNBOUNDED,))), 100)
    assert found.at(0.5) == (Bins((1.0, 2.0), (2.0, 2.5, 4.0)),)
    assert (found.at(0.0), found.at(7.0), found.at(0.0, cautious=True)) == (low, high, high)
    assert found.at(0.5, cautious=True) == (UNBOUNDED,)
    assert np.ravel(intervals.ends(FREE, (UNBOUNDED,), beliefs(0.0, 0.0))).tolist() == [-math.inf, math.inf]


def test_coverage_holds_at_each_lambda_and_in_each_half_by_width(run):
    promise = run.policy.promise
    assert (promise.coverage, promise.guarantee, promise.kept, run.warnings) == (0.9, "exact", {}, [])
    assert run.result["chosen"]["calibration_rows"] == 2200
    for point in run.result["points"]:
        interval = run.policy.predict(NEW, point["lambda"]).interval
        held, widths = holds(interval, NEW["y"]), np.ptp(interval, axis=1)
        assert 0.88 <= held.mean() <= 0.93
        assert (point["test"]["coverage"], point["test"]["interval_width"]) == pytest.approx(
            (held.mean(), widths.mean()), rel=1e-3
        )
        for half in np.array_split(np.argsort(widths, kind="stable"), 2):
            assert held[half].mean() == pytest.approx(0.9, abs=0.05)


def test_hard_cases_get_wider_intervals(run):
    widths = np.ptp(run.policy.predict(NEW, LAMBDA).interval, axis=1)
    assert widths[NEW["hard"] > 0.8].mean() > 3 * widths[NEW["hard"] < 0.2].mean()


@pytest.mark.parametrize(
    "terms",
    [
        {"budget": 0},
        {"budget": 1},
        {"deadline": 2},
        {"unavailable": ["a"]},
        {"unavailable": ["b", "c"]},
        {"unavailable": ["hard"]},
        {"prices": {"a": 5000}},
        {"stakes": 0.002},
    ],
    ids=str,
)
def test_coverage_holds_under_other_terms_where_the_usual_factors_would_fail(run, terms):
    found = run.policy.predict(NEW, LAMBDA, **terms)
    assert holds(found.interval, NEW["y"]).mean() >= 0.89
    session = run.policy.start(LAMBDA, **terms)
    decision = session.run(case(0).get)
    assert decision.interval == pytest.approx(found.interval[0]) and json.loads(decision.to_json())["cautious"]


def test_the_usual_factors_would_fail_under_an_outage(run, monkeypatch):
    monkeypatch.setattr(Intervals, "at", lambda self, *_: self.calibrations[0].usual)
    assert holds(run.policy.predict(NEW, LAMBDA, unavailable=["a"]).interval, NEW["y"]).mean() < 0.8


def test_a_row_that_lacks_a_result_is_cautious_alone(run):
    rows = {name: column[:3].copy() for name, column in NEW.items()}
    whole, outage = (run.policy.predict(rows, LAMBDA, unavailable=names).interval for names in ([], ["a"]))
    rows["a"][1] = np.nan
    with pytest.warns(UserWarning, match="1 of 3 rows lack 'a'"):
        found = run.policy.predict(rows, LAMBDA).interval
    assert found == pytest.approx(np.array([whole[0], outage[1], whole[2]]))


def test_a_session_holds_the_truth_at_every_step_and_narrows(run):
    steps = []
    for row in range(250):
        session, values = run.policy.start(LAMBDA), case(row)
        steps.append([session.interval])
        while session.question:
            session.answer(values[session.question.test])
            steps[-1].append(session.interval)
    steps = np.array(steps)
    assert all(holds(step, NEW["y"][:250]).mean() >= 0.87 for step in steps.swapaxes(0, 1))
    assert (np.diff(np.ptp(steps, axis=2).mean(axis=0)[1:]) < 0).all()
    assert steps[:, -1] == pytest.approx(run.policy.predict(NEW, LAMBDA).interval[:250], abs=1e-4)


def test_a_stop_a_skip_and_a_known_result_are_cautious(run):
    values = case(0)
    stopped, skipped = (run.policy.start(LAMBDA, known={"hard": values["hard"]}) for _ in range(2))
    before = stopped.value, stopped.interval
    stopped.stop()
    skipped.skip()
    assert (stopped.decision.value, stopped.decision.interval) == before
    told, usual = (run.policy.classify(values.get, LAMBDA, known={name: values[name]}) for name in ("d", "hard"))
    lines = [json.loads(one.to_json()) for one in (stopped.decision, skipped.run(values.get), told, usual)]
    assert [line.get("cautious") for line in lines] == [True, True, True, None]


def test_the_intervals_survive_a_file_a_pickle_and_a_resumed_state(run, tmp_path):
    run.policy.save(tmp_path / "policy.npz")
    loaded = cwcf.Policy.load(tmp_path / "policy.npz", method=LeastSquares)
    assert loaded.promise == run.policy.promise
    session = run.policy.start(0.01, known={"hard": 0.5}, deadline=3)
    session.answer(1.0)
    copies = loaded.resume(session.to_json()), pickle.loads(pickle.dumps(session))
    assert [(copy.interval, copy.seconds) for copy in copies] == [(session.interval, 1.0)] * 2
    decision = session.run(case(0).get)
    assert pickle.loads(pickle.dumps(decision)).to_json() == decision.to_json() and decision.seconds == 3


def test_too_few_rows_give_a_warning_and_intervals_as_wide_as_the_bounds():
    with pytest.warns(UserWarning, match=r"a coverage of 0\.999 takes at least 999 held-out rows, and there are \d\d,"):
        run = train(table(300), "count", coverage=0.999)
    decision = run.policy.classify(case(0).get)
    assert (decision.interval, run.policy.promise.guarantee) == ((0, math.inf), None)
    assert json.loads(decision.to_json())["interval"] == [0, None]
    assert run.chosen["test"]["coverage"] == 1 and "interval_width" not in run.chosen["test"]
