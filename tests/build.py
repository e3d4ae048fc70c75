"""The build folder under test, which tests/meson.build names in TEST_BUILD."""

import os
from pathlib import Path

BUILD = Path(os.environ.get("TEST_BUILD", "build")).resolve()
LIBRARIES = BUILD / "src"
COMMAND = BUILD / "src/verbatim"
