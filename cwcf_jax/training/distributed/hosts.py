"""One run on several hosts. Process 0 runs the whole host loop, and the others step when it says so.

It alone reads the clock, evaluates, and touches the run folder. So the processes cannot come to different
decisions and wait for each other for ever, and they need no shared disk.
"""

import contextlib
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import jax

from cwcf_jax.core.sharding import Devices, Sharded
from cwcf_jax.data.dataset import Dataset, Split
from cwcf_jax.errors import CwcfError, one_line
from cwcf_jax.methods.compiled import CompiledMethod, Learner
from cwcf_jax.settings import from_json
from cwcf_jax.training import hardware, loading, signals, tasks
from cwcf_jax.training.cache import Cache
from cwcf_jax.training.chunks import Chunks, Tally
from cwcf_jax.training.config import RunConfig
from cwcf_jax.training.distributed import cluster
from cwcf_jax.training.distributed.broadcast import Broadcast, Message
from cwcf_jax.training.launch import Launch


def on_process_0(launch: Launch, train: Callable[[Cache], Any]) -> Any:
    """Returns what `train` does. On any other process of the launch's cluster, helps with it and returns None."""
    hosts = cluster.join(cluster.ClusterConfig(**cluster.ClusterConfig.pick(launch.given)))
    if hosts == 1:
        return train(Cache())
    hardware.start_backend(launch.given.get("devices"), hosts)
    try:
        broadcast = Broadcast()
        if not broadcast.rank:
            return _lead(broadcast, train)
        with signals.deferred() as stop_if_asked:
            return _follow(broadcast, launch, stop_if_asked)
    except (CwcfError, OSError, signals.Interrupted):
        raise
    except BaseException as error:
        _abandon(error)


def _lead(broadcast: Broadcast, train: Callable[[Cache], Any]) -> Any:
    try:
        with broadcast.keeping_alive():
            outcome = train(_LeadingCache(broadcast))
    except signals.Interrupted as interrupted:
        broadcast.send(Message("end", {"signal": interrupted.number}))
        raise
    except (CwcfError, OSError) as error:
        broadcast.send(Message("end", {"error": one_line(error)}))
        raise
    broadcast.send(Message("end", {}))
    return outcome


def _abandon(error: BaseException) -> NoReturn:
    """An orderly exit would wait for the other processes, which are gone or stuck in a step."""
    if not isinstance(error, Exception):  # a signal, outside training
        os._exit(1)
    if not isinstance(error, jax.errors.JaxRuntimeError) and "gloo" not in str(error).lower():
        traceback.print_exception(error)
    print(
        f"cwcf: error: this process failed or lost another ({one_line(error)}); the same command resumes",
        file=sys.stderr,
        flush=True,
    )
    os._exit(1)


class _LeadingCache(Cache):
    def __init__(self, broadcast: Broadcast) -> None:
        super().__init__()
        self._broadcast = broadcast

    def _chunks(
        self, run: RunConfig, method: CompiledMethod, dataset: Dataset, train: Split, learner: Learner, devices: Devices
    ) -> Chunks:
        flags = run.as_flags(changes_result=True) | method.as_flags(changes_result=True)
        details = {"flags": flags, "data": loading.describe(dataset), "devices": len(devices.devices)}
        answers = [dataset.as_drawn.external_answers()] if dataset.problem.has_external else []
        with self._broadcast.turn:
            self._broadcast.send(Message("prepare", details, answers))
            if failed := self._broadcast.highest(0):
                raise CwcfError(f"process {failed} could not start; its log says why")
            return _LeadingChunks(self._broadcast, learner, devices, train, run.seed)


class _LeadingChunks(Chunks):
    """Announces whatever involves the others' devices."""

    def __init__(self, broadcast: Broadcast, learner: Learner, devices: Devices, train: Split, seed: int) -> None:
        super().__init__(learner, devices, train, seed)
        self._broadcast = broadcast

    def first_state(self) -> Sharded:
        with self._announced(Message("begin", {})):
            return super().first_state()

    def place(self, state: Sharded) -> Sharded:
        with self._announced(Message("place", {}, jax.tree.leaves(state))):
            return super().place(state)

    def fetch(self, state: Sharded) -> Sharded:
        with self._announced(Message("fetch", {})):
            return super().fetch(state)

    def run(self, state: Sharded, stage: int, tally: Tally, **options: Any) -> tuple[Sharded, Tally]:
        with self._announced(Message("run", {"stage": stage, "tally": tally, "options": options})):
            if number := self._broadcast.highest(0):
                signal.raise_signal(number)  # another process was asked to stop, and so the run is
            return super().run(state, stage, tally, **options)

    @contextlib.contextmanager
    def _announced(self, message: Message) -> Iterator[None]:
        with self._broadcast.turn:
            self._broadcast.send(message)
            yield


def _follow(broadcast: Broadcast, launch: Launch, stop_if_asked: Callable[[], None]) -> None:
    message, state = broadcast.receive(), Sharded((), ())
    if message.order == "prepare":
        try:
            chunks = _prepare(launch, message)
        except (CwcfError, OSError):
            broadcast.highest(broadcast.rank)
            broadcast.receive()
            raise
        broadcast.highest(0)

    while message.order != "end":
        order, details, arrays = message = broadcast.receive()
        if order == "begin":
            state = chunks.first_state()
        elif order == "place":
            state = chunks.place(jax.tree.unflatten(jax.tree.structure(state), arrays))
        elif order == "fetch":
            chunks.fetch(state)
        elif order == "run":
            broadcast.highest(_signal_number(stop_if_asked))
            state, _ = chunks.run(state, details["stage"], Tally(*details["tally"]), **details["options"])

    if "signal" in message.details:
        raise signals.Interrupted(message.details["signal"])
    if "error" in message.details:
        raise CwcfError(f"process 0 ended the run: {message.details['error']}")


def _prepare(launch: Launch, message: Message) -> Chunks:
    """The settings are those of process 0. Only the paths to the data are this process's own."""
    flags = (
        launch.given | from_json(message.details["flags"]) | {"hpc": "none", "hpc_in_sample": False, "hpc_rows": None}
    )
    run, dataset = loading.load(RunConfig.from_flags(flags), lambda _: None, launch.sources)
    for answers in message.arrays:
        dataset = dataset.with_external(answers)
    if loading.describe(dataset) != message.details["data"]:
        raise CwcfError(f"process {jax.process_index()} has other data or prices than process 0")
    method = launch.method_of(run, flags)
    assert isinstance(method, CompiledMethod)
    task = tasks.of(run, method, tasks.arranged(run, method, dataset))
    devices = hardware.choose_devices(message.details["devices"], method.shards, "shard_map", run.deterministic)
    return Chunks(method.learner(task), devices, task.train, run.seed)


def _signal_number(stop_if_asked: Callable[[], None]) -> int:
    try:
        stop_if_asked()
    except signals.Interrupted as interrupted:
        return interrupted.number
    return 0
