import numpy as np
import pytest

import cwcf_jax as cwcf
from cwcf_jax.data import folds
from cwcf_jax.methods.baselines import blends
from cwcf_jax.methods.baselines.cascade import thresholds
from cwcf_jax.problem.problem import Problem
from cwcf_jax.report import evidence
from tests.helpers import make_task


def gated(count=900):
    """The first column settles half of the cases, and the second the rest."""
    random = np.random.RandomState(0)
    values, labels = random.normal(size=(count, 5)), random.randint(2, size=count)
    values[:, 0] += 8 * (labels - 0.5) * (random.rand(count) < 0.5) * 2
    values[:, 3] += 5 * labels
    return values, labels


@pytest.fixture(scope="module")
def run():
    return cwcf.train(
        *gated(), costs=[1, 1, 1, 10, 1], lambda_=0.01, method="cascade", horizon=3, folds=3, verbose=False
    )


@pytest.mark.slow
def test_it_buys_the_dear_test_only_in_doubt_and_is_scored_on_every_row(run):
    assert run.chosen["test"]["accuracy"] > 0.97 and 4 < run.chosen["test"]["mean_cost"] < 8
    assert run.result["cross_validation"] == {"rows": 720, "training_rows": 720}
    assert run.policy.classify({"x0": 8}.get).bill == {"x0": 1}
    assert run.policy.classify(lambda column: 0, prices={"x3": 80}).cost < 5


@pytest.mark.slow
def test_the_report_sets_it_against_a_fixed_panel_at_the_same_spend(run):
    found = evidence.against_a_panel(run._dataset, run._task, run._record("test"), 0)
    assert (found.panel, found.further) == (["x0"], ["x3"])
    assert found.spend == pytest.approx(run.chosen["test"]["mean_cost"]) and found.saving > 3 * found.saving_se > 0


def test_thresholds_look_past_a_test_that_tells_nothing():
    risks = np.array([[0.4, 0.4, 0.1, 0.1], [0.4, 0.4, 0.1, 0.1], [0.0, 0.0, 0.0, 0.0]])
    assert thresholds(risks, risks, np.ones(4), np.array([0.1, 0.15])).tolist() == pytest.approx([0.25, 0.25])


@pytest.mark.parametrize("classes", [2, 3])
def test_a_stored_blend_predicts_as_the_libraries_do(classes):
    problem = Problem.one_test_per_column("abcde", range(classes))
    train = make_task(problem, rows=600).train
    train.labels[:] = np.digitize(np.abs(train.values[:, 0]) + train.values[:, 1], np.arange(classes - 1))
    train.values[::7, 1] = np.nan
    train = type(train)(**vars(train) | {"folds": folds.assign(train.labels, None, 3)})
    fitted = blends.fit(problem, train, np.array([0, 1, 4]), 3, 0)
    np.testing.assert_allclose(fitted.stored()[0].belief(train.values), fitted.predict(train.values), atol=1e-4)


def test_folds_keep_groups_together_and_deal_classes_evenly():
    labels, groups = np.arange(100) % 10 == 0, np.arange(100) // 4
    assert np.bincount(folds.assign(labels, None, 5)[labels]).tolist() == [2] * 5
    assert (np.ptp(folds.assign(labels, groups, 5).reshape(-1, 4), axis=1) == 0).all()
    assert np.bincount(folds.by_weight(np.array([1, 0, 3.0]), 8)).tolist() == [2, 0, 6]
