"""tools/install-packages, with scripts in place of the package manager."""

import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from tools.harness import tap


def install(absent: str, user: int = 0, sudo: bool = True) -> tuple[int, str, list[str]]:
    """Gives the exit status, the output, and the calls that would have changed the machine."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        log.touch()
        scripts = {
            "id": f"echo {user}",
            "dpkg-query": f'case " {absent} " in *" $4 "*) exit 1;; esac; echo installed',
            "apt-get": 'echo "apt-get $*" >>"$PATH/log"',
        } | ({"sudo": 'printf "sudo " >>"$PATH/log"; "$@"'} if sudo else {})
        for name, text in scripts.items():
            Path(folder, name).write_text(f"#!/bin/sh\n{text}\n")
            Path(folder, name).chmod(0o755)
        for name in ("bash", "env", "grep"):
            Path(folder, name).symlink_to(str(shutil.which(name)))
        result = subprocess.run(
            ["tools/install-packages", "build", "programs"],
            env={"PATH": folder},
            capture_output=True,
            text=True,
        )
        return result.returncode, result.stdout + result.stderr, log.read_text().splitlines()


class Packages(unittest.TestCase):
    def test_nothing_is_done_when_nothing_is_missing(self) -> None:
        self.assertEqual(install(absent="clang-tidy"), (0, "", []))

    def test_only_the_missing_are_named_and_installed(self) -> None:
        status, output, calls = install(absent="meson perftest")
        self.assertEqual((status, output), (0, "Installing the missing packages: meson perftest\n"))
        self.assertRegex(calls[0], "^apt-get .* update$")
        self.assertRegex(calls[1], "^apt-get .* install .*--no-install-recommends meson perftest$")

    def test_other_users_go_through_sudo(self) -> None:
        status, _, calls = install(absent="perftest", user=1000)
        self.assertEqual(status, 0)
        self.assertEqual([call.split()[:2] for call in calls], [["sudo", "apt-get"]] * 2)

    def test_without_sudo_the_command_is_given(self) -> None:
        status, output, calls = install(absent="perftest", user=1000, sudo=False)
        self.assertEqual((status, calls), (1, []))
        self.assertIn("As root, run: apt-get install perftest\n", output)


if __name__ == "__main__":
    tap.main()
