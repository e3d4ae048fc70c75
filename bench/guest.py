"""What the device costs the program that it lives in, and the targets for that."""

import statistics
from pathlib import Path

from bench.report import print_table
from bench.rig import last_numbers
from bench.scale import REPEATS, verdict
from tools.harness.installation import Installation

ROW = "guest"
DEADLINE_S = 300

# Descriptors and threads.
ALONE = (0, 0)
COMPANY = {"10,000 descriptors": (10_000, 0), "1,000 threads": (0, 1_000)}
MOST_GROWTH = 2
LARGE_GIB = 4
LONGEST_WAIT_MS = 100
PEERS = 8
MOST_LOCKED_MIB = 64


def run(site: Installation, build: Path) -> None:
    program = site.add(build / "bench/guest")

    def trial(name: str, *counts: int) -> float:
        command = site.on_device([program, name, *map(str, counts)])
        with site.start(command, seconds=DEADLINE_S) as process:
            return last_numbers(process.finish(), 1)[0]

    kinds = [ALONE, *COMPANY.values()]
    rounds = [[trial("registering", *kind) for kind in kinds] for _ in range(REPEATS)]
    alone, *crowded = (statistics.median(each) for each in zip(*rounds))
    rows = []
    for name, time in zip(COMPANY, crowded):
        what = f"registering 64 KiB beside {name} ({time:.0f} us) to alone ({alone:.0f} us)"
        ratio = time / alone
        rows.append([what, f"{ratio:.2f}", f"at most {MOST_GROWTH}", verdict(ratio <= MOST_GROWTH)])

    wait = trial("stalling", LARGE_GIB)
    what = f"longest atomic while {LARGE_GIB} GiB is registered, forked and deregistered, in ms"
    holds = wait <= LONGEST_WAIT_MS
    rows.append([what, f"{wait:.0f}", f"at most {LONGEST_WAIT_MS}", verdict(holds)])

    locked = trial("locking", PEERS) / 2**20
    what = f"resident MiB under mlockall, with {PEERS} peers"
    holds = locked < MOST_LOCKED_MIB
    rows.append([what, f"{locked:.1f}", f"under {MOST_LOCKED_MIB}", verdict(holds)])

    print("As a guest in the program:\n")
    print_table(rows, "<><<")
