"""Debian's libfabric and MPI programs, unmodified, on the provider."""

import re
import unittest

from tests.build import BUILD
from tools.harness import tap
from tools.harness.installation import Installation, installed
from tools.harness.pair import LOOPBACK, Meeting, finish_pair, free_port, running_pair
from tools.harness.process import Command, Process

# What the provider says under --verbose, once for each endpoint.
ON_THE_PROVIDER = "verbatim: a libfabric endpoint has port"

# One value a line: a matrix of order 256, which sizes every test, on a grid of 2 by 2 ranks.
HPCC_INPUT = "\n".join(
    ["", "", "HPL.out", "8", "1", "256", "1", "32", "0", "1", "2", "2", "16.0"]
    + "1 2 1 4 1 2 1 1 1 1 1 1 2 64 0 0 1 8".split()
    + ["", "0", "256", "0", "32", ""]
)


class Programs(unittest.TestCase):
    site: Installation

    def start(self, command: Command, route: str = "auto") -> Process:
        options = ["--fabric", "--verbose", "--route", route, "--"]
        return self.site.start([self.site.command, "run", *options, *command], seconds=100)

    def run_mpi(self, ranks: int, command: Command, route: str = "auto") -> str:
        # Without --bind-to none, ranks on a busy machine cannot move to the core that is free.
        mpirun = ["mpirun.openmpi", "--oversubscribe", "--bind-to", "none", "-n", str(ranks)]
        with self.start([*mpirun, *command], route) as process:
            output = process.finish()
        self.assertGreaterEqual(output.count(ON_THE_PROVIDER), ranks, output)
        return output

    def test_run_makes_the_provider_visible(self) -> None:
        output = self.site.run(self.site.on_device(["fi_info", "-p", "verbatim"]))
        self.assertEqual(re.findall(r"type: (\w+)", output), ["FI_EP_RDM", "FI_EP_DGRAM"])

    def test_the_option_selects_it(self) -> None:
        with self.start(["fi_info"]) as process:
            self.assertEqual(set(re.findall(r"provider: (.*)", process.finish())), {"verbatim"})

    def check_pingpong(self, options: str, last_size: str) -> None:
        port = free_port()
        command = ["fi_pingpong", "-c", "-I", "3", *options.split()]
        with running_pair(
            lambda: self.start([*command, "-B", str(port)]),
            lambda: self.start([*command, "-P", str(port), LOOPBACK]),
            Meeting.TCP,
            port,
        ) as pair:
            for output in finish_pair(*pair):
                self.assertIn(ON_THE_PROVIDER, output)
                self.assertRegex(output, rf"(?m)^{last_size} +3 +=3 ")

    def test_fi_pingpong_reliable(self) -> None:
        self.check_pingpong("-e rdm -m tagged", "1m")

    def test_fi_pingpong_datagram(self) -> None:
        self.check_pingpong("-e dgram", "64k")

    def test_netpipe_integrity(self) -> None:
        output = self.run_mpi(2, ["NPopenmpi", "-i", "-n", "3", "-u", str(16 << 20)])
        self.assertNotIn("failed", output)
        self.assertRegex(output, r"\b1258291\d bytes .* Integrity check passed")

    def test_hpcc(self) -> None:
        (self.site.home / "hpccinf.txt").write_text(HPCC_INPUT)
        self.run_mpi(4, ["hpcc"])
        results = (self.site.home / "hpccoutf.txt").read_text()
        for line in ("Success=1", "CommWorldProcs=4", "MPIRandomAccess_Errors=0"):
            self.assertIn(line, results.splitlines())
        self.assertNotIn("FAILED", results)

    def check_mpi(self, route: str) -> None:
        output = self.run_mpi(3, [self.site.add(BUILD / "tests/fabric/mpi_checks")], route)
        self.assertEqual(sorted(re.findall(r"rank (\d) passed", output)), ["0", "1", "2"])

    def test_mpi_of_each_kind(self) -> None:
        self.check_mpi("auto")

    def test_mpi_of_each_kind_through_frames_alone(self) -> None:
        self.check_mpi("message")


if __name__ == "__main__":
    with installed(BUILD) as Programs.site:
        tap.main()
