"""Messages between the processes of one run. They travel as gradients do, so they need no port of their own."""

import contextlib
import io
import json
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from cwcf_jax.training import hardware

_PIECE_WORDS = (2**8, 2**13, 2**20)  # each size is compiled once
IDLE_SECONDS = 3  # between the signs of life that process 0 gives while it works alone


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
        self.turn = threading.RLock()  # held by process 0 from an order until all have carried it out
        self.highest(0)  # connects now, for Gloo gives a latecomer only half a minute

    def highest(self, number: int) -> int:
        """Of the numbers that the processes give."""
        return int(self._maximum(np.array([number], np.uint32))[0])

    @contextlib.contextmanager
    def keeping_alive(self) -> Iterator[None]:
        """On process 0: keeps the others' wait for an order short, since a collective that waits too long is fatal."""
        ended = threading.Event()

        def beat() -> None:
            while not ended.wait(IDLE_SECONDS):
                with self.turn, contextlib.suppress(jax.errors.JaxRuntimeError):  # The next order meets it too.
                    if not ended.is_set():
                        self.send(Message("wait", {}))

        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            ended.set()
            with self.turn:
                pass

    def send(self, message: Message) -> None:
        content, header = io.BytesIO(), json.dumps([message.order, message.details]).encode()
        content.write(header + b"\n")
        for array in message.arrays:
            np.save(content, array, allow_pickle=False)
        self._spread(content.getvalue())

    def receive(self) -> Message:
        while (message := self._next()).order == "wait":
            pass
        return message

    def _next(self) -> Message:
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
