"""The Test Anything Protocol: reading it as cmocka writes it, and writing it for unittest."""

import enum
import re
import sys
import unittest
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NoReturn

from tools.harness.process import exit_on_signals


class Verdict(enum.Enum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Case:
    name: str
    verdict: Verdict
    reason: str = ""
    # What came between the result before and its own, which is where cmocka's cases print.
    output: str = field(default="", compare=False)


@dataclass
class Report:
    planned: int = 0
    cases: list[Case] = field(default_factory=list)


_PLAN = re.compile(r"1\.\.(\d+)")
_RESULT = re.compile(r"(not )?ok \d+(?: -)? ?(.*?) ?(?:# SKIP ?(.*))?")
_GROUP_SUMMARY = re.compile(r"# (not )?ok - .*")


def _skipped(name: str, directive: str, comment: str) -> Case:
    """cmocka puts the case's name where the reason belongs, so its reason is the line before."""
    name, reason = (name, directive) if name else (directive, comment)
    if not reason:
        return Case(name, Verdict.FAILED, "it was skipped without a reason")
    return Case(name, Verdict.SKIPPED, reason)


def parse(output: str) -> Report:
    """Plans add up, since cmocka prints one for each group."""
    report = Report()
    comment = ""
    lines: list[str] = []
    for line in output.splitlines():
        if plan := _PLAN.fullmatch(line):
            report.planned += int(plan[1])
            comment = ""
        elif result := _RESULT.fullmatch(line):
            failed, name, directive = result.groups()
            if directive is not None:
                report.cases.append(_skipped(name, directive, comment))
            else:
                verdict = Verdict.FAILED if failed else Verdict.PASSED
                report.cases.append(Case(name, verdict, output="\n".join(lines)))
            comment, lines = "", []
        elif line.startswith("# ") and not _GROUP_SUMMARY.fullmatch(line):
            comment = line[2:].strip()
        else:
            lines.append(line)
    return report


def _flatten(suite: unittest.TestSuite) -> list[unittest.TestCase]:
    return [
        case
        for member in suite
        for case in (_flatten(member) if isinstance(member, unittest.TestSuite) else [member])
    ]


def _run(case: unittest.TestCase) -> unittest.TestResult:
    result = unittest.TestResult()
    case.run(result)
    return result


def _run_all(cases: list[unittest.TestCase], width: int) -> Iterator[unittest.TestResult]:
    if width == 1:
        yield from map(_run, cases)  # in the main thread, which signals interrupt
        return
    with ThreadPoolExecutor(width) as pool:
        yield from pool.map(_run, cases)


def _report(number: int, case: unittest.TestCase, result: unittest.TestResult) -> bool:
    name = case.id().removeprefix("__main__.")
    problems = result.failures + result.errors
    skip = f" # SKIP {result.skipped[0][1]}" if result.skipped and not problems else ""
    print(f"{'not ok' if problems else 'ok'} {number} - {name}{skip}")
    for part, trace in problems:
        print("".join(f"#   {line}\n" for line in [str(part), *trace.splitlines()]), end="")
    sys.stdout.flush()
    return not problems


def main(suite: unittest.TestSuite | None = None, width: int = 1) -> NoReturn:
    """Runs a suite, by default the main module's, `width` cases at a time.

    The program's arguments pick cases by parts of their names.
    """
    exit_on_signals()
    if suite is None:
        suite = unittest.defaultTestLoader.loadTestsFromModule(sys.modules["__main__"])
    cases = [case for case in _flatten(suite) if all(word in case.id() for word in sys.argv[1:])]
    print(f"1..{len(cases)}", flush=True)
    results = enumerate(_run_all(cases, width))
    passed = [_report(index + 1, cases[index], result) for index, result in results]
    sys.exit(0 if passed and all(passed) else 1)
