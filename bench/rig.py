"""Takes one measurement at a time, on two pinned cores and without privileges."""

import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from bench.table import LINE, Floor, Pattern, Perftest, Rstream, Subject, Ucx, Unit, Work
from tools.harness.installation import Installation
from tools.harness.pair import LOOPBACK, Meeting, finish_pair, free_port, running_pair
from tools.harness.process import Command, Process, ProgramError

SECONDS = 60
# Those that Docker's default profile blocks, and Verbatim would use.
FILTERED_CALLS = "userfaultfd,process_vm_readv,process_vm_writev"


def last_numbers(output: str, count: int) -> list[float]:
    """The last line that is `count` numbers, apart from commas and blanks, and not all zeros."""
    for line in reversed(output.splitlines()):
        words = line.replace(",", " ").split()
        if len(words) == count and all(re.fullmatch(r"\d+(\.\d+)?", word) for word in words):
            if any(numbers := [float(word) for word in words]):
                return numbers
    raise ProgramError(f"no line of {count} figures was printed:\n{output}")


def ucx_options(test: str, work: Work) -> list[str]:
    counts = ["-n", str(work.count), "-w", str(work.count // 20)]
    return ["-t", test, "-s", str(work.size), *counts, "-f", "-v"]


def perftest_command(test: str, work: Work, port: int) -> list[str]:
    # The usual table rounds latency to 10 ns. The peak rate takes quadratic time to find.
    latency = work.unit is Unit.NANOSECONDS
    report = ["--output=latency"] if latency else ["--output=message_rate", "--noPeak"]
    return [test, "-p", str(port), "-s", str(work.size), "-n", str(work.count), "-F", *report]


def read_ucx(output: str, unit: Unit) -> float:
    """Takes the means over the whole run, which is what perftest gives too."""
    _, _, _, microseconds, _, _, _, rate = last_numbers(output, 8)
    return 1000 * microseconds if unit is Unit.NANOSECONDS else unit.from_rate(rate)


def read_perftest(output: str, unit: Unit) -> float:
    (figure,) = last_numbers(output, 1)
    return 1000 * figure if unit is Unit.NANOSECONDS else unit.from_rate(figure * 1e6)


def rstream_command(rstream: Rstream, port: int) -> list[str]:
    """A round of it is so many messages one way, and then as many back."""
    work = rstream.work
    rounds, messages = (work.count, 1) if work.unit is Unit.NANOSECONDS else (1, work.count)
    counts = ["-S", str(work.size), "-I", str(rounds), "-C", str(messages)]
    return ["rstream", "-p", str(port), *counts, *["-T", "sockets"] * rstream.over_tcp]


def read_rstream(output: str, work: Work) -> float:
    found = re.search(r"^custom .* ([\d.]+)$", output, re.MULTILINE)
    if not found:
        raise ProgramError(f"rstream printed no result:\n{output}")
    nanoseconds = 1000 * float(found[1])
    return nanoseconds if work.unit is Unit.NANOSECONDS else work.size / nanoseconds


class Rig:
    def __init__(self, site: Installation, build: Path, cores: Sequence[int]) -> None:
        self._site = site
        self._server_core, self._client_core = map(str, cores)
        self._floors = site.add(build / "bench/floors")
        self._footprint = site.add(build / "bench/footprint")
        self._patterns = site.add(build / "bench/patterns")
        self._without = site.add(build / "bench/without")
        self._scale = site.add(build / "bench/scale")
        self._sleepers = site.add(build / "bench/libsleepers.so")
        self._ucx_folders: dict[str, Path] = {}

    def add_ucx(self, folder: Path) -> str:
        """Takes the folder that holds ucx_perftest, and gives the name of its version."""
        output = self._site.run([folder / "ucx_info", "-v"])
        found = re.search(r"\d+\.\d+", output)
        if not found:
            raise ProgramError(f"{folder}/ucx_info -v named no version:\n{output}")
        version = found[0] + ("'" if found[0] in self._ucx_folders else "")
        self._ucx_folders[version] = folder
        return version

    def measure(self, subject: Subject) -> float:
        if isinstance(subject, Floor):
            return self._measure_floor(subject)
        if isinstance(subject, Ucx):
            return self._measure_ucx(subject)
        if isinstance(subject, Pattern):
            return self._measure_pattern(subject)
        if isinstance(subject, Rstream):
            return self._measure_rstream(subject)
        return self._measure_perftest(subject)

    def resident_bytes(self) -> list[float]:
        return last_numbers(self._site.run(self._site.on_device([self._footprint])), 2)

    def scale(self, trial: str, count: int) -> list[float]:
        cores = f"{self._server_core},{self._client_core}"
        command = self._site.on_device([self._scale, trial, str(count)])
        return last_numbers(self._site.run(["taskset", "-c", cores, *command]), 2)

    def _measure_floor(self, floor: Floor) -> float:
        cores = [self._client_core] + [self._server_core] * (floor == LINE)
        (figure,) = last_numbers(self._site.run([self._floors, floor.test, *cores]), 1)
        return figure if floor == LINE else floor.work.unit.from_rate(figure)

    def _measure_ucx(self, ucx: Ucx) -> float:
        port = free_port()
        server: Command = [self._ucx_folders[ucx.version] / "ucx_perftest", "-p", str(port)]
        variables = {"UCX_TLS": "sm,self"}
        if ucx.transport:
            server = [self._site.command, "run", "--device", ucx.device, "--", *server]
            variables = {"UCX_TLS": f"{ucx.transport},{ucx.transport.replace('rc_', 'ud_')}"}
        test = ucx_options(ucx.test, ucx.work)
        output = self._run_pair(server, [*server, LOOPBACK, *test], port, variables)
        return read_ucx(output, ucx.work.unit)

    def _measure_pattern(self, pattern: Pattern) -> float:
        words = [pattern.test, str(pattern.number), self._server_core, self._client_core]
        command = self._site.on_device([self._patterns, *words], pattern.route)
        (millions,) = last_numbers(self._site.run(command), 1)
        return pattern.work.unit.from_rate(millions * 1e6, size=pattern.work.size)

    def _measure_perftest(self, perftest: Perftest) -> float:
        port, work = free_port(), perftest.work
        settings = ["--route", perftest.route, *perftest.settings.split()]
        program = [*perftest_command(perftest.test, work, port), *perftest.options.split()]
        server: Command = [self._site.command, "run", *settings, "--", *program]
        if perftest.in_container:
            server = [self._without, FILTERED_CALLS, *server]
        variables = {"LD_PRELOAD": str(self._sleepers)} if perftest.sleeping_threads else {}
        with ExitStack() as stack:
            if perftest.under_top:
                stack.enter_context(self._start_top())
            output = self._run_pair(server, [*server, LOOPBACK], port, variables)
        return read_perftest(output, work.unit)

    def _measure_rstream(self, rstream: Rstream) -> float:
        port = free_port()
        server: Command = rstream_command(rstream, port)
        server = server if rstream.over_tcp else self._site.on_device(server)
        meeting = Meeting.TCP if rstream.over_tcp else Meeting.POLLING_CM
        output = self._run_pair(server, [*server, "-s", LOOPBACK], port, {}, meeting)
        return read_rstream(output, rstream.work)

    def _start_top(self) -> Process:
        """On the core of the server, which sleeps while it is written to."""
        top: Command = [self._site.command, "top", "--interval", "0.01"]
        return self._site.start(["taskset", "-c", self._server_core, *top], SECONDS)

    def _run_pair(
        self,
        server: Command,
        client: Command,
        port: int,
        variables: Mapping[str, str],
        meeting: Meeting = Meeting.TCP,
    ) -> str:
        def pinned(command: Command, core: str) -> Callable[[], Process]:
            return lambda: self._site.start(["taskset", "-c", core, *command], SECONDS, variables)

        starts = pinned(server, self._server_core), pinned(client, self._client_core)
        with running_pair(*starts, meeting, port) as pair:
            return finish_pair(*pair)[1]


def ucx_folders(prefix: str | None) -> list[Path]:
    """That of the prefix, which the targets are then held against, and that on the PATH."""
    on_path = shutil.which("ucx_perftest")
    folders = [Path(prefix, "bin")] if prefix else []
    folders += [Path(on_path).parent] if on_path else []
    if not folders or not (folders[0] / "ucx_perftest").exists():
        raise ProgramError(f"there is no ucx_perftest in {folders[0] if folders else 'the PATH'}")
    return list(dict.fromkeys(folder.resolve() for folder in folders))
