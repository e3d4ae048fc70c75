"""The test runner, on shell scripts that go wrong in each way that a test can."""

import json
import os
import select
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from tools.harness import tap

NEEDS_SOLITUDE = "mkdir busy && sleep 0.1 && rmdir busy && echo 1..1 && echo ok 1 - alone"


def run(*scripts: str, seconds: float = 30, name: str = "script{} [plain]") -> tuple[int, str]:
    """The name, or a comment at the end of a script, says how it may be scheduled."""
    entries = [
        {
            "name": name.format(number),
            "cmd": ["sh", "-c", script],
            "env": {},
            "workdir": None,
            "timeout": seconds,
            "is_parallel": "[plain]" not in name or script.endswith("# shares"),
            "suite": ["verbatim:sleeps" if "sleeps" in name else "verbatim"],
        }
        for number, script in enumerate(scripts)
    ]
    with tempfile.TemporaryDirectory() as build:
        Path(build, "meson-info").mkdir()
        Path(build, "meson-info/intro-tests.json").write_text(json.dumps(entries))
        result = subprocess.run(
            [sys.executable, "-m", "tools.run_tests", "--build", build],
            capture_output=True,
            text=True,
        )
    return result.returncode, result.stdout + result.stderr


def says(*lines: str) -> str:
    return "".join(f"echo '{line}'; " for line in lines)


class Runner(unittest.TestCase):
    def expect(self, script: str, counts: tuple[int, int, int], text: str = "") -> None:
        status, output = run(script)
        self.assertEqual(output.splitlines()[-1], "%d passed, %d failed, %d skipped" % counts)
        self.assertEqual(status, 1 if counts[1] else 0)
        self.assertIn(text, output)

    def test_cases_of_every_group_are_counted(self) -> None:
        self.expect(says("1..2", "ok 1 - a", "ok 2 - b", "# ok - g", "1..1", "ok 1 - c"), (3, 0, 0))

    def test_a_failure_shows_its_output_and_counts_once(self) -> None:
        script = says("1..2", "ok 1 - a", "not ok 2 - b") + "echo $((6 * 7)) != 7 >&2; exit 1"
        self.expect(script, (1, 1, 0), "| 42 != 7")

    def test_a_failed_case_fails_whatever_the_exit_status(self) -> None:
        self.expect(says("1..1", "not ok 1 - a"), (0, 1, 0), "script0: a")

    def test_skips_are_listed_with_their_reasons(self) -> None:
        for lines in [
            ("# no huge pages", "not ok 1 # SKIP a"),
            ("# no huge pages", "ok 1 # SKIP a"),
            ("ok 1 - a # SKIP no huge pages",),
        ]:
            self.expect(says("1..1", *lines), (0, 0, 1), "script0: a: no huge pages [plain]")

    def test_a_skip_needs_a_reason_of_its_own(self) -> None:
        script = says("1..2", "# about a", "ok 1 - a", "not ok 2 # SKIP b")
        self.expect(script, (1, 1, 0), "without a reason")

    def test_stopping_early_fails(self) -> None:
        self.expect(says("1..2", "ok 1 - a"), (1, 1, 0), "status 0 after 1 of 2 cases")

    def test_a_bad_end_after_good_cases_fails(self) -> None:
        self.expect(says("1..1", "ok 1 - a") + "exit 3", (1, 1, 0), "exited with status 3")
        self.expect(says("1..1", "ok 1 - a") + "kill -9 $$", (1, 1, 0), "killed by signal 9")

    def test_silence_fails(self) -> None:
        self.expect("true", (0, 1, 0), "ran no cases")

    def test_a_sanitizer_report_from_a_child_fails(self) -> None:
        for report in ["==7==ERROR: AddressSanitizer: bad-free", "a.c:1:2: runtime error: shift"]:
            self.expect(says("1..1", report, "ok 1 - a"), (1, 1, 0), "has a sanitizer's report")

    def test_having_no_tests_is_an_error(self) -> None:
        self.assertEqual(run()[0], 2)

    def test_tests_that_need_the_cores_never_overlap(self) -> None:
        self.assertIn("3 passed, 0 failed", run(*[NEEDS_SOLITUDE] * 3)[1])

    def test_nothing_runs_beside_one_that_needs_the_cores(self) -> None:
        self.assertIn("2 passed, 0 failed", run(NEEDS_SOLITUDE, f"{NEEDS_SOLITUDE} # shares")[1])

    def test_a_program_never_runs_beside_itself(self) -> None:
        for name in ["same [{}]", "same argument{}"]:
            self.assertIn("3 passed, 0 failed", run(*[NEEDS_SOLITUDE] * 3, name=name)[1])

    def test_more_sleepers_than_cores_run_at_once(self) -> None:
        count = len(os.sched_getaffinity(0)) + 1
        meet = f"echo >>here; until [ $(wc -l <here) = {count} ]; do sleep 0.02; done; "
        output = run(*[meet + says("1..1", "ok 1 - met")] * count, name="sleeps{}")[1]
        self.assertIn(f"{count} passed, 0 failed", output)

    def test_the_deadline_ends_the_whole_group_and_the_run_goes_on(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(["mkfifo", f"{folder}/held"], check=True)
            with subprocess.Popen(["cat", f"{folder}/held"], stdout=subprocess.PIPE) as witness:
                hang = f"sleep 60 >'{folder}/held' & sleep 60"
                status, output = run(hang, says("1..1", "ok 1 - a"), seconds=1)
                grandchild_ended = bool(select.select([witness.stdout], [], [], 10)[0])
                witness.kill()
        self.assertTrue(grandchild_ended)
        self.assertEqual(status, 1)
        self.assertIn("killed at its deadline", output)
        self.assertIn("1 passed, 1 failed, 0 skipped", output)


if __name__ == "__main__":
    tap.main()
