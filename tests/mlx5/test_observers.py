"""--check, --trace and `verbatim ps` on a program that uses only raw queues."""

import json
import tempfile
import unittest
from collections import Counter
from pathlib import Path
from typing import Any

from tests.build import BUILD
from tests.faults.running import start, verbatim
from tests.faults.test_trace import frames_of, has_right_checksum
from tools.harness import tap

PROGRAM = str(BUILD / "tests/mlx5/test_raw_requests")
# What the case "every_opcode_works" sends. A trace shows a masked atomic as a plain one.
LAYOUTS, SWAPS, ADDITIONS = 10, 6, 6
SEND, SEND_IMM, WRITE, WRITE_IMM, READ, SWAP, ADD = 4, 5, 10, 11, 12, 19, 20


def opcode_of(frame: bytes) -> int:
    return frame[14 + (20 if frame[14] >> 4 == 4 else 40) + 8]


class Observers(unittest.TestCase):
    def test_the_checker_has_nothing_against_a_correct_program(self) -> None:
        cases = ["every_opcode_works: RC", "every_opcode_works: DC, compact", "an_srq*"]
        outcome = verbatim("run", "--check", "--error-exitcode", 9, "--", PROGRAM, *cases)
        self.assertEqual(outcome.status, 0, outcome.output)

    def test_a_trace_has_each_request(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            trace = Path(folder, "trace.pcap")
            outcome = verbatim("run", "--trace", trace, "--", PROGRAM, "every_opcode_works: RC")
            self.assertEqual(outcome.status, 0, outcome.output)
            frames = list(frames_of(trace))
        counts = Counter(opcode_of(frame) for frame in frames)
        expected = dict.fromkeys((SEND, SEND_IMM, WRITE, WRITE_IMM), LAYOUTS)
        expected |= {READ: 1, SWAP: SWAPS, ADD: ADDITIONS}
        self.assertEqual({opcode: counts[opcode] for opcode in expected}, expected)
        self.assertTrue(all(has_right_checksum(frame) for frame in frames))

    def test_ps_counts_requests_and_receives(self) -> None:
        case = "an_srq_follows_its_links (one process)"
        qps: list[Any] = []

        def has_stalled() -> bool:
            processes = json.loads(verbatim("ps", "--json").output)["processes"]
            qps[:] = [qp for each in processes if case in each["command"] for qp in each["qps"]]
            return any(qp["requests"] == 7 and qp["send_queue"]["used"] == 1 for qp in qps)

        with start(["run", "--fault", "send:nth=8:delay=3000s", "--", PROGRAM, case]) as process:
            process.wait_until(has_stalled, "stand still at its eighth SEND")
        self.assertCountEqual(
            [(qp["state"], qp["request_bytes"], qp["receive_bytes"]) for qp in qps],
            [("RTS", 700, 0), ("RTS", 0, 700)],
        )


if __name__ == "__main__":
    tap.main()
