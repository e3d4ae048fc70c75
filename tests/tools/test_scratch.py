"""The rows of unmodified programs neither see the machine's temporary files nor add to them."""

import tempfile
import unittest
from pathlib import Path

from tests.build import BUILD
from tests.programs import test_programs
from tests.programs.table import Program, Side
from tools.harness import tap
from tools.harness.hosts import NoNamespaces, own_mounts
from tools.harness.installation import Installation, installed
from tools.harness.scratch import FOLDERS, Scratch


class Rows(unittest.TestCase):
    site: Installation

    def setUp(self) -> None:
        try:
            with own_mounts(Scratch([]).mounts):
                pass
        except NoNamespaces as reason:
            self.skipTest(f"a mount namespace cannot be made: {reason}")

    def run_row(self, command: str, *leaves: str) -> None:
        row = Program("row", Side(command, []), leaves=leaves)
        test_programs.ProgramCase(self.site, "auto", row).runTest()

    def test_a_file_of_the_machines_is_not_in_the_way(self) -> None:
        for folder in FOLDERS:
            with self.subTest(folder), tempfile.NamedTemporaryFile(dir=folder) as file:
                self.run_row(f"mkdir {file.name}", file.name)
                self.assertTrue(Path(file.name).is_file())

    def test_a_leftover_fails_its_row_and_goes_with_it(self) -> None:
        name = f"left-by-{self.site.prefix.parent.name}"
        for path in [Path(name), *(folder / name for folder in FOLDERS)]:
            with self.subTest(path):
                with self.assertRaisesRegex(AssertionError, str(path)):
                    self.run_row(f"touch {path}", "another")
                self.assertFalse(path.exists())


if __name__ == "__main__":
    with installed(BUILD) as Rows.site:
        tap.main()
