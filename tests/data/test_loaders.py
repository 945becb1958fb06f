import gzip
import io
import struct
import tarfile

import numpy as np
import pytest

from cwcf_jax import CwcfError
from cwcf_jax.data.builtin import images, priced, registry, uci
from cwcf_jax.data.builtin.registry import DATASETS
from cwcf_jax.data.builtin.store import Store
from cwcf_jax.data.dataset import Dataset
from cwcf_jax.problem.rules import Rules

FILES = {
    "mnist": "mnist/train-images-idx3-ubyte.gz",
    "cifar": images.CIFAR.path,
    "forest": uci.FOREST.path,
    "miniboone": uci.MINIBOONE.path,
    "yeast": uci.YEAST.path,
}


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape) + array.astype("u1").tobytes()


def cifar_archive():
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name in ("data_batch_1", "data_batch_2", "test_batch"):
            content = b"".join(bytes([label] + [200] * 1024 + [10 * label] * 1024 + [0] * 1024) for label in range(10))
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}.bin")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Small files in the publishers' formats. In the tables, column 0 holds the row's number."""
    for name in ("FOREST_SIZES", "MINIBOONE_SIZES", "YEAST_SIZES"):
        monkeypatch.setattr(uci, name, (6, 3, 5))
    particles = [f"  {-999 if row == 2 else row:E}" * 50 + "\n" for row in range(15)]
    contents = {
        uci.FOREST.path: "".join(f"{row}," * 54 + f"{row % 7 + 1}\n" for row in range(14)).encode(),
        uci.MINIBOONE.path: "".join([" 5 10\n", *particles]).encode(),
        uci.YEAST.path: "".join(
            f"P{row}_YEAST" + f"  {row}" * 8 + f"  {'MIT' if row % 2 else 'CYT'}\n" for row in range(14)
        ).encode(),
        images.CIFAR.path: cifar_archive(),
    }
    for part, count in (("train", 24), ("t10k", 10)):
        contents[f"mnist/{part}-labels-idx1-ubyte.gz"] = idx(np.arange(count) % 10)
        contents[f"mnist/{part}-images-idx3-ubyte.gz"] = idx(np.arange(count).repeat(784).reshape(-1, 28, 28))
    for name, content in contents.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    return tmp_path


def load(name, folder):
    return DATASETS[name](Store(folder, download=False))


def sizes(table):
    return [len(rows) for rows in table.split_rows.values()]


@pytest.mark.parametrize(
    ("name", "seed", "rows", "label"),
    [
        ("forest", 998823, range(14), lambda row: row % 7 + 1),
        ("forest2", 998823, range(14), lambda row: "1-3" if row % 7 < 3 else "4-7"),
        ("yeast", 998823, range(14), lambda row: "MIT" if row % 2 else "CYT"),
        ("miniboone", 998822, [0, 1, *range(3, 15)], lambda row: "signal" if row < 5 else "background"),
    ],
)
def test_tables_follow_the_protocol(folder, name, seed, rows, label):
    dataset = Dataset.from_table(load(name, folder))
    order = np.array(rows)[np.random.RandomState(seed).permutation(14)]
    for split, expected in zip(dataset.splits.values(), np.split(order, [6, 9]), strict=True):
        np.testing.assert_allclose(split.values[:, 0], (expected - order[:6].mean()) / order[:6].std(ddof=1), atol=1e-5)
        assert [dataset.problem.classes[number] for number in split.labels] == [label(row) for row in expected]


def test_mnist_keeps_the_official_test_set(folder):
    table = load("mnist", folder)
    assert sizes(table) == [20, 4, 10]
    assert sorted([*table.split_rows["train"], *table.split_rows["validation"]]) == list(range(24))
    np.testing.assert_array_equal(table.values[:, 783] % 10, table.labels)


def test_cifar_is_grey_and_20_by_20(folder):
    table = load("cifar", folder)
    assert (sizes(table), table.values.shape) == ([16, 4, 10], (30, 400))
    np.testing.assert_allclose(table.values[:, 210], 0.299 * 200 + 0.587 * 10 * table.labels, atol=0.51)
    np.testing.assert_array_equal(load("cifar2", folder).labels, table.labels >= 5)


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("damage", ["half", "half the content", "empty", "noise", "web page"])
def test_a_damaged_file_is_named(folder, name, damage):
    path = folder / FILES[name]
    whole = path.read_bytes()
    content = gzip.decompress(whole) if path.suffix == ".gz" else whole
    damaged = {
        "half": whole[: len(whole) // 2],
        "half the content": gzip.compress(content[: len(content) // 2]),
        "empty": b"",
        "noise": whole[:20] + np.random.RandomState(0).bytes(len(whole) - 20),
        "web page": b"<html>\n<p>Not found</p>\n</html>\n",
    }
    path.write_bytes(damaged[damage])
    with pytest.raises(CwcfError, match="is truncated or corrupt") as refused:
        load(name, folder)
    assert str(path) in str(refused.value) and "\n" not in str(refused.value)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"  3  MIT", b"  nan  MIT", "row 4 holds"),
        (b"  3  MIT", b"  3  MTI", "row 4 has the unknown class MTI"),
    ],
)
def test_a_bad_cell_is_located(folder, old, new, message):
    path = folder / FILES["yeast"]
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(CwcfError, match=message):
        load("yeast", folder)


