"""What the drop-in libraries export. Programs bind at load time, so one gap stops them starting."""

import re
import subprocess
import unittest
from pathlib import Path

from tests.build import LIBRARIES
from tools.harness import tap

DROP_INS = ["libibverbs.so.1", "librdmacm.so.1", "libmlx5.so.1", "libefa.so.1"]

_DEFINED = re.compile(r" (?:FUNC|OBJECT) +(?:GLOBAL|WEAK) +\w+ +(?:\[.*\] +)?\d+ (\S+)$", re.M)


def readelf(option: str, library: Path) -> str:
    return subprocess.check_output(["readelf", "--wide", option, library], text=True)


def exported(library: Path) -> set[str]:
    """Each is name@@VERSION, or name@VERSION if a new program would not get that one."""
    return set(_DEFINED.findall(readelf("--dyn-syms", library)))


def needed(library: Path) -> set[str]:
    return set(re.findall(r"\(NEEDED\).*\[(.*)\]", readelf("--dynamic", library)))


def without_defaults(symbols: set[str]) -> set[str]:
    return {symbol.replace("@@", "@") for symbol in symbols}


def listed(name: str) -> set[str]:
    return set((Path(__file__).parent / "symbols" / f"{name}.txt").read_text().split())


def system_library(name: str) -> Path:
    folder = subprocess.check_output(["pkg-config", "--variable=libdir", "libibverbs"], text=True)
    return Path(folder.strip(), name)


class Symbols(unittest.TestCase):
    def test_each_exports_exactly_its_list(self) -> None:
        for name in DROP_INS:
            with self.subTest(name):
                self.assertEqual(exported(LIBRARIES / name), listed(name))

    def test_each_exports_all_that_the_systems_does_in_public(self) -> None:
        for name in DROP_INS:
            with self.subTest(name):
                theirs = exported(system_library(name))
                public = {each for each in theirs if "@@" in each and "PRIVATE" not in each}
                self.assertGreater(len(public), 3)
                ours = exported(LIBRARIES / name)
                self.assertEqual(without_defaults(public) - without_defaults(ours), set())

    def test_each_has_its_soname(self) -> None:
        for name in DROP_INS:
            self.assertIn(f"soname: [{name}]", readelf("--dynamic", LIBRARIES / name))

    def test_the_core_needs_only_libc_and_exports_only_its_own_names(self) -> None:
        core = LIBRARIES / "libverbatim.so.0"
        libc = re.compile(r"lib(c|pthread|dl)\.so|ld-linux")
        self.assertEqual({name for name in needed(core) if not libc.match(name)}, set())
        prefixes = {symbol.partition("_")[0] for symbol in exported(core)}
        self.assertEqual(prefixes, {"vb", "verbatim"})


if __name__ == "__main__":
    tap.main()
