"""One run on several hosts. Process 0 runs the whole host loop, and the others step when it says so.

It alone reads the clock, evaluates, and touches the run folder. So the processes cannot come to different
decisions and wait for each other for ever, and they need no shared disk.
"""

import os
import signal
import sys
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

import jax

from cwcf_jax.core.environment import Environment
from cwcf_jax.core.sharding import Devices, Sharded
from cwcf_jax.data.dataset import Dataset
from cwcf_jax.errors import CwcfError, one_line
from cwcf_jax.methods.interface import Method, MethodConfig, Registration, Task
from cwcf_jax.methods.registry import METHODS
from cwcf_jax.settings import from_json
from cwcf_jax.training import hardware, loading, signals
from cwcf_jax.training.cache import Workshop
from cwcf_jax.training.chunks import Chunks, Tally
from cwcf_jax.training.config import RunConfig
from cwcf_jax.training.distributed import cluster
from cwcf_jax.training.distributed.broadcast import Message, Team


def on_process_0(given: dict[str, Any], train: Callable[[Workshop], None]) -> None:
    """Calls `train`, or on any other process of the cluster that `given` describes, helps with it."""
    hosts = cluster.join(cluster.ClusterConfig(**cluster.ClusterConfig.pick(given)))
    if hosts == 1:
        train(Workshop())
        return
    hardware.start_backend(given.get("devices"), hosts)
    try:
        team = Team()
        if team.rank:
            with signals.deferred() as stop_if_asked:
                _follow(team, given, stop_if_asked)
        else:
            _lead(team, train)
    except (CwcfError, OSError, signals.Interrupted):
        raise
    except BaseException as error:
        _abandon(error)


def _lead(team: Team, train: Callable[[Workshop], None]) -> None:
    try:
        train(_LeadingWorkshop(team))
    except signals.Interrupted as interrupted:
        team.send(Message("end", {"signal": interrupted.number}))
        raise
    except (CwcfError, OSError) as error:
        team.send(Message("end", {"error": one_line(error)}))
        raise
    team.send(Message("end", {}))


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


class _LeadingWorkshop(Workshop):
    def __init__(self, team: Team) -> None:
        super().__init__()
        self._team = team

    def _chunks(
        self, run: RunConfig, config: MethodConfig, dataset: Dataset, method: Method, devices: Devices
    ) -> Chunks:
        flags = run.as_flags(changes_result=True) | config.as_flags(changes_result=True)
        details = {"flags": flags, "data": loading.describe(dataset), "devices": len(devices.devices)}
        answers = [dataset.external_answers()] if dataset.problem.has_external else []
        self._team.send(Message("prepare", details, answers))
        if failed := self._team.highest(0):
            raise CwcfError(f"process {failed} could not start; its log says why")
        return _LeadingChunks(self._team, method, devices, dataset, run.seed)


class _LeadingChunks(Chunks):
    """Announces whatever involves the others' devices."""

    def __init__(self, team: Team, method: Method, devices: Devices, dataset: Dataset, seed: int) -> None:
        super().__init__(method, devices, dataset.splits["train"], seed)
        self._team = team

    def first_state(self) -> Sharded:
        self._team.send(Message("begin", {}))
        return super().first_state()

    def place(self, state: Sharded) -> Sharded:
        self._team.send(Message("place", {}, jax.tree.leaves(state)))
        return super().place(state)

    def fetch(self, state: Sharded) -> Sharded:
        self._team.send(Message("fetch", {}))
        return super().fetch(state)

    def run(self, state: Sharded, stage: int, tally: Tally, **options: Any) -> tuple[Sharded, Tally]:
        self._team.send(Message("run", {"stage": stage, "tally": tally, "options": options}))
        if number := self._team.highest(0):
            signal.raise_signal(number)  # another process was asked to stop, and so the run is
        return super().run(state, stage, tally, **options)


def _follow(team: Team, given: dict[str, Any], stop_if_asked: Callable[[], None]) -> None:
    message, state = team.receive(), Sharded((), ())
    if message.order == "prepare":
        try:
            chunks = _prepare(given, message)
        except (CwcfError, OSError):
            team.highest(team.rank)
            team.receive()
            raise
        team.highest(0)

    while message.order != "end":
        order, details, arrays = message = team.receive()
        if order == "begin":
            state = chunks.first_state()
        elif order == "place":
            state = chunks.place(jax.tree.unflatten(jax.tree.structure(state), arrays))
        elif order == "fetch":
            chunks.fetch(state)
        elif order == "run":
            team.highest(_signal_number(stop_if_asked))
            state, _ = chunks.run(state, details["stage"], Tally(*details["tally"]), **details["options"])

    if "signal" in message.details:
        raise signals.Interrupted(message.details["signal"])
    if "error" in message.details:
        raise CwcfError(f"process 0 ended the run: {message.details['error']}")


def _prepare(given: dict[str, Any], message: Message) -> Chunks:
    """The settings are those of process 0. Only the paths to the data are this process's own."""
    flags = given | from_json(message.details["flags"]) | {"hpc": "none", "hpc_in_sample": False, "hpc_rows": None}
    run, dataset = loading.load(RunConfig.from_flags(flags), lambda _: None)
    for answers in message.arrays:
        dataset = dataset.with_external(answers)
    if loading.describe(dataset) != message.details["data"]:
        raise CwcfError(f"process {jax.process_index()} has other data or prices than process 0")
    registration = METHODS[run.method]
    assert isinstance(registration, Registration)
    config, train = registration.config_type(**registration.config_type.pick(flags)), dataset.splits["train"]
    method = registration.build(config, Task(Environment(dataset.problem), train, run.lambda_))
    return Chunks(
        method, hardware.choose_devices(message.details["devices"], config.shards, "shard_map"), train, run.seed
    )


def _signal_number(stop_if_asked: Callable[[], None]) -> int:
    try:
        stop_if_asked()
    except signals.Interrupted as interrupted:
        return interrupted.number
    return 0
