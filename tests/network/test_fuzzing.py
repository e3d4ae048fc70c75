"""Builds the fuzzer of frames and handshakes, and runs it. TEST_ROUNDS and TEST_SEED change how."""

import os
import re
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path

from tools.harness import tap

ROOT = Path(__file__).resolve().parents[2]
SOURCES = [
    "tests/network/fuzz_parser.c",
    *(f"src/link/tcp/{name}.c" for name in ("cipher", "handshake", "inbox", "sodium")),
    *(f"src/base/{name}.c" for name in ("cluster", "json", "log", "report", "rules", "settings")),
    *(f"src/base/run/{name}.c" for name in ("linkage", "record", "relay")),
]
FLAGS = "-g1 -O1 -D_GNU_SOURCE -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all"
RUNS = int(os.environ.get("TEST_ROUNDS", 40000))
SEED = int(os.environ.get("TEST_SEED", 1))


def frame(kind: int, length: int) -> bytes:
    prefix = struct.pack("<IIHHBBBB", length, 0, 0, 0, kind, 0, 0, 0)
    return prefix + bytes(40 + length + -length % 8)


def seeds() -> list[bytes]:
    frames = frame(0, 5) + frame(1, 300) + frame(0, 0) + frame(3, 0)[:16] + frame(1, 9)
    note = struct.pack("<III", 0x746E6276, 1, 0).ljust(136, b"\0")
    longest = frame(0, 65536) + frame(1, 65536)
    inputs = [(subject, frames) for subject in range(3)] + [(1, frame(0, 5)), (3, note)]
    return [bytes([subject, 6]) + data for subject, data in inputs] + [b"\0\xfe" + longest]


class Fuzzing(unittest.TestCase):
    def test_parser_survives(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            fuzzer = Path(folder, "fuzzer")
            build = ["clang", *FLAGS.split(), "-Isrc", *SOURCES, "-o", str(fuzzer)]
            subprocess.run(build, cwd=ROOT, check=True)
            corpus = Path(folder, "corpus")
            corpus.mkdir()
            for number, seed in enumerate(seeds()):
                (corpus / str(number)).write_bytes(seed)
            # The long seed is run as it is, and the short ones are mutated.
            self.run_fuzzer([fuzzer, *corpus.iterdir()], folder)
            options = [f"-seed={SEED}", f"-runs={RUNS}", "-max_len=1024"]
            output = self.run_fuzzer([fuzzer, *options, corpus], folder)
        self.assertTrue(re.search(rf"Done {RUNS} runs", output), output)

    def run_fuzzer(self, command: list[str | Path], folder: str) -> str:
        # Older sanitizers cannot always start in the address spaces of newer kernels.
        wrapper = ["setarch", os.uname().machine, "--addr-no-randomize"]
        if subprocess.run([*wrapper, "true"], capture_output=True).returncode == 0:
            command = [*wrapper, *command]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        self.assertEqual(result.returncode, 0, result.stderr[-4000:])
        return result.stderr


if __name__ == "__main__":
    tap.main()
