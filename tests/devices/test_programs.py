"""Unmodified programs on several devices. UCX_PREFIX names another UCX than the system's."""

import itertools
import json
import re
import unittest
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from ipaddress import IPv6Address
from socket import inet_aton
from typing import Any

from tests.build import BUILD, COMMAND
from tests.cli.test_command import run
from tests.cli.test_rdma_tool import PATH, flatten
from tests.compatibility.test_ucx import LOADER, PREFIX
from tests.programs.table import Program, Side
from tests.programs.test_programs import NAPS, WIDTH, ProgramCase
from tools.harness import tap
from tools.harness.hosts import INTERFACE, Host, NoNamespaces, cabled_pair, make_key
from tools.harness.installation import Installation, installed
from tools.harness.pair import LOOPBACK, Meeting, finish_pair, running_pair
from tools.harness.process import Command, Process

PORT = 7001
MIB = 1 << 20
Place = tuple[int, int]  # a device's index, and a port's number


class OnHosts(unittest.TestCase):
    """Two hosts of its own, each with one interface. So only the first port is not on loopback."""

    site: Installation
    hosts: Sequence[Host]

    def setUp(self) -> None:
        stack = ExitStack()
        self.addCleanup(stack.close)
        try:
            self.hosts = stack.enter_context(cabled_pair())
        except NoNamespaces as error:
            self.skipTest(f"no network namespace can be made: {error}")

    def start(
        self, options: str, command: Command, host: int = 0, variables: Mapping[str, str] = PATH
    ) -> Process:
        wrapped: Command = [self.site.command, "run", *options.split(), "--", *command]
        return self.hosts[host].start(self.site, wrapped, 60, variables)

    def output(self, options: str, command: Command, host: int = 0) -> str:
        with self.start(options, command, host) as process:
            return process.finish()

    def rdma(self, options: str, words: str, host: int = 0) -> list[dict[str, Any]]:
        return flatten(json.loads(self.output(options, ["rdma", "-j", *words.split()], host)))

    def sent_bytes(self, options: str) -> list[int]:
        """Of each port of the first host."""
        script = "cat /sys/class/infiniband/*/ports/*/counters/port_xmit_data"
        return [4 * int(words) for words in self.output(options, ["sh", "-c", script]).split()]

    def qps_of(self, process: Process) -> list[dict[str, Any]]:
        processes = json.loads(self.site.run([self.site.command, "ps", "--json"]))["processes"]
        return [qp for each in processes if each["pid"] == process.pid for qp in each["qps"]]


class Inspecting(OnHosts):
    OPTIONS = "--devices 3 --ports 2 --name mlx5_"

    @contextmanager
    def connected_rpings(self) -> Iterator[tuple[Process, Process]]:
        """From mlx5_1:2 to mlx5_2:1."""
        server = f"rping -s -a 0.0.0.0 -p {PORT}".split()
        client = f"rping -c -I 127.0.0.4 -a 127.0.0.5 -p {PORT}".split()
        starts = [partial(self.start, self.OPTIONS, command) for command in (server, client)]
        with running_pair(starts[0], starts[1], Meeting.CM, PORT, self.hosts[0].pid) as pair:
            pair[1].wait_until(lambda: any(qp["receives"] for qp in self.qps_of(pair[1])), "ping")
            yield pair

    def test_rdma_lists_every_device_and_link(self) -> None:
        names = [row["ifname"] for row in self.rdma(self.OPTIONS, "dev")]
        self.assertEqual(names, ["mlx5_0", "mlx5_1", "mlx5_2"])
        links = self.rdma(f"{self.OPTIONS} --device roce", "link")
        self.assertEqual(
            [(row["ifname"], row["port"]) for row in links], list(itertools.product(names, (1, 2)))
        )
        self.assertEqual([row["netdev"] for row in links], [INTERFACE] + 5 * ["lo"])

    def test_rdma_shows_each_resource_on_its_device(self) -> None:
        with self.connected_rpings() as (server, client):
            qps = self.rdma(self.OPTIONS, "resource show qp")
            self.assertEqual(
                {(row["pid"], row["ifname"], row["port"]) for row in qps},
                {(client.pid, "mlx5_1", 2), (server.pid, "mlx5_2", 1)},
            )
            for kind in ("pd", "cq", "mr", "ctx"):
                rows = self.rdma(self.OPTIONS, f"resource show {kind}")
                self.assertEqual(
                    {(row["pid"], row["ifname"]) for row in rows},
                    {(client.pid, "mlx5_1"), (server.pid, "mlx5_2")},
                )
            # The wildcard listener is on all three.
            summary = [(row["qp"], row["cm_id"]) for row in self.rdma(self.OPTIONS, "resource")]
            self.assertEqual(summary, [(0, 1), (1, 2), (1, 2)])

    def test_ps_and_top_say_which_port_a_qp_is_on(self) -> None:
        with self.connected_rpings() as (_, client):
            (qp,) = self.qps_of(client)
            self.assertEqual((qp["device"], qp["port"]), ("mlx5_1", 2))
            top: Command = [self.site.command, "top", "--count", "1", "--interval", "0.01"]
            listing: Command = [self.site.command, "ps"]
            for command in (listing, top):
                self.assertRegex(self.site.run(command), rf"(?m){qp['qp_num']:#x} +RC .* mlx5_1:2$")
            rates = json.loads(self.site.run([*top, "--json"]))["rates"]
            (row,) = (row for row in rates if row["pid"] == client.pid)
            self.assertEqual((row["device"], row["port"]), ("mlx5_1", 2))


