"""Measures message rate and bandwidth as streams are added, in process pairs and in threads."""

import argparse
import itertools
import os
import random
import statistics
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.report import print_table
from bench.rig import SECONDS, last_numbers
from bench.table import KIB
from tools.harness.process import Command, Process, ProgramError, clean_environment, exit_on_signals

SMALL, LARGE = 8, 64 * KIB


@dataclass(frozen=True)
class Row:
    size: int
    operation: str  # as bench/scaling.c names it
    route: str = "auto"
    layout: str = "pairs"

    def label(self) -> str:
        if self.operation == "floor":
            return "floor"
        return f"{self.operation.upper()}, {self.route}, {self.layout}"


def rows_of(size: int) -> list[Row]:
    kinds = itertools.product(("auto", "message"), ("write", "send"), ("pairs", "threads"))
    return [Row(size, "floor")] + [Row(size, work, route, layout) for route, work, layout in kinds]


def ordered_cores() -> list[int]:
    """One hardware thread of each core comes first, so streams share a core only if they must."""

    def place_in_core(cpu: int) -> int:
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings").read_text()
        return (int(siblings.replace(",", ""), 16) % (1 << cpu)).bit_count()

    return sorted(os.sched_getaffinity(0), key=lambda cpu: (place_in_core(cpu), cpu))


def measure(verbatim: Path, program: Path, row: Row, cores: Sequence[int]) -> float:
    """In millions of small messages a second, or in GB/s of large ones."""
    words = [row.layout, row.operation, *map(str, [row.size, *cores])]
    command: Command = [verbatim, "run", "--route", row.route, "--", program, *words]
    with Process(command, seconds=SECONDS, environment=clean_environment()) as process:
        (millions,) = last_numbers(process.finish(), 1)
    return millions if row.size == SMALL else millions * row.size / 1000


def print_size(
    size: int, counts: Sequence[int], samples: Mapping[tuple[Row, int], list[float]]
) -> None:
    print(f"{size:,} bytes, in {'millions a second' if size == SMALL else 'GB/s'}:\n")
    table = [["streams", *map(str, counts), f"{counts[-1]} to 1"]]
    for row in rows_of(size):
        series = [samples[row, count] for count in counts]
        medians = [statistics.median(each) for each in series]
        cells = [f"{m:.1f} ({min(s):.1f}-{max(s):.1f})" for m, s in zip(medians, series)]
        table.append([row.label(), *cells, f"{medians[-1] / medians[0]:.1f}"])
    print_table(table, "<" + ">" * (len(counts) + 1))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m bench.scaling", description=__doc__)
    parser.add_argument("verbatim", type=Path, help="the command")
    parser.add_argument("program", type=Path, help="bench/scaling.c, built")
    parser.add_argument("--rounds", type=int, default=7, metavar="N", help="default: 7")
    arguments = parser.parse_args()
    cores = ordered_cores()
    counts = [count for count in (1, 2, 4, 8, 16, 32, 64) if 2 * count <= len(cores)]
    if arguments.rounds < 1:
        parser.error(f"--rounds cannot be {arguments.rounds}")
    if not counts:
        parser.error(f"a stream needs two cores, and there is only {cores}")

    subjects = list(itertools.product(rows_of(SMALL) + rows_of(LARGE), counts))
    samples: dict[tuple[Row, int], list[float]] = {subject: [] for subject in subjects}
    order = random.Random(0)
    for _ in range(arguments.rounds):
        for row, count in order.sample(subjects, len(subjects)):
            figure = measure(arguments.verbatim, arguments.program, row, cores[: 2 * count])
            samples[row, count].append(figure)
    print(f"Medians (lowest-highest) of {arguments.rounds}, on cores {cores}.\n")
    for size in (SMALL, LARGE):
        print_size(size, counts, samples)


if __name__ == "__main__":
    exit_on_signals()
    try:
        main()
    except ProgramError as error:
        sys.exit(str(error))
