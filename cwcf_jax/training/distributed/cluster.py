"""Starting `jax.distributed`, from explicit flags, from Slurm's variables or on a Cloud TPU slice."""

import dataclasses
import os
import re
from collections.abc import Mapping
from typing import Any

from cwcf_jax.errors import CwcfError
from cwcf_jax.settings import Settings, setting

HEARTBEAT_SECONDS = 60  # of silence, after which a process counts as lost and all others end
_LOOPBACK = re.compile(r"(localhost|127\.[\d.]+|\[::1\]):\d+")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClusterConfig(Settings):
    cluster: str | None = setting(
        "Take the three flags below from Slurm's variables, or from the TPU slice.", None, choices=("slurm", "tpu")
    )
    coordinator: str | None = setting("HOST:PORT of process 0, for a run on several hosts.", None)
    processes: int | None = setting("How many processes the run has, as a rule one for each host.", None, at_least=1)
    process_id: int | None = setting("This one's number, from 0.", None, at_least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        given = [value is not None for value in (self.coordinator, self.processes, self.process_id)]
        if any(given) and self.cluster == "tpu":
            raise CwcfError("--cluster=tpu finds the hosts itself; drop --coordinator, --processes and --process_id")
        if any(given) and not all(given) and not self.cluster:
            raise CwcfError("--coordinator, --processes and --process_id go together, unless --cluster fills them in")
        address = re.fullmatch(r"(?:[\w.-]+|\[[\da-fA-F:]+\]):(\d{1,5})", self.coordinator or "host:1")
        if not address or not 0 < int(address[1]) < 2**16:
            raise CwcfError(f"--coordinator must be HOST:PORT, not {self.coordinator!r}")
        if self.processes and (self.process_id or 0) >= self.processes:
            raise CwcfError(f"--process_id={self.process_id} must be below --processes={self.processes}")

    def resolved(self, environment: Mapping[str, str]) -> "ClusterConfig":
        """Under Slurm, with what the flags leave open filled in from the step's variables."""
        if self.cluster != "slurm":
            return self
        try:
            # The port differs between jobs, steps and restarts that may meet on a node, and is not an ephemeral one.
            job, step = int(environment["SLURM_JOB_ID"]), int(environment["SLURM_STEP_ID"])
            port = 20_000 + (job + 1009 * step + 4001 * int(environment.get("SLURM_RESTART_COUNT", 0))) % 12_000
            found: dict[str, Any] = {
                "coordinator": f"{first_host(environment['SLURM_STEP_NODELIST'])}:{port}",
                "processes": int(environment["SLURM_STEP_NUM_TASKS"]),
                "process_id": int(environment["SLURM_PROCID"]),
            }
        except (KeyError, ValueError) as error:
            raise CwcfError(
                f"--cluster=slurm must be started by srun, whose variable is missing or bad: {error}"
            ) from None
        return ClusterConfig(
            **{name: value if getattr(self, name) is None else getattr(self, name) for name, value in found.items()}
        )


def first_host(hosts: str) -> str:
    """Of a Slurm host list, such as `gpu[07-09,12],cpu3`."""
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", hosts).split(",")[0]


def join(config: ClusterConfig) -> int:
    """Waits for all processes, and returns their number. Nothing is looked for unless a flag says so."""
    config = config.resolved(os.environ)
    if config.cluster != "tpu" and (config.processes or 1) == 1:
        return 1
    import jax

    # JAX would take SIGTERM for itself. The processes pass on that and Ctrl-C alike.
    jax.config.update("jax_enable_preemption_service", False)
    # From JAX 0.12, programs that were traced from different call stacks do not find each other in a collective.
    jax.config.update("jax_traceback_in_locations_limit", 0)
    if config.cluster == "tpu":
        jax.distributed.initialize(heartbeat_timeout_seconds=HEARTBEAT_SECONDS)
        return jax.process_count()
    jax.distributed.initialize(
        config.coordinator,
        config.processes,
        config.process_id,
        cluster_detection_method="deactivate",
        heartbeat_timeout_seconds=HEARTBEAT_SECONDS,
        coordinator_bind_address=config.coordinator if _LOOPBACK.fullmatch(str(config.coordinator)) else None,
    )
    return config.processes or 1
