import concurrent.futures
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from cwcf_jax import CostlyClassifier, CostlyRegressor, CwcfError, Policy
from tests.clinic import patients

ROWS = patients(600)
FRAME = pd.DataFrame(ROWS[1:], columns=ROWS[0])
X, Y = FRAME.drop(columns="diagnosis"), FRAME["diagnosis"]
COSTS = dict.fromkeys(X, 1.0) | {"age": 0, "scan": 50}
QUICK = {"width": 16, "environments": 32, "bins": 4, "devices": 1}


@pytest.mark.slow
def test_a_frame_with_text_and_gaps(tmp_path):
    model = CostlyClassifier(COSTS, lambda_=0.01, steps=400, options=QUICK)
    with pytest.raises(NotFittedError):
        model.predict(X)
    with concurrent.futures.ThreadPoolExecutor() as pool:  # where no signal handler can be set
        assert pool.submit(model.fit, X, Y, groups=X["age"]).result() is model
    assert model.classes_.tolist() == ["ill", "well"] and model.score(X, Y) > 0.85
    assert list(model.curve_) == [model.chosen_lambda_] == [0.01] and model.feature_names_in_.tolist() == list(X)

    model.policy_.save(tmp_path / "policy.npz")
    decisions = [Policy.load(tmp_path).classify(row.get) for _, row in X[:30].iterrows()]
    for rows in (X[:30], X[:30].iloc[:, ::-1], X[:30].to_numpy()):
        assert pickle.loads(pickle.dumps(model)).predict(rows).tolist() == [decision.label for decision in decisions]
        assert model.spend(rows).tolist() == [decision.cost for decision in decisions]
    expected = [list(decision.probabilities.values()) for decision in decisions]
    np.testing.assert_allclose(model.predict_proba(X[:30]), expected, atol=1e-5)
    with pytest.raises(CwcfError, match="X has 2 features, but CostlyClassifier is expecting 7"):
        model.predict(np.ones((3, 2)))


@pytest.mark.slow
def test_clone_pipeline_and_cross_validation():
    random = np.random.RandomState(0)
    labels = random.choice([-1.0, 1.0], 300)
    values = random.normal(size=(300, 3)) + np.outer(labels, [0, 1.5, 0])
    options = {"environments": 32, "batch_steps": 128, "memory_episodes": 64, "learning_rate": 0.03, "devices": 1}
    model = CostlyClassifier([1, 2, 3], error_costs=[[0, 50], [50, 0]], method="linear", steps=600, options=options)
    assert is_classifier(model) and clone(model).get_params() == model.get_params()
    assert (
        cross_val_score(make_pipeline(StandardScaler(), model), values, labels, cv=2, error_score="raise").min() > 0.8
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"costs": [1, 2]}, "2 price.* for the 7 columns"),
        ({"costs": {name.replace("scan", "scna"): 1 for name in COSTS}}, "did you mean 'scan'"),
        ({"costs": pd.DataFrame({"feature": ["age"], "cost": [1]})}, "no price for 'région'"),
        ({"lambda_": -1}, "lambda must be at least 0"),
        ({"options": {"widht": 3}}, "did you mean 'width'"),
        ({"error_costs": [[0, 1]]}, "2 rows of 2"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(CwcfError, match=message):
        CostlyClassifier(**arguments).fit(X, Y)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [CostlyClassifier, CostlyRegressor])
def test_scikit_learns_own_checks(kind):
    reason = "rows are held out at random, so a weight and a repeated row give different splits"
    expected = {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}
    results = check_estimator(kind(method="lasso", lambda_=0.001), expected_failed_checks=expected, on_fail=None)
    assert len(results) > 50
    assert {result["check_name"]: str(result["exception"]) for result in results if result["status"] == "failed"} == {}


def test_a_regressor_gives_each_output_and_its_interval_in_its_own_unit():
    random = np.random.RandomState(0)
    values = random.normal(size=(2000, 3))
    truth = pd.DataFrame(
        values[:, :2] * [1, 100] + [0, 5000] + random.normal(size=(2000, 2)) * [0.3, 30], columns=[*"ab"]
    )
    model = CostlyRegressor([1, 1, 5], coverage=0.8, lambda_=0.01, method="lasso").fit(values[:1000], truth[:1000])
    new, truth = values[1000:], truth[1000:].to_numpy()
    assert model.score(new, truth) > 0.88 and set(model.spend(new)) == {2}
    low, high = model.predict_interval(new).transpose(2, 0, 1)
    np.testing.assert_allclose(((low <= truth) & (truth <= high)).mean(axis=0), 0.8, atol=0.07)


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (CostlyRegressor(), Y, "y cannot be read as numbers"),
        (CostlyRegressor(loss="log"), X["age"], "squared or absolute"),
        (CostlyRegressor(options={"positive": 1}), X["age"], "options has no 'positive'"),
        (CostlyClassifier(loss="squared"), Y, "CostlyRegressor"),
        (CostlyClassifier(options={"deadline": -1}), Y, "deadline must be at least 0"),
    ],
)
def test_each_estimator_keeps_to_its_kind_of_label(model, y, message):
    with pytest.raises(CwcfError, match=message):
        model.fit(X, y)


@pytest.mark.slow
def test_a_classifier_takes_many_whole_numbers_as_classes_under_any_loss():
    y = np.arange(400) % 40
    model = CostlyClassifier(loss="log", lambda_=0.01, method="lasso").fit(y[:, None] // 20, y)
    assert model.classes_.tolist() == list(range(40)) and model.curve_[0.01]["loss"] == pytest.approx(np.log(20), 0.1)


def test_a_classifier_from_before_the_losses_can_be_cloned():
    model = CostlyClassifier()
    del model.loss
    assert clone(pickle.loads(pickle.dumps(model))).loss == "error"
