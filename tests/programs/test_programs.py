"""Runs each row of the table. Usage: test_programs.py ROUTE [PART-OF-A-NAME...]"""

import re
import sys
import unittest
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from tests.build import BUILD
from tests.programs.table import PROGRAMS, Program, Side
from tools.harness import tap
from tools.harness.hosts import Mounts, NoNamespaces, own_mounts
from tools.harness.installation import Installation, installed
from tools.harness.pair import LOOPBACK, finish_pair, free_port, running_pair
from tools.harness.process import Command, Process, ProgramError
from tools.harness.scratch import Scratch

PROGRAM_SECONDS = 90
# Several of the programs report a fault and still exit with 0.
COMPLAINT = re.compile(r"^verbatim: |invalid data|mismatch|couldn't|fail|unable|ld\.so", re.I)
# perftest gives up if it loses its core at the wrong instant while it times the processor's clock.
DISTURBED = "Correlation coefficient r^2"
NAPS = BUILD / "tests/programs/libnaps.so"
# The rows mostly sleep.
WIDTH = 8


class ProgramCase(unittest.TestCase):
    """Has a home and temporary folders of its own, in which it must leave nothing."""

    def __init__(self, site: Installation, route: str, program: Program) -> None:
        super().__init__()
        self.site, self.route, self.program = site.with_new_home(), route, program
        self.scratch = Scratch([site.prefix.parent, BUILD])
        self.mounts: Mounts | None = None

    def id(self) -> str:
        return self.program.name

    def variables(self) -> dict[str, str]:
        return {"LD_PRELOAD": str(self.site.prefix / NAPS.name)} if self.program.naps else {}

    def launch(self, command: Command, seconds: float, variables: Mapping[str, str]) -> Process:
        on_device = self.site.on_device(command, self.route)
        if self.mounts:
            return self.mounts.start(self.site, on_device, seconds, variables)
        return self.site.start(on_device, seconds, variables)

    def start(self, side: Side, port: int) -> Process:
        command = side.command.format(address=LOOPBACK, port=port).split()
        return self.launch(command, PROGRAM_SECONDS, self.variables())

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

    def isolate(self, stack: ExitStack) -> list[int]:
        """Makes the namespaces for the programs, and gives a process of each."""
        try:
            self.mounts = stack.enter_context(own_mounts(self.scratch.mounts))
        except NoNamespaces as reason:
            if any(name.startswith("/") for name in self.program.leaves):
                self.skipTest(f"it needs a /tmp of its own, which cannot be made: {reason}")
            return []
        return [self.mounts.pid]

    def check_leftovers(self, holders: list[int]) -> None:
        files = [Path(path.name) for path in self.site.home.iterdir()]
        files += [path for pid in holders for path in self.scratch.files(pid)]
        unexpected = [path for path in files if not any(map(path.match, self.program.leaves))]
        self.assertEqual(unexpected, [])

    def runTest(self) -> None:
        with ExitStack() as stack:
            holders = self.isolate(stack)
            try:
                self.check_outputs()
            except (ProgramError, AssertionError) as error:
                if DISTURBED not in str(error):
                    raise
                print(f"# {self.id()} could not time the processor's clock, and is run again")
                self.check_outputs()
            self.check_leftovers(holders)


def main() -> None:
    route = sys.argv.pop(1)
    with installed(BUILD) as site:
        site.add(NAPS)
        cases = [ProgramCase(site, route, program) for program in PROGRAMS]
        tap.main(unittest.TestSuite(cases), WIDTH)


if __name__ == "__main__":
    main()
