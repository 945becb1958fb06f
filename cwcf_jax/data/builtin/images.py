"""MNIST and CIFAR-10, with each pixel for sale."""

import io
import math
import re
import struct
import tarfile
from collections.abc import Sequence

import numpy as np
from PIL import Image

from cwcf_jax.data.builtin.store import Source, Store
from cwcf_jax.data.dataset import Table, shuffled
from cwcf_jax.errors import CwcfError
from cwcf_jax.problem.problem import Label, Problem

_MNIST_MIRRORS = (
    "https://storage.googleapis.com/cvdf-datasets/mnist/",
    "https://ossci-datasets.s3.amazonaws.com/mnist/",
)
MNIST = {
    name: Source(f"mnist/{name}-ubyte.gz", tuple(f"{url}{name}-ubyte.gz" for url in _MNIST_MIRRORS), f"md5:{md5}")
    for name, md5 in {
        "train-images-idx3": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "train-labels-idx1": "d53e105ee54ea40749a09fcbcd1e9432",
        "t10k-images-idx3": "9fb629c4189551a2d022fa330f9573f3",
        "t10k-labels-idx1": "ec29112dd5afa0611ce80d1b7f02629c",
    }.items()
}
CIFAR = Source(
    "cifar/cifar-10-binary.tar.gz",
    ("https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",),
    "md5:c32a1d4ab5d03f1284b67883e8d87530",
)
_CIFAR_CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
_CIFAR_RECORD = 1 + 3 * 32 * 32
_VALIDATION_ROWS = 10_000
_FEWEST_IMAGES = 10

Part = tuple[np.ndarray, np.ndarray]  # images [count, side, side] and labels [count]


def mnist(store: Store) -> Table:
    def read(part: str) -> Part:
        with store.reading(MNIST[f"{part}-images-idx3"]) as (images_path, content):
            images = _idx(content, (28, 28))
        with store.reading(MNIST[f"{part}-labels-idx1"]) as (labels_path, content):
            labels = _checked(_idx(content, ()))
        if len(images) != len(labels):
            raise CwcfError(f"{images_path} has {len(images)} images but {labels_path} has {len(labels)} labels")
        return images, labels

    return _table(store, read("train"), read("t10k"), range(10), whole=60_000)


def cifar(store: Store, *, binary: bool = False) -> Table:
    with store.reading(CIFAR) as (_, content), tarfile.open(fileobj=io.BytesIO(content)) as archive:
        parts = [_cifar_part(archive, name) for name in (r"data_batch_\d", "test_batch")]
    train, test = [(images, labels >= 5 if binary else labels) for images, labels in parts]
    return _table(store, train, test, ("0-4", "5-9") if binary else _CIFAR_CLASSES, whole=50_000)


def _idx(content: bytes, item_shape: tuple[int, ...]) -> np.ndarray:
    rank = 1 + len(item_shape)
    start = 4 * (1 + rank)
    if len(content) < start or content[:4] != bytes([0, 0, 8, rank]):
        raise ValueError(f"it is not an idx{rank} file of bytes")
    shape = struct.unpack_from(f">{rank}I", content, 4)
    if shape[1:] != item_shape:
        raise ValueError(f"its items have the shape {shape[1:]}, not {item_shape}")
    if len(content) - start != math.prod(shape):
        raise ValueError(f"its header promises {math.prod(shape)} bytes, and {len(content) - start} follow")
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)


def _cifar_part(archive: tarfile.TarFile, name: str) -> Part:
    """The batches whose names match, in grey at 20 × 20."""
    batches = []
    for member in sorted(archive.getmembers(), key=lambda member: member.name):
        if re.fullmatch(rf"(.*/)?{name}\.bin", member.name) and (file := archive.extractfile(member)):
            if member.size % _CIFAR_RECORD:
                raise ValueError(f"{member.name} ends inside an image")
            batches.append(np.frombuffer(file.read(), np.uint8).reshape(-1, _CIFAR_RECORD))
    if not batches:
        raise ValueError("it lacks the training or the test batches")
    records = np.concatenate(batches)
    labels = _checked(records[:, 0].copy())
    colour = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    grey = [Image.fromarray(image).convert("L").resize((20, 20), Image.Resampling.BILINEAR) for image in colour]
    return np.stack([np.asarray(image) for image in grey]), labels


def _checked(labels: np.ndarray) -> np.ndarray:
    if len(labels) < _FEWEST_IMAGES:
        raise ValueError(f"it has only {len(labels)} labels")
    if labels.max() > 9:
        raise ValueError(f"it has the label {labels.max()}, and the classes are 0 to 9")
    return labels


def _table(store: Store, train: Part, test: Part, classes: Sequence[Label], whole: int) -> Table:
    """Draws the validation rows from the official training set, whose full size is `whole`."""
    images, labels = (np.concatenate(pair) for pair in zip(train, test, strict=True))
    official = len(train[1])
    if official != whole:
        store.say(f"note: this copy has {official:,} training images; the paper's has {whole:,}")
    validation, training = np.split(shuffled(official, 998822), [official * _VALIDATION_ROWS // whole])
    split_rows = {"train": training, "validation": validation, "test": np.arange(official, len(labels))}
    problem = Problem.one_test_per_column([f"pixel_{y}_{x}" for y, x in np.ndindex(images.shape[1:])], classes)
    return Table(problem, images.reshape(len(images), -1), labels, split_rows, pooled_scaling=True)
