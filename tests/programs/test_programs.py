"""Runs each row of the table. Usage: test_programs.py ROUTE [PART-OF-A-NAME...]"""

import os
import re
import sys
import time
import unittest
from functools import partial
from pathlib import Path

from tests.build import BUILD
from tests.programs.table import PROGRAMS, Program, Side
from tools.harness import tap
from tools.harness.installation import Installation, installed
from tools.harness.pair import LOOPBACK, finish_pair, free_port, running_pair
from tools.harness.process import Process, ProgramError

PROGRAM_SECONDS = 90
# Several of the programs report a fault and still exit with 0.
COMPLAINT = re.compile(r"^verbatim: |invalid data|mismatch|couldn't|fail|unable|ld\.so", re.I)
# perftest gives up if it loses its core at the wrong instant while it times the processor's clock.
DISTURBED = "Correlation coefficient r^2"
NAPS = BUILD / "tests/programs/libnaps.so"
# The rows mostly sleep.
WIDTH = 8


def files_of(site: Installation) -> set[Path]:
    """What the programs' user has where leftovers go. Our own user has more to do with /tmp."""
    owner = site.user or os.geteuid()
    found = set(site.home.iterdir())
    for folder in ["/dev/shm"] + (["/tmp", "/var/tmp"] if site.user else []):
        for path in Path(folder).glob("*"):
            try:
                found |= {path} if path.lstat().st_uid == owner else set()
            except FileNotFoundError:
                pass
    return found


def lasting(files: set[Path]) -> set[Path]:
    """A file of a test that runs beside this one goes when that ends. A leftover stays."""
    deadline = time.monotonic() + PROGRAM_SECONDS
    while (files := set(filter(os.path.lexists, files))) and time.monotonic() < deadline:
        time.sleep(0.05)
    return files


class ProgramCase(unittest.TestCase):
    def __init__(self, site: Installation, route: str, program: Program) -> None:
        super().__init__()
        self.site, self.route, self.program = site, route, program

    def id(self) -> str:
        return self.program.name

    def variables(self) -> dict[str, str]:
        return {"LD_PRELOAD": str(self.site.prefix / NAPS.name)} if self.program.naps else {}

    def start(self, side: Side, port: int) -> Process:
        command = side.command.format(address=LOOPBACK, port=port).split()
        command_line = self.site.on_device(command, self.route)
        return self.site.start(command_line, PROGRAM_SECONDS, self.variables())

    def outputs(self) -> list[tuple[Side, str]]:
        client, server = self.program.client, self.program.server
        port = free_port()
        if not server:
            with self.start(client, port) as process:
                return [(client, process.finish())]
        starts = partial(self.start, server, port), partial(self.start, client, port)
        with running_pair(*starts, self.program.meeting, port) as pair:
            return list(zip((server, client), finish_pair(*pair)))

    def check(self, side: Side, output: str) -> None:
        for pattern in side.prints:
            if not re.search(pattern, output, re.MULTILINE):
                self.fail(f"`{side.command}` printed nothing like {pattern}:\n{output}")
        for line in filter(COMPLAINT.search, output.splitlines()):
            if not (self.program.explains and re.search(self.program.explains, line)):
                self.fail(f"`{side.command}` complained, {line!r}:\n{output}")

    def check_outputs(self) -> None:
        for side, output in self.outputs():
            self.check(side, output)

    def runTest(self) -> None:
        before = files_of(self.site)
        try:
            self.check_outputs()
        except (ProgramError, AssertionError) as error:
            if DISTURBED not in str(error):
                raise
            print(f"# {self.id()} could not time the processor's clock, and is run again")
            self.check_outputs()
        self.assertEqual(lasting(files_of(self.site) - before), set())


def main() -> None:
    route = sys.argv.pop(1)
    with installed(BUILD) as site:
        site.add(NAPS)
        cases = [ProgramCase(site, route, program) for program in PROGRAMS]
        tap.main(unittest.TestSuite(cases), WIDTH)


if __name__ == "__main__":
    main()
