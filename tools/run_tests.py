"""Runs the tests that Meson lists in one or more build folders, and counts their cases."""

import argparse
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from tools.harness import tap
from tools.harness.process import (
    Process,
    clean_environment,
    describe_status,
    exit_on_signals,
    wait_for_any,
)
from tools.harness.tap import Case, Verdict

# Found in the output, since the process that made one may be a child that was to be killed anyway.
SANITIZER_REPORT = re.compile(r"(ERROR|WARNING|FATAL): \w+Sanitizer.*|runtime error: .*")
SHOWN_LINES = 200
SLEEPERS_PER_CORE = 2


@dataclass(frozen=True)
class Test:
    name: str
    command: list[str]
    variables: dict[str, str]
    folder: Path
    seconds: float
    shares_cores: bool
    sleeps: bool

    @property
    def program(self) -> str:
        """The name, less the route and the sanitizer."""
        return self.name.partition(" [")[0]

    @property
    def file(self) -> str:
        """The name, less a script's arguments too."""
        return self.name.partition(" ")[0]


@dataclass(frozen=True)
class Result:
    test: Test
    cases: list[Case]
    output: str
    seconds: float
    cpu_seconds: float


def without_randomization() -> list[str]:
    """Older ThreadSanitizers cannot start in the address spaces of newer kernels."""
    wrapper = ["setarch", os.uname().machine, "--addr-no-randomize"]
    if not shutil.which("setarch"):
        return []
    return [] if subprocess.run([*wrapper, "true"], capture_output=True).returncode else wrapper


def load(build: Path) -> Iterator[Test]:
    for entry in json.loads((build / "meson-info/intro-tests.json").read_text()):
        variables = entry["env"]
        # Meson's addition would let the loader find our libraries without the command's help.
        variables.pop("LD_LIBRARY_PATH", None)
        yield Test(
            name=entry["name"],
            command=(without_randomization() if "TSAN_OPTIONS" in variables else []) + entry["cmd"],
            variables=variables,
            folder=Path(entry["workdir"] or build),
            seconds=entry["timeout"],
            shares_cores=entry["is_parallel"],
            sleeps=any(suite.endswith(":sleeps") for suite in entry["suite"]),
        )


def judge(output: str, status: int | None) -> list[Case]:
    """The cases, and a failed one more for a fault that none of them shows. No status: overdue."""
    report = tap.parse(output)
    any_failed = any(case.verdict is Verdict.FAILED for case in report.cases)
    progress = f"after {len(report.cases)} of {report.planned} cases"

    if status is None:
        fault = f"was killed at its deadline, {progress}"
    elif sanitizer := SANITIZER_REPORT.search(output):
        fault = f"has a sanitizer's report: {sanitizer[0]}"
    elif len(report.cases) != report.planned or status < 0 or (status and not any_failed):
        fault = f"{describe_status(status)} {progress}"
    elif not report.cases:
        fault = "ran no cases"
    else:
        return report.cases
    return [*report.cases, Case("the program", Verdict.FAILED, fault)]


def start(test: Test, patience: float) -> Process:
    return Process(
        test.command,
        seconds=test.seconds * patience,
        environment=clean_environment() | test.variables,
        folder=test.folder,
        own_group=True,
    )


def cpu_of_children() -> float:
    times = os.times()
    return times.children_user + times.children_system


def finish(test: Test, process: Process, started: float) -> Result:
    in_time, cpu_before = process.has_exited(), cpu_of_children()
    with process:
        status, output = process.end(), process.output
    cases = judge(output, status if in_time else None)
    return Result(test, cases, output, time.monotonic() - started, cpu_of_children() - cpu_before)


def may_start(test: Test, running: list[Test], cores: int) -> bool:
    if not all(each.shares_cores for each in [test, *running]):
        return not running
    # A program never runs beside itself: it may hold something scarce, such as a fixed port.
    if any(each.file == test.file for each in running):
        return False
    places = cores * SLEEPERS_PER_CORE if test.sleeps else cores
    return sum(each.sleeps == test.sleeps for each in running) < places


def take_next(waiting: list[Test], running: Iterable[tuple[Test, float]]) -> Test | None:
    others, cores = [test for test, _ in running], len(os.sched_getaffinity(0))
    test = next((test for test in waiting if may_start(test, others, cores)), None)
    if test:
        waiting.remove(test)
    return test


