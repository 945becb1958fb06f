import pytest

from cwcf_jax.report import measures

SPEND = {"loss": 0.25, "mean_cost": 2.0, "objective": 0.27}
OF_CLASSES = {"accuracy": 0.9, "log_loss": 0.3, "brier": 0.08, "auroc": 0.85}


@pytest.mark.parametrize(
    ("score", "loss", "expected"),
    [
        (OF_CLASSES, "error", "accuracy 0.9000"),
        (OF_CLASSES, "log", "log loss 0.3000, AUROC 0.8500"),
        (OF_CLASSES, "brier", "Brier score 0.0800, AUROC 0.8500"),
        ({"accuracy": 0.9, "brier": 0.08}, None, "Brier score 0.0800"),
        ({"accuracy": 0.9}, None, "accuracy 0.9000"),
        ({"rmse": 51234.5, "mae": 2e-5, "r2": 0.75}, "squared", "RMSE 51,234, R² 0.7500"),
        ({"rmse": 51234.5, "mae": 2e-5, "r2": 0.75}, "absolute", "MAE 2e-05, R² 0.7500"),
        ({"rmse:a": 1.0, "rmse:b": 2.0, "r2": 0.75}, "squared", "loss 0.2500, R² 0.7500"),
        ({}, None, "loss 0.2500"),
    ],
)
def test_a_score_is_described_by_its_own_loss(score, loss, expected):
    assert measures.describe(score | SPEND, loss) == f"{expected}, cost 2.00, objective 0.2700"
