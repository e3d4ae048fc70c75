"""Runs the tests of a cross-build that qemu-user can run. tools/with-aarch64 must surround it.

Usage: python3 -m tests.aarch64.run BUILD-FOLDER [PART-OF-A-NAME...]
"""

import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from tests.aarch64.limits import excuse_for
from tests.programs.table import PROGRAMS
from tools import run_tests
from tools.harness.process import exit_on_signals
from tools.harness.tap import Case, Verdict
from tools.run_tests import Result, Test

PATIENCE = 3
# The other scripts put the device into this machine's own programs, or compile for this machine.
SCRIPTS = ["programs/test_programs auto"]
# Here `auto` takes the message route for all memory that is not shared, so the others add little.
VARIANTS = ("[plain]", "[auto]", "[tcp]")
# It wants its victims under traffic within a millisecond of their start.
TOO_SLOW = ["verbs/test_kills"]


def can_run(test: Test) -> bool:
    return test.name in SCRIPTS or (test.name.endswith(VARIANTS) and test.program not in TOO_SLOW)


def link_programs(sysroot: Path, folder: Path) -> None:
    """Only these: the sysroot has tools too, which would be slow or broken in place of ours."""
    sides = [side for row in PROGRAMS for side in (row.client, row.server) if side]
    for name in {side.command.split()[0] for side in sides}:
        (folder / name).symlink_to((sysroot / "usr/bin" / name).resolve(strict=True))


def excuse(result: Result) -> Result:
    def judge(case: Case) -> Case:
        # A failure with a reason is the runner's own finding, such as a missed deadline.
        if case.verdict is not Verdict.FAILED or case.reason:
            return case
        reason = excuse_for(result.test.program, case)
        return Case(case.name, Verdict.SKIPPED, reason) if reason else case

    return replace(result, cases=[judge(case) for case in result.cases])


def main() -> int:
    build, words = Path(sys.argv[1]).resolve(), sys.argv[2:]
    tests = [test for test in run_tests.load(build) if can_run(test)]
    # The scripts' own deadlines leave no time to share the cores.
    tests = [replace(test, shares_cores=False) if test.name in SCRIPTS else test for test in tests]
    tests = [test for test in tests if all(word in test.name for word in words)]
    if not tests:
        print(f"no test that qemu-user can run matches {words}", file=sys.stderr)
        return 2

    exit_on_signals()
    with tempfile.TemporaryDirectory() as programs:
        link_programs(build / "sysroot", Path(programs))
        os.environ["PATH"] = f"{programs}:{os.environ['PATH']}"
        return run_tests.report(map(excuse, run_tests.run_all(tests, PATIENCE)))


if __name__ == "__main__":
    sys.exit(main())
