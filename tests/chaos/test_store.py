"""The example of docs/failover.md, as an ordinary user runs it."""

import unittest
from pathlib import Path

from tests.build import BUILD
from tests.chaos.printed import schedules_in
from tools.harness import tap
from tools.harness.installation import Installation, installed
from tools.harness.process import Command

WIDTH = 2
CHAOS = "--chaos --chaos-time 3 --chaos-faults 6 --seed 84371"
# The backup misses some keys, and then the primary is lost.
CAUSE = [
    "link:after=918ms,for=669ms,between=h1+h3:down",
    "device:after=2308ms,for=262ms,host=h2:unplugged",
]


class Store(unittest.TestCase):
    site: Installation
    script: Path

    def run_store(self, store: str, options: str) -> tuple[int, str]:
        program = self.site.add(BUILD / "examples/store" / store)
        command: Command = [self.site.command, "cluster", "--hosts=3", *options.split()]
        with self.site.start([*command, self.script, program], seconds=240) as cluster:
            self.assertTrue(cluster.wait(), cluster.output)
            return cluster.end(), cluster.output

    def test_it_fails_under_chaos_and_shrinks_to_its_cause(self) -> None:
        status, output = self.run_store("store", f"{CHAOS} --shrink")
        self.assertEqual(status, 1, output)
        self.assertRegex(output, r"\nstore: key \d+ is lost: h3 has 0")
        self.assertIn("rerun 1, with 0 faults, passed", output)
        drawn, shrunk = schedules_in(output)
        self.assertEqual((len(drawn), shrunk), (6, CAUSE), output)

    def test_it_passes_once_mended(self) -> None:
        for kind in ("auto", "loopback"):
            status, output = self.run_store("mended-store", f"{CHAOS} --kind {kind}")
            self.assertEqual(status, 0, output)
            self.assertRegex(output, r"(?s)h3 is the backup again.*h3 takes over.*All 300 keys")


if __name__ == "__main__":
    with installed(BUILD) as Store.site:
        Store.script = Store.site.add(Path("examples/store/test.sh"))
        tap.main(width=WIDTH)
