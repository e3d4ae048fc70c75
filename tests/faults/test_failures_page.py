"""The commands of docs/failures.md show what that page says they do."""

import os
import re
import unittest
from pathlib import Path

from tests.build import BUILD, COMMAND
from tests.programs.test_programs import NAPS
from tools.harness import tap
from tools.harness.process import Process, clean_environment

WIDTH = 4
INTRODUCTION, *SECTIONS = Path("docs/failures.md").read_text().split("\n### ")
# Root is exempt from the limit on locked memory.
WITHOUT_PRIVILEGE = ["setpriv", "--bounding-set=-ipc_lock"] if os.geteuid() == 0 else []
# The page gives a server one second to start, which a busy machine may not.
SERVER_WAS_LATE = "Couldn't connect to"
ATTEMPTS = 3


def blocks_of(text: str) -> list[str]:
    return re.findall(r"(?ms)^```\w*\n(.*?)^```$", text)


def run(command: str) -> str:
    script = "".join([*blocks_of(INTRODUCTION), command.replace("build/", f"{BUILD}/")])
    variables = {"PATH": f"{COMMAND.parent}:{os.environ['PATH']}", "LD_PRELOAD": str(NAPS)}
    with Process(
        [*WITHOUT_PRIVILEGE, "sh", "-c", script],
        seconds=60,
        environment=clean_environment() | variables,
        own_group=True,
    ) as process:
        if not process.wait():
            raise process.failure("did not finish")
        return process.output


class Failure(unittest.TestCase):
    def __init__(self, section: str) -> None:
        super().__init__()
        self.section = section

    def id(self) -> str:
        return self.section.splitlines()[0]

    def runTest(self) -> None:
        command, shown = blocks_of(self.section)
        for _ in range(ATTEMPTS):
            output = run(command)
            if SERVER_WAS_LATE not in output:
                break
        self.assertTrue(shown)
        for line in shown.splitlines():
            self.assertRegex(output, ".*".join(map(re.escape, line.split("…"))), output)


if __name__ == "__main__":
    assert SECTIONS
    tap.main(unittest.TestSuite(map(Failure, SECTIONS)), width=WIDTH)