class Traffic(OnHosts):
    def test_an_outage_leaves_the_other_devices_on_the_mapped_route(self) -> None:
        program = self.site.add(BUILD / "tests/devices/port_outage")
        with self.site.start([self.site.command, "run", "--devices", "3", program]) as process:
            process.wait_until(lambda: "spared" in process.output, "finish its traffic")
            spared = re.findall(r"spared (\d+) (\d+)", process.output)[0]
            routes = {str(qp["qp_num"]): qp["routes"] for qp in self.qps_of(process)}
            self.assertEqual([routes[number] for number in spared], [["mapped"], ["mapped"]])

    def test_ucx_uses_two_rails_at_once(self) -> None:
        options = "--devices 2"
        variables = LOADER | {"UCX_TLS": "rc_verbs,ud_verbs"}
        server: Command = [PREFIX / "bin/ucx_perftest", "-p", str(PORT)]
        client = [*server, LOOPBACK, "-t", "tag_bw", "-s", str(4 * MIB), "-n", "100000000"]
        starts = [partial(self.start, options, side, 0, variables) for side in (server, client)]
        with running_pair(starts[0], starts[1], Meeting.TCP, PORT, self.hosts[0].pid) as pair:
            pair[1].wait_until(lambda: min(self.sent_bytes(options)) > 64 * MIB, "use both rails")
            first, second = self.sent_bytes(options)
            self.assertLess(max(first, second), 2 * min(first, second))
            for side in pair:
                self.assertNotRegex(side.output, r"UCX +(WARN|ERROR)|(?m:^verbatim: )")

    def test_the_connection_manager_takes_the_cable_that_leads_to_the_address(self) -> None:
        one, other = self.hosts
        one.ip(f"link add eth1 type veth peer name eth1 netns {other.pid}")
        for host in self.hosts:
            host.ip(f"address add 10.78.0.{host.number}/24 dev eth1", "link set eth1 up")
        options = f"--devices 2 --device roce --key {make_key(self.site, 'cable-key')}"
        server = partial(self.start, options, f"rping -s -a 0.0.0.0 -p {PORT}".split(), 1)
        client = partial(self.start, options, f"rping -c -V -a 10.78.0.2 -p {PORT}".split())
        with running_pair(server, client, Meeting.CM, PORT, other.pid) as pair:
            pair[1].wait_until(lambda: self.sent_bytes(options)[1] > 1000, "ping")
            self.assertEqual(self.sent_bytes(options)[0], 0)
            for side in pair:
                self.assertEqual([qp["device"] for qp in self.qps_of(side)], ["vbt1"])

    def test_a_listener_is_reached_at_an_address_that_is_newer_than_its_gids(self) -> None:
        options = f"--device roce --key {make_key(self.site, 'new-address-key')}"
        # This harmless event makes it fill its GID table before it listens.
        listen = f"env VERBATIM_FAULT=port:now:SM_CHANGE rping -s -C 3 -a 0.0.0.0 -p {PORT}"
        trace = self.site.home / "new-address.pcap"

        def call() -> Process:
            self.hosts[1].ip(f"address add 10.77.0.99/24 dev {INTERFACE}")
            return self.start(options, f"rping -c -v -C 3 -a 10.77.0.99 -p {PORT}".split())

        server = partial(self.start, f"{options} --trace {trace}", listen.split(), 1)
        with running_pair(server, call, Meeting.CM, PORT, self.hosts[1].pid) as pair:
            self.assertEqual(finish_pair(*pair)[1].count("ping data"), 3)
        # Each IPv4 header has a source and then a destination.
        client, new, old = (inet_aton(f"10.77.0.{last}") for last in (1, 99, 2))
        self.assertIn(new + client, trace.read_bytes())
        self.assertNotIn(old + client, trace.read_bytes())


