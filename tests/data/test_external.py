import numpy as np
import pytest

from cwcf_jax import CwcfError
from cwcf_jax.data import external, predictions
from cwcf_jax.data.builtin import uci
from cwcf_jax.data.dataset import Dataset, Table, cut, shuffled
from cwcf_jax.problem.problem import Problem


def dataset_of(classes, count):
    """Labels that no column tells."""
    random = np.random.RandomState(0)
    problem = Problem.one_test_per_column([str(number) for number in range(30)], classes)
    values, labels = random.normal(size=(count, 30)), random.randint(2, size=count)
    return Dataset.from_table(Table(problem, values, labels, cut(shuffled(count, 0), count // 2, count // 4)))


def accuracy(dataset, split, kind, **options):
    rows = dataset.with_external(external.predict(kind, dataset, seed=0, **options)).splits[split]
    return np.mean(rows.external == rows.labels)


@pytest.mark.slow
@pytest.mark.parametrize("kind", external.FITTED)
def test_training_rows_are_predicted_out_of_fold(kind):
    noise = dataset_of("ab", 400)
    assert accuracy(noise, "train", kind) < 0.62
    assert accuracy(noise, "train", kind, in_sample=True) > 0.9


def test_an_svm_is_fitted_on_a_subsample(monkeypatch):
    monkeypatch.setattr(external, "SVM_ROWS", 40)
    assert accuracy(dataset_of("ab", 400), "train", "svm", in_sample=True) < 0.7
    assert accuracy(dataset_of("ab", 400), "train", "svm", in_sample=True, svm_rows=200) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "low", "high"), [("svm", 0.9, 1), ("boosting", 0.85, 1), ("fake", 0.15, 0.5)])
def test_only_the_fake_cannot_tell_wines_apart(kind, low, high):
    assert low <= accuracy(Dataset.from_table(uci.wine()), "test", kind) <= high


@pytest.mark.parametrize(
    ("classes", "content"),
    [
        ((3, 7), b"7\n3\n3\n7"),
        ((3, 7), b'\xef\xbb\xbfPrediction\r\n7.0\r\n"3"\r\n 3 \r\n7.000e+00\r\n\r\n'),
        (("no", "yes"), "YES\rno\rNo\ryes\r".encode("utf-16")),
    ],
)
def test_reads_a_file_of_predictions(tmp_path, classes, content):
    (tmp_path / "file").write_bytes(content)
    assert predictions.read(tmp_path / "file", dataset_of(classes, 4)).tolist() == [1, 0, 0, 1]


@pytest.mark.parametrize(
    ("content", "message"),
    [("7\n3\n3\n", "3 predictions for the data set's 4 rows"), ("7\n3\n4\n7\n", "line 3: '4' is not one of")],
)
def test_refuses_predictions_that_do_not_fit(tmp_path, content, message):
    (tmp_path / "file").write_text(content)
    with pytest.raises(CwcfError, match=message):
        predictions.read(tmp_path / "file", dataset_of((3, 7), 4))
