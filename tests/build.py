"""The build folder under test, which tests/meson.build names in TEST_BUILD."""

import os
import unittest
from pathlib import Path

BUILD = Path(os.environ.get("TEST_BUILD", "build")).resolve()
LIBRARIES = BUILD / "src"
COMMAND = BUILD / "src/verbatim"
HAS_PROVIDER = (LIBRARIES / "libverbatim-fi.so").exists()


def require_provider() -> None:
    if not HAS_PROVIDER:
        raise unittest.SkipTest("the libfabric provider was left out of this build")
