"""A real Slurm of one node, run from a temporary folder and listening on loopback."""

import contextlib
import getpass
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from tests.helpers import free_ports

CONFIG = """\
ClusterName=test
SlurmctldHost={host}({address})
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/munge
AuthInfo=socket={home}/munge.socket,cred_expire=10
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ReturnToService=2
NodeName=localhost NodeHostname={host} NodeAddr={address} CPUs=2 RealMemory=64000
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
PartitionName=main Nodes=ALL Default=YES State=UP GraceTime=120
PartitionName=urgent Nodes=ALL State=UP PriorityTier=2
"""


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


@contextlib.contextmanager
def running():
    programs = {
        name: shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
        for name in ("munged", "slurmctld", "slurmd", "sbatch")
    }
    if not all(programs.values()):
        pytest.skip("Slurm and munge are not installed")
    host = socket.gethostname().split(".")[0]
    # Slurm listens on the address of the host's name, and offers no other way to keep off the network.
    hosts = [line.split("#")[0].split() for line in Path("/etc/hosts").read_text().splitlines()]
    address = next((fields[0] for fields in hosts if host in fields[1:]), "")
    if not address.startswith("127."):
        pytest.skip("this host's name is not a loopback address")

    with tempfile.TemporaryDirectory(prefix="slurm-") as name, pytest.MonkeyPatch.context() as patch:
        home, daemons = Path(name), []
        (home / "munge.key").write_bytes(secrets.token_bytes(128))
        (home / "munge.key").chmod(0o600)
        values = {"host": host, "address": address, "ports": free_ports(2), "user": getpass.getuser(), "home": home}
        (home / "slurm.conf").write_text(CONFIG.format(**values))
        for variable in [variable for variable in os.environ if variable.startswith(("SLURM_", "SBATCH_"))]:
            patch.delenv(variable)
        patch.setenv("SLURM_CONF", str(home / "slurm.conf"))

        def start(program, *arguments):
            with (home / f"{program}.out").open("w") as log:
                daemons.append(subprocess.Popen([programs[program], *arguments], stdout=log, stderr=log))

        def is_ready():
            assert all(daemon.poll() is None for daemon in daemons), [log.read_text() for log in home.glob("*.out")]
            return subprocess.run(["sinfo", "-h", "-o", "%T"], capture_output=True, text=True).stdout.strip() == "idle"

        try:
            kept = [f"--{kind}-file={home}/munge.{kind}" for kind in ("key", "pid", "seed")]
            start("munged", "--foreground", "--force", f"--socket={home}/munge.socket", *kept)
            until((home / "munge.socket").exists, 20)
            start("slurmctld", "-D", "-i")
            start("slurmd", "-D", "-N", "localhost")
            until(is_ready, 60)
            try:
                yield
            finally:
                ask("scancel", f"--user={getpass.getuser()}")
                until(lambda: not ask("squeue", "-h"), 60)
        finally:
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait()
