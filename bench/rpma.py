"""librpma beside plain verbs, the system's librpma, and a local write and fdatasync."""

import os
import random
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.report import print_table
from bench.rig import last_numbers
from bench.scale import verdict
from tools.harness.installation import Installation

RPMA_ROW = "rpma"

# What bench/rpma.c prints, in its order.
FIGURES = {
    "small": [
        *(f"{what}, {how}" for what in ("read", "write") for how in ("kept", "built", "library")),
        "turn, kept",
        "turn, library",
    ],
    "append": ["append, growing", "append, existing", "append, mapped", "append, library"],
}
RUNS = [("small", "verbatim"), ("small", "system"), ("append", "verbatim")]

Round = dict[tuple[str, str], float]  # nanoseconds, by figure and library


@dataclass(frozen=True)
class Goal:
    what: str
    reference: str
    at_most: float | None


SUBJECTS = {
    "read": "8 B read, to its completion",
    "write": "8 B write, to its completion",
    "turn": "8 B write, until it is seen",
    "append": "durable 4 KiB append",
}
REFERENCES = {
    "kept": "verbs, request kept",
    "built": "verbs, request built",
    "system": "the system's librpma",
    "growing": "write and fdatasync that grow a file",
    "existing": "the same into blocks that exist",
    "mapped": "memcpy and msync into blocks that exist",
}
GOALS = [
    *(Goal(what, how, 1.1) for what in ("read", "write") for how in ("built", "kept")),
    Goal("turn", "kept", 1.1),
    *(Goal(what, "system", 1.0) for what in ("read", "write", "turn")),
    Goal("append", "growing", 1.2),
    Goal("append", "existing", 1.2),
    Goal("append", "mapped", None),
]


def ratio(goal: Goal, figures: Round) -> float:
    """Only figures of one run are divided, since the host may move the cores between runs."""

    def within(library: str, reference: str) -> float:
        mine, theirs = f"{goal.what}, library", f"{goal.what}, {reference}"
        return figures[mine, library] / figures[theirs, library]

    if goal.reference == "system":
        return within("verbatim", "kept") / within("system", "kept")
    return within("verbatim", goal.reference)


def print_ratios(rounds: Sequence[Round]) -> None:
    rows = [["", "ns", "ratio", "to", "target", ""]]
    for goal in sorted(GOALS, key=lambda each: list(SUBJECTS).index(each.what)):
        time = statistics.median(each[f"{goal.what}, library", "verbatim"] for each in rounds)
        found = statistics.median(ratio(goal, each) for each in rounds)
        cells = [SUBJECTS[goal.what], f"{time:.0f}", f"{found:.2f}", REFERENCES[goal.reference]]
        limit = goal.at_most
        rows.append(cells + ([f"at most {limit}", verdict(found <= limit)] if limit else ["", ""]))
    print(f"librpma (medians of {len(rounds)}):\n")
    print_table(rows, "<>><<<")


def run(site: Installation, build: Path, cores: Sequence[int], round_count: int) -> None:
    program = site.add(build / "bench/rpma")
    disk = os.environ.get("TEST_DISK", "/var/tmp")
    order = random.Random(0)
    rounds: list[Round] = [{} for _ in range(round_count)]
    for number, figures in enumerate(rounds):
        # A disk's interrupts go to one core, so the sides take turns on it.
        pinned = [str(core) for core in (cores if number % 2 else reversed(cores))]
        for trial, library in order.sample(RUNS, len(RUNS)):
            arguments = [trial, *pinned, *[disk] * (trial == "append")]
            output = site.run([site.command, "run", "--rpma", library, "--", program, *arguments])
            names = [(name, library) for name in FIGURES[trial]]
            figures.update(zip(names, last_numbers(output, len(names))))
    print_ratios(rounds)
