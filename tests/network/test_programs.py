"""The distribution's unmodified programs, between network namespaces. Each case makes its own."""

import os
import re
import unittest
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from tests.build import BUILD, require_provider
from tests.network.test_keys import DIGITS, PASTED
from tests.programs.table import PROGRAMS, Program, Side, pingpong
from tests.programs.test_programs import NAPS, PROGRAM_SECONDS, ProgramCase
from tools.harness import procfs, tap
from tools.harness.hosts import (
    INTERFACE,
    SUBNET,
    USUAL_MTU,
    Host,
    Network,
    NoNamespaces,
    make_key,
    network,
)
from tools.harness.installation import Installation, installed
from tools.harness.pair import Meeting, finish_pair, running_pair
from tools.harness.process import Command, Process

PORT = 18515
WIDTH = 4
ROWS = {program.name: program for program in PROGRAMS}
RPING = ROWS["rping -V"]


@contextmanager
def hosts(
    count: int, ipv4: bool = True, mounts: Sequence[str] = (), mtu: int = USUAL_MTU
) -> Iterator[Network]:
    try:
        with network(count, ipv4, mounts, mtu) as made:
            yield made
    except NoNamespaces as reason:
        raise unittest.SkipTest(f"network namespaces cannot be made: {reason}") from None


@dataclass(frozen=True)
class Row:
    program: Program
    options: str = ""  # of `verbatim run`, in which {own} is the host's address
    over_ipv6: bool = False
    has_ipv4: bool = True
    mtu: int = USUAL_MTU


def fi_pingpong(options: str, last_size: str) -> Program:
    command = f"fi_pingpong -c -I 3 {options}"
    prints = [rf"^{last_size} +3 +=3 "]
    return Program(
        f"fi_pingpong {options}",
        Side(f"{command} -P {{port}} {{address}}", prints),
        Side(f"{command} -B {{port}}", prints),
    )


def rows() -> Iterator[Row]:
    for program in PROGRAMS:
        if program.server and " -a" not in program.name:
            yield Row(replace(program, naps=program.name.startswith("ib_")))
    yield Row(ROWS["ib_write_bw -a"], "--encrypt")
    yield Row(ROWS["ib_read_bw -a"])
    for kind in ("uc", "ud", "srq"):
        yield Row(pingpong(f"ibv_{kind}_pingpong", "-s 1024", 1024))
    for flags, device in (("-g 0", "ib"), ("-g 1", "roce")):
        yield Row(pingpong("ibv_rc_pingpong", flags), f"--device {device}")
    yield Row(RPING, "--device roce --encrypt")
    yield Row(RPING, "--listen {own} --port 5000")
    yield Row(RPING, f"--listen {INTERFACE}")
    yield Row(RPING, over_ipv6=True)
    yield Row(RPING, over_ipv6=True, has_ipv4=False)
    yield Row(pingpong("ibv_rc_pingpong"), "--listen {own}", over_ipv6=True)
    yield Row(pingpong("ibv_ud_pingpong", "-g 0 -s 1024", 1024), "--listen {own}", over_ipv6=True)
    yield Row(fi_pingpong("-e rdm -m tagged", "1m"), "--fabric")
    yield Row(fi_pingpong("-e dgram", "64k"), "--fabric")


class RowCase(ProgramCase):
    def __init__(self, site: Installation, row: Row) -> None:
        super().__init__(site, "auto", row.program)
        self.row = row
        self.reach: Command = ["--key", site.home / "key"]
        self.hosts: Sequence[Host] = []

    def id(self) -> str:
        family = ["IPv6" if self.row.has_ipv4 else "IPv6 alone"] if self.row.over_ipv6 else []
        mtu = [f"MTU {self.row.mtu}"] if self.row.mtu != USUAL_MTU else []
        return ", ".join(filter(None, [self.program.name, self.row.options, *family, *mtu]))

    def isolate(self, stack: ExitStack) -> list[int]:
        if "--fabric" in self.row.options:
            require_provider()
        made = hosts(2, self.row.has_ipv4, self.scratch.mounts, self.row.mtu)
        self.hosts = stack.enter_context(made).hosts
        return [host.pid for host in self.hosts]

    def address_of(self, host: Host) -> str:
        return host.ipv6 if self.row.over_ipv6 else host.ipv4

    def port(self) -> int:
        return getattr(self.program, "fixed_port", None) or PORT

    def meeting(self) -> Meeting:
        return self.program.meeting

    def run_at(self, host: Host) -> Command:
        options = self.row.options.format(own=self.address_of(host)).split()
        return [self.site.command, "run", *self.reach, *options, "--"]

    def start_at(self, host: Host, side: Side, server: Host) -> Process:
        # The pingpong programs swap their addresses over IPv4, whatever those are.
        address = self.address_of(server) if self.program.meeting is Meeting.CM else server.ipv4
        command = side.command.format(address=address, port=self.port()).split()
        run = self.run_at(host)
        return host.start(self.site, [*run, *command], PROGRAM_SECONDS, self.variables())

    def outputs(self) -> list[tuple[Side, str]]:
        client, server = self.program.client, self.program.server
        assert server
        here, there = self.hosts
        places = (there, server), (here, client)
        starts = [partial(self.start_at, *place, there) for place in places]
        with running_pair(starts[0], starts[1], self.meeting(), self.port(), there.pid) as pair:
            return list(zip((server, client), finish_pair(*pair)))


