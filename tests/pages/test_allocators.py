"""The tests of registered memory, with another allocator in glibc's place."""

import ctypes.util
import os
import subprocess
import unittest

from tests.build import BUILD, COMMAND
from tools.harness import tap

# Each gives pages back as soon as they are free, which by default it does only after a while.
ALLOCATORS = {
    "jemalloc": {"MALLOC_CONF": "dirty_decay_ms:0,muzzy_decay_ms:0"},
    "tcmalloc_minimal": {"TCMALLOC_AGGRESSIVE_DECOMMIT": "true"},
}
RUNS = [
    ("auto", "test_pinning_model", "*"),
    ("message", "test_pinning_model", "*"),
    ("auto", "test_harmless", "calloc*"),
    ("auto", "test_pinning", "whether_or_not*"),
]


class Allocators(unittest.TestCase):
    def run_under(self, allocator: str) -> None:
        library = ctypes.util.find_library(allocator)
        if not library:
            self.skipTest(f"{allocator} is not installed")
        variables = {**os.environ, **ALLOCATORS[allocator], "LD_PRELOAD": library}
        for route, program, cases in RUNS:
            ran = subprocess.run(
                [COMMAND, "run", "--route", route, "--", BUILD / "tests/pages" / program, cases],
                env={**variables, "CMOCKA_MESSAGE_OUTPUT": "TAP"},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            verdicts = {case.verdict for case in tap.parse(ran.stdout).cases}
            self.assertEqual(verdicts, {tap.Verdict.PASSED}, f"{program} [{route}]\n{ran.stdout}")

    def test_jemalloc(self) -> None:
        self.run_under("jemalloc")

    def test_tcmalloc(self) -> None:
        self.run_under("tcmalloc_minimal")


if __name__ == "__main__":
    tap.main()
