"""What the direct verbs' options are worth, and what raw queues cost while they are idle."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.report import print_table
from bench.rig import FILTERED_CALLS, last_numbers
from bench.sampling import median_of, take_samples
from tools.harness.installation import Installation
from tools.harness.process import Command

MLX5_ROW = "mlx5"
IDLE_PERCENT = 1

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


def describe(effect: Effect, series: Series) -> list[str]:
    first, second = median_of(series, effect.with_it), median_of(series, effect.without)
    counts = ", ".join(str(len(series.get(each, []))) for each in (effect.with_it, effect.without))
    if not first or not second:
        return [effect.name, "-", "-", effect.unit, "-", counts]
    figures = [f"{first:.1f}", f"{second:.1f}", effect.unit, f"{first / second:.2f}"]
    return [effect.name, *figures, counts]


def run(
    site: Installation, build: Path, cores: Sequence[int], is_near: Callable[[], bool], rounds: int
) -> None:
    program = site.add(build / "bench/direct_verbs")

    def measure(subject: Subject) -> float:
        command = site.on_device([program, *subject, *map(str, cores)])
        return last_numbers(site.run(command, {"VERBATIM_DEVICE": "mlx5"}), 1)[0]

    subjects = sorted({subject for each in EFFECTS for subject in (each.with_it, each.without)})
    for placement, series in take_samples(subjects, measure, is_near, rounds).items():
        print(f"Direct verbs. {placement.value}:\n")
        heading = ["", "with", "without", "", "ratio", "samples"]
        print_table([heading, *(describe(effect, series) for effect in EFFECTS)], "<>><>>")

    idle = site.on_device([program, "idle", "plain", *map(str, cores)])
    filtered: Command = [site.add(build / "bench/without"), FILTERED_CALLS, *idle]
    print(f"An idle process with raw queues may use {IDLE_PERCENT}% of a core. The worst of 3:\n")
    for place, command in (("here", idle), ("under Docker's filter", filtered)):
        runs = (site.run(command, {"VERBATIM_DEVICE": "mlx5"}) for _ in range(3))
        print(f"  {max(last_numbers(output, 1)[0] for output in runs):.3f}% {place}")
    print()
