"""Runs tests of the public libraries on Soft-RoCE, and holds each failure against a list."""

import argparse
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

from tests.upstream.differences import DIFFERENCES, Difference
from tools.harness.process import clean_environment
from tools.harness.tap import Case, Verdict
from tools.run_tests import judge, load

ON_SOFT_ROCE = Path(__file__).resolve().parents[2] / "tools/on-soft-roce"
FOLDERS = ("verbs/", "cm/", "rpma/test_rpma_calls", "rpma/test_rpma_refusals")
# Tests of scale, which miss their deadlines under emulation, and one of Verbatim's own interface.
LEFT_OUT = ("test_crowds", "test_scale", "test_mailboxes")
GUEST_SECONDS = 3600

# Its arguments are pairs: where to put a program's results, and the program.
GUEST_SCRIPT = r"""
export CMOCKA_MESSAGE_OUTPUT=TAP TEST_PATIENCE_MS=3000 TEST_ROUNDS=20
# Every case would otherwise load every provider, which is most of its time under emulation.
provider=$(echo /usr/lib/x86_64-linux-gnu/libibverbs/librxe-rdmav*.so)
# The addresses that stand in for those of loopback: see tests/cm/fixture.h.
add_stand_ins() {
    export TEST_STAND_INS=1
    for host in 2 3 5 6 9 77 84; do ip address add "192.0.2.$host/24" dev rdma0; done
    ip address add 2001:db8::1/64 dev rdma0 nodad
}
while (($#)); do
    [[ $2 != */tests/cm/* || -v TEST_STAND_INS ]] || add_stand_ins
    echo "Running ${1##*/} on Soft-RoCE"
    timeout --signal KILL 600 env LD_PRELOAD="$provider" "$2" >"$1.log" 2>&1
    echo $? >"$1.status"
    sync
    shift 2
done
"""


def public_programs(build: Path, words: list[str]) -> dict[str, str]:
    """By name: what the `auto` route's tests give to `verbatim run`."""
    # The connection manager's come last, since they add to the device's GIDs.
    tests = sorted(load(build), key=lambda test: test.name.startswith("cm/"))
    return {
        Path(test.command[-1]).name: str(build.resolve() / test.command[-1])
        for test in tests
        if test.name.startswith(FOLDERS) and test.name.endswith(" [auto]")
        if not test.command[-1].endswith(LEFT_OUT)
        if not words or any(word in test.name for word in words)
    }


def run_in_guests(programs: dict[str, str], results: Path) -> None:
    """A program may take the kernel down. Then a new guest goes on with the next one."""
    environment = clean_environment() | {"SOFT_ROCE_TIMEOUT": str(GUEST_SECONDS)}
    while programs:
        arguments = [each for k, v in programs.items() for each in (str(results / k), v)]
        command = [str(ON_SOFT_ROCE), "bash", "-c", GUEST_SCRIPT, "guest", *arguments]
        # The guest has a /tmp of its own, so it would not otherwise see a build that is there.
        subprocess.run(command, cwd=results.parent, env=environment)
        rest = {k: v for k, v in programs.items() if not (results / f"{k}.log").exists()}
        if rest == programs:
            sys.exit("The guest ran nothing.")
        programs = rest


def cases_of(program: str, results: Path) -> list[Case]:
    status = results / f"{program}.status"
    output = (results / f"{program}.log").read_text(errors="replace")
    return judge(output, int(status.read_text()) if status.exists() else None)


def classify(name: str, case: Case, known: Difference | None) -> str:
    if case.verdict is Verdict.SKIPPED:
        return "skipped"
    if case.verdict is Verdict.FAILED and known:
        return "known to differ"
    if case.verdict is Verdict.PASSED and not (known and known.always):
        return "agreed"
    what = "passed, but is listed as a difference" if known else case.reason or "failed"
    print(f"UNEXPECTED  {name}: {what}")
    return "unexpected"


def compare(programs: list[str], results: Path) -> bool:
    counts = Counter({"agreed": 0, "known to differ": 0, "skipped": 0, "unexpected": 0})
    for program in programs:
        for case in cases_of(program, results):
            name = f"{program.removeprefix('test_')}/{case.name}"
            known = next((each for each in DIFFERENCES if each.covers(name)), None)
            counts[classify(name, case, known)] += 1
    print(f"What each program printed is in {results}.")
    print(", ".join(f"{count} {kind}" for kind, count in counts.items()))
    return counts["unexpected"] == 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="make test-reference", description=__doc__)
    parser.add_argument("words", nargs="*", help="run only programs with one of these in the name")
    parser.add_argument("--build", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--again", action="store_true", help="judge the last results; run nothing")
    arguments = parser.parse_args()
    programs = public_programs(arguments.build, arguments.words)
    results = arguments.build.resolve() / "reference"
    if not programs:
        parser.error(f"no program matches {arguments.words}")
    if not arguments.again:
        shutil.rmtree(results, ignore_errors=True)
        results.mkdir()
        run_in_guests(programs, results)
    elif missing := [name for name in programs if not (results / f"{name}.log").exists()]:
        parser.error(f"{results} has no results of {', '.join(missing)}")
    return 0 if compare(list(programs), results) else 1


if __name__ == "__main__":
    sys.exit(main())
