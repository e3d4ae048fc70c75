"""Verbatim as a user has it: installed in a prefix, and run without privileges."""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from tools.harness.process import Command, Process, clean_environment

# Taken when we are root. It needs no account, and unlike "nobody" it owns nothing else.
ORDINARY_USER = 65532


@dataclass(frozen=True)
class Installation:
    prefix: Path
    home: Path  # also the working and the temporary folder of every program
    user: int | None  # None: our own

    @property
    def command(self) -> Path:
        return self.prefix / "bin/verbatim"

    def add(self, file: Path) -> Path:
        """Copies a file to where the user can run it, which the build folder may not be."""
        copy = Path(shutil.copy(file, self.prefix))
        copy.chmod(0o755)
        return copy

    def with_new_home(self) -> "Installation":
        home = Path(tempfile.mkdtemp(prefix="home-", dir=self.home.parent))
        if self.user:
            os.chown(home, self.user, self.user)
        return replace(self, home=home)

    def on_device(self, command: Command, route: str = "auto") -> Command:
        return [self.command, "run", "--route", route, "--", *command]

    def start(
        self, command: Command, seconds: float = 60, variables: Mapping[str, str] | None = None
    ) -> Process:
        folders = {"HOME": str(self.home), "TMPDIR": str(self.home)}
        environment = clean_environment() | folders | dict(variables or {})
        # Without a terminal, a ucx_perftest that was built with MPI takes itself for a rank.
        return Process(
            command,
            seconds=seconds,
            environment=environment,
            folder=self.home,
            user=self.user,
            terminal=True,
        )

    def run(self, command: Command, variables: Mapping[str, str] | None = None) -> str:
        with self.start(command, variables=variables) as process:
            return process.finish()


def install_into(build: Path, prefix: Path) -> None:
    """Installs without touching the build's configuration, and then moves the result."""
    options = json.loads((build / "meson-info/intro-buildoptions.json").read_text())
    configured = next(option["value"] for option in options if option["name"] == "prefix")
    with tempfile.TemporaryDirectory(dir=prefix.parent) as staging:
        install = ["meson", "install", "-C", str(build), "--no-rebuild", "--quiet"]
        subprocess.run([*install, "--destdir", f"{staging}/root"], check=True)
        Path(f"{staging}/root{configured}").rename(prefix)


@contextmanager
def installed(build: Path) -> Iterator[Installation]:
    user = ORDINARY_USER if os.geteuid() == 0 else None
    # Root's own temporary folder may be closed to other users.
    with tempfile.TemporaryDirectory(prefix="verbatim-", dir="/tmp" if user else None) as folder:
        root = Path(folder).resolve()
        installation = Installation(root / "prefix", root / "home", user)
        install_into(build, installation.prefix)
        installation.home.mkdir()
        for each in (root, installation.prefix):
            each.chmod(0o755)
        if user:
            os.chown(installation.home, user, user)
        yield installation