class Perftest(ProgramCase):
    """Has the variables of several devices."""

    def __init__(self, site: Installation, program: Program, settings: Mapping[str, str]) -> None:
        super().__init__(site, "auto", program)
        self.settings = settings

    def variables(self) -> dict[str, str]:
        return super().variables() | dict(self.settings)


def address_of(place: Place, ports: int) -> str:
    gid = f"/sys/class/infiniband/vbt{place[0]}/ports/{place[1]}/gids/1"
    text = run(COMMAND, "run", "--devices", "3", "--ports", str(ports), "cat", gid).stdout
    return str(IPv6Address(text.strip()).ipv4_mapped)


def perftest(program: str, ports: int, server: Place, client: Place, uses_cm: bool) -> Program:
    def side(place: Place, more: str) -> Side:
        command = f"{program} -p {{port}} -n 100 -d vbt{place[0]} -i {place[1]} {more}"
        return Side(command, [rf"Device\s+: vbt{place[0]}"])

    target = "{address}"
    if uses_cm:  # which picks the devices by these addresses
        target = f"-R --source_ip {address_of(client, ports)} {address_of(server, ports)}"
    calling = side(client, target)
    return Program(
        f"{program}{' -R' * uses_cm} from vbt{client[0]}:{client[1]} to vbt{server[0]}:{server[1]}",
        replace(calling, prints=[*calling.prints, r"^ \d+ +100(\s+\d+\.\d+){3,}"]),
        side(server, "-R" * uses_cm),
        Meeting.CM if uses_cm else Meeting.TCP,
        naps=True,
    )


def perftests(site: Installation) -> Iterator[Perftest]:
    programs = itertools.cycle(["ib_write_bw", "ib_send_bw", "ib_read_bw", "ib_atomic_bw"])
    rows: list[tuple[int, Place, Place, bool]] = [
        *((1, (one, 1), (other, 1), False) for one, other in itertools.permutations(range(3), 2)),
        (2, (0, 2), (2, 2), False),
        (2, (1, 1), (1, 2), False),
        (1, (1, 1), (2, 1), True),
        (2, (2, 2), (1, 2), True),
    ]
    for personality, row in itertools.product(("ib", "roce", "mlx5"), rows):
        program = perftest(next(programs), *row)
        settings = {"DEVICE": personality, "DEVICES": "3", "PORTS": str(row[0])}
        yield Perftest(
            site,
            replace(program, name=f"{program.name} on {personality}"),
            {f"VERBATIM_{name}": value for name, value in settings.items()},
        )


def main() -> None:
    load = unittest.defaultTestLoader.loadTestsFromTestCase
    with installed(BUILD) as OnHosts.site:
        OnHosts.site.add(NAPS)
        perftest_cases = unittest.TestSuite(perftests(OnHosts.site))
        tap.main(unittest.TestSuite([load(Inspecting), load(Traffic), perftest_cases]), WIDTH)


if __name__ == "__main__":
    main()
