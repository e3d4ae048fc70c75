"""Empty temporary folders for a program, in a mount namespace.

Programs make files under fixed names there, so what another user has left would fail them. And
whatever is found there afterwards is theirs.
"""

import os
import shlex
from collections.abc import Iterable
from pathlib import Path

FOLDERS = [Path("/tmp"), Path("/var/tmp"), Path("/dev/shm")]


class Scratch:
    def __init__(self, needed: Iterable[Path]) -> None:
        """The `needed` folders stay in sight, and so do those of the PATH."""
        wanted = {folder.resolve() for folder in [*needed, *map(Path, os.get_exec_path())]}
        hidden = {each for each in wanted if each.is_dir() and set(each.parents) & set(FOLDERS)}
        self._kept = sorted(each for each in hidden if not hidden & set(each.parents))

    @property
    def mounts(self) -> list[str]:
        """Commands for bash in a new mount namespace."""
        kept = list(enumerate((shlex.quote(str(folder)) for folder in self._kept), start=3))
        return [
            *(f"exec {fd}<{folder}" for fd, folder in kept),
            *(f"mount -t tmpfs tmpfs {folder}" for folder in FOLDERS),
            *(f"(umask 022 && mkdir -p {folder})" for _, folder in kept),
            *(f"mount -c --rbind /proc/self/fd/{fd} {folder}" for fd, folder in kept),
        ]

    def files(self, pid: int) -> set[Path]:
        """What has been made in them, in the namespace of that process."""
        found = {
            folder / name for folder in FOLDERS for name in os.listdir(f"/proc/{pid}/root{folder}")
        }
        return {path for path in found if not any(each.is_relative_to(path) for each in self._kept)}
