"""Programs and the semantic tests, between Verbatim and the kernel's Soft-RoCE in QEMU.

Arguments pick programs and tests by parts of their names.
"""

import os
import re
import subprocess
import sys
import unittest
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from tests.build import BUILD
from tests.network.test_programs import RPING, Row
from tests.programs.table import Side
from tests.programs.test_programs import NAPS
from tests.roce.differences import difference_in
from tests.roce.test_programs import RoceCase, programs
from tests.upstream.reference import classify
from tools.harness.hosts import BY_ROCE, INTERFACE, Host
from tools.harness.installation import Installation
from tools.harness.pair import Meeting
from tools.harness.process import Command, exit_on_signals
from tools.harness.soft_roce import guest_hosts, guest_site, is_in_guest, provider, run_in_guest
from tools.harness.tap import Case, Verdict
from tools.run_tests import judge

# Those whose subject is what passes between two ends.
SEMANTIC_TESTS = [
    *(f"verbs/test_{name}" for name in "transfers atomics builders errors ordering".split()),
    *(f"verbs/test_{name}" for name in "completions retries srq uc ud windows".split()),
    *(f"cm/test_{name}" for name in "connections datagrams failures".split()),
]
PATIENCE = {"CMOCKA_MESSAGE_OUTPUT": "TAP", "TEST_PATIENCE_MS": "5000", "TEST_ROUNDS": "20"}


def is_picked(name: str) -> bool:
    return not sys.argv[1:] or any(word in name for word in sys.argv[1:])


class MixedCase(RoceCase):
    def __init__(self, site: Installation, row: Row, hosts: Sequence[Host], ours: Host) -> None:
        """`hosts` has the client's and the server's."""
        super().__init__(site, row)
        self.hosts, self.ours = hosts, ours

    def id(self) -> str:
        return f"{super().id()}, Verbatim as {'client' if self.hosts[0] is self.ours else 'server'}"

    def isolate(self, stack: ExitStack) -> list[int]:
        return []

    def meeting(self) -> Meeting:
        is_kernels = self.program.meeting is Meeting.CM and self.hosts[0] is self.ours
        return Meeting.KERNEL_CM if is_kernels else self.program.meeting

    def run_at(self, host: Host) -> Command:
        return super().run_at(host) if host is self.ours else []

    def check(self, side: Side, output: str) -> None:
        either = [pattern.replace("vbt0", "(vbt0|rxe0)") for pattern in side.prints]
        super().check(replace(side, prints=either), output)


def run_programs(site: Installation, theirs: Host, ours: Host) -> Iterator[str]:
    site.add(NAPS)
    for row in [*map(Row, programs()), Row(RPING, over_ipv6=True)]:
        for hosts in (ours, theirs), (theirs, ours):
            case, result = MixedCase(site, row, hosts, ours), unittest.TestResult()
            if is_picked(case.id()):
                case.run(result)
                print("passed" if result.wasSuccessful() else "UNEXPECTED", case.id(), flush=True)
                for _, trace in result.failures + result.errors:
                    print(trace)
                yield "agreed" if result.wasSuccessful() else "unexpected"


def run_test(
    program: str, names: Sequence[str], commands: dict[Host, Command], log: Path
) -> list[Case]:
    """The first host has the parent of each case, and the second the child."""
    (parent, first), (child, second) = commands.items()
    variables = {
        "TEST_OTHER_HOST": str(child.path),
        "TEST_OTHER_ADDRESS": child.ipv4,
        "TEST_OTHER_ADDRESS6": child.ipv6,
        "TEST_PEER_COMMAND": " ".join(map(str, second)),
        "RDMA_ADDR": parent.ipv4,
    }
    patterns = [re.sub(r"[][*?\\]", r"\\\g<0>", name) for name in names]
    command = parent.inside([*first, BUILD / "tests" / program, *patterns])
    with log.open("w") as output:
        environment = os.environ | PATIENCE | variables
        status = subprocess.run(command, env=environment, stdout=output, stderr=output).returncode
    return judge(log.read_text(errors="replace"), status)


def run_tests(site: Installation, theirs: Host, ours: Host) -> Iterator[str]:
    commands: dict[Host, Command] = {
        ours: ["env", "-uLD_PRELOAD", "-uTEST_STAND_INS", site.command, "run", *BY_ROCE, "--"],
        theirs: ["env", "-uLD_LIBRARY_PATH", f"LD_PRELOAD={provider()}", "TEST_STAND_INS=1"],
    }
    # It stands in for 127.0.0.77: see tests/cm/fixture.h.
    theirs.ip(f"address add 192.0.2.77/32 dev {INTERFACE}")
    (BUILD / "wire").mkdir(exist_ok=True)
    for program in filter(is_picked, SEMANTIC_TESTS):
        topic = program.partition("test_")[2]
        names: list[str] = []
        for first, order in ("verbatim", (ours, theirs)), ("soft-roce", (theirs, ours)):
            log = BUILD / f"wire/{topic}-{first}.log"
            print(f"Running {program}, with the first end on {first}", flush=True)
            cases = run_test(program, names, {host: commands[host] for host in order}, log)
            for case in cases:
                name = f"{topic}/{case.name}"
                yield classify(f"{name} ({first} first)", case, difference_in(name, first))
            # The others have one process, and would then be on Soft-RoCE alone.
            names = [case.name for case in cases if case.verdict is not Verdict.SKIPPED]


def main() -> int:
    if not is_in_guest():
        return run_in_guest(BUILD, "tests.roce.with_soft_roce", sys.argv[1:])
    exit_on_signals()
    site = guest_site()
    counts = Counter({"agreed": 0, "known to differ": 0, "skipped": 0, "unexpected": 0})
    with guest_hosts() as (theirs, ours):
        counts.update(run_programs(site, theirs, ours))
        counts.update(run_tests(site, theirs, ours))
    print(f"What each test printed is in {BUILD}/wire.")
    print(", ".join(f"{count} {kind}" for kind, count in counts.items()))
    return 1 if counts["unexpected"] or not counts["agreed"] else 0


if __name__ == "__main__":
    sys.exit(main())
