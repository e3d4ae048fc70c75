"""Two hosts on a veth pair: Verbatim through perftest, beside bare sockets, iperf3 and UCX."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench.report import Placement, print_table
from bench.rig import SECONDS, last_numbers, perftest_command, read_perftest, read_ucx, ucx_options
from bench.sampling import median_of, take_samples
from bench.scale import verdict
from bench.table import MIB, Unit, Work
from tools.harness.hosts import (
    BY_ROCE,
    INTERFACE,
    JUMBO_MTU,
    USUAL_MTU,
    Host,
    NoNamespaces,
    cabled_pair,
    make_key,
)
from tools.harness.installation import Installation
from tools.harness.pair import Meeting, finish_pair, free_port, running_pair
from tools.harness.process import Command

LATENCY = Work(Unit.NANOSECONDS, 8, 30_000)
RATE = Work(Unit.MESSAGES, 8, 1_000_000)
UCX_RATE = Work(Unit.MESSAGES, 8, 100_000)
BANDWIDTH = Work(Unit.BYTES, MIB, 2_000)


@dataclass(frozen=True)
class Subject:
    program: str
    work: Work
    variant: str = ""  # a test of UCX's, a floor's protocol, or an option of `verbatim run`

    def __str__(self) -> str:
        size = "1 MiB" if self.work.size == MIB else f"{self.work.size} B"
        return " ".join(filter(None, [self.program, self.variant, size]))


@dataclass(frozen=True)
class Goal:
    subject: Subject
    reference: Subject
    bound: float | None = None  # the most for a time, and otherwise the least

    def judge(self, ratio: float) -> list[str]:
        if self.bound is None:
            return ["", ""]
        if self.subject.work.unit is Unit.NANOSECONDS:
            return [f"at most {self.bound:g}", verdict(ratio <= self.bound)]
        return [f"at least {self.bound:g}", verdict(ratio >= self.bound)]


OURS = SEND_LATENCY, WRITE_BANDWIDTH, WRITE_RATE = (
    Subject("ib_send_lat", LATENCY),
    Subject("ib_write_bw", BANDWIDTH),
    Subject("ib_write_bw", RATE),
)
TCP_GOALS = [
    Goal(SEND_LATENCY, Subject("socket_floor", LATENCY, "tcp"), 1.3),
    Goal(SEND_LATENCY, Subject("ucx_perftest", LATENCY, "tag_lat"), 0.95),
    Goal(WRITE_BANDWIDTH, Subject("iperf3", BANDWIDTH), 0.9),
    Goal(WRITE_RATE, Subject("ucx_perftest", UCX_RATE, "ucp_put_bw"), 5),
    Goal(WRITE_RATE, Subject("ucx_perftest", UCX_RATE, "tag_bw"), 5),
    *(
        Goal(Subject(each.program, each.work, "--encrypt"), each, bound)
        for each, bound in zip(OURS, [None, 0.6, None])
    ),
]
ROCE_GOALS = [
    Goal(SEND_LATENCY, Subject("socket_floor", LATENCY, "udp"), 1.3),
    Goal(WRITE_BANDWIDTH, Subject("iperf3", BANDWIDTH), 0.6),
    Goal(Subject("ib_read_bw", BANDWIDTH), Subject("iperf3", BANDWIDTH)),
    Goal(WRITE_RATE, Subject("ucx_perftest", UCX_RATE, "ucp_put_bw")),
]


@dataclass(frozen=True)
class Wire:
    title: str
    mtu: int
    goals: Sequence[Goal]
    options: Sequence[str] = ()  # of `verbatim run`, in place of a key


ROWS = {
    "network": Wire("Between hosts", USUAL_MTU, TCP_GOALS),
    "roce": Wire("Between hosts by RoCE", JUMBO_MTU, ROCE_GOALS, BY_ROCE),
}


class NetworkRig:
    def __init__(
        self,
        site: Installation,
        build: Path,
        ucx: Path,
        wire: Wire,
        ends: Sequence[tuple[Host, int]],
    ) -> None:
        """`ends` has the server's host and core, and then the client's."""
        self._site = site
        self._floor = site.add(build / "bench/socket_floor")
        self._ucx_perftest = ucx / "ucx_perftest"
        self._reach = wire.options or ["--key", str(make_key(site))]
        self._ends = ends
        self._server = ends[0][0]

    def measure(self, subject: Subject) -> float:
        port, work, address = free_port(), subject.work, self._server.ipv4
        server: Command
        if subject.program == "socket_floor":
            server = [self._floor, subject.variant, str(port)]
            return last_numbers(self._run(server, [address], port), 1)[0]
        if subject.program == "iperf3":
            return self._measure_iperf(work, port)
        if subject.program == "ucx_perftest":
            server = [self._ucx_perftest, "-p", str(port)]
            output = self._run(server, [address, *ucx_options(subject.variant, work)], port)
            return read_ucx(output, work.unit)
        server = [self._site.command, "run", *self._reach, *subject.variant.split(), "--"]
        server = [*server, *perftest_command(subject.program, work, port)]
        return read_perftest(self._run(server, [address], port), work.unit)

    def _measure_iperf(self, work: Work, port: int) -> float:
        sizes = ["--length", str(work.size), "--blockcount", str(work.count)]
        client = ["--client", self._server.ipv4, "--json", *sizes]
        output = self._run(["iperf3", "--port", str(port)], client, port, ["--server", "--one-off"])
        return float(json.loads(output)["end"]["sum_received"]["bits_per_second"]) / 8e9

    def _run(self, both: Command, client: Command, port: int, server: Command = ()) -> str:
        variables = {"UCX_TLS": "tcp", "UCX_NET_DEVICES": INTERFACE}
        commands = [*both, *server], [*both, *client]
        starts = [
            partial(host.start, self._site, ["taskset", "-c", str(core), *each], SECONDS, variables)
            for (host, core), each in zip(self._ends, commands)
        ]
        with running_pair(starts[0], starts[1], Meeting.TCP, port, self._server.pid) as pair:
            return finish_pair(*pair)[1]


def describe(goal: Goal, series: dict[Subject, list[float]], placement: Placement) -> list[str]:
    ours, theirs = median_of(series, goal.subject), median_of(series, goal.reference)
    if not ours or not theirs:
        return [str(goal.subject), "-", "", "-", str(goal.reference), "-", "", "too few samples"]
    return [
        *[str(goal.subject), f"{ours:.2f}", goal.subject.work.unit.value],
        *[f"{ours / theirs:.2f}", str(goal.reference), f"{theirs:.2f}"],
        *(goal.judge(ours / theirs) if placement is Placement.NEAR else ["", ""]),
    ]


def run(
    wire: Wire,
    site: Installation,
    build: Path,
    ucx: Path,
    cores: Sequence[int],
    is_near: Callable[[], bool],
    rounds: int,
) -> None:
    subjects = list(dict.fromkeys(each for g in wire.goals for each in (g.subject, g.reference)))
    try:
        with cabled_pair(wire.mtu) as hosts:
            rig = NetworkRig(site, build, ucx, wire, list(zip(hosts, cores)))
            samples = take_samples(subjects, rig.measure, is_near, rounds)
    except NoNamespaces as reason:
        print(f"{wire.title}: not measured, since network namespaces cannot be made: {reason}\n")
        return
    for placement, series in samples.items():
        print(f"{wire.title}. {placement.value}:\n")
        rows = [describe(each, series, placement) for each in wire.goals]
        print_table([["", "median", "", "ratio", "to", "", "target", ""], *rows], "<><><><<")
