"""Durability on a disk whose power can be cut, and on one that fails: ext4 on a loop device.

A copy of the loop device's backing file has what the file system has sent to its disk, and nothing
that is only in the page cache. It takes root, and runs in a mount namespace of its own.
"""

import ctypes
import os
import shutil
import subprocess
import tempfile
import unittest
from contextlib import suppress
from functools import cache
from pathlib import Path

from tests.rpma.programs import (
    EXAMPLES,
    HELPERS,
    HERE,
    LOG,
    Place,
    acknowledged,
    append_command,
    records_of,
    two_hosts,
    write_lines,
)
from tools.harness import tap
from tools.harness.process import ProgramError

CLONE_NEWNS = 0x20000
LINES = [f"record {number} {'r' * (number % 300)}" for number in range(20000)]
os.environ["PATH"] += ":/usr/sbin:/sbin"


def do(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


@cache
def obstacle() -> str | None:
    if not shutil.which("mkfs.ext4"):
        return "there is no mkfs.ext4"
    if not os.access("/dev/loop-control", os.W_OK):
        return "loop devices need root, and /dev/loop-control"
    if ctypes.CDLL(None).unshare(CLONE_NEWNS) != 0:
        return "no mount namespace may be made here"
    do("mount", "--make-rprivate", "/")
    return None


class Disks(unittest.TestCase):
    def setUp(self) -> None:
        if reason := obstacle():
            self.skipTest(reason)
        self.folder = Path(tempfile.mkdtemp(prefix="verbatim-"))
        self.addCleanup(shutil.rmtree, self.folder)
        self.store = self.mount("store", "-t", "tmpfs", "-o", "size=96m", "tmpfs")

    def mount(self, name: str, *arguments: str | Path) -> Path:
        (self.folder / name).mkdir()
        try:
            do("mount", *arguments, self.folder / name)
        except subprocess.CalledProcessError as error:
            if name.startswith("copy"):
                raise
            self.skipTest(f"mount is refused here: {' '.join(error.stderr.split())}")
        self.addCleanup(do, "umount", self.folder / name)
        return self.folder / name

    def new_disk(self, name: str) -> Path:
        do("mkfs.ext4", "-q", "-b", "4096", self.store / name, "32m")
        return self.mount(name, "-o", "loop", self.store / name)

    def cut_power(
        self, name: str, program: Path, there: Place = HERE, here: Place = HERE
    ) -> tuple[list[str], list[str]]:
        """Gives what was acknowledged by a moment in the middle of a run, and what survives it."""
        disk = self.new_disk(name)
        source = write_lines(self.folder / "input", LINES)
        with there.serving(program, [disk / "log"]) as servers:
            with here.start(append_command(program, servers), source) as client:
                client.wait_until(lambda: len(acknowledged(client.output)) >= 100, "commit")
                client.end()
                promised = acknowledged(client.output)
            servers[0].process.end()
            do("cp", "--sparse=always", self.store / name, self.store / f"copy-{name}")
            self.assertEqual(records_of(disk / "log")[: len(promised)], promised)
        rebooted = self.mount(f"copy-{name}", "-o", "loop", self.store / f"copy-{name}")
        return promised, records_of(rebooted / "log")

    def assert_survive(self, there: Place, here: Place) -> None:
        promised, survivors = self.cut_power("disk", LOG, there, here)
        print(f"# {len(promised)} acknowledged, {len(survivors)} on the disk")
        self.assertEqual(survivors, LINES[: len(survivors)])
        self.assertEqual(survivors[: len(promised)], promised)

    def test_acknowledged_records_survive_a_power_cut(self) -> None:
        self.assert_survive(HERE, HERE)

    def test_so_do_those_from_another_host(self) -> None:
        self.assert_survive(*two_hosts(self))

    def test_without_the_flush_they_do_not(self) -> None:
        # Anything on the host may call sync(2) at the wrong moment, but hardly three times.
        for attempt in range(3):
            promised, survivors = self.cut_power(str(attempt), HELPERS / "log-no-flush")
            print(f"# {len(promised)} acknowledged, {len(survivors)} on the disk")
            if survivors[: len(promised)] != promised:
                return
        self.fail("the records reached the disk without a flush, so the other case proves nothing")

    def test_a_flush_fails_with_its_disk(self) -> None:
        program, disk = EXAMPLES / "rpma-write", self.new_disk("disk")
        with HERE.serving(program, [disk / "file"]) as (server,):
            with suppress(OSError), open(self.store / "ballast", "wb", buffering=0) as ballast:
                while ballast.write(bytes(1 << 20)):
                    continue
            with self.assertRaisesRegex(ProgramError, "(?s)status 1.*sync of 5 .*(EIO|ENOSPC)"):
                HERE.run([program, "store", *server.address, "text"])
        (self.store / "ballast").unlink()

    def test_an_overlay_is_as_durable_as_its_upper_layer(self) -> None:
        program, disk = EXAMPLES / "rpma-write", self.new_disk("disk")
        (self.folder / "lower").mkdir()
        for name, base, more, cause in [
            ("stored", disk, "", None),
            ("volatile", disk, ",volatile", "volatile overlay"),
            ("in-memory", self.store, "", "only in memory"),
        ]:
            upper, work = base / f"{name}-upper", base / f"{name}-work"
            upper.mkdir()
            work.mkdir()
            layers = f"lowerdir={self.folder}/lower,upperdir={upper},workdir={work}{more}"
            overlay = self.mount(name, "-t", "overlay", "-o", layers, "overlay")
            with HERE.serving(program, [overlay / "file"]) as (server,):
                with HERE.start([program, "store", *server.address, "text"]) as client:
                    client.wait()
                    self.assertIn(cause or "5 bytes are durable", client.output)


if __name__ == "__main__":
    tap.main()
