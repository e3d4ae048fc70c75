"""What being on the device costs a program that is doing nothing."""

import time
import unittest

from tests.build import BUILD
from tools.harness import procfs, tap
from tools.harness.installation import Installation, installed
from tools.harness.pair import LOOPBACK, Meeting, free_port, running_pair
from tools.harness.process import Process

# Long enough to catch a thread that wakes once a second.
WATCH_SECONDS = 1.2


def does_nothing_for_a_while(process: Process) -> bool:
    if not procfs.is_asleep(process.pid):
        return False
    before = procfs.activity(process.pid)
    time.sleep(WATCH_SECONDS)
    return procfs.activity(process.pid) == before and not process.has_exited()


class Idle(unittest.TestCase):
    site: Installation

    def start(self, command: str, route: str = "auto") -> Process:
        line_buffered = ["stdbuf", "--output=L", *command.split()]
        return self.site.start(self.site.on_device(line_buffered, route), seconds=15)

    def await_line(self, process: Process, text: str) -> None:
        process.wait_until(lambda: text in process.output, f"print {text!r}")

    def test_a_program_that_never_opens_the_device_gets_no_thread_or_descriptor(self) -> None:
        with self.start("tail --verbose --follow /etc/passwd") as process:
            self.await_line(process, "==> /etc/passwd <==")
            self.assertEqual(len(procfs.threads(process.pid)), 1)
            held = procfs.descriptors(process.pid)
            self.assertEqual([each for each in held if "socket:" in each or "memfd:" in each], [])

    def test_an_open_device_uses_no_cpu(self) -> None:
        with self.start("ibv_asyncwatch") as process:
            self.await_line(process, "vbt0: async event FD")
            process.wait_until(lambda: does_nothing_for_a_while(process), "fall idle")

    def check_idle_connection(self, route: str) -> None:
        """The server accepts one connection, and waits for a second that never comes."""
        port = free_port()
        with running_pair(
            lambda: self.start(f"ucmatose -b {LOOPBACK} -p {port} -c 2", route),
            lambda: self.start(f"ucmatose -s {LOOPBACK} -p {port} -c 1", route),
            Meeting.CM,
            port,
        ) as (server, client):
            self.await_line(client, "receiving data transfers")
            server.wait_until(lambda: does_nothing_for_a_while(server), "fall idle")

    def test_a_connected_process_uses_no_cpu(self) -> None:
        self.check_idle_connection("auto")

    def test_a_connected_process_uses_no_cpu_on_the_message_route(self) -> None:
        self.check_idle_connection("message")


if __name__ == "__main__":
    with installed(BUILD) as Idle.site:
        tap.main()
