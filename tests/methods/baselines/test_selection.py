import numpy as np
import pytest
from sklearn.svm import SVC

from cwcf_jax.methods.baselines import lasso, svm
from cwcf_jax.models.plan import likeness


@pytest.mark.parametrize("join_classes", [False, True])
def test_the_lassos_solution_meets_the_conditions_of_an_optimum(join_classes):
    random = np.random.RandomState(0)
    inputs = random.normal(size=(500, 6)).astype("f")
    truth = np.eye(3, dtype="f")[(inputs[:, :3] * [2, 1, 0.3] + random.gumbel(size=(500, 3))).argmax(axis=1)]
    groups, penalty = np.array([0, 1, 2, 3, 3, 0]), np.array([0.05, 0.02, 0.2, 0.1])
    regression = lasso.Regression(inputs, truth, groups, join_classes)
    weights = regression.solve(np.zeros((7, 3), "f"), penalty, 2000)
    pull, active = regression.norms(regression.gradient(weights)) - penalty[:, None], regression.norms(weights) > 0
    assert active.any(axis=1).tolist() == [True, True, False, False]
    assert np.abs(pull[active]).max() < 1e-3 and pull[~active].max() < 1e-3


@pytest.mark.parametrize("classes", [2, 4])
def test_the_margin_layer_equals_the_machine(classes):
    random = np.random.RandomState(0)
    features, labels = random.normal(size=(80, 3)), random.randint(classes, size=80)
    machine = SVC(gamma=0.4, decision_function_shape="ovo").fit(features, labels)
    kernel, bias = svm.margin_layer(machine)
    margins = likeness(features, machine.support_vectors_, 0.4) @ kernel + bias
    np.testing.assert_allclose(margins.squeeze(), machine.decision_function(features), atol=1e-8)
