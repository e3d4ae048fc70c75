"""Correct programs are clean under valgrind's memcheck."""

import unittest
from functools import partial

from tests.build import BUILD
from tools.harness import tap
from tools.harness.installation import Installation, installed
from tools.harness.pair import LOOPBACK, Meeting, finish_pair, free_port, running_pair
from tools.harness.process import Command


class Memcheck(unittest.TestCase):
    site: Installation

    def checked(self, command: Command, *options: str) -> Command:
        log = f"--log-file={self.id()}.%p.log"
        return self.site.on_device(["valgrind", "--quiet", log, *options, *command])

    def check_logs(self, least: int) -> None:
        logs = [log.read_text() for log in self.site.home.glob(f"{self.id()}.*.log")]
        self.assertGreaterEqual(len(logs), least)
        self.assertEqual("".join(logs), "")

    def test_heap_buffers_with_unset_padding(self) -> None:
        program = self.site.add(BUILD / "tests/compatibility/plain_program")
        self.site.run(self.checked([program], "--leak-check=full"))
        self.check_logs(8)

    def test_what_an_unchecked_peer_wrote_counts_as_set(self) -> None:
        port = free_port()
        options = ["-a", LOOPBACK, "-p", str(port), "-C", "5", "-V", "-S", "60000"]
        server = partial(self.site.start, self.site.on_device(["rping", "-s", *options]))
        client = partial(self.site.start, self.checked(["rping", "-c", *options]))
        with running_pair(server, client, Meeting.CM, port) as pair:
            finish_pair(*pair)
        self.check_logs(1)

    def test_a_tool_that_asks_netlink_and_sysfs(self) -> None:
        counter = "/sys/class/infiniband/vbt0/ports/1/counters/port_xmit_data"
        self.assertIn("vbt0", self.site.run(self.checked(["rdma", "link"])))
        self.assertRegex(self.site.run(self.checked(["cat", counter])), r"\A\d+\n\Z")
        self.check_logs(2)


if __name__ == "__main__":
    with installed(BUILD) as Memcheck.site:
        tap.main()
