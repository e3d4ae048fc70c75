"""The libfabric provider beside libfabric's `shm` and Open MPI's own shared memory."""

import os
import random
import re
import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench.fabric_plot import draw
from bench.report import FEWEST_SAMPLES, Placement, print_table
from bench.rig import SECONDS, last_numbers
from bench.table import KIB, MIB
from tools.harness.installation import Installation
from tools.harness.pair import LOOPBACK, Meeting, finish_pair, free_port, running_pair
from tools.harness.process import Command, Process, ProgramError

# One-way times in nanoseconds, by size.
Times = dict[int, float]

OURS, SHM = "fi_pingpong, verbatim", "fi_pingpong, shm"
MPI_OURS, MPI_OWN = "NetPIPE, verbatim", "NetPIPE, Open MPI's shared memory"
PINGPONG_COUNTS = {8: 300_000, 64 * KIB: 10_000, MIB: 1_000}
# The lowest and the highest size of a sweep, and its repetitions of each.
NETPIPE_SWEEPS = [(1, 4 * KIB, 3000), (8 * KIB, 4 * MIB, 60)]
MECHANISMS = {
    "fresh data, ring": ("send", "auto"),
    "fresh data, mapped": ("read", "auto"),
    "fresh data, kernel copy": ("read", "copy"),
}
FRESH_SIZES = [64 * KIB, MIB, 16 * MIB]
ALONE, ONE_CORE = "tagged", "tagged, both on one core"
BESIDE = {
    "posted": "tagged, beside 10,000 posted receives",
    "unexpected": "tagged, beside 10,000 unexpected messages",
}


@dataclass(frozen=True)
class Goal:
    """The provider must be `factor` times as fast as the other, at each size in the range."""

    ours: str
    theirs: str
    sizes: range
    factor: float


def only(size: int) -> range:
    return range(size, size + 1)


GOALS = [
    Goal(OURS, SHM, only(8), 1 / 0.75),
    Goal(OURS, SHM, only(64 * KIB), 2),
    Goal(OURS, SHM, only(MIB), 2.5),
    Goal(MPI_OURS, MPI_OWN, range(1, KIB), 1 / 1.25),
    Goal(MPI_OURS, MPI_OWN, range(KIB, 4 * MIB + 1), 1),
    Goal(MPI_OURS, MPI_OWN, only(64 * KIB), 2.5),
    Goal(MPI_OURS, MPI_OWN, only(MIB), 2.5),
    *(Goal(name, ALONE, only(8), 0.9) for name in BESIDE.values()),
]


class FabricRig:
    def __init__(self, site: Installation, build: Path, cores: Sequence[int]) -> None:
        self._site = site
        self._cores = [str(core) for core in cores]
        self._routes = site.add(build / "bench/fabric_routes")
        prefix = os.environ.get("LIBFABRIC_PREFIX")
        self._libfabric = {"LD_LIBRARY_PATH": f"{prefix}/lib"} if prefix else {}

    def _selected(self, command: Command, route: str = "auto") -> Command:
        return [self._site.command, "run", "--fabric", "--route", route, "--", *command]

    def libfabric_version(self) -> str:
        output = self._site.run(["fi_info", "--version"], self._libfabric)
        found = re.search(r"libfabric: (.*)", output)
        return found[1] if found else "of an unknown version"

    def pingpong(self, provider: str, size: int) -> Times:
        port = free_port()
        command: Command = ["fi_pingpong", "-p", provider, "-e", "rdm", "-S", str(size)]
        command = [*command, "-I", str(PINGPONG_COUNTS[size])]
        command = self._selected(command) if provider == "verbatim" else command

        def start(core: str, *options: str) -> Process:
            pinned = ["taskset", "-c", core, *command, *options]
            return self._site.start(pinned, SECONDS, self._libfabric)

        server = partial(start, self._cores[0], "-B", str(port))
        client = partial(start, self._cores[1], "-P", str(port), LOOPBACK)
        with running_pair(server, client, Meeting.TCP, port) as pair:
            output = finish_pair(*pair)[1]
        # Its rate has more digits than its time.
        rate = re.search(r"s +([\d.]+) +[\d.]+ +[\d.]+$", output, re.MULTILINE)
        if not rate:
            raise ProgramError(f"fi_pingpong printed no rate:\n{output}")
        return {size: 1000 * size / float(rate[1])}

    def netpipe(self, ours: bool, lowest: int, highest: int, repetitions: int) -> Times:
        test = ["NPopenmpi", "-p", "0", "-l", str(lowest), "-u", str(highest)]
        test += ["-n", str(repetitions)]
        first, second = (["-n", "1", "taskset", "-c", core, *test] for core in self._cores)
        own = [] if ours else ["--mca", "pml", "ob1", "--mca", "btl", "self,vader"]
        command = ["mpirun.openmpi", "--bind-to", "none", *own, *first, ":", *second]
        self._site.run(self._selected(command) if ours else command)
        rows = [line.split() for line in (self._site.home / "np.out").read_text().splitlines()]
        # It counts a megabit as 2 to the 20th bits.
        return {int(size): 8e9 * int(size) / (float(rate) * MIB) for size, rate, _ in rows}

    def mechanism(self, call: str, route: str, size: int, one_core: bool = False) -> Times:
        cores = [self._cores[0]] * 2 if one_core else self._cores
        command = self._selected([self._routes, call, str(size), *cores], route)
        return {size: size / last_numbers(self._site.run(command), 1)[0]}

    def subjects(self) -> list[tuple[str, Callable[[], Times]]]:
        found: list[tuple[str, Callable[[], Times]]] = []
        for size in PINGPONG_COUNTS:
            found += [(OURS, partial(self.pingpong, "verbatim", size))]
            found += [(SHM, partial(self.pingpong, "shm", size))]
        for sweep in NETPIPE_SWEEPS:
            found += [(MPI_OURS, partial(self.netpipe, True, *sweep))]
            found += [(MPI_OWN, partial(self.netpipe, False, *sweep))]
        for name, how in MECHANISMS.items():
            found += [(name, partial(self.mechanism, *how, size)) for size in FRESH_SIZES]
        for call, name in {"send": ALONE, **BESIDE}.items():
            found += [(name, partial(self.mechanism, call, "auto", 8))]
        found += [(ONE_CORE, partial(self.mechanism, "send", "auto", 8, one_core=True))]
        return found


