"""Clusters of either kind, started by an ordinary user."""

import os
import shutil
import signal
import sys
import unittest
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tools.harness.installation import Installation
from tools.harness.process import Command, Process

# The one that runs the tests may be in a folder that is closed to the user.
PYTHON = shutil.which("python3", path=os.defpath) or sys.executable
PATH = {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}


@cache
def obstacle_to_namespaces(site: Installation) -> str:
    """Asked of another program, so that a fault of ours is no reason to skip."""
    script = "mount -t sysfs sysfs /sys && ip link add type veth && ip link add type bridge"
    command = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-c", script]
    with site.start(command, variables=PATH) as trial:
        return "" if trial.wait() and trial.end() == 0 else " ".join(trial.output.split())


@dataclass(frozen=True)
class Running:
    process: Process
    folder: Path

    @property
    def variables(self) -> dict[str, str]:
        """What another terminal needs."""
        return {"VERBATIM_CLUSTER": str(self.folder)} | PATH


class ClusterCase(unittest.TestCase):
    """Its cases are run in each of `kinds`."""

    installation: Installation
    kinds: tuple[str, ...] = ("namespaces", "loopback")

    def __init__(self, name: str, kind: str) -> None:
        super().__init__(name)
        self.kind = kind

    def id(self) -> str:
        return f"{super().id().removeprefix('tests.cluster.')}, {self.kind}"

    def setUp(self) -> None:
        self.site = self.installation.with_new_home()
        if self.kind == "namespaces":
            self.require_namespaces()

    def require_namespaces(self) -> None:
        if obstacle := obstacle_to_namespaces(self.installation):
            self.skipTest(f"namespaces cannot be made: {obstacle}")

    def cluster(self, options: str = "") -> Command:
        return [self.site.command, "cluster", "--kind", self.kind, *options.split(), "--"]

    def start(self, script: str, options: str = "") -> Process:
        return self.site.start([*self.cluster(options), "bash", "-ec", script], variables=PATH)

    def script(self, script: str, options: str = "") -> str:
        """Runs it on h1, and gives what it printed."""
        with self.start(script, options) as cluster:
            return cluster.finish()

    def status(self, command: Command, variables: dict[str, str] | None = None) -> tuple[int, str]:
        with self.site.start(command, variables=variables) as process:
            self.assertTrue(process.wait(), process.output)
            return process.end(), process.output

    @contextmanager
    def running(self, options: str = "", first: str = ":") -> Iterator[Running]:
        """A cluster that idles, once it has run `first`."""
        script = f'{first}\necho "up in $VERBATIM_CLUSTER"; exec sleep 300'
        with self.start(script, options) as cluster:
            cluster.wait_until(lambda: "up in /" in cluster.output, "come up")
            running = Running(cluster, Path(cluster.output.partition("up in ")[2].split()[0]))
            yield running
            if not cluster.has_exited():
                os.kill(cluster.pid, signal.SIGTERM)
                cluster.wait()

    def added(self, name: str) -> Path:
        """One of the files that test_cluster.py has added to the installation."""
        return self.site.prefix / name
