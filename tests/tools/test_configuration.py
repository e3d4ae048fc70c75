"""What Meson makes of headers that are too old, and a build without the provider."""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

from tests.build import BUILD
from tools.harness import tap
from tools.harness.installation import installed
from tools.harness.process import ProgramError

OLD_LIBFABRIC = "libfabric 1.10.1 is too old: the provider needs 1.11 or later"


class Configuration(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.build = self.folder / "build"

    def configure(self, *options: str) -> tuple[int, list[str]]:
        """Gives the status, and the lines with an error or a warning."""
        variables = {"CPATH": str(self.folder), "PKG_CONFIG_PATH": str(self.folder)}
        command = ["meson", "setup", str(self.build), "-Dtests=disabled", *options]
        result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
        lines = (result.stdout + result.stderr).splitlines()
        return result.returncode, [line for line in lines if "ERROR" in line or "WARNING" in line]

    def has_provider(self) -> bool:
        targets = json.loads((self.build / "meson-info/intro-targets.json").read_text())
        return "verbatim-fi" in [target["name"] for target in targets]

    def add_old_libfabric(self) -> None:
        (self.folder / "libfabric.pc").write_text("Name: f\nDescription: f\nVersion: 1.10.1\n")

    def test_old_headers_of_rdma_core_get_one_line(self) -> None:
        (self.folder / "infiniband").mkdir()
        for name in ("verbs.h", "mlx5dv.h"):
            (self.folder / "infiniband" / name).write_text("enum { IBV_RATE_600_GBPS = 22 };\n")
        status, (line,) = self.configure()
        self.assertEqual(status, 1)
        self.assertIn("too old: release 39 or later is needed", line)

    def test_an_old_libfabric_is_left_out_with_one_line(self) -> None:
        self.add_old_libfabric()
        status, (line,) = self.configure()
        self.assertEqual((status, self.has_provider()), (0, False))
        self.assertIn(OLD_LIBFABRIC, line)

    def test_an_old_libfabric_is_an_error_if_the_provider_is_demanded(self) -> None:
        self.add_old_libfabric()
        status, (line,) = self.configure("-Dlibfabric=enabled")
        self.assertEqual(status, 1)
        self.assertIn(OLD_LIBFABRIC, line)

    def test_the_option_leaves_the_provider_out(self) -> None:
        self.assertEqual(self.configure("-Dlibfabric=disabled"), (0, []))
        self.assertFalse(self.has_provider())

    def test_without_the_provider_only_its_option_is_refused(self) -> None:
        with installed(BUILD) as site:
            (site.prefix / "lib/verbatim/libverbatim-fi.so").unlink(missing_ok=True)
            self.assertIn("vbt0", site.run(site.on_device(["ibv_devices"])))
            with self.assertRaisesRegex(ProgramError, "built without the libfabric provider"):
                site.run([site.command, "run", "--fabric", "--", "true"])


if __name__ == "__main__":
    tap.main()
