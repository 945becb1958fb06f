import types

import pytest

from cwcf_jax.data import predictions


@pytest.mark.parametrize(
    ("classes", "content"),
    [
        (("07", "7"), b"7\n07\n07\n7.0\n"),
        (("No", "Yes"), b"Y\nfalse\n0\nyes\n"),
        (("0.5", "1.5"), b"1.500e+00\n5.000e-01\n0.50\n1.5\n"),
        (("sain", "très ill"), "très ill\nsain\nsain\ntrès ill\n".encode("cp1252")),
        (("ill", "well"), b",prediction,cost\n0,well,1\n1,ill,1\n2,ill,2\n3,well,0\n"),
    ],
)
def test_predictions_are_matched_as_labels_are(classes, content, tmp_path):
    (tmp_path / "file").write_bytes(content)
    dataset = types.SimpleNamespace(source_size=4, problem=types.SimpleNamespace(classes=classes))
    assert predictions.read(tmp_path / "file", dataset).tolist() == [1, 0, 0, 1]
