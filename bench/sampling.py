"""Interleaved samples of several subjects, kept apart by the placement of the cores."""

import random
import statistics
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from bench.report import FEWEST_SAMPLES, Placement

Subject = TypeVar("Subject")


def take_samples(
    subjects: Sequence[Subject],
    measure: Callable[[Subject], float],
    is_near: Callable[[], bool],
    rounds: int,
) -> dict[Placement, dict[Subject, list[float]]]:
    """Drops a sample if the host moved the cores while it was taken."""
    samples: dict[Placement, dict[Subject, list[float]]] = {each: {} for each in Placement}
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


def median_of(series: Mapping[Subject, Sequence[float]], subject: Subject) -> float | None:
    """None if there are too few samples."""
    figures = series.get(subject, [])
    return statistics.median(figures) if len(figures) >= FEWEST_SAMPLES else None