def take_medians(
    rig: FabricRig, is_near: Callable[[], bool], rounds: int
) -> dict[Placement, dict[str, Times]]:
    """Every subject once a round, in a new order, each between two probes of the placement."""
    samples: dict[tuple[Placement, str, int], list[float]] = {}
    subjects, order, before = rig.subjects(), random.Random(0), is_near()
    for number in range(1, rounds + 1):
        print(f"\rRound {number} of {rounds}", end="", file=sys.stderr, flush=True)
        for name, measure in order.sample(subjects, len(subjects)):
            times, after = measure(), is_near()
            placement = Placement.NEAR if after else Placement.FAR
            for size in times if before == after else ():
                samples.setdefault((placement, name, size), []).append(times[size])
            before = after
    print("\n", file=sys.stderr)
    medians: dict[Placement, dict[str, Times]] = {placement: {} for placement in Placement}
    for (placement, name, size), figures in samples.items():
        if len(figures) >= FEWEST_SAMPLES:
            medians[placement].setdefault(name, {})[size] = statistics.median(figures)
    return medians


def print_figures(medians: dict[str, Times]) -> None:
    sizes = [8, 256, KIB, 4 * KIB, 64 * KIB, MIB, 16 * MIB]

    def cell(times: Times, size: int) -> str:
        if size not in times:
            return ""
        return f"{times[size]:.0f} ns" if size < 64 * KIB else f"{size / times[size]:.1f} GB/s"

    rows = [[name, *(cell(medians[name], size) for size in sizes)] for name in sorted(medians)]
    print_table([["bytes", *map(str, sizes)], *rows], "<" + ">" * len(sizes))


def judge(goal: Goal, medians: dict[str, Times], binding: bool) -> list[str]:
    ours, theirs = medians.get(goal.ours, {}), medians.get(goal.theirs, {})
    sizes = [size for size in ours if size in theirs and size in goal.sizes]
    ratios = [(theirs[size] / ours[size], size) for size in sizes]
    span = " to ".join(dict.fromkeys([str(goal.sizes[0]), str(goal.sizes[-1])]))
    name = goal.ours if goal.theirs == ALONE else goal.theirs
    row = [f"{name}, {span} B", f"at least {goal.factor:.2f}"]
    if not ratios:
        return [*row, "-", "too few samples"]
    ratio, size = min(ratios)
    words = ("MISSED", "holds") if binding else ("(would not)", "(would hold)")
    return [*row, f"{ratio:.2f} at {size} B", words[ratio >= goal.factor]]


def run(rig: FabricRig, is_near: Callable[[], bool], rounds: int, plot: Path) -> None:
    print(f"The provider, with fi_pingpong on libfabric {rig.libfabric_version()}\n", flush=True)
    by_placement = take_medians(rig, is_near, rounds)
    for placement, medians in by_placement.items():
        print(f"{placement.value}:" + ("\n" if medians else " too few samples.\n"))
        if medians:
            print_figures(medians)
            verdicts = [judge(goal, medians, placement is Placement.NEAR) for goal in GOALS]
            print_table([["speed against", "target", "lowest", ""], *verdicts], "<<<<")
    for placement, medians in by_placement.items():
        if MPI_OURS in medians and MPI_OWN in medians:
            curves = {name: medians[name] for name in (MPI_OURS, MPI_OWN)}
            plot.write_text(draw(placement.value, curves))
            print(f"Bandwidth against size is drawn in {plot}.\n")
            break
