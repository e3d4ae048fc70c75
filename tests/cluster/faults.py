"""RDMA traffic under the faults that `verbatim inject` gives a cluster."""

import json
import shlex
from pathlib import Path

from tests.build import require_provider
from tests.cluster.fixture import ClusterCase

RETRIES = "transport retry counter exceeded"
UP = "ESTABLISHED"


def inject(words: str) -> str:
    return f"!verbatim inject {words}"


def heal(words: str = "") -> str:
    return f"!verbatim heal {words}"


class Faults(ClusterCase):
    @property
    def puppet(self) -> Path:
        return self.added("puppet")

    def serve(self, host: str) -> str:
        return f"read < <(verbatim on {host} -- {self.puppet} serve 2>/dev/null)"

    def play(self, servers: str, *steps: str, options: str = "") -> list[str]:
        """The steps are taken on h1, once those hosts have a server each."""
        script = [*map(self.serve, servers.split()), shlex.join([str(self.puppet), *steps])]
        return self.script("\n".join(script), f"--quiet --hosts 3 {options}").splitlines()

    def test_a_partition_parts_two_hosts_while_a_third_carries_on(self) -> None:
        from_h3 = f"!verbatim on h3 -- {self.puppet} connect=h2 write=0"
        lines = self.play(
            "h2 h3",
            *["connect=h2", "connect=h3", "write=0", inject("link:now:down --between h1 h2")],
            *["write=0", "write=1", from_h3, "connect=h2", heal(), "connect=h2", "write=3"],
        )
        self.assertEqual(lines[:3], [UP, UP, "success"])
        self.assertEqual(lines[3:8], [RETRIES, "success", UP, "success", "UNREACHABLE"])
        self.assertEqual(lines[8:], [UP, "success"])

    def test_one_of_two_rails_fails_alone(self) -> None:
        for fault in (
            "link:now:down --between h1/vbt1 h2:vbt1",
            "link:now:down --from h2/1",
            "port:device=1:down --host h2",
        ):
            steps = ["connect=h2", "connect=h2-eth1", inject(fault), "write=0", "write=1"]
            lines = self.play("h2", *steps, options="--devices 2")
            self.assertEqual(lines, [UP, UP, "success", RETRIES], fault)

    def test_a_fault_holds_for_processes_that_start_later_until_it_is_healed(self) -> None:
        def look(host: str) -> str:
            return f"!verbatim on {host} -- {self.puppet} devices open port"

        lines = self.play(
            "",
            inject("port:device=0:down device:device=1:unplugged --host h2"),
            inject("ibv_query_port:now:EIO --host h3 --program another"),
            *[look("h2"), look("h3")],
            "!verbatim on h2 cat /sys/class/infiniband/vbt0/ports/1/state",
            *[heal("--host h2"), look("h2"), inject("ibv_query_port:now:EIO --program puppet")],
            *[look("h3"), "!verbatim ps --json"],
            options="--devices 2",
        )
        self.assertEqual(lines[:5], ["vbt0", "down", "vbt0 vbt1", "active", "1: DOWN"])
        self.assertEqual(lines[5:9], ["vbt0 vbt1", "active", "vbt0 vbt1", "EIO"])
        faults = json.loads("".join(lines[9:]))["faults"]
        self.assertEqual([each["program"] for each in faults], ["another", "puppet"])

    def test_a_host_loses_its_power_unheard_and_boots_again(self) -> None:
        serve = f"!bash -c '{self.serve('h2')}'"
        lines = self.play(
            "h2",
            *["connect=h2", inject("host:now:off --host h2"), "write=0"],
            "!verbatim on h2 true 2>/dev/null",
            *[heal("host:now:off"), "cm=0", serve, "connect=h2", "write=1"],
        )
        self.assertEqual(lines[:2] + lines[3:], [UP, RETRIES, "DISCONNECTED", UP, "success"])
        self.assertRegex(lines[2], r"^status [1-9]")

    def test_a_delay_is_paid_once_each_way(self) -> None:
        lines = self.play("h2", "connect=h2", inject("link:now:delay=1ms --host h2"), "time=0")
        self.assertGreaterEqual(float(lines[1]), 2000)

    def test_libfabric_is_delayed_between_hosts(self) -> None:
        require_provider()
        pingpong = "fi_pingpong -p verbatim -e rdm -S 65536 -I 4"
        script = f"""
            verbatim inject link:now:delay=20ms --between h1 h2
            verbatim on h2 -- {pingpong} >/dev/null &
            until {pingpong} h2 2>/dev/null; do kill -0 $!; done
        """
        microseconds = self.script(script, "--quiet").split()[-2]
        self.assertGreaterEqual(float(microseconds), 20000)

    def test_the_programs_own_packets_are_cut_too(self) -> None:
        if self.kind != "namespaces":
            self.skipTest("only namespaces can do that")
        ping = "timeout 0.3 bash -c 'exec 2>/dev/null 3<>/dev/tcp/{}/9' || echo $?"
        both = f"{ping.format('h2')}; {ping.format('h2-eth1')}"
        script = f"verbatim inject link:now:down --from h2/vbt1; {both}; verbatim heal; {both}"
        self.assertEqual(self.script(script, "--devices 2").split(), ["1", "124", "1", "1"])

    def test_hosts_draw_apart_and_each_repeats(self) -> None:
        draws = [f"!verbatim on {host} -- {self.puppet} open draws" for host in ("h2", "h3")]
        steps = [inject("ibv_query_port:p=0.5:EIO"), *draws]
        first = self.play("", *steps, options="--seed 5")
        self.assertNotEqual(first[0], first[1])
        self.assertEqual(self.play("", steps[0], *draws[::-1], options="--seed 5"), first[::-1])

    def test_a_mistake_gets_one_line_and_changes_nothing(self) -> None:
        mistakes = {
            "inject link:now:down --between h1 h2,h4": "there is no host h4",
            "inject link:now:down --to h2/vbt1": "there is 1 device",
            "inject port:now:down --host h0": '--host cannot be "h0"',
            "inject host:now:off": "it needs a host",
            "inject host:now:off --host h2,h1": "h1 runs the cluster's script",
            "heal --host h4": "there is no host h4",
        }
        lines = self.play("", *(f"!verbatim {each}" for each in mistakes), "!verbatim ps")
        for words, line, status in zip(mistakes.values(), lines[0::2], lines[1::2]):
            self.assertEqual((words in line, status), (True, "status 2"), line)
        self.assertEqual(lines[2 * len(mistakes):], ["No process is using the device."])
