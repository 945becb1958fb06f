"""Records in which a gap is a test that nobody ordered."""

import numpy as np
import pytest

import cwcf_jax as cwcf
from benchmarks.losses import records
from cwcf_jax.data.dataset import Dataset, Table, cut
from cwcf_jax.problem.problem import Problem
from tests.helpers import optimising


def dataset_of(table):
    columns = [name for name in table if name != "died"]
    problem = Problem.one_test_per_column(columns, (0, 1))
    problem = Problem(problem.columns, problem.tests, problem.target, missing="not_ordered")
    rows = cut(np.arange(len(table)), len(table) // 2, len(table) // 4)
    return Dataset.from_table(Table(problem, table[columns].to_numpy(), table.died.to_numpy(), rows))


@pytest.mark.parametrize("panel", [[0, 1, 0, 0], [0, 0, 1, 0], [1, 1, 1, 0]])
def test_the_rows_that_have_a_panel_stand_in_for_all(panel):
    train = dataset_of(records(24_000, 0)[1]).splits["train"]
    weights = train.weights_of(np.array(panel, bool))
    assert train.labels[weights > 0].mean() > train.labels.mean() + 0.05
    assert np.average(train.labels, weights=weights) == pytest.approx(train.labels.mean(), abs=0.015)
    assert weights.mean() == pytest.approx(1, abs=0.12)


def test_test_rows_do_not_change_what_is_learned():
    table = records(2000, 0)[1]
    other = table.copy()
    other.loc[1500:, "scan"] = np.nan
    for split in "train", "validation":
        np.testing.assert_array_equal(*(dataset_of(one).splits[split].propensities for one in (table, other)))


def test_a_test_with_few_results_is_named_and_never_bought():
    table = records(2000, 0)[1]
    dataset = dataset_of(table.assign(biopsy=table.biopsy.where(table.index % 50 == 0)))
    assert dataset.problem.unlearned == ("biopsy",)
    assert "'biopsy': ordered too seldom" in dataset.warnings[0]


@pytest.mark.slow
def test_a_policy_that_orders_for_itself_states_the_true_risk():
    flags = {"steps": 300, "width": 16, "depth": 2, "members": 1, "folds": 1, "devices": 1}
    with optimising():
        run = cwcf.train(
            records(12_000, 0)[1], "died", loss="log", lambda_=0.003, missing="not_ordered", verbose=False, **flags
        )
    patients = records(10_000, 1)[0]
    found = run.policy.predict(patients)
    assert found.cost.mean() > 1.5
    assert found.probabilities[:, 1].mean() == pytest.approx(patients.died.mean(), abs=0.015)
    assert run.chosen["test"]["mean_cost"] == pytest.approx(found.cost.mean(), rel=0.15)


def test_another_method_refuses_by_name():
    with pytest.raises(cwcf.CwcfError, match=r"--method=lasso cannot be trained under --missing=not_ordered"):
        cwcf.train(records(200, 0)[1], "died", method="lasso", missing="not_ordered", verbose=False)