def run_all(tests: list[Test], patience: float) -> Iterator[Result]:
    """Gives each result as it comes. Scripts are the longest to share the cores, and go first."""
    waiting = sorted(tests, key=lambda test: (not test.shares_cores, test.name != test.program))
    running: dict[Process, tuple[Test, float]] = {}
    with ExitStack() as stack:
        while waiting or running:
            while test := take_next(waiting, running.values()):
                try:
                    running[stack.enter_context(start(test, patience))] = test, time.monotonic()
                except OSError as error:
                    fault = Case("the program", Verdict.FAILED, f"could not be started: {error}")
                    yield Result(test, [fault], "", 0, 0)
            wait_for_any(running)
            for process in [each for each in running if each.has_exited() or each.is_overdue()]:
                test, started = running.pop(process)
                yield finish(test, process, started)


def summary(cases: list[Case]) -> str:
    counts = Counter(case.verdict for case in cases)
    return ", ".join(f"{counts[verdict]} {verdict.value}" for verdict in Verdict)


def excerpt(output: str) -> list[str]:
    lines = [line for line in output.splitlines() if not line.startswith("ok ")]
    if len(lines) <= SHOWN_LINES:
        return lines
    half = SHOWN_LINES // 2
    return [*lines[:half], f"[{len(lines) - SHOWN_LINES} lines left out]", *lines[-half:]]


def show(result: Result) -> None:
    test = result.test
    failed = any(case.verdict is Verdict.FAILED for case in result.cases)
    label = "FAIL" if failed else "ok"
    times = f"{result.seconds:6.1f} s {result.cpu_seconds:6.1f} s of CPU"
    print(f"{label:4}  {test.name:52} {len(result.cases):4} cases {times}")
    if failed:
        settings = [f"{name}={shlex.quote(value)}" for name, value in test.variables.items()]
        print(f"    $ {' '.join([*settings, shlex.join(test.command)])}")
        print("".join(f"    | {line}\n" for line in excerpt(result.output)), end="")
    sys.stdout.flush()


def list_cases(results: list[Result], verdict: Verdict) -> None:
    """A case that had the same fate in several runs of its program is listed once."""
    runs: dict[str, list[str]] = {}
    for result in results:
        program = result.test.program
        variant = result.test.name.removeprefix(program).strip()
        for case in result.cases:
            if case.verdict is verdict:
                line = ": ".join(filter(None, [program, case.name, case.reason]))
                runs.setdefault(line, []).append(variant)
    if runs:
        print(f"\n{verdict.value.capitalize()}:")
    for line, variants in runs.items():
        print(" ".join(filter(None, [" ", line, *variants])))


def report(coming: Iterable[Result]) -> int:
    """Shows each result as it comes, and then the totals. Gives the exit status."""
    results = []
    for result in coming:
        show(result)
        results.append(result)
    list_cases(results, Verdict.SKIPPED)
    list_cases(results, Verdict.FAILED)
    cases = [case for result in results for case in result.cases]
    print(f"\n{summary(cases)}")
    return 1 if any(case.verdict is Verdict.FAILED for case in cases) else 0


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 -m tools.run_tests", description=__doc__)
    parser.add_argument("words", nargs="*", help="run only tests with all of these in their names")
    parser.add_argument("--build", type=Path, action="append", required=True, metavar="FOLDER")
    parser.add_argument("--list", action="store_true", help="print the names and run nothing")
    parser.add_argument("--repeat", type=int, default=1, metavar="N", help="run each N times")
    parser.add_argument(
        "--patience", type=float, default=1, metavar="FACTOR", help="multiply every deadline"
    )
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    try:
        tests = [test for build in arguments.build for test in load(build)]
    except OSError as error:
        print(f"run_tests: not a configured build folder: {error}", file=sys.stderr)
        return 2
    tests = [test for test in tests if all(word in test.name for word in arguments.words)]
    tests *= arguments.repeat
    if not tests:
        print(f"run_tests: no test to run matches {arguments.words}: see --list", file=sys.stderr)
        return 2
    if arguments.list:
        print("\n".join(test.name for test in tests))
        return 0

    exit_on_signals()
    return report(run_all(tests, arguments.patience))


if __name__ == "__main__":
    sys.exit(main())
