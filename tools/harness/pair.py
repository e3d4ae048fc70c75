"""A server and its client, the client starting once the server listens."""

import enum
import errno
import itertools
import random
import re
import socket
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from tools.harness import procfs
from tools.harness.process import Process, ProgramError

LOOPBACK = "127.0.0.1"

# Below those that TCP and the connection manager pick by themselves, and given out in turn, so that
# none is taken while its server starts.
_PORTS = range(20000, 32768)
_turns = itertools.count(random.randrange(len(_PORTS)))


class Meeting(enum.Enum):
    """Where a server waits for its client."""

    TCP = enum.auto()
    CM = enum.auto()
    POLLING_CM = enum.auto()  # without ever sleeping
    KERNEL_CM = enum.auto()


def _cm_port_is_taken(port: int, host: int | None = None) -> bool:
    name = rf"@verbatim/(tcp|udp|ib)/{port}$"
    sockets = procfs.network_table("unix", host).read_text(errors="replace")
    return bool(re.search(name, sockets, re.MULTILINE))


def _tcp_port_is_taken(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind((LOOPBACK, port))
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            return True
    return False


def free_port() -> int:
    """A number that neither TCP nor the connection manager is using."""
    while True:
        port = _PORTS[next(_turns) % len(_PORTS)]
        if not _tcp_port_is_taken(port) and not _cm_port_is_taken(port):
            return port


def _is_listening(server: Process, meeting: Meeting, port: int, host: int | None) -> bool:
    if meeting is Meeting.TCP:
        return port in procfs.listening_tcp_ports(host)
    if meeting is Meeting.KERNEL_CM:
        ids = subprocess.run(["rdma", "resource", "show", "cm_id"], capture_output=True, text=True)
        return bool(re.search(rf"state LISTEN .* src-addr \S+:{port} ", ids.stdout))
    # A request for a port that is only bound waits half a second for the listener.
    if meeting is Meeting.POLLING_CM:
        return _cm_port_is_taken(port, host)
    # The name appears when the port is bound, and the server falls asleep once it also listens.
    return _cm_port_is_taken(port, host) and procfs.is_asleep(server.pid)


@contextmanager
def running_pair(
    start_server: Callable[[], Process],
    start_client: Callable[[], Process],
    meeting: Meeting,
    port: int,
    host: int | None = None,
) -> Iterator[tuple[Process, Process]]:
    """`host` is a process in the server's network namespace, if that is not ours."""
    with start_server() as server:
        is_ready = partial(_is_listening, server, meeting, port, host)
        server.wait_until(is_ready, f"listen on port {port}")
        with start_client() as client:
            yield server, client


def finish_pair(server: Process, client: Process) -> tuple[str, str]:
    """Waits for both to succeed, and gives the server's output and the client's."""
    try:
        client_output = client.finish()
    except ProgramError as error:
        raise ProgramError(f"{error}\nIts server printed:\n{server.output}") from None
    try:
        return server.finish(), client_output
    except ProgramError as error:
        raise ProgramError(f"{error}\nIts client printed:\n{client_output}") from None
