"""Running with --log, and reading what it wrote."""

import json
import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Any

from tests.build import BUILD

DAEMON = BUILD / "tests/faults/daemon"

Line = dict[str, Any]


def scratch(test: unittest.TestCase) -> Path:
    """A folder that only its owner can enter, and that goes with the test."""
    folder = tempfile.TemporaryDirectory()
    test.addCleanup(folder.cleanup)
    return Path(folder.name)


def read_log(path: Path, *kinds: str) -> list[Line]:
    """Only the lines of those kinds, if any are given."""
    lines = [json.loads(line) for line in path.read_bytes().splitlines()]
    return [line for line in lines if not kinds or line["kind"] in kinds]


def require(*command: str) -> None:
    if not shutil.which(command[0]) or subprocess.run(command, capture_output=True).returncode:
        raise unittest.SkipTest(f"{' '.join(command)} fails here")


def require_root() -> None:
    if os.geteuid() != 0:
        raise unittest.SkipTest("only root can become another user")
