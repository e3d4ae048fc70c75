"""A minimal Debian system from debootstrap, in a folder, and commands that run in it."""

import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.build import BUILD
from tools.harness.installation import ORDINARY_USER
from tools.harness.process import Process, clean_environment

HOME = "/home/user"
SECONDS = 1800


@dataclass(frozen=True)
class System:
    root: Path

    @classmethod
    def make(cls, root: Path, *suite: str) -> "System":
        subprocess.run(["tools/fresh-root", root, BUILD / "roots", *suite], check=True)
        return cls(root)

    def path(self, inside: str) -> Path:
        return self.root / inside.lstrip("/")

    def start(self, *command: str, user: int = 0, folder: str = "/") -> Process:
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]
        place = ["env", f"--chdir={folder}", *([f"HOME={HOME}"] if user else [])]
        line = ["tools/in-root", str(self.root), *become, *place, *command]
        return Process(line, seconds=SECONDS, environment=clean_environment())

    def run(self, *command: str, user: int = 0, folder: str = "/") -> str:
        with self.start(*command, user=user, folder=folder) as process:
            return process.finish()

    def as_root(self, script: str) -> str:
        return self.run("bash", "-euo", "pipefail", "-c", script)

    def as_user(self, script: str) -> str:
        return self.run("bash", "-euo", "pipefail", "-c", script, user=ORDINARY_USER, folder=HOME)

    def add_user(self) -> None:
        self.as_root(f"useradd --create-home --home-dir {HOME} --uid {ORDINARY_USER} user")

    def install(self, *packages: str) -> None:
        self.as_root(
            "apt-get -qq update; DEBIAN_FRONTEND=noninteractive "
            f"apt-get -qq install --yes --no-install-recommends {shlex.join(packages)}"
        )
