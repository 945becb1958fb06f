"""Messages between the processes of one run. They travel as gradients do, so they need no port of their own."""

import io
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from cwcf_jax.training import hardware

_PIECE_WORDS = (2**8, 2**13, 2**20)  # each size is compiled once


class Message(NamedTuple):
    order: str
    details: dict[str, Any]
    arrays: Sequence[np.ndarray] = ()


class Broadcast:
    """Every process must make the same calls in the same order, a `send` meeting a `receive`."""

    def __init__(self) -> None:
        hosts = hardware.devices_by_host()
        self.rank, self.size = jax.process_index(), len(hosts)
        self._own, mesh = hosts[self.rank][0], Mesh(np.array([devices[0] for devices in hosts]), ("hosts",))
        self._rows = NamedSharding(mesh, PartitionSpec("hosts"))
        self._reduce = jax.jit(lambda rows: jnp.max(rows, axis=0), out_shardings=NamedSharding(mesh, PartitionSpec()))
        self.highest(0)  # connects now, for Gloo gives a latecomer only half a minute

    def highest(self, number: int) -> int:
        """Of the numbers that the processes give."""
        return int(self._maximum(np.array([number], np.uint32))[0])

    def send(self, message: Message) -> None:
        content, header = io.BytesIO(), json.dumps([message.order, message.details]).encode()
        content.write(header + b"\n")
        for array in message.arrays:
            np.save(content, array, allow_pickle=False)
        self._spread(content.getvalue())

    def receive(self) -> Message:
        whole = self._spread(b"")
        content, arrays = io.BytesIO(whole), []
        order, details = json.loads(content.readline())
        while content.tell() < len(whole):
            arrays.append(np.load(content))
        return Message(order, details, arrays)

    def _spread(self, content: bytes) -> bytes:
        """One process gives bytes and the others zeros, so the maximum is a broadcast."""
        high, low = self._maximum(np.array(divmod(len(content), 2**32), np.uint32)).tolist()
        length = high * 2**32 + low
        size = 4 * next((words for words in _PIECE_WORDS if 4 * words >= length), _PIECE_WORDS[-1])
        pieces = (content[first : first + size].ljust(size, b"\0") for first in range(0, length, size))
        return b"".join(self._maximum(np.frombuffer(piece, np.uint32)).tobytes() for piece in pieces)[:length]

    def _maximum(self, words: np.ndarray) -> np.ndarray:
        own = jax.device_put(words[None], self._own)
        rows = jax.make_array_from_single_device_arrays((self.size, len(words)), self._rows, [own])
        return np.asarray(self._reduce(rows))
