"""A method of your own: buy the cheapest tests, and classify with logistic regression.

python examples/own_method.py
cwcf train --dataset=wine --method=examples.own_method:Cheapest --most_tests=4
"""

import dataclasses
from collections.abc import Iterator

import numpy as np
from sklearn.linear_model import LogisticRegression

import cwcf_jax as cwcf
from cwcf_jax.methods import Candidate, Context, Method, Task, setting


@dataclasses.dataclass(frozen=True)
class FixedTests(cwcf.GreedyModel):
    """A dataclass of arrays is saved without further code."""

    wanted: np.ndarray  # [tests], true or false
    kernel: np.ndarray  # [features, classes]
    bias: np.ndarray  # [classes]

    def predict(self, case: cwcf.Case) -> np.ndarray:
        return case.features @ self.kernel + self.bias

    def acquire(self, case: cwcf.Case, lambda_: float) -> np.ndarray:
        return np.where(self.wanted, 1 / (1 + case.prices), -np.inf)


@dataclasses.dataclass(frozen=True)
class Cheapest(Method):
    """Buys the same cheap tests for every case. Validation decides how many, for each λ."""

    most_tests: int = setting("The most tests to buy.", 8, at_least=0)

    def fit(self, task: Task, context: Context) -> Iterator[Candidate]:
        prices, rows = np.array([test.price for test in task.problem.tests]), task.train
        by_price = [test for test in np.argsort(prices, kind="stable") if prices[test]]
        for count in range(min(self.most_tests, len(by_price)) + 1):
            wanted = np.isin(np.arange(len(prices)), by_price[:count])
            features = task.rules.features(rows.values, np.tile(wanted | (prices == 0), (len(rows), 1)))
            fitted = LogisticRegression(max_iter=1000).fit(features, rows.labels)
            # With two classes, scikit-learn gives the second one's logit only.
            to_classes = np.eye(len(task.problem.classes))[fitted.classes_[-len(fitted.coef_) :]]
            model = FixedTests(wanted, fitted.coef_.T @ to_classes, fitted.intercept_ @ to_classes)
            yield Candidate(model, {"tests": count})


if __name__ == "__main__":
    cwcf.testing.check_method(Cheapest())
    print(cwcf.train(dataset="wine", method=Cheapest(most_tests=6), lambda_=[0.003, 0.03]))
