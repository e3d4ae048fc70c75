"""What iproute2's `rdma` shows under `verbatim run`, on a host of its own."""

import json
import os
import re
import unittest
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from tests.build import BUILD
from tools.harness import tap
from tools.harness.hosts import INTERFACE, Host, NoNamespaces, network
from tools.harness.installation import Installation, installed
from tools.harness.process import Process

PATH = {"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}
KINDS = ["pd", "cq", "qp", "cm_id", "mr", "ctx", "srq"]


def flatten(rows: list[Any]) -> list[dict[str, Any]]:
    """Some releases wrap each port's rows in a list."""
    return [row for each in rows for row in (each if isinstance(each, list) else [each])]


class RdmaTool(unittest.TestCase):
    site: Installation
    host: Host

    def setUp(self) -> None:
        stack = ExitStack()
        self.addCleanup(stack.close)
        try:
            self.host = stack.enter_context(network(1)).hosts[0]
        except NoNamespaces as error:
            self.skipTest(f"no network namespace can be made: {error}")

    def start(self, command: str, device: str = "ib") -> Process:
        variables = PATH | {"VERBATIM_DEVICE": device}
        return self.host.start(self.site, self.site.on_device(command.split()), 30, variables)

    def output(self, command: str, device: str = "ib") -> str:
        with self.start(command, device) as process:
            return process.finish()

    def rows(self, words: str, device: str = "ib") -> list[dict[str, Any]]:
        return flatten(json.loads(self.output(f"rdma -j {words}", device)))

    def summary(self) -> dict[str, int]:
        (row,) = self.rows("resource")
        return {kind: row[kind] for kind in KINDS}

    @contextmanager
    def connected_rpings(self, device: str = "ib") -> Iterator[tuple[Process, Process]]:
        def states(kind: str) -> list[str]:
            return [row["state"] for row in self.rows(f"resource show {kind}")]

        with self.start(f"rping -s -a {self.host.ipv4} -p 7001", device) as server:
            server.wait_until(lambda: states("cm_id") == ["LISTEN"], "listen")
            with self.start(f"rping -c -a {self.host.ipv4} -p 7001", device) as client:
                client.wait_until(lambda: states("qp") == ["RTS", "RTS"], "connect")
                yield server, client

    def test_a_roce_link_names_its_interface(self) -> None:
        (link,) = self.rows("link show", "roce")
        expected = {"ifname": "vbt0", "port": 1, "state": "ACTIVE", "netdev": INTERFACE}
        self.assertEqual({name: link.get(name) for name in expected}, expected)
        line = f"link vbt0/1 state ACTIVE physical_state LINK_UP netdev {INTERFACE}"
        self.assertEqual(self.output("rdma link", "roce").strip(), line)

    def test_an_infiniband_link_agrees_with_the_verbs(self) -> None:
        (link,) = self.rows("link show vbt0/1")
        self.assertRegex(self.output("ibv_devinfo"), rf"port_lid:\s+{link['lid']}\n")
        self.assertEqual(link["subnet_prefix"], "fe80:0000:0000:0000")
        self.assertNotIn("netdev", link)

    def test_the_device_agrees_with_the_verbs(self) -> None:
        (device,) = self.rows("-d dev")
        devinfo = self.output("ibv_devinfo")
        self.assertEqual((device["ifname"], device["node_type"]), ("vbt0", "ca"))
        self.assertIn("XRC", device["caps"])
        for ours, theirs in [("fw", "fw_ver"), ("node_guid", "node_guid")]:
            self.assertRegex(devinfo, rf"{theirs}:\s+{re.escape(device[ours])}\n")
        self.assertRegex(self.output("rdma dev"), r"^0: vbt0: node_type ca ")

    def test_resources_come_and_go_with_their_processes(self) -> None:
        self.assertEqual(self.summary(), dict.fromkeys(KINDS, 0))
        with self.connected_rpings():
            counts = self.summary()
            listed = {kind: len(self.rows(f"resource show {kind}")) for kind in KINDS}
        self.assertEqual(counts, listed)
        expected = {"cq": 2, "qp": 2, "cm_id": 3, "ctx": 2, "srq": 0}
        self.assertEqual({kind: counts[kind] for kind in expected}, expected)
        self.assertEqual(self.summary(), dict.fromkeys(KINDS, 0))
        self.assertRegex(self.output("rdma resource"), r"^0: vbt0: pd 0 cq 0 qp 0 cm_id 0 mr 0 ")

    def test_a_connection_is_shown_from_both_ends(self) -> None:
        with self.connected_rpings() as (server, client):
            qps = {row["pid"]: row for row in self.rows("resource show qp")}
            near, far = qps[client.pid], qps[server.pid]
            (found,) = self.rows(f"resource show qp lqpn {near['lqpn']}")
            (pd,) = self.rows(f"resource show pd pdn {near['pdn']}")
            (context,) = self.rows(f"resource show ctx pid {client.pid}")
            regions = self.rows(f"resource show mr pdn {near['pdn']}")
            (own_id,) = self.rows(f"resource show cm_id pid {client.pid}")
        self.assertEqual(found, near)
        self.assertEqual((near["type"], near["comm"]), ("RC", "rping"))
        self.assertEqual((near["rqpn"], far["rqpn"]), (far["lqpn"], near["lqpn"]))
        self.assertEqual(near["sq-psn"], far["rq-psn"])
        self.assertEqual(sorted(row["mrlen"] for row in regions), [16, 16, 64, 64])
        self.assertEqual((pd["users"], pd["ctxn"]), (len(regions) + 1, context["ctxn"]))
        self.assertEqual((own_id["lqpn"], own_id["state"]), (near["lqpn"], "CONNECT"))
        self.assertEqual(own_id["dst-addr"], f"{self.host.ipv4}:7001")

    def test_an_srq_names_its_queue_pairs(self) -> None:
        with self.start("ibv_srq_pingpong -q 4 -r 100") as server:
            server.wait_until(lambda: len(self.rows("resource show qp link vbt0/1")) == 4, "start")
            numbers = sorted(row["lqpn"] for row in self.rows("resource show qp"))
            (cq,) = self.rows("resource show cq")
            srqs = self.output("rdma resource show srq")
        self.assertEqual((cq["cqe"], cq["users"]), (127, 4))
        self.assertIn(f"type BASIC lqpn {','.join(map(str, numbers))} ", srqs)

    def test_statistics_are_those_of_the_hosts_processes(self) -> None:
        def entries() -> int:
            return int(self.rows("statistic")[0]["rx_cqe_64"])

        self.assertEqual(entries(), 0)
        with self.connected_rpings("mlx5") as (_, client):
            client.wait_until(lambda: entries() > 0, "count")

    def test_a_change_is_refused_with_the_reason(self) -> None:
        with self.start("rdma link add rxe0 type rxe netdev lo") as process:
            process.wait()
            self.assertEqual(process.end(), 1)
            self.assertIn("only Verbatim's options set up its device", process.output)


if __name__ == "__main__":
    with installed(BUILD) as RdmaTool.site:
        tap.main()
