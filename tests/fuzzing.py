"""Builds a libFuzzer target, and runs it. TEST_ROUNDS and TEST_SEED change how."""

import os
import subprocess
import tempfile
import unittest
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# What it takes to read the settings and to give an explanation.
BASE = [
    *(f"src/base/{name}.c" for name in "cluster json log report rules settings subnets".split()),
    *(f"src/base/run/{name}.c" for name in ("linkage", "record", "relay")),
]
FLAGS = "-g1 -O1 -D_GNU_SOURCE -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all"
RUNS = int(os.environ.get("TEST_ROUNDS", 40000))
SEED = int(os.environ.get("TEST_SEED", 1))


class FuzzingCase(unittest.TestCase):
    def fuzz(
        self, sources: Sequence[str], seeds: Sequence[bytes], longest: int, cost: int = 1
    ) -> None:
        """Seeds of more than `longest` bytes are run as they are, and the others are mutated.

        A slow target gets the usual number of runs divided by its `cost`.
        """
        runs = RUNS // cost
        with tempfile.TemporaryDirectory() as folder:
            fuzzer = Path(folder, "fuzzer")
            build = ["clang", *FLAGS.split(), "-Isrc", *sources, "-o", str(fuzzer)]
            subprocess.run(build, cwd=ROOT, check=True)
            corpus = Path(folder, "corpus")
            corpus.mkdir()
            for number, seed in enumerate(seeds):
                (corpus / str(number)).write_bytes(seed)
            self.run_fuzzer([fuzzer, *corpus.iterdir()], folder)
            options = [f"-seed={SEED}", f"-runs={runs}", f"-max_len={longest}"]
            self.assertIn(f"Done {runs} runs", self.run_fuzzer([fuzzer, *options, corpus], folder))

    def run_fuzzer(self, command: list[str | Path], folder: str) -> str:
        # Older sanitizers cannot always start in the address spaces of newer kernels.
        wrapper = ["setarch", os.uname().machine, "--addr-no-randomize"]
        if subprocess.run([*wrapper, "true"], capture_output=True).returncode == 0:
            command = [*wrapper, *command]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        self.assertEqual(result.returncode, 0, result.stderr[-4000:])
        return result.stderr
