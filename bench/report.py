"""Turns samples into figures, ratios and verdicts, comparing only within one core placement."""

import enum
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from bench.table import (
    CHECKED_LATENCY,
    CHECKED_LIMIT_NS,
    KIB,
    MEMORY_LIMITS,
    Row,
    Subject,
    Target,
    Ucx,
    label,
)

FEWEST_SAMPLES = 3


class Placement(enum.Enum):
    NEAR = "Cores that share a cache"
    FAR = "Cores that share no cache"


@dataclass(frozen=True)
class Sample:
    subject: Subject
    figure: float
    line_before: float
    line_after: float

    def placement(self, near_ns: float) -> Placement | None:
        """None if the host moved the cores in between."""
        near = {self.line_before < near_ns, self.line_after < near_ns}
        if len(near) == 2:
            return None
        return Placement.NEAR if True in near else Placement.FAR


@dataclass(frozen=True)
class Comparison:
    row: str
    subject: Subject
    target: Target
    binding: bool  # False beside a second UCX


def comparisons(rows: Sequence[Row], ucx_versions: Sequence[str]) -> Iterator[Comparison]:
    for row in rows:
        for target in row.targets:
            if not isinstance(target.reference, Ucx):
                yield Comparison(row.name, row.subject, target, binding=True)
            elif isinstance(row.subject, Ucx):
                version = ucx_versions[0]
                target = replace(target, reference=replace(target.reference, version=version))
                yield Comparison(row.name, replace(row.subject, version=version), target, True)
            else:
                for version in ucx_versions:
                    each = replace(target, reference=replace(target.reference, version=version))
                    yield Comparison(row.name, row.subject, each, version == ucx_versions[0])


Series = dict[Subject, list[float]]


def series_of(samples: Sequence[Sample], placement: Placement, near_ns: float) -> Series:
    series: Series = {}
    for sample in samples:
        if sample.placement(near_ns) is placement:
            series.setdefault(sample.subject, []).append(sample.figure)
    return series


def ratio(comparison: Comparison, series: Series) -> float | None:
    """Of the medians. None if either has too few samples."""
    ours = series.get(comparison.subject, [])
    theirs = series.get(comparison.target.reference, [])
    if min(len(ours), len(theirs)) < FEWEST_SAMPLES:
        return None
    return statistics.median(ours) / statistics.median(theirs)


def verdict(comparison: Comparison, series: Series, placement: Placement) -> str:
    found = ratio(comparison, series)
    if found is None:
        return "too few samples"
    met = comparison.target.is_met_by(found)
    if comparison.binding and placement is Placement.NEAR:
        return "holds" if met else "MISSED"
    return "(would hold)" if met else "(would not)"


def print_table(rows: Sequence[Sequence[str]], alignments: str) -> None:
    widths = [max(map(len, column)) for column in zip(*rows)]
    for row in rows:
        cells = (f"{cell:{align}{width}}" for cell, align, width in zip(row, alignments, widths))
        print(("  " + "  ".join(cells)).rstrip())
    print()


def print_figures(series: Series) -> None:
    rows = [["", "median", "", "lowest", "highest", "samples"]]
    for subject in sorted(series, key=lambda each: (each.work.unit.name, label(each))):
        figures = series[subject]
        spread = [f"{min(figures):.1f}", f"{max(figures):.1f}", str(len(figures))]
        median = f"{statistics.median(figures):.1f}"
        rows.append([label(subject), median, subject.work.unit.value, *spread])
    print_table(rows, "<><>>>")


def print_ratios(wanted: Sequence[Comparison], series: Series, placement: Placement) -> None:
    rows = [["row", "ratio", "to", "target", ""]]
    for each in wanted:
        found = ratio(each, series)
        figure, reference = f"{found:.2f}" if found else "-", label(each.target.reference)
        outcome = verdict(each, series, placement)
        rows.append([each.row, figure, reference, str(each.target), outcome])
    print_table(rows, "<><<<")


def print_speeds(wanted: Sequence[Comparison], samples: Sequence[Sample], near_ns: float) -> None:
    for placement in Placement:
        series = series_of(samples, placement, near_ns)
        print(f"{placement.value}:" + ("\n" if series else " no samples.\n"))
        if series:
            print_figures(series)
            print_ratios(wanted, series, placement)
    moved = sum(sample.placement(near_ns) is None for sample in samples)
    print(f"{moved} of {len(samples)} samples were dropped because the cores moved.")
    print("Verdicts in brackets are not targets. If `method` misses, the run was too noisy.\n")


def print_checked_latency(samples: Sequence[float]) -> None:
    median = statistics.median(samples)
    outcome = "holds" if median <= CHECKED_LIMIT_NS else "MISSED"
    figures = [f"{median / 1000:.1f} us", f"at most {CHECKED_LIMIT_NS // 1000} us"]
    print_table([[label(CHECKED_LATENCY), *figures, outcome]], "<><<")


def print_memory(resident_bytes: Sequence[float]) -> None:
    print("Resident memory, shared pages included:\n")
    rows = [
        [name, f"{used / KIB:.1f} KiB", f"under {limit // KIB} KiB"]
        + ["holds" if used < limit else "MISSED"]
        for (name, limit), used in zip(MEMORY_LIMITS.items(), resident_bytes)
    ]
    print_table(rows, "<><<")
