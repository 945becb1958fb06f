"""The losses for risks and numbers, against scikit-learn's and against known optima."""

import jax
import numpy as np
import pytest
from sklearn import metrics

from cwcf_jax import CwcfError
from cwcf_jax.problem import scores
from cwcf_jax.problem.classes import Classes
from cwcf_jax.problem.numbers import Estimates, Numbers
from cwcf_jax.problem.probabilities import Probabilities
from cwcf_jax.problem.problem import Problem, Test


def problem_of(target):
    return Problem(("x",), (Test("x", ("x",), 1.0),), target)


@pytest.mark.parametrize("count", [2, 4])
@pytest.mark.parametrize("loss", ["error", "log", "brier"])
def test_probabilities_are_scored_as_by_scikit_learn_under_any_loss(count, loss):
    random = np.random.default_rng(count)
    belief, labels, weights = (
        random.dirichlet(np.ones(count), 300),
        random.integers(count, size=300),
        random.random(300),
    )
    target = Classes(tuple(range(count))) if loss == "error" else Probabilities(tuple(range(count)), loss=loss)
    spend = np.full(300, 2.0)
    record = scores.Record(labels, belief.argmax(axis=1), spend, spend, np.log(belief), weights=weights, belief=belief)
    found, stated = scores.full_score(problem_of(target), record, 0.1), belief[:, 1] if count == 2 else belief
    expected = {
        "error": 1 - metrics.accuracy_score(labels, record.prediction, sample_weight=weights),
        "log": metrics.log_loss(labels, belief, sample_weight=weights),
        "brier": metrics.brier_score_loss(labels, stated, sample_weight=weights),
    }
    assert (found["log_loss"], found["brier"]) == pytest.approx((expected["log"], expected["brier"]))
    assert found["auroc"] == pytest.approx(
        metrics.roc_auc_score(labels, stated, sample_weight=weights, multi_class="ovr")
    )
    assert (found["loss"], found["objective"]) == pytest.approx((expected[loss], expected[loss] + 0.2))


def test_the_calibration_error_is_the_gap_between_stated_and_true_risks():
    random = np.random.default_rng(0)
    risk = random.uniform(0.1, 0.7, 50_000)
    labels = (random.random(50_000) < risk).astype(int)
    for shift in 0, 0.1:
        belief = np.c_[1 - risk - shift, risk + shift]
        record = scores.Record(labels, labels, risk, risk, np.log(belief), belief=belief)
        assert scores.probability_scores(record)["calibration_error"] == pytest.approx(shift, abs=0.008)


@pytest.mark.parametrize("loss", ["log", "brier"])
def test_a_risk_is_the_expected_loss_and_regret_its_rise(loss):
    target, (belief, truth) = Probabilities((0, 1, 2), loss=loss), np.array([[0.2, 0.3, 0.5], [0.6, 0.3, 0.1]])

    def expected(stated):
        return truth @ target.losses(np.tile(stated, (3, 1)), np.arange(3))

    assert target.risks(truth) == pytest.approx([expected(truth)])
    assert target.regret(belief, truth) == pytest.approx(expected(belief) - expected(truth))


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_the_best_constant_loses_one_in_any_unit(loss):
    labels = np.random.default_rng(0).lognormal(size=(2000, 2)) * [1, 1e-6] + [1e9, 0]
    target = Numbers.fitted(("a", "b"), loss, labels)
    standard = target.encode(labels)
    prior = target.prior(standard, None)
    assert target.losses(prior[None], standard).mean() == pytest.approx(1, abs=1e-3)
    assert target.risks(prior) == pytest.approx([1], abs=1e-3)
    np.testing.assert_allclose(target.decode(standard) - [1e9, 0], labels - [1e9, 0], rtol=1e-4)
    assert not np.isin(target.centres, labels).any()


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_training_has_no_slope_at_the_true_belief(loss):
    labels = np.random.default_rng(0).gamma(3, size=(20_000, 1))
    target = Numbers.fitted(("a",), loss, labels)
    standard = target.encode(labels)
    truth = target.logits(target.prior(standard, None))
    slope = jax.grad(lambda logits: target.training_loss(logits[None], standard, jax.lax.stop_gradient).mean())
    np.testing.assert_allclose(slope(truth), 0, atol=5e-3)
    assert (slope(truth + 0.3 * np.eye(4)[0])[0] > 0.1) & (slope(truth + np.array([0, 1, 1, 1]))[1:] > 0).all()
    assert Estimates.of(truth).above > Estimates.of(truth).below


def test_answers_keep_to_bounds_that_many_rows_share():
    labels = np.c_[[0] * 5 + [100] * 5 + [40], [-3, *range(9), 70], np.arange(11) + 0.5]
    target = Numbers.fitted(("piled", "free", "positive"), "squared", labels)
    assert (target.lows, target.highs) == ((0, None, 0), (100, None, None))
    low, high = target.answers(target.prediction(None, target.belief(np.float32([[-9] * 12, [9] * 12]))))
    assert (low["piled"], high["piled"], low["positive"]) == (0, 100, 0)
    assert low["free"] < -3


def test_scores_are_in_each_labels_own_unit():
    random = np.random.default_rng(0)
    labels = random.normal(size=(100, 2)) * [5, 300]
    values = labels + random.normal(size=(100, 2)) * [1, 200]
    target = Numbers.fitted(("a", "b"), "squared", labels)
    found = target.scores(scores.Record(target.encode(labels), target.encode(values), labels, labels), full=True)
    assert found["r2"] == pytest.approx(metrics.r2_score(labels, values), rel=1e-4)
    assert found["mae:b"] == pytest.approx(metrics.mean_absolute_error(labels[:, 1], values[:, 1]), rel=1e-4)
    assert found["rmse:a"] == pytest.approx(metrics.root_mean_squared_error(labels[:, 0], values[:, 0]), rel=1e-4)


def test_a_constant_label_is_refused():
    with pytest.raises(CwcfError, match="'days' is 3 in every training row"):
        Numbers.fitted(("days",), "squared", np.full((9, 1), 3.0))