@pytest.mark.parametrize("name", ["miniboone", "yeast", "forest"])
def test_a_resaved_table_reads_the_same(folder, name):
    path, expected = folder / FILES[name], Dataset.from_table(load(name, folder)).digest
    content = path.read_bytes()
    path.unlink()
    if path.suffix == ".gz":
        path, content = path.with_suffix(""), gzip.decompress(content)
    path.write_bytes(b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n") + b" \r\n")
    assert Dataset.from_table(load(name, folder)).digest == expected


def test_cube_hides_the_bits_of_its_label():
    table = load("cube", None)
    assert sizes(table) == [10_000, 5_000, 5_000]
    sixes = table.values[table.labels == 6]
    np.testing.assert_allclose(sixes.mean(axis=0), [0.5] * 6 + [0, 1, 1] + [0.5] * 11, atol=0.03)
    np.testing.assert_allclose(sixes.std(axis=0)[6:9], 0.3, atol=0.015)


def test_wine_needs_no_files():
    table = load("wine", None)
    assert (sizes(table), table.problem.total_price) == ([70, 30, 78], pytest.approx(6.6))


@pytest.mark.parametrize(
    ("name", "columns", "classes", "leading_sizes"),
    [
        ("mnist", 784, 10, [50_000, 10_000, 10_000]),
        ("cifar", 400, 10, []),
        ("forest", 54, 7, [200_000, 81_012, 300_000]),
        ("miniboone", 50, 2, [45_359, 19_439]),
        ("yeast", 8, 10, [600, 200, 684]),
    ],
)
def test_the_published_files(real_data, name, columns, classes, leading_sizes):
    table = load(name, real_data(name))
    assert (table.values.shape[1], len(np.unique(table.labels))) == (columns, classes)
    assert sizes(table)[: len(leading_sizes)] == leading_sizes


@pytest.mark.parametrize(
    ("name", "rows", "everything"),
    [("heart", [181, 61, 61], 323.97), ("thyroid", [3017, 755, 3428], 69.81), ("spam", [2761, 919, 921], 57)],
)
def test_the_priced_tables(real_data, name, rows, everything):
    table = load(name, real_data(name))
    assert sizes(table) == rows and Rules(table.problem).price_of_everything == pytest.approx(everything)


def test_heart_has_gaps_categories_and_shared_costs(tmp_path, monkeypatch):
    monkeypatch.setattr(priced, "HEART_ROWS", 20)
    names = [
        "age",
        "sex",
        "cp",
        "trestbps",
        "chol",
        "fbs",
        "restecg",
        "thalach",
        "exang",
        "oldpeak",
        "slope",
        "ca",
        "thal",
    ]
    (tmp_path / "heart/costs").mkdir(parents=True)
    (tmp_path / priced.HEART_PRICES.path).write_text("".join(f"{name}:\t3.00,\t2.00\n" for name in names))
    (tmp_path / priced.HEART_GROUPS.path).write_text("A.\n\n" + "".join(f"{name}:\tA.\n" for name in names))
    rows = "".join(f"{row}.0," * 11 + f"?,3.0,{row % 5}\n" for row in range(20))
    (tmp_path / priced.HEART.path).write_text(rows)
    table = load("heart", tmp_path)
    assert [table.problem.classes[label] for label in table.labels[:6]] == ["healthy", *["disease"] * 4, "healthy"]
    assert np.isnan(table.values[:, 11]).all() and "cp" in table.schema.categories
    assert Rules(table.problem).price_of_everything == 27
    (tmp_path / priced.HEART.path).write_text(rows[:-9])
    with pytest.raises(CwcfError, match="data is truncated"):
        load("heart", tmp_path)


def test_fewer_rows_are_drawn_from_each_splits_own():
    whole = registry.DatasetConfig(dataset="cube").named_table(None).split_rows
    fewer = registry.DatasetConfig(dataset="cube", train_rows=100, held_out_rows=10**6).named_table(None).split_rows
    assert len(set(fewer["train"]) & set(whole["train"])) == len(fewer["train"]) == 100
    assert fewer["test"].tolist() == whole["test"].tolist()
    with pytest.raises(CwcfError, match="--train_rows is for --dataset"):
        registry.DatasetConfig(train_rows=100)
