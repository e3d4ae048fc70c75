"""Running programs with options of `verbatim run`, for the tests beside this file."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from tests.build import COMMAND
from tests.programs.test_programs import NAPS
from tools.harness.pair import LOOPBACK, Meeting, free_port, running_pair
from tools.harness.process import Command, Process, clean_environment


@dataclass(frozen=True)
class Outcome:
    status: int  # or minus the signal
    output: str

    @property
    def lines(self) -> list[str]:
        """Verbatim's own."""
        return [line for line in self.output.splitlines() if line.startswith("verbatim: ")]


def start(arguments: Command, variables: Mapping[str, str] | None = None) -> Process:
    environment = clean_environment() | {"LD_PRELOAD": str(NAPS)} | dict(variables or {})
    return Process([COMMAND, *arguments], seconds=60, environment=environment)


def outcome_of(process: Process) -> Outcome:
    if not process.wait():
        raise process.failure("did not finish")
    return Outcome(process.end(), process.output)


def verbatim(*arguments: object, **variables: str) -> Outcome:
    with start([str(argument) for argument in arguments], variables) as process:
        return outcome_of(process)


def commands_of(program: str, port: int) -> tuple[str, str, Meeting]:
    """A server's and a client's."""
    if program.startswith("rping"):
        common = f"{program} -a {LOOPBACK} -p {port}"
        return f"{common} -s", f"{common} -c", Meeting.CM
    if program.startswith("fi_pingpong"):
        return f"{program} -B {port}", f"{program} -P {port} {LOOPBACK}", Meeting.TCP
    return f"{program} -p {port}", f"{program} -p {port} {LOOPBACK}", Meeting.TCP


@contextmanager
def pair(program: str, server: str, client: str) -> Iterator[tuple[Process, Process]]:
    """Each side has its own options."""
    port = free_port()
    *commands, meeting = commands_of(program, port)
    starts = [
        partial(start, ["run", *options.split(), "--", *command.split()])
        for options, command in zip((server, client), commands)
    ]
    with running_pair(starts[0], starts[1], meeting, port) as both:
        yield both


def run_pair(program: str, server: str, client: str) -> tuple[Outcome, Outcome]:
    with pair(program, server, client) as (serving, calling):
        called = outcome_of(calling)
        return outcome_of(serving), called
