"""The distribution's unmodified programs, between network namespaces that speak RoCE."""

import json
import re
import unittest
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tests.build import BUILD
from tests.faults.test_trace import tshark
from tests.middleware.table import rdmacm_examples
from tests.network.test_programs import PORT, ROWS, RPING, WIDTH, Row, RowCase, hosts
from tests.programs.table import PROGRAMS, Program, pingpong
from tests.programs.test_programs import NAPS
from tools.harness import tap
from tools.harness.hosts import BY_ROCE, JUMBO_MTU, Host, make_key
from tools.harness.installation import Installation, installed
from tools.harness.pair import Meeting, finish_pair, running_pair
from tools.harness.process import Command, Process


def programs() -> Iterator[Program]:
    for program in PROGRAMS:
        is_perftest = program.name.startswith("ib_")
        if program.server and " -a" not in program.name and "pingpong" not in program.name:
            yield replace(program, naps=is_perftest)
    yield next(each for each in rdmacm_examples() if each.name == "udaddy")
    for kind in ("rc", "uc", "ud", "srq"):
        yield pingpong(f"ibv_{kind}_pingpong", "-g 1 -s 1024 -c", 1024)
    yield pingpong("ibv_rc_pingpong", "-g 1 -e -c -s 10000", 10000)


def rows() -> Iterator[Row]:
    yield from map(Row, programs())
    yield Row(ROWS["ib_write_bw -a"], mtu=JUMBO_MTU)
    yield Row(ROWS["ib_read_bw -a"], mtu=JUMBO_MTU)
    yield Row(RPING, over_ipv6=True)
    yield Row(RPING, over_ipv6=True, has_ipv4=False)
    yield Row(RPING, "--check")
    yield Row(RPING, "--device mlx5")
    yield Row(pingpong("ibv_ud_pingpong", "-g 0 -s 1024", 1024), "--listen {own}", over_ipv6=True)


class RoceCase(RowCase):
    def __init__(self, site: Installation, row: Row) -> None:
        super().__init__(site, row)
        self.reach = BY_ROCE


class Scenes(unittest.TestCase):
    site: Installation

    def start(self, host: Host, options: Command, command: str) -> Process:
        return host.start(self.site, [self.site.command, "run", *options, "--", *command.split()])

    def ask(self, host: Host, *command: str) -> str:
        with host.start(self.site, [self.site.command, *command]) as process:
            return process.finish()

    def routes_between(self, client: Host, server: Host, options: Command) -> list[str]:
        rping = f"rping -a {server.ipv4} -p {PORT} -v"
        starts = [partial(self.start, server, options, f"{rping} -s")]
        starts += [partial(self.start, client, options, f"{rping} -c")]
        with running_pair(starts[0], starts[1], Meeting.CM, PORT, server.pid) as (_, pinger):
            pinger.wait_until(lambda: "rdma-ping-9" in pinger.output, "ping")
            shown = json.loads(self.ask(client, "ps", "--json"))["processes"]
        (qp,) = (qp for each in shown if each["pid"] == pinger.pid for qp in each["qps"])
        return list(qp["routes"])

    def test_each_peer_is_reached_in_its_own_way(self) -> None:
        with hosts(3) as made:
            here, listed, keyed = made.hosts
            options: Command = ["--key", "key", "--wire", "roce", "--peers"]
            both = [*options, f"{here.ipv4},{listed.ipv4}"]
            self.assertEqual(self.routes_between(here, listed, both), ["roce"])
            self.assertEqual(self.routes_between(here, keyed, [*options, listed.ipv4]), ["tcp"])
            self.assertNotIn("roce", self.routes_between(here, here, both))

    def check_multicast(self, options: Command) -> None:
        with hosts(2) as made:
            here, there = made.hosts
            mckey = "mckey -m 239.86.66.1 -b"
            with (
                self.start(there, options, f"stdbuf -oL {mckey} {there.ipv4}") as first,
                self.start(there, options, f"stdbuf -oL {mckey} {there.ipv4}") as second,
            ):
                for member in first, second:
                    member.wait_until(lambda: "joined dgid" in member.output, "join")
                with self.start(here, options, f"{mckey} {here.ipv4} -s") as sender:
                    for member in first, second, sender:
                        self.assertIn("data transfers complete", member.finish())

    def test_multicast_reaches_each_process_of_another_host(self) -> None:
        self.check_multicast(BY_ROCE)

    def test_the_beacon_shares_the_port(self) -> None:
        self.check_multicast(["--key", "key", "--wire", "roce", "--peers", "192.0.2.1"])

    def test_the_port_has_the_mtu_of_its_interface(self) -> None:
        for mtu, active in (1500, 1024), (JUMBO_MTU, 4096):
            with hosts(1, mtu=mtu) as made, self.start(made.hosts[0], BY_ROCE, "ibv_devinfo") as it:
                self.assertRegex(it.finish(), rf"(?s)active_mtu:\s+{active} .*link_layer:\s+Ether")

    def test_a_trace_has_the_packets_of_both_ways_once(self) -> None:
        trace = self.site.home / "roce.pcap"
        with hosts(2) as made:
            here, there = made.hosts
            rping = f"rping -a {there.ipv4} -p {PORT} -C 1 -S 2500"
            server = partial(self.start, there, BY_ROCE, f"{rping} -s")
            client = partial(self.start, here, [*BY_ROCE, "--trace", trace], f"{rping} -c")
            with running_pair(server, client, Meeting.CM, PORT, there.pid) as pair:
                finish_pair(*pair)
        fields = ["ip.src", "infiniband.bth.opcode", "infiniband.bth.psn", "_ws.col.Info"]
        lines = tshark(trace, "-Tfields", *(f"-e{field}" for field in fields)).splitlines()
        packets = sorted({tuple(line.split("\t")[:3]) for line in lines})
        for sender, opcodes in (here, [13, 14, 15]), (there, [6, 7, 8, 12]):
            seen = [int(opcode) for source, opcode, _ in packets if source == sender.ipv4]
            self.assertEqual(sorted(each for each in seen if each in opcodes), opcodes, lines)
        handshake = re.findall(r"CM: (\w+)", "\n".join(lines))[:3]
        self.assertEqual(handshake, ["ConnectRequest", "ConnectReply", "ReadyToUse"])

    def test_a_clusters_hosts_speak_it_and_can_be_parted(self) -> None:
        script = """
            verbatim on h2 -- rping -s -P &
            for _ in $(seq 500); do rping -c -a h2 -C 1 2>/dev/null && break; sleep 0.02; done
            stdbuf -oL rping -c -a h2 -v >pings &
            until [ -s pings ]; do sleep 0.02; done
            verbatim ps
            verbatim inject link:now:down --between h1 h2
            wait
        """
        cluster = "cluster --hosts 2 --wire roce -- bash -c".split()
        with self.site.start([self.site.command, *cluster, script]) as process:
            news = re.compile("retries exceeded: the link .* is down|a cluster with namespaces")
            process.wait_until(lambda: bool(news.search(process.output)), "lose its link")
            if "a cluster with namespaces" in process.output:
                self.skipTest("this user cannot make namespaces")
            self.assertRegex(process.output, r"RTS .* in 198.18.0.2 +roce ")


def main() -> None:
    with installed(BUILD) as Scenes.site:
        Scenes.site.add(NAPS)
        make_key(Scenes.site)
        suite = unittest.defaultTestLoader.loadTestsFromTestCase(Scenes)
        suite.addTests(RoceCase(Scenes.site, row) for row in rows())
        tap.main(suite, WIDTH)


if __name__ == "__main__":
    main()
