"""Runs rdma-core's suite, and writes a line of JSON for each test as it starts and as it ends.

Usage: driver.py FOLDER-OF-THE-SUITE RESULTS-FILE [PART-OF-A-NAME...]

It runs on the device, in the distribution's Python, and imports nothing of ours: the suite's
package is called `tests` too.
"""

import importlib
import json
import sys
import unittest
from pathlib import Path


def load(folder: Path) -> unittest.TestSuite:
    sys.path[:1] = [str(folder.parent), str(folder)]
    sys.argv[1:] = ["--dev", "vbt0"]
    importlib.import_module("args_parser").parser.parse_args()
    return unittest.defaultTestLoader.loadTestsFromModule(importlib.import_module(folder.name))


def flatten(test: unittest.TestSuite | unittest.TestCase) -> list[unittest.TestCase]:
    if isinstance(test, unittest.TestCase):
        return [test]
    return [case for member in test for case in flatten(member)]


def outcome(case: unittest.TestCase) -> tuple[str, str]:
    result = unittest.TestResult()
    unittest.TestSuite([case]).run(result)
    if problems := result.failures + result.errors:
        return "failed", "".join(trace for _, trace in problems)
    if result.skipped:
        return "skipped", result.skipped[0][1]
    return "passed", ""


def main() -> None:
    folder, results, *words = sys.argv[1:]
    cases = {case.id().removeprefix("tests."): case for case in flatten(load(Path(folder)))}
    names = [name for name in cases if all(word in name for word in words)]
    with open(results, "w", buffering=1) as log:
        for name in names:
            # Each case is let go of, since some close what they opened only when collected.
            print(json.dumps([name, "failed", "the suite ended during this test"]), file=log)
            print(json.dumps([name, *outcome(cases.pop(name))]), file=log)


if __name__ == "__main__":
    main()
