"""Runs rdma-core's suite, and reports each test. Usage: test_suite.py DEVICE [PART-OF-A-NAME...]"""

import gzip
import json
import subprocess
import sys
import unittest
from pathlib import Path

from tests.build import BUILD
from tests.upstream.expected_skips import RDMA_CORE_VERSIONS, expected_skip
from tools.harness import tap
from tools.harness.installation import Installation, installed
from tools.harness.process import describe_status, exit_on_signals

SUITE = Path("/usr/share/doc/rdma-core/tests")
# pyverbs is built for this interpreter, whichever comes first in PATH.
SYSTEM_PYTHON = "/usr/bin/python3"
MISSING = f"""rdma-core's suite is not in {SUITE}.
It comes with python3-pyverbs, but minimal images tell dpkg to leave /usr/share/doc out. As root:
  apt-get install --reinstall -o 'DPkg::Options::=--path-include={SUITE.parent}*' python3-pyverbs"""


def unpack(folder: Path) -> None:
    """Debian compresses the larger files."""
    folder.mkdir()
    folder.chmod(0o755)
    for file in [*SUITE.glob("*.py"), *SUITE.glob("*.py.gz")]:
        copy = folder / file.name.removesuffix(".gz")
        text = file.read_bytes()
        copy.write_bytes(gzip.decompress(text) if file.suffix == ".gz" else text)
        copy.chmod(0o644)


def is_a_listed_version() -> bool:
    version = subprocess.check_output(
        ["dpkg-query", "--show", "--showformat", "${Version}", "python3-pyverbs"], text=True
    )
    return version.partition(".")[0] in RDMA_CORE_VERSIONS


class UpstreamCase(unittest.TestCase):
    """What became of one of the suite's tests, held against the list of skips."""

    skips_are_known = True

    def __init__(self, device: str, name: str, verdict: str, message: str) -> None:
        super().__init__()
        self.name, self.verdict, self.message = name, verdict, message
        self.expected = expected_skip(device, name)

    def id(self) -> str:
        return self.name

    def runTest(self) -> None:
        expected = self.expected
        if self.verdict == "failed":
            if expected and expected.fails and expected.explains(self.message):
                self.skipTest(expected.reason)
            self.fail(self.message)
        elif self.verdict == "passed":
            if expected and expected.always and self.skips_are_known:
                self.fail(f"it passed, but is listed as a skip: {expected.reason}")
        elif expected and expected.explains(self.message):
            self.skipTest(expected.reason)
        elif self.skips_are_known:
            self.fail(f"it skipped unexpectedly: {self.message}")
        else:
            self.skipTest(f"unlisted, in a release that has no list: {self.message}")


def run_suite(site: Installation, device: str, words: list[str]) -> list[UpstreamCase]:
    folder, results = site.prefix / "tests", site.home / "results"
    unpack(folder)
    driver = site.add(Path(__file__).with_name("driver.py"))
    # The suite takes a child that was killed by a signal for one that passed.
    python = [SYSTEM_PYTHON, "-X", "faulthandler"]
    command = site.on_device([*python, driver, folder, results, *words])
    with site.start(command, seconds=150, variables={"VERBATIM_DEVICE": device}) as process:
        process.wait()
        status, output = process.end(), process.output
    lines = results.read_text().splitlines() if results.exists() else []
    outcomes = {name: outcome for name, *outcome in map(json.loads, lines)}
    if status or "Fatal Python error" in output:
        outcomes["the suite"] = ["failed", f"it {describe_status(status)}, and printed:\n{output}"]
    elif any(verdict == "failed" for verdict, _ in outcomes.values()):
        print("".join(f"#   {line}\n" for line in output.splitlines()), end="")
    return [UpstreamCase(device, name, *outcome) for name, outcome in outcomes.items()]


def main() -> None:
    device, words = sys.argv.pop(1), sys.argv[1:]
    if not (SUITE / "run_tests.py").exists():
        sys.exit(MISSING)
    exit_on_signals()
    UpstreamCase.skips_are_known = is_a_listed_version()
    with installed(BUILD) as site:
        cases = run_suite(site, device, words)
    del sys.argv[1:]
    tap.main(unittest.TestSuite(cases))


if __name__ == "__main__":
    main()
