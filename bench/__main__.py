"""Measures the machine's floors, UCX over shared memory, and Verbatim through perftest."""

import argparse
import fnmatch
import json
import os
import platform
import random
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from bench import (
    cluster,
    fabric,
    guest,
    injection,
    mlx5,
    network,
    peer_memory,
    report,
    rpma,
    soft_roce,
)
from bench.report import Comparison, Sample
from bench.rig import Rig, ucx_folders
from bench.scale import SCALE_ROW, print_scale
from bench.table import CHECK_ROW, CHECKED_LATENCY, LINE, MEMORY_ROW, ROWS, label
from tools.harness.installation import Installation, installed
from tools.harness.process import ProgramError, exit_on_signals

FABRIC_ROW = "fabric"
OTHER_ROWS = [
    CHECK_ROW,
    MEMORY_ROW,
    SCALE_ROW,
    guest.ROW,
    cluster.ROW,
    injection.ROW,
    FABRIC_ROW,
    *network.ROWS,
    soft_roce.ROW,
    mlx5.MLX5_ROW,
    peer_memory.ROW,
    rpma.RPMA_ROW,
]
ROW_NAMES = [row.name for row in ROWS] + OTHER_ROWS


def parse_arguments() -> argparse.Namespace:
    allowed = sorted(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(prog="python3 -m bench", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help=f"all, or those that match: {', '.join(ROW_NAMES)}")
    add("--build", type=Path, default=Path("build"), metavar="FOLDER")
    add("--rounds", type=int, default=20, metavar="N", help="samples of each (default: 20)")
    add("--cores", type=int, nargs=2, default=allowed[:2], metavar="N", help="server's, client's")
    add("--ucx-prefix", default=os.environ.get("UCX_PREFIX"), metavar="DIR", help="or UCX_PREFIX")
    add("--one-ucx", action="store_true", help="leave out the UCX on the PATH, given a prefix")
    add(
        "--near-ns",
        type=float,
        default=150,
        metavar="NS",
        help="cores share a cache if a line crosses faster than this (default: 150)",
    )
    add("--json", type=argparse.FileType("w"), metavar="FILE", help="also write every sample")
    arguments = parser.parse_args()

    for pattern in arguments.rows:
        if not fnmatch.filter(ROW_NAMES, pattern):
            parser.error(f"no row matches {pattern!r}: there are {', '.join(ROW_NAMES)}")
    if arguments.rounds < 1:
        parser.error(f"--rounds cannot be {arguments.rounds}")
    if len(set(arguments.cores) & set(allowed)) != 2:
        parser.error(f"two different cores are needed, out of {allowed}")
    return arguments


def describe_machine(cores: Sequence[int]) -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    processor = model[1] if model else platform.machine()
    return f"{processor}, cores {cores[0]} and {cores[1]}, Linux {platform.release()}"


def take_samples(rig: Rig, wanted: Sequence[Comparison], rounds: int) -> Iterator[Sample]:
    """Every subject once a round, in a new order, each between two probes of the placement."""
    pairs = [(each.subject, each.target.reference) for each in wanted]
    subjects = list(dict.fromkeys([LINE, *(subject for pair in pairs for subject in pair)]))
    order = random.Random(0)
    before = rig.measure(LINE)
    for number in range(1, rounds + 1):
        print(f"\rRound {number} of {rounds}", end="", file=sys.stderr, flush=True)
        for subject in order.sample(subjects, len(subjects)):
            figure = rig.measure(subject)
            after = rig.measure(LINE)
            yield Sample(subject, figure, before, after)
            before = after
    print("\n", file=sys.stderr)


def as_json(samples: Sequence[Sample]) -> str:
    rows = [
        vars(each) | {"subject": label(each.subject), "unit": each.subject.work.unit.value}
        for each in samples
    ]
    return json.dumps(rows, indent=1) + "\n"


def run(site: Installation, arguments: argparse.Namespace) -> None:
    rig = Rig(site, arguments.build, arguments.cores)
    patterns = arguments.rows or ["*"]
    chosen = {name for pattern in patterns for name in fnmatch.filter(ROW_NAMES, pattern)}

    def is_near() -> bool:
        return bool(rig.measure(LINE) < arguments.near_ns)

    if rows := [row for row in ROWS if row.name in chosen]:
        folders = ucx_folders(arguments.ucx_prefix)[: 1 if arguments.one_ucx else None]
        wanted = list(report.comparisons(rows, [rig.add_ucx(folder) for folder in folders]))
        samples = list(take_samples(rig, wanted, arguments.rounds))
        report.print_speeds(wanted, samples, arguments.near_ns)
        if arguments.json:
            arguments.json.write(as_json(samples))
    if CHECK_ROW in chosen:
        report.print_checked_latency([rig.measure(CHECKED_LATENCY) for _ in range(3)])
    if MEMORY_ROW in chosen:
        report.print_memory(rig.resident_bytes())
    if SCALE_ROW in chosen:
        print_scale(rig.scale)
    if guest.ROW in chosen:
        guest.run(site, arguments.build)
    if cluster.ROW in chosen:
        cluster.run(site)
    if injection.ROW in chosen:
        injection.run(site, arguments.build)
    if peer_memory.ROW in chosen:
        peer_memory.run(site, rig, arguments.build, arguments.cores, arguments.rounds)
    if FABRIC_ROW in chosen:
        fabric.run(
            fabric.FabricRig(site, arguments.build, arguments.cores),
            is_near,
            arguments.rounds,
            arguments.build / "libfabric.svg",
        )
    for wire in (wire for name, wire in network.ROWS.items() if name in chosen):
        ucx = ucx_folders(arguments.ucx_prefix)[0]
        network.run(wire, site, arguments.build, ucx, arguments.cores, is_near, arguments.rounds)
    if soft_roce.ROW in chosen:
        soft_roce.run(arguments.build)
    if rpma.RPMA_ROW in chosen:
        rpma.run(site, arguments.build, arguments.cores, arguments.rounds)
    if mlx5.MLX5_ROW in chosen:
        mlx5.run(site, arguments.build, arguments.cores, is_near, arguments.rounds)


def main() -> int:
    arguments = parse_arguments()
    exit_on_signals()
    print(describe_machine(arguments.cores), end="\n\n", flush=True)
    try:
        with installed(arguments.build) as site:
            run(site, arguments)
    except (ProgramError, OSError) as error:
        print(f"\nbench: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
