"""Runs each row of the table. Usage: test_middleware.py DEVICE ROUTE [PART-OF-A-NAME...]"""

import filecmp
import sys
import unittest
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from tests.build import BUILD
from tests.middleware.table import Middleware, rows
from tests.programs.table import Program, Side
from tests.programs.test_programs import NAPS, ProgramCase
from tools.harness import tap
from tools.harness.installation import Installation, installed
from tools.harness.pair import LOOPBACK, finish_pair, free_port, running_pair
from tools.harness.process import Process

# Some rows sleep, and qperf's take the same time however busy the cores are.
WIDTH = 6


class MiddlewareCase(ProgramCase):
    def __init__(self, site: Installation, device: str, route: str, program: Program) -> None:
        super().__init__(site, route, program)
        self.device, self.row = device, Middleware(**vars(program))

    def start(self, side: Side, port: int) -> Process:
        command = side.command.format(address=LOOPBACK, port=port).split()
        if self.row.ready:
            command = ["stdbuf", "--output=L", *command]
        variables = {"VERBATIM_DEVICE": self.device, **self.variables(), **self.row.variables}
        return self.launch(command, 30, variables)

    @contextmanager
    def running(self, server: Side) -> Iterator[tuple[Process, Process]]:
        port, ready = self.row.fixed_port or free_port(), self.row.ready
        starts = partial(self.start, server, port), partial(self.start, self.row.client, port)
        if ready is None:
            with running_pair(*starts, self.row.meeting, port) as pair:
                yield pair
            return
        with starts[0]() as first:
            first.wait_until(lambda: str(ready) in first.output, f"print {ready!r}")
            with starts[1]() as second:
                yield first, second

    def finish(self, server: Process, client: Process) -> tuple[str, str]:
        if not self.row.endless_server:
            return finish_pair(server, client)
        output = client.finish()
        if server.has_exited():
            raise server.failure("did not keep running")
        return server.output, output

    def outputs(self) -> list[tuple[Side, str]]:
        if not self.row.server:
            return super().outputs()
        with self.running(self.row.server) as pair:
            return list(zip((self.row.server, self.row.client), self.finish(*pair)))

    def check_outputs(self) -> None:
        super().check_outputs()
        if self.row.copies:
            original, copy = self.row.copies
            self.assertTrue(filecmp.cmp(original, self.site.home / copy, shallow=False))


def main() -> None:
    device, route = sys.argv.pop(1), sys.argv.pop(1)
    with installed(BUILD) as site:
        site.add(NAPS)
        site.add(BUILD / "tests/middleware/mpi_exchange")
        cases = [MiddlewareCase(site, device, route, row) for row in rows(device)]
        tap.main(unittest.TestSuite(cases), WIDTH)


if __name__ == "__main__":
    main()
