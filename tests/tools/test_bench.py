"""The benchmark's arithmetic, on made-up samples. Nothing here is timed."""

import unittest

from bench import report, rig
from bench.report import Comparison, Placement, Sample
from bench.table import ROWS, Subject, Unit, label
from tools.harness import tap
from tools.harness.process import ProgramError

NEAR, FAR, LIMIT = 65, 300, 150


def compared(name: str) -> list[Comparison]:
    return list(report.comparisons([row for row in ROWS if row.name == name], ["new", "old"]))


def three(subject: Subject, figure: float, before: float, after: float) -> list[Sample]:
    return [Sample(subject, figure * noise, before, after) for noise in (0.9, 1, 5)]


def verdict(comparison: Comparison, samples: list[Sample], placement: Placement) -> str:
    return report.verdict(comparison, report.series_of(samples, placement, LIMIT), placement)


class Bench(unittest.TestCase):
    def test_bounds_point_the_right_way(self) -> None:
        for name, figure, expected in [
            ("send_lat", 110, "holds"),
            ("send_lat", 111, "MISSED"),
            ("send_rate", 110, "holds"),
            ("send_rate", 109, "MISSED"),
            ("method", 105, "holds"),
            ("method", 85, "MISSED"),
            ("method", 115, "MISSED"),
        ]:
            each = compared(name)[0]
            samples = three(each.subject, figure, NEAR, NEAR)
            samples += three(each.target.reference, 100, NEAR, NEAR)
            self.assertEqual(verdict(each, samples, Placement.NEAR), expected, (name, figure))

    def test_placements_are_never_mixed(self) -> None:
        each = compared("send_lat")[0]
        samples = three(each.subject, 200, NEAR, NEAR) + three(each.subject, 400, FAR, FAR)
        for before, after in [(FAR, FAR), (NEAR, FAR), (FAR, NEAR)]:
            samples += three(each.target.reference, 400, before, after)
        self.assertEqual(verdict(each, samples, Placement.NEAR), "too few samples")
        self.assertEqual(verdict(each, samples, Placement.FAR), "(would hold)")

    def test_only_the_first_ucx_binds(self) -> None:
        self.assertEqual(
            [(label(each.target.reference), each.binding) for each in compared("write_bw")],
            [
                ("memcpy 1 MiB", True),
                ("UCX new tag_bw 1 MiB", True),
                ("UCX old tag_bw 1 MiB", False),
            ],
        )

    def test_both_programs_end_in_the_same_units(self) -> None:
        ucx = "iterations,50.0_percentile_lat\n2000,0.080,0.090,0.100,1.00,2.00,30000,40000\n"
        for unit, perftest, expected in [
            (Unit.NANOSECONDS, "0.100000\n", 100),
            (Unit.MESSAGES, "0.040000\n", 0.04),
            (Unit.BYTES, "0.040000\n", 41.94304),
        ]:
            self.assertAlmostEqual(rig.read_ucx(ucx, unit), expected)
            self.assertAlmostEqual(rig.read_perftest(perftest, unit), expected)

    def test_a_run_without_a_figure_is_an_error(self) -> None:
        for output in ["", "Couldn't connect\n", "inf\n", "0.000000\n"]:
            self.assertRaises(ProgramError, rig.read_perftest, output, Unit.NANOSECONDS)


if __name__ == "__main__":
    tap.main()
