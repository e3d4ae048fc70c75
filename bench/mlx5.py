"""What the direct verbs' options are worth: each beside the same run without it."""

import random
import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.report import FEWEST_SAMPLES, Placement, print_table
from bench.rig import last_numbers
from tools.harness.installation import Installation

MLX5_ROW = "mlx5"

# A test and an option of bench/direct_verbs.c.
Subject = tuple[str, str]
Series = dict[Subject, list[float]]


@dataclass(frozen=True)
class Effect:
    name: str
    unit: str
    with_it: Subject
    without: Subject


EFFECTS = [
    Effect("8 B receive rate, compression", "M/s", ("rate", "compressed"), ("rate", "plain")),
    Effect("8 B latency, compression", "ns", ("latency", "compressed"), ("latency", "plain")),
    Effect("8 B latency, scatter-to-CQE", "ns", ("latency", "plain"), ("latency", "unscattered")),
]


def take_samples(
    measure: Callable[[Subject], float], is_near: Callable[[], bool], rounds: int
) -> dict[Placement, Series]:
    """Drops a sample if the host moved the cores while it was taken."""
    subjects = sorted({subject for each in EFFECTS for subject in (each.with_it, each.without)})
    samples: dict[Placement, Series] = {placement: {} for placement in Placement}
    order, before = random.Random(0), is_near()
    for number in range(1, rounds + 1):
        print(f"\rRound {number} of {rounds}", end="", file=sys.stderr, flush=True)
        for subject in order.sample(subjects, len(subjects)):
            figure, after = measure(subject), is_near()
            if before == after:
                series = samples[Placement.NEAR if after else Placement.FAR]
                series.setdefault(subject, []).append(figure)
            before = after
    print("\n", file=sys.stderr)
    return samples


def describe(effect: Effect, series: Series) -> list[str]:
    with_it, without = series.get(effect.with_it, []), series.get(effect.without, [])
    counts = f"{len(with_it)}, {len(without)}"
    if min(len(with_it), len(without)) < FEWEST_SAMPLES:
        return [effect.name, "-", "-", effect.unit, "-", counts]
    first, second = statistics.median(with_it), statistics.median(without)
    figures = [f"{first:.1f}", f"{second:.1f}", effect.unit, f"{first / second:.2f}"]
    return [effect.name, *figures, counts]


def run(
    site: Installation, build: Path, cores: Sequence[int], is_near: Callable[[], bool], rounds: int
) -> None:
    program = site.add(build / "bench/direct_verbs")

    def measure(subject: Subject) -> float:
        command = site.on_device([program, *subject, *map(str, cores)])
        return last_numbers(site.run(command, {"VERBATIM_DEVICE": "mlx5"}), 1)[0]

    for placement, series in take_samples(measure, is_near, rounds).items():
        print(f"Direct verbs. {placement.value}:\n")
        heading = ["", "with", "without", "", "ratio", "samples"]
        print_table([heading, *(describe(effect, series) for effect in EFFECTS)], "<>><>>")
