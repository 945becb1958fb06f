"""Many categories that decide among several classes."""

import numpy as np
import pytest

from cwcf_jax.data.tables import reading, sources
from cwcf_jax.data.tables.config import TableConfig


def coded(rows, share, classes=10, **flags):
    """A table whose 200 categories each give their own class in a share of the rows."""
    random = np.random.default_rng(0)
    category = random.integers(200, size=rows)
    labels = np.where(random.random(rows) < share, category % classes, random.integers(classes, size=rows))
    sheet = sources.from_memory("X", {"x": [f"c{number}" for number in category], "y": labels})
    return reading.assemble(
        {"train": sheet}, TableConfig(data="X", label="y", group_copies=False, **flags), None, print
    )


@pytest.mark.parametrize("rows", [4000, 40_000])
def test_the_codes_keep_the_classes_apart_in_few_enough_clusters_for_a_knot_each(rows):
    table = coded(rows, 0.9)
    train, test = table.split_rows["train"], table.split_rows["test"]
    counts = np.zeros((17, 10))
    np.add.at(counts, (table.values[train, 0].astype(int), table.labels[train]), 1)
    assert 10 <= table.schema.categories["x"].count <= 16
    assert np.mean(counts.argmax(axis=1)[table.values[test, 0].astype(int)] == table.labels[test]) > 0.88


@pytest.mark.parametrize(("share", "classes"), [(0, 10), (0.9, 2)])
def test_where_one_order_tells_all_there_are_no_clusters(share, classes):
    tables = (coded(4000, share, classes, cluster_categories=choice) for choice in (True, False))
    np.testing.assert_array_equal(*(table.values for table in tables))
