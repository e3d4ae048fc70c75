"""`verbatim ps` and `verbatim top`."""

import json
import os
import signal
import unittest
from collections.abc import Callable
from typing import Any

from tests.build import BUILD, require_provider
from tests.faults.running import pair, start, verbatim
from tools.harness import tap
from tools.harness.installation import installed
from tools.harness.pair import free_port
from tools.harness.process import Process

WIDTH = 2
UNPOLLED = BUILD / "tests/faults/unpolled"
# After this many it stands still, so its numbers can be known.
STALL = "--route message --fault send:nth=31:delay=3000s"


def listing() -> list[Any]:
    outcome = verbatim("ps", "--json")
    assert outcome.status == 0, outcome.output
    return list(json.loads(outcome.output)["processes"])


def entry_of(process: Process, condition: Callable[[Any], object]) -> Any:
    """Of the program, which may be a child of the command's, once `condition` holds for it."""
    found: list[Any] = []

    def has_it() -> bool:
        found[:] = [each for each in listing() if process.name.endswith(f" {each['command']}")]
        return bool(found and (found[0]["qps"] or found[0]["endpoints"]) and condition(found[0]))

    process.wait_until(has_it, "show in the listing as expected")
    return found[0]


def qp_of(process: Process, **expected: object) -> Any:
    return entry_of(process, lambda each: expected.items() <= each["qps"][0].items())["qps"][0]


class Ps(unittest.TestCase):
    def test_it_shows_both_ends_of_a_connection_even_when_they_are_stopped(self) -> None:
        with pair("ibv_rc_pingpong -s 100 -r 50 -e", "", STALL) as (server, client):
            stalled = qp_of(client, requests=30, send_queue=dict(used=1, depth=1))
            os.kill(server.pid, signal.SIGSTOP)
            process = entry_of(server, bool)
            text = verbatim("ps").output
        self.assertEqual((process["pid"], process["name"]), (server.pid, "ibv_rc_pingpong"))
        self.assertEqual(
            stalled,
            dict(
                qp_num=process["qps"][0]["peer_qp_num"],
                peer_qp_num=process["qps"][0]["qp_num"],
                peer=f"process {server.pid}",
                type="RC",
                state="RTS",
                routes=["message"],
                send_queue=dict(used=1, depth=1),
                receive_queue=dict(used=20, depth=64),
                requests=30,
                request_bytes=3000,
                receives=30,
                receive_bytes=3000,
                device="vbt0",
                port=1,
                last_error=None,
            ),
        )
        row = rf"{stalled['qp_num']:#x} +RC +RTS +{stalled['peer_qp_num']:#x} in process "
        self.assertRegex(text, rf"\n  {row}{server.pid} +message +1/1 +20/64 +30 +30\n")

    def test_it_shows_what_cqs_hold_and_whether_they_are_armed(self) -> None:
        for options in ("--route auto", "--route message", "--device mlx5"):
            with start(["run", *options.split(), "--", str(UNPOLLED)]) as process:
                process.wait_until(lambda: "\n" in process.output, "fill its CQs")
                sender, receiver = json.loads(process.output.splitlines()[0])
                cqs = entry_of(process, lambda each: each["cqs"][0]["used"] == 2)["cqs"]
                text = verbatim("ps").output
            self.assertEqual(
                [[cq[key] for key in ("used", "depth", "armed", "qp_nums")] for cq in cqs],
                [
                    [2, 63, None, [sender]],
                    [3, 63, "solicited", [receiver]],
                    [0, 1, "any", []],
                ],
                options,
            )
            self.assertRegex(text, rf"\n  {cqs[0]['cqn']} +2/63 +no +{sender:#x}\n")
            self.assertRegex(text, rf"\n  {cqs[1]['cqn']} +3/63 +solicited +{receiver:#x}\n")
            self.assertRegex(text, rf"\n  {cqs[2]['cqn']} +0/1 +any +-\n")

    def test_it_shows_the_route(self) -> None:
        for route, shown in {"auto": "mapped", "message": "message"}.items():
            option = f"--route {route}"
            with pair("ibv_rc_pingpong -s 8 -e -n 100000000", option, option) as (_, client):
                qp = entry_of(client, lambda each: each["qps"][0]["receives"] > 100)["qps"][0]
            self.assertIn(shown, qp["routes"])
            self.assertEqual("mapped" in qp["routes"], route == "auto")

    def test_it_shows_the_last_error(self) -> None:
        with pair("ibv_ud_pingpong -e", "", "--fault ud:nth=2:drop") as (_, client):
            qp_of(client, last_error="SEND (wr_id 2) was dropped: a fault was injected")
            self.assertIn("\n    last error: SEND (wr_id 2) was dropped", verbatim("ps").output)

    def test_it_shows_endpoints_of_libfabric(self) -> None:
        require_provider()
        stall = "--fabric --fault fi_send:nth=5:delay=3000s"
        with pair("fi_pingpong -e rdm -S 64", "--fabric", stall) as (_, client):
            entry = entry_of(client, lambda e: e["endpoints"][0]["receives"] == 4)
            (endpoint,) = entry["endpoints"]
        self.assertEqual((endpoint["type"], endpoint["requests"]), ("FI_EP_RDM", 4))

    def test_a_command_line_stays_text_and_other_users_see_nothing(self) -> None:
        name = f'"\x1b\\{free_port()}'
        command = f'exec -a "$0" ibv_rc_pingpong -p {free_port()}'
        with start(["run", "bash", "-c", command, name]) as process:
            process.wait_until(
                lambda: any(entry["command"].startswith(name) for entry in listing()), "show"
            )
            self.assertIn(f'{process.pid} (ib): "?\\', verbatim("ps").output)
            with installed(BUILD) as site:
                seen = json.loads(site.run([site.command, "ps", "--json"]))["processes"]
            self.assertEqual(process.pid in [each["pid"] for each in seen], not site.user)
        self.assertNotIn(process.pid, [each["pid"] for each in listing()])


class Top(unittest.TestCase):
    def test_it_shows_rates(self) -> None:
        slowly = "--route message --fault send:always:delay=10ms"
        with pair("ibv_rc_pingpong -s 1000 -e -n 1000000", "", slowly) as (_, client):
            number = entry_of(client, lambda each: each["qps"][0]["requests"])["qps"][0]["qp_num"]
            outcome = verbatim("top", "--json", "--count", 2, "--interval", 0.5)
            readings = outcome.output.splitlines()
            table = verbatim("top", "--count=1", "--interval=0.1").output
        self.assertEqual(len(readings), 2)
        (rates,) = [row for row in json.loads(readings[1])["rates"] if row.get("qp_num") == number]
        self.assertTrue(0 < rates["requests"] <= 103 and 0 < rates["receives"] <= 103, rates)
        self.assertAlmostEqual(rates["request_bytes"] / rates["requests"], 1000, delta=200)
        self.assertRegex(table, rf"ibv_rc_pingpong {number:#x} +RC +RTS +message +\d")

    def test_bad_options_are_refused(self) -> None:
        for arguments in ("top --interval 0", "top --count 0", "ps --check", "ps 1", "faults x"):
            outcome = verbatim(*arguments.split())
            self.assertEqual((outcome.status, len(outcome.output.splitlines())), (2, 1), arguments)


if __name__ == "__main__":
    tap.main(width=WIDTH)
