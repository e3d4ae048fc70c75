"""How time and memory grow with the number of things, and the targets for that."""

import statistics
from collections.abc import Callable

from bench.report import print_table
from bench.table import KIB

SCALE_ROW = "scale"
REPEATS = 5

# Each trial's sizes, and how many things it makes at a size.
GROWTH: list[tuple[str, tuple[int, int], str, Callable[[int], int]]] = [
    ("qps", (1_000, 10_000), "QP", lambda count: count),
    ("regions", (10_000, 100_000), "region", lambda count: count),
    ("processes", (16, 64), "connection", lambda count: count * (count - 1) // 2),
    ("connections", (1_000, 10_000), "connection", lambda count: count),
]
# The cost of each thing may grow by this much between the two sizes, and still count as linear.
LINEAR = 2
IDLE_QPS = 1_000
IDLE_SLOWDOWN = 1.2
CONNECTIONS_A_SECOND = 2_000

# Gives the two numbers that bench/scale.c prints.
Trial = Callable[[str, int], list[float]]


def verdict(holds: bool) -> str:
    return "holds" if holds else "MISSED"


def medians(trial: Trial, name: str, count: int) -> list[float]:
    return [statistics.median(each) for each in zip(*(trial(name, count) for _ in range(REPEATS)))]


def print_scale(trial: Trial) -> None:
    figures = [["", "seconds", "time for each", "resident"]]
    targets = []
    for name, sizes, thing, things_at in GROWTH:
        each = []
        for count in sizes:
            seconds, grown = medians(trial, name, count)
            each.append(seconds / things_at(count))
            time, memory = f"{each[-1] * 1e6:.1f} us a {thing}", f"{grown / KIB:,.0f} KiB"
            figures.append([f"{count:,} {name}", f"{seconds:.3f}", time, memory])
        growth = each[1] / each[0]
        what = f"time for each {thing}, {sizes[1]:,} {name} to {sizes[0]:,}"
        targets.append([what, f"{growth:.2f}", f"at most {LINEAR}", verdict(growth <= LINEAR)])
        if name == "connections":
            rate, least = 1 / each[1], CONNECTIONS_A_SECOND
            what = "connections set up and torn down a second"
            targets.append([what, f"{rate:.0f}", f"at least {least}", verdict(rate >= least)])

    alone, crowded = trial("idle", IDLE_QPS)
    what = f"latency beside {IDLE_QPS:,} idle QPs ({crowded:.0f} ns) to alone ({alone:.0f} ns)"
    ratio = crowded / alone
    outcome = verdict(ratio <= IDLE_SLOWDOWN)
    targets.append([what, f"{ratio:.2f}", f"at most {IDLE_SLOWDOWN}", outcome])

    print(f"Scale, with 1,024 open files allowed (medians of {REPEATS}; memory of one process):\n")
    print_table(figures, "<>>>")
    print_table(targets, "<><<")
