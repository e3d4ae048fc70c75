"""UCX over raw queues. UCX_PREFIX names another UCX and Open MPI than the system's.

Usage: test_ucx.py [all]. Without "all", the two personalities take turns at ucx_perftest's cases.
"""

import itertools
import os
import re
import shutil
import sys
import unittest
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from functools import partial
from typing import Any

from tests.build import BUILD
from tests.compatibility.test_ucx import APART, LOADER, PREFIX, Traffic
from tests.network.test_programs import PORT, hosts
from tools.harness import tap
from tools.harness.hosts import Host, make_key
from tools.harness.installation import installed
from tools.harness.pair import Meeting, finish_pair, running_pair
from tools.harness.process import Command, Process

DEVICES = ("mlx5", "mlx5-roce")
TRANSPORTS = ("rc_mlx5", "dc_mlx5", "ud_mlx5")
SIZES = {"tag_lat": 8, "ucp_put_bw": 2000, "ucp_get": 65536, "ucp_fadd": 8, "ucp_am_bw": 262144}
# Its file system of statistics needs /run/user/UID, which only a user who logged in has.
QUIET = LOADER | {"UCX_LOG_LEVEL": "info", "UCX_VFS_ENABLE": "n"}
COMPLAINT = r"UCX +(WARN|ERROR)|(?m:^verbatim: )"
WIDTH = 2


def only(transport: str) -> dict[str, str]:
    """rc_mlx5 makes its connections over UD."""
    return QUIET | {"UCX_TLS": transport.replace("_mlx5", "_x")}


@dataclass(frozen=True)
class Row:
    test: str
    transport: str
    devx: str
    wait: str
    host_count: int
    device: str


def rows(is_every_one: bool) -> Iterator[Row]:
    choices: list[Any] = [SIZES, TRANSPORTS, "yn", ("poll", "sleep"), (1, 2), DEVICES]
    for picks in itertools.product(*(enumerate(each) for each in choices)):
        if is_every_one or sum(index for index, _ in picks) % 2:
            yield Row(*(choice for _, choice in picks))


class Perftest(Traffic):
    def __init__(self, row: Row) -> None:
        super().__init__()
        self.row = row

    def id(self) -> str:
        return "{} over {}, DEVX={}, {}, {} host(s), {}".format(*astuple(self.row))

    def start(self, host: Host, batch: str, *arguments: str) -> Process:
        run: Command = [self.site.command, "run", "--device", self.row.device, "--key", "key", "--"]
        command = [*run, PREFIX / "bin/ucx_perftest", "-p", str(PORT), *arguments]
        if not self.row.test.startswith(("tag_", "ucp_am_")):
            command += ["-b", batch]
        # At a lower level UCX 1.13 does not name an endpoint's lanes if they carry only atomics.
        variables = only(self.row.transport) | {"UCX_LOG_LEVEL": "debug"}
        variables["UCX_IB_MLX5_DEVX"] = self.row.devx
        return host.start(self.site, command, 30, variables)

    def runTest(self) -> None:
        row = self.row
        options = f"-t {row.test} -s {SIZES[row.test]} -E {row.wait} -n 50 -w 5".split()
        with hosts(row.host_count) as made:
            here, there = made.hosts[0], made.hosts[-1]
            server = partial(self.start, there, "target")
            client = partial(self.start, here, "initiator", there.ipv4, *options)
            with running_pair(server, client, Meeting.TCP, PORT, there.pid) as pair:
                served, measured = finish_pair(*pair)
        self.assertRegex(measured, r"(?m)^Final: +50 ")
        self.assertRegex(measured, rf"lane\[\d\]: +\d+:{row.transport}/\w+:1")
        self.assertNotRegex(served + measured, COMPLAINT)


class Programs(Traffic):
    def run_on(self, device: str, command: Command, variables: dict[str, str]) -> str:
        run: Command = [self.site.command, "run", "--device", device, "--"]
        output = self.site.run([*run, *command], variables)
        self.assertNotRegex(output, COMPLAINT)
        return output

    def test_ucx_finds_its_transports_with_no_setting(self) -> None:
        for device in DEVICES:
            output = self.run_on(device, [PREFIX / "bin/ucx_info", "-d"], LOADER)
            found = set(re.findall(r"Transport: (\w+)", output))
            self.assertLessEqual({*TRANSPORTS, "rc_verbs", "ud_verbs"}, found)

    def test_a_fence_orders_puts(self) -> None:
        program = self.site.add(BUILD / "tests/compatibility/ucx_fence")
        for transport in ("rc_mlx5", "dc_mlx5"):
            output = self.run_on("mlx5", [program], only(transport))
            self.assertIn("the puts kept their order", output)
            self.assertIn(f"rma({transport}/", output)

    def test_an_idle_worker_outlives_the_device_also_under_a_tracer(self) -> None:
        program = self.site.add(BUILD / "tests/compatibility/ucx_idle_worker")
        tracer = self.site.add(BUILD / "tests/compatibility/libucx_tracer.so")
        # On one core the worker is often in the device's code when that stops.
        command: Command = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0))), program]
        # uct_worker_progress is inline, so it needs the UCX that it was built with.
        output = self.run_on("mlx5", command, {"LD_PRELOAD": str(tracer)})
        self.assertEqual(output, "traced\n10 rounds\n")

    def check_mpi(self, device: str, variables: dict[str, str], lane: str) -> None:
        self.require_namespaces()
        launcher = shutil.which("mpirun.openmpi", path=PREFIX / "bin") or PREFIX / "bin/mpirun"
        settings = {"pml": "ucx", "osc": "ucx", "btl": "self", "oob_tcp_if_include": "lo"}
        settings |= {"pml_ucx_devices": "any", "mpi_yield_when_idle": "1"}
        variables = variables | {f"OMPI_MCA_{name}": value for name, value in settings.items()}
        ranks: Command = ["--oversubscribe", "-n", "4", *APART, self.site.prefix / "mpi_exchange"]
        output = self.run_on(device, [launcher, *ranks], variables)
        self.assertEqual(output.count("got every word"), 4, output)
        self.assertIn(f"tag({lane}/", output)

    def test_mpi_takes_rc_mlx5_unasked(self) -> None:
        self.check_mpi("mlx5-roce", QUIET, "rc_mlx5")

    def test_mpi_over_dc_mlx5(self) -> None:
        self.check_mpi("mlx5", only("dc_mlx5"), "dc_mlx5")

    def test_mpi_over_ud_mlx5(self) -> None:
        self.check_mpi("mlx5", only("ud_mlx5"), "ud_mlx5")


def main() -> None:
    is_every_one = sys.argv[1:2] == ["all"] and bool(sys.argv.pop(1))
    with installed(BUILD) as Traffic.site:
        make_key(Traffic.site)
        Traffic.site.add(BUILD / "tests/middleware/mpi_exchange")
        # As in tests/compatibility/test_ucx.py, these keep each end from sleeping on its memory.
        (Traffic.site.home / "target").write_text("polling -E poll\n")
        (Traffic.site.home / "initiator").write_text("sleeping -o\n")
        suite = unittest.defaultTestLoader.loadTestsFromTestCase(Programs)
        suite.addTests(map(Perftest, rows(is_every_one)))
        tap.main(suite, WIDTH)


if __name__ == "__main__":
    main()
