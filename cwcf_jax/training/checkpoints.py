"""Numbered Orbax checkpoints, each a flat set of named arrays and a JSON record of the host's progress."""

import contextlib
import dataclasses
import json
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as v0
from orbax.checkpoint import v1 as ocp

from cwcf_jax.core.environment import State
from cwcf_jax.core.sharding import Tree
from cwcf_jax.errors import CwcfError, one_line, refuse_newer

FORMAT = 2
KEPT = 2


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    progress: dict[str, Any]
    arrays: dict[str, np.ndarray]

    def fill(self, template: Tree) -> Tree:
        """The stored arrays in the structure of `template`, whose shapes and types they must have."""
        return jax.tree.map_with_path(self._stored, template, is_leaf=lambda node: isinstance(node, State))

    def _stored(self, path: Any, wanted: Any) -> Any:
        if not isinstance(wanted, State):
            return self._array(_name(path), wanted)
        if f"{_name(path)}.bought" not in self.arrays:
            return jax.tree.map_with_path(lambda inner, leaf: self._array(_name(path + inner), leaf), wanted)
        # Format 1 held only these four. They are all that counts of a state which has yet to read its row.
        names = "row", "bought", "spent", "prediction"
        row, bought, spent, prediction = (self._array(f"{_name(path)}.{one}", getattr(wanted, one)) for one in names)
        blank = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), wanted)
        return blank._replace(row=row, case=blank.case.replace(paid=bought, spent=spent), prediction=prediction)

    def _array(self, name: str, wanted: Any) -> np.ndarray:
        array = self.arrays.get(name)
        if array is None or (array.shape, array.dtype) != (wanted.shape, wanted.dtype):
            raise CwcfError(f"the checkpoint does not fit this run: it has no {name} of that shape")
        return array


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()

    def save(self, progress: dict[str, Any], tree: Tree) -> None:
        """Orbax writes under a scratch name and renames, so a numbered folder is always a whole one."""
        arrays = {_name(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}
        text = json.dumps(progress)
        saved = self._saved()
        path = self._folder / f"{int(saved[-1].name) + 1 if saved else 1:06d}"
        for leftover in self._folder.glob("*.orbax-checkpoint-tmp*"):
            shutil.rmtree(leftover)
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with _plainly_named(self._folder) as folder:
                _write(folder / path.name, arrays, {"format": FORMAT, "progress": text, "crc32": _crc(text, arrays)})
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError
            raise CwcfError(f"could not write {path}, earlier checkpoints are kept: {one_line(error)}") from error
        for old in self._saved()[:-KEPT]:
            shutil.rmtree(old)

    def latest(self, say: Callable[[str], None]) -> Checkpoint | None:
        """The newest checkpoint that is intact. Damaged ones after it are set aside, not deleted."""
        damaged: dict[Path, str] = {}
        for path in reversed(self._saved()):
            with _plainly_named(self._folder) as folder:
                try:
                    with _this_process_alone():
                        checkpoint = _read(folder / path.name, path)
                except (CwcfError, MemoryError):
                    raise
                except Exception as error:  # Orbax and TensorStore answer damage with many unrelated types
                    damaged[path] = one_line(error)
                    continue
            for bad in damaged:
                say(f"note: checkpoint {bad} is damaged; going on from {path.name}")
                copies = len(list(self._folder.glob(f"{bad.name}.damaged*")))
                bad.rename(bad.with_suffix(f".damaged{copies or ''}"))
            return checkpoint
        for path, reason in damaged.items():
            raise CwcfError(f"checkpoint {path} is damaged and no other is intact ({reason}); use a new --workdir")
        return None

    def _saved(self) -> list[Path]:
        return sorted((path for path in self._folder.glob("*") if path.name.isdigit()), key=lambda p: int(p.name))


@contextlib.contextmanager
def _plainly_named(folder: Path) -> Iterator[Path]:
    """Yields a link to the folder, since Orbax reads a path as a glob pattern, and TensorStore as part of a URL."""
    with tempfile.TemporaryDirectory(prefix="cwcf-") as scratch:
        link = Path(scratch, "checkpoints")
        link.symlink_to(folder, target_is_directory=True)
        yield link


def _write(path: Path, arrays: dict[str, np.ndarray], metadata: dict[str, Any]) -> None:
    if jax.process_count() == 1:
        ocp.save(path, arrays, custom_metadata=metadata)
        return
    # v1 meets all processes in a collective, whichever are said to be active. It reads what v0 writes.
    alone = v0.options.MultiprocessingOptions(active_processes={0})
    with v0.Checkpointer(
        v0.PyTreeCheckpointHandler(multiprocessing_options=alone), multiprocessing_options=alone
    ) as writer:
        writer.save(path, arrays, custom_metadata=metadata)


def _this_process_alone() -> Any:
    """Or Orbax would wait for the other hosts, which leave the folder to process 0."""
    context = ocp.Context()
    if jax.process_count() > 1:
        context.multiprocessing.active_processes = {0}
    return context


def _read(path: Path, origin: Path) -> Checkpoint:
    metadata = ocp.metadata(path).custom_metadata
    refuse_newer(f"checkpoint {origin}", metadata["format"], FORMAT)
    arrays = {name: np.asarray(array) for name, array in ocp.load(path).items()}
    if _crc(metadata["progress"], arrays) != metadata["crc32"]:
        raise ValueError("its checksum does not match")
    return Checkpoint(json.loads(metadata["progress"]), arrays)


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _crc(text: str, arrays: dict[str, np.ndarray]) -> int:
    crc = zlib.crc32(text.encode())
    for name in sorted(arrays):
        crc = zlib.crc32(np.ascontiguousarray(arrays[name]).data, crc)
    return crc
