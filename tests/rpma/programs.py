"""Running the examples of librpma, for the tests beside this file."""

import os
import re
import subprocess
import tempfile
import unittest
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.build import BUILD, COMMAND
from tools.harness.hosts import Host, NoNamespaces, network
from tools.harness.pair import LOOPBACK, free_port
from tools.harness.process import Command, Process, clean_environment

EXAMPLES = BUILD / "examples/rpma"
LOG = EXAMPLES / "rpma-log"
HELPERS = BUILD / "tests/rpma"


@dataclass(frozen=True)
class Server:
    process: Process
    address: tuple[str, str]


@dataclass(frozen=True)
class Place:
    """Where a program runs, and with which options of `verbatim run`."""

    options: Sequence[str] = ()
    host: Host | None = None

    def start(self, command: Command, source: Path | None = None) -> Process:
        """With `source` for its input."""
        redirected: Command = ["sh", "-c", 'exec "$@" <"$0"', source] if source else []
        whole: Command = [*redirected, COMMAND, "run", *self.options, "--", *command]
        whole = self.host.inside(whole) if self.host else whole
        return Process(whole, seconds=60, environment=clean_environment())

    def run(self, command: Command, source: Path | None = None) -> str:
        with self.start(command, source) as process:
            return process.finish()

    @contextmanager
    def serving(self, program: Path, offers: Sequence[str | Path]) -> Iterator[list[Server]]:
        """One server for each text or file."""
        with ExitStack() as stack:
            servers: list[Server] = []
            for offer in offers:
                address = self.host.ipv4 if self.host else LOOPBACK, str(free_port())
                while any(server.address == address for server in servers):
                    address = address[0], str(free_port())
                process = stack.enter_context(self.start([program, "serve", *address, offer]))
                servers.append(Server(process, address))
            for server in servers:
                server.process.wait_until(lambda: "listening" in server.process.output, "listen")
            yield servers


HERE = Place()
ROUTES = [Place(["--route", route]) for route in ("auto", "copy", "message")]


def two_hosts(case: unittest.TestCase) -> tuple[Place, Place]:
    """For the length of a case."""
    stack = ExitStack()
    case.addCleanup(stack.close)
    try:
        one, other = stack.enter_context(network(2)).hosts
    except NoNamespaces as reason:
        case.skipTest(f"network namespaces cannot be made: {reason}")
    key = f"{stack.enter_context(tempfile.TemporaryDirectory())}/key"
    subprocess.run([COMMAND, "keygen", key], check=True, capture_output=True)
    return Place(["--key", key], one), Place(["--key", key], other)


def append_command(program: Path, servers: Sequence[Server]) -> Command:
    return [program, "append", *(word for server in servers for word in server.address)]


def write_lines(file: Path, lines: Sequence[str]) -> Path:
    file.write_text("".join(f"{line}\n" for line in lines))
    return file


def acknowledged(output: str) -> list[str]:
    return re.findall(r"^committed (.*)\n", output, re.MULTILINE)


def records_of(file: Path) -> list[str]:
    return subprocess.check_output([LOG, "print", file], text=True).splitlines()


def disk_folder(case: unittest.TestCase) -> Path:
    """A new folder whose files reach a disk, for the length of a case."""
    parent = os.environ.get("TEST_DISK", "/var/tmp")
    kind = subprocess.run(["stat", "-fc", "%T", parent], capture_output=True, text=True).stdout
    if kind.strip() in ("", "tmpfs", "ramfs") or not os.access(parent, os.W_OK):
        case.skipTest(f"{parent} is not a folder on a disk that can be written: set TEST_DISK")
    folder = tempfile.TemporaryDirectory(prefix="verbatim-", dir=parent)
    case.addCleanup(folder.cleanup)
    return Path(folder.name)
