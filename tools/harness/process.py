"""Child processes that have a deadline, keep their output and are never left running."""

import os
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from types import TracebackType

Command = Sequence[str | Path]

_INHERITED_SETTINGS = (
    *("VERBATIM_", "LD_PRELOAD", "MAKEFLAGS", "MAKELEVEL", "MFLAGS"),
    # A cluster's login scripts set these for its own adapters.
    *("UCX_", "FI_", "OMPI_", "PMIX_", "PRTE_", "MPIR_", "MLX5_", "RDMAV_", "IBV_"),
)


class ProgramError(Exception):
    """A program did not do what was expected. The text includes what it printed."""


def clean_environment() -> dict[str, str]:
    """This process's variables, less those that would change what is being tested or measured."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(_INHERITED_SETTINGS)}
    kept.pop("DESTDIR", None)
    return kept | {"LC_ALL": "C"}


def exit_on_signals() -> None:
    """Turns a request to stop into an exception, so that `with` blocks end their children."""

    def leave(number: int, _frame: object) -> None:
        raise SystemExit(128 + number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, leave)


def describe_status(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    return f"was killed by signal {-status} ({signal.strsignal(-status)})"


class Process:
    """A running program, with stdout and stderr in one stream. Use it in a `with` block.

    With `own_group` it leads a new process group, and all of that group ends with it. With
    `terminal` its stdin is a terminal at which nobody types, and otherwise it is empty.
    """

    def __init__(
        self,
        command: Command,
        *,
        seconds: float,
        environment: Mapping[str, str],
        folder: Path | None = None,
        user: int | None = None,
        own_group: bool = False,
        terminal: bool = False,
    ) -> None:
        self.name = " ".join(map(str, command))
        self._seconds = seconds
        self.deadline = time.monotonic() + seconds
        self._own_group = own_group
        self._log = tempfile.TemporaryFile("a+b")
        self._terminal = [open(end, "rb") for end in os.openpty()] if terminal else []
        self._child = subprocess.Popen(
            command,
            stdin=self._terminal[1] if terminal else subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            env=environment,
            cwd=folder,
            user=user,
            group=user,
            extra_groups=None if user is None else [],
            start_new_session=own_group,
        )
        self.pid = self._child.pid

    def __enter__(self) -> "Process":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self.end()
        for file in [self._log, *self._terminal]:
            file.close()

    @property
    def output(self) -> str:
        log = self._log.fileno()
        return os.pread(log, os.fstat(log).st_size, 0).decode(errors="replace")

    def has_exited(self) -> bool:
        """Leaves it unreaped: until then its id, which is also its group's, cannot be reused."""
        if self._child.returncode is not None:
            return True
        return os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None

    def is_overdue(self) -> bool:
        return time.monotonic() >= self.deadline

    def wait(self) -> bool:
        """Whether it exited in time."""
        wait_for_any([self])
        return self.has_exited()

    def end(self) -> int:
        """Kills whatever is left, and gives the exit status, or minus the signal."""
        if self._child.returncode is None:
            (os.killpg if self._own_group else os.kill)(self.pid, signal.SIGKILL)
        return self._child.wait()

    def failure(self, what: str) -> ProgramError:
        return ProgramError(f"`{self.name}` {what}. It printed:\n{self.output}")

    def wait_until(self, condition: Callable[[], bool], what: str) -> None:
        """Waits for something that the running program is to do, such as "listen on port 7"."""
        while not condition():
            if self.has_exited() and not condition():
                raise self.failure(f"{describe_status(self.end())} and did not {what}")
            if self.is_overdue():
                raise self.failure(f"did not {what} within {self._seconds:g} s")
            time.sleep(0.002)

    def finish(self) -> str:
        """Waits for it to succeed, and gives its output."""
        if not self.wait():
            raise self.failure(f"did not finish within {self._seconds:g} s")
        if status := self.end():
            raise self.failure(describe_status(status))
        return self.output


def wait_for_any(processes: Collection[Process]) -> None:
    """Until one exits or is overdue. Does not poll if it can help it: a benchmark may be on."""
    while processes and not any(each.has_exited() or each.is_overdue() for each in processes):
        seconds = min(each.deadline for each in processes) - time.monotonic()
        try:
            with ExitStack() as stack:
                handles = [stack.enter_context(open(os.pidfd_open(each.pid))) for each in processes]
                select.select(handles, [], [], max(0, seconds))
        except OSError:
            time.sleep(0.02)