class Scenes(unittest.TestCase):
    site: Installation

    def rping(self, site: Installation, host: Host, key: Path, role: str, to: Host) -> Process:
        command = f"rping {role} -a {to.ipv4} -p {PORT} -C 5 -V -v".split()
        return host.start(site, [site.command, "run", "--key", key, "--", *command])

    def check_pings(self, server: "partial[Process]", client: "partial[Process]", at: Host) -> None:
        with running_pair(server, client, Meeting.CM, PORT, at.pid) as pair:
            for output in finish_pair(*pair):
                self.assertIn("rdma-ping-4", output)
                self.assertNotIn("verbatim: ", output)

    def test_handoffs_work_where_the_kernel_cannot_name_sockets(self) -> None:
        without = self.site.add(BUILD / "tests/cli/without")
        run: Command = [without, "autobind", self.site.command, "run", "--key", "key", "--"]
        with hosts(2) as made:
            here, there = made.hosts
            rping = f"rping -a {there.ipv4} -p {PORT} -C 5 -V -v".split()
            server = partial(there.start, self.site, [*run, *rping, "-s"])
            self.check_pings(server, partial(here.start, self.site, [*run, *rping, "-c"]), there)

    def key_of(self, site: Installation, name: str, text: str) -> Path:
        key = site.prefix / name
        key.write_bytes(text.encode())
        key.chmod(0o600)
        if site.user:
            os.chown(key, site.user, site.user)
        return key

    def root(self) -> Installation:
        if not self.site.user:
            self.skipTest("only root can be two users")
        return replace(self.site, user=None)

    def test_pasted_key_is_the_same_key(self) -> None:
        keys = [self.key_of(self.site, name, text) for name, text in PASTED.items()]
        with hosts(2) as made:
            here, there = made.hosts
            for key in keys[1:]:
                server = partial(self.rping, self.site, there, keys[0], "-s", there)
                client = partial(self.rping, self.site, here, key, "-c", there)
                self.check_pings(server, client, there)

    def test_ordinary_client_of_a_server_run_as_root(self) -> None:
        root = self.root()
        keys = [self.key_of(root, "root's", DIGITS), self.key_of(self.site, "client's", DIGITS)]
        with hosts(1) as made:
            host = made.hosts[0]
            server = partial(self.rping, root, host, keys[0], "-s", host)
            client = partial(self.rping, self.site, host, keys[1], "-c", host)
            self.check_pings(server, client, host)

    def test_users_with_different_keys_share_the_port(self) -> None:
        root = self.root()
        key = self.site.home / "key"
        options: Command = ["--key", self.key_of(root, "first user's", DIGITS), "--"]
        with hosts(2) as made:
            here, there = made.hosts
            with there.start(root, [root.command, "run", *options, "rping", "-s"]) as first:
                first.wait_until(lambda: 4791 in procfs.listening_tcp_ports(there.pid), "listen")
                server = partial(self.rping, self.site, there, key, "-s", there)
                client = partial(self.rping, self.site, here, key, "-c", there)
                self.check_pings(server, client, there)

    def write_launcher(self, all_hosts: Sequence[Host]) -> Path:
        """Takes the place of ssh."""
        cases = "".join(f"{host.ipv4}) pid={host.pid} ;;\n" for host in all_hosts)
        launcher = self.site.prefix / f"launch-{all_hosts[0].pid}"
        launcher.write_text(
            f'#!/bin/sh\ncase $1 in\n{cases}esac\nname=host-$pid\nshift\n'
            'exec nsenter --target=$pid --net unshare --uts sh -c "hostname $name && $*"\n'
        )
        launcher.chmod(0o755)
        return launcher

    def test_mpirun_across_four_hosts(self) -> None:
        require_provider()
        checks = self.site.add(BUILD / "tests/fabric/mpi_checks")
        # Entering the other namespaces takes the rights that made them.
        site = replace(self.site, user=None, home=self.site.prefix)
        key = self.key_of(site, "mpi's", DIGITS)
        with hosts(4) as made:
            mpirun = [
                *"mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none -n 8".split(),
                *["--host", ",".join(f"{host.ipv4}:2" for host in made.hosts)],
                *["--mca", "plm_rsh_agent", str(self.write_launcher(made.hosts))],
                *["--mca", "oob_tcp_if_include", f"{SUBNET}.0/24"],
                *["--mca", "mpi_yield_when_idle", "1"],
            ]
            run: Command = [site.command, "run", "--fabric", "--verbose", "--key", key, "--"]
            with made.hosts[0].start(site, [*mpirun, *run, checks], seconds=200) as job:
                output = job.finish()
        self.assertEqual(sorted(re.findall(r"rank (\d) passed", output)), list("01234567"))
        for host in made.hosts:
            self.assertRegex(output, rf"connected to process \d+ on {host.ipv4}")


def main() -> None:
    with installed(BUILD) as Scenes.site:
        Scenes.site.add(NAPS)
        make_key(Scenes.site)
        suite = unittest.defaultTestLoader.loadTestsFromTestCase(Scenes)
        suite.addTests(RowCase(Scenes.site, row) for row in rows())
        tap.main(suite, WIDTH)


if __name__ == "__main__":
    main()
