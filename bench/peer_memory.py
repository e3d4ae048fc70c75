"""Writes of 1 MiB into dma-bufs and emulated accelerator memory, as ratios to memcpy."""

import random
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.report import print_table
from bench.rig import Rig, last_numbers
from bench.scale import verdict
from bench.table import MEMCPY, Unit
from tools.harness.installation import Installation

ROW = "peer_memory"
AT_LEAST = 0.8
UDMABUF = "/dev/udmabuf"


@dataclass(frozen=True)
class Target:
    label: str
    kind: str  # as bench/peer_memory.c names it
    route: str = "auto"
    binding: bool = True


TARGETS = [
    Target("host memory", "host", binding=False),
    Target("ibv_reg_dmabuf_mr, memfd", "memfd"),
    Target("ibv_reg_dmabuf_mr, memfd, message route", "memfd", "message", binding=False),
    Target("accelerator, contiguous", "contiguous"),
    Target("accelerator, scattered", "scattered", binding=False),
]
KERNEL_TARGET = Target("ibv_reg_dmabuf_mr, udmabuf", "udmabuf")


def has_udmabuf(site: Installation) -> bool:
    """For the user that the benchmark runs as."""
    return "yes" in site.run(["sh", "-c", f"if [ -w {UDMABUF} ]; then echo yes; fi"])


def print_ratios(floor: Sequence[float], series: dict[Target, list[float]]) -> None:
    memcpy = statistics.median(floor)
    rows = [["", "GB/s", "to memcpy", "target", ""], ["memcpy", f"{memcpy:.1f}", "", "", ""]]
    for target, figures in series.items():
        median = statistics.median(figures)
        ratio = median / memcpy
        judged = [f"at least {AT_LEAST}", verdict(ratio >= AT_LEAST)]
        cells = [target.label, f"{median:.1f}", f"{ratio:.2f}"]
        rows.append(cells + (judged if target.binding else ["", ""]))
    print(f"Writes of 1 MiB into peer memory (medians of {len(floor)}):\n")
    print_table(rows, "<>><<")


def run(site: Installation, rig: Rig, build: Path, cores: Sequence[int], rounds: int) -> None:
    program = site.add(build / "bench/peer_memory")
    pinned = ["taskset", "-c", ",".join(map(str, cores))]
    targets = TARGETS + [KERNEL_TARGET] * has_udmabuf(site)
    series: dict[Target, list[float]] = {target: [] for target in targets}
    floor: list[float] = []
    order = random.Random(0)
    for _ in range(rounds):
        for target in order.sample([None, *targets], len(targets) + 1):
            if target is None:
                floor.append(rig.measure(MEMCPY))
                continue
            output = site.run([*pinned, *site.on_device([program, target.kind], target.route)])
            series[target].append(Unit.BYTES.from_rate(*last_numbers(output, 1)))
    print_ratios(floor, series)
    if KERNEL_TARGET not in series:
        print(f"No kernel dma-buf was measured, since {UDMABUF} cannot be opened.\n")
