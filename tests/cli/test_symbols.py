"""What the drop-in libraries export. Programs bind at load time, so one gap stops them starting."""

import ctypes
import re
import subprocess
import unittest
from pathlib import Path

from tests.build import LIBRARIES
from tools.harness import tap

LISTS = Path(__file__).parent / "symbols"
DROP_INS = sorted(file.stem for file in LISTS.iterdir())
PRIVATE_RELEASES = range(34, 128)
DEFAULT_PRIVATE_RELEASE = 65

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
    """A line that ends in a star stands for the private version of each release."""
    symbols = set()
    for line in (LISTS / f"{name}.txt").read_text().split():
        if line.endswith("*"):
            symbols |= {line.replace("*", str(release)) for release in PRIVATE_RELEASES}
            symbols.remove(default := line.replace("*", str(DEFAULT_PRIVATE_RELEASE)))
            symbols.add(default.replace("@", "@@"))
        else:
            symbols.add(line)
    return symbols


def system_libraries() -> list[Path]:
    """librdmacm, libibverbs, and every library that cannot be loaded without that libibverbs."""
    folder = subprocess.check_output(["pkg-config", "--variable=libdir", "libibverbs"], text=True)
    files = [file for file in Path(folder.strip()).glob("lib*.so.1") if file.is_file()]
    small = [file for file in files if file.stat().st_size < 4 << 20]
    tied = [file for file in small if b"IBVERBS_PRIVATE" in file.read_bytes()]
    return [*tied, Path(folder.strip(), "librdmacm.so.1")]


class Symbols(unittest.TestCase):
    def test_each_exports_exactly_its_list(self) -> None:
        for name in DROP_INS:
            with self.subTest(name):
                self.assertEqual(exported(LIBRARIES / name), listed(name))

    def test_each_of_the_systems_is_replaced_with_all_its_public_symbols(self) -> None:
        libraries = system_libraries()
        self.assertGreaterEqual(len(libraries), 4)
        for library in libraries:
            with self.subTest(library.name):
                self.assertIn(library.name, DROP_INS)
                theirs, ours = exported(library), exported(LIBRARIES / library.name)
                public = {each for each in theirs if "@@" in each and "PRIVATE" not in each}
                self.assertTrue(public)
                self.assertEqual(without_defaults(public) - without_defaults(ours), set())

    def test_opcodes_have_their_names_under_old_and_future_versions(self) -> None:
        library = ctypes.CDLL(str(LIBRARIES / "libibverbs.so.1"))
        find = ctypes.CDLL(None).dlvsym
        find.argtypes = [ctypes.c_void_p, ctypes.c_char_p, ctypes.c_char_p]
        find.restype = ctypes.c_void_p
        names = {0: b"rdma-write", 2: b"send", 11: b"driver1", 14: b"flush", 15: b"atomic-write"}
        names |= dict.fromkeys([-1, 12, 16], b"unknown")
        for release in (34, 59, 66, 127):
            address = find(library._handle, b"ibv_wr_opcode_str", b"IBVERBS_PRIVATE_%d" % release)
            self.assertTrue(address)
            name_of = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_int)(address)
            self.assertEqual({opcode: name_of(opcode) for opcode in names}, names)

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
