"""The examples, and what becomes of the log when its servers are killed."""

import os
import random
import signal
import tempfile
import time
import unittest
from pathlib import Path

from tests.rpma.programs import (
    EXAMPLES,
    HERE,
    LOG,
    ROUTES,
    Place,
    acknowledged,
    append_command,
    disk_folder,
    records_of,
    two_hosts,
    write_lines,
)
from tools.harness import tap
from tools.harness.process import ProgramError

KILLS = int(os.environ.get("TEST_KILLS", "200"))


class OnOneHost(unittest.TestCase):
    def places(self) -> list[tuple[Place, Place]]:
        """Of a server and its client."""
        return [(route, route) for route in ROUTES]

    def test_read(self) -> None:
        program = EXAMPLES / "rpma-read"
        for there, here in self.places():
            with there.serving(program, ["Word for word."]) as (server,):
                self.assertEqual(here.run([program, "fetch", *server.address]), "Word for word.\n")
                self.assertEqual(server.process.finish(), "listening\n")

    def test_write(self) -> None:
        program, file = EXAMPLES / "rpma-write", disk_folder(self) / "file"
        for there, here in self.places():
            text = f"Sent with {here.options}"
            with there.serving(program, [file]) as (server,):
                output = here.run([program, "store", *server.address, text])
                self.assertEqual(output, f"{len(text.encode()) + 1} bytes are durable\n")
                self.assertEqual(server.process.finish(), "listening\n")
            self.assertEqual(file.read_text().partition("\0")[0], text)

    def test_write_does_not_call_memory_durable(self) -> None:
        program, (there, here) = EXAMPLES / "rpma-write", self.places()[0]
        with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
            with there.serving(program, [Path(folder, "file")]) as (server,):
                with self.assertRaisesRegex(ProgramError, "(?s)status 1.*kept only in memory"):
                    here.run([program, "store", *server.address, "text"])

    def test_log_brings_new_replicas_up_to_date(self) -> None:
        folder = disk_folder(self)
        files: list[Path] = []
        expected: list[str] = []
        for number, (there, here) in enumerate((self.places() * 3)[:3]):
            files.insert(0, folder / str(number))
            lines = [f"{number} {'x' * length}" for length in (0, 1, 4000, 3000, 7)]
            with there.serving(LOG, files) as servers:
                source = write_lines(folder / "input", lines)
                output = here.run(append_command(LOG, servers), source)
                for server in servers:
                    server.process.finish()
            expected += lines
            self.assertEqual(acknowledged(output), lines)
            self.assertEqual([records_of(file) for file in files], [expected] * len(files))


class BetweenHosts(OnOneHost):
    def places(self) -> list[tuple[Place, Place]]:
        return [two_hosts(self)]


class BadInput(unittest.TestCase):
    def test_log_refuses_a_line_that_is_too_long(self) -> None:
        folder = disk_folder(self)
        source = write_lines(folder / "input", ["first", "x" * 5000])
        with HERE.serving(LOG, [folder / "log"]) as servers:
            with self.assertRaisesRegex(ProgramError, "less than 4096 bytes"):
                HERE.run(append_command(LOG, servers), source)
        self.assertEqual(records_of(folder / "log"), ["first"])


def committed(file: Path) -> list[str]:
    """Reads the format itself: it is quicker than the example, and a second opinion."""
    with file.open("rb") as log:
        tail = int.from_bytes(log.read(8), "little")
        log.seek(4096)
        text = log.read(tail).decode()
    assert not text or text.endswith("\n"), f"{file} ends in the middle of a record"
    return text.splitlines()


class Kills(unittest.TestCase):
    def append_and_kill(self, files: list[Path], source: Path, chance: random.Random) -> list[str]:
        route = chance.choice(ROUTES)
        with route.serving(LOG, files) as servers:
            with route.start(append_command(LOG, servers), source) as client:
                # Otherwise the kill may fall while they meet, or while a replica catches up.
                if chance.random() < 0.8:
                    client.wait_until(lambda: "committed" in client.output, "commit")
                time.sleep(chance.uniform(0, 0.005))
                self.assertEqual(chance.choice(servers).process.end(), -signal.SIGKILL)
                # Time for the client to acknowledge what it should not.
                time.sleep(0.001)
                client.end()
                return acknowledged(client.output)

    def test_every_acknowledged_record_outlives_its_servers(self) -> None:
        seed = int(os.environ.get("TEST_SEED", "1"))
        chance, folder = random.Random(seed), disk_folder(self)
        files = [folder / "one", folder / "other"]
        kept: list[str] = []
        promised = 0
        for kill in range(KILLS):
            lines = [f"{kill} {n} {'r' * chance.randrange(300)}" for n in range(200)]
            done = self.append_and_kill(files, write_lines(folder / "input", lines), chance)
            logs = sorted((committed(file) for file in files), key=len)
            where = f"after kill {kill} with TEST_SEED={seed}"
            self.assertEqual(done, lines[: len(done)], where)
            self.assertEqual(logs[1], (kept + lines)[: len(logs[1])], where)
            self.assertEqual(logs[0], logs[1][: len(logs[0])], where)
            self.assertIn(len(logs[1]) - len(kept) - len(done), (0, 1), where)
            promised = len(kept) + len(done) if done else promised
            self.assertGreaterEqual(len(logs[0]), promised, where)
            kept = logs[1]
        self.assertGreater(promised, KILLS // 2)
        print(f"# {promised} records outlived {KILLS} kills")


if __name__ == "__main__":
    tap.main()
