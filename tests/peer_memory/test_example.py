"""examples/peer_memory.c, from an installation and without privileges."""

import unittest

from tests.build import BUILD
from tools.harness import tap
from tools.harness.installation import Installation, installed


class Example(unittest.TestCase):
    site: Installation

    def test_it_writes_to_the_device_and_is_told_of_its_mistake(self) -> None:
        program = self.site.add(BUILD / "examples/peer_memory")
        for route in ("auto", "copy", "message"):
            with self.subTest(route):
                lines = self.site.run(self.site.on_device([program], route)).splitlines()
                explanations = [line for line in lines if line.startswith("verbatim: ")]
                self.assertEqual(
                    [line for line in lines if line not in explanations],
                    [
                        "accelerator memory: 4 runs, pages of 65536 bytes",
                        "write: success",
                        'the device holds "across two pages"',
                        "write after the free: remote access error",
                    ],
                )
                self.assertIn("freed while registered", explanations[0])


if __name__ == "__main__":
    with installed(BUILD) as Example.site:
        tap.main()
