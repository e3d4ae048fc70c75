"""Our librpma beside the system's: symbols, who gets which, and one of each at the two ends."""

import re
import shlex
import subprocess
import tempfile
import unittest
from pathlib import Path

from tests.build import BUILD, COMMAND, LIBRARIES
from tests.cli.test_symbols import exported, needed, readelf
from tests.rpma.programs import (
    HELPERS,
    Place,
    Server,
    acknowledged,
    append_command,
    disk_folder,
    records_of,
    write_lines,
)
from tools.harness import tap
from tools.harness.installation import install_into
from tools.harness.process import Command, clean_environment

SOURCE = Path(__file__).resolve().parents[2]
OURS = (LIBRARIES / "rpma/librpma.so.0").resolve()
PAIRS = [("verbatim", "system"), ("system", "verbatim"), ("verbatim", "verbatim")]

NAMES_ITS_LIBRARIES = """
#include <dlfcn.h>
#include <librpma.h>
int main(void)
{
    Dl_info rpma, verbs;
    rpma_err_2str(0);
    dladdr(dlsym(RTLD_DEFAULT, "rpma_read"), &rpma);
    dladdr(dlsym(RTLD_DEFAULT, "ibv_alloc_pd"), &verbs);
    printf("%s\\n%s\\n", rpma.dli_fname, verbs.dli_fname);
}
"""


def on(library: str) -> Place:
    return Place(["--rpma", library])


def output_of(command: Command, **variables: str) -> str:
    return subprocess.check_output(command, text=True, env=clean_environment() | variables)


SYSTEM_FOLDER = Path(output_of(["pkg-config", "--variable=libdir", "librpma"]).strip())
SYSTEMS = (SYSTEM_FOLDER / "librpma.so.0").resolve()


class Symbols(unittest.TestCase):
    def test_it_exports_what_the_systems_does_and_its_header_declares(self) -> None:
        header = (SOURCE / "include/verbatim/rpma/librpma.h").read_text()
        declared = re.findall(r"^(?:int |const char \*)(rpma_\w+)", header, re.MULTILINE)
        self.assertEqual(exported(OURS), exported(SYSTEMS))
        self.assertEqual(exported(OURS), {f"{name}@@LIBRPMA_1.0" for name in declared})
        self.assertIn("soname: [librpma.so.0]", readelf("--dynamic", OURS))

    def test_it_needs_only_public_verbs(self) -> None:
        self.assertEqual(needed(OURS), {"libibverbs.so.1", "librdmacm.so.1", "libc.so.6"})
        self.assertNotRegex(readelf("--dyn-syms", OURS), r"PRIVATE|\bvb_|verbatim_")


class Choice(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name).resolve()

    def compile(self, *flags: str) -> Path:
        program = self.folder / "program"
        command: Command = ["cc", "-D_GNU_SOURCE", "-xc", "-", "-xnone", "-o", program, *flags]
        subprocess.run([*command, "-ldl"], input=NAMES_ITS_LIBRARIES, text=True, check=True)
        return program

    def libraries_of(self, *command: str | Path, **variables: str) -> list[Path]:
        return [Path(line).resolve() for line in output_of(command, **variables).splitlines()]

    def test_programs_get_ours_unless_the_user_chooses(self) -> None:
        program = self.compile("-lrpma", f"-Wl,--disable-new-dtags,-rpath,{SYSTEM_FOLDER}")
        ours: Command = [COMMAND, "run"]
        systems: Command = [COMMAND, "run", "--rpma", "system"]
        device = (LIBRARIES / "libibverbs.so.1").resolve()
        self.assertEqual(self.libraries_of(*ours, program), [OURS, device])
        self.assertEqual(self.libraries_of(*systems, program), [SYSTEMS, device])
        self.assertEqual(self.libraries_of(*ours, *systems, program)[0], SYSTEMS)
        self.assertEqual(self.libraries_of(*ours, program, VERBATIM_RPMA="system")[0], SYSTEMS)
        self.assertEqual(self.libraries_of(*ours, program, LD_PRELOAD=str(SYSTEMS))[0], SYSTEMS)

    def test_an_installation_shadows_nothing_and_serves_those_who_ask(self) -> None:
        prefix = self.folder / "prefix"
        install_into(BUILD, prefix)
        for folder in ("include", "lib", "lib/pkgconfig", "lib/verbatim"):
            self.assertEqual(list((prefix / folder).glob("librpma*")), [])

        search = str(prefix / "lib/verbatim/rpma/pkgconfig")
        query = ["pkg-config", "--cflags", "--libs", "librpma = 1.3.0"]
        program = self.compile(*shlex.split(output_of(query, PKG_CONFIG_PATH=search)))
        real_verbs = (SYSTEM_FOLDER / "libibverbs.so.1").resolve()
        library = "lib/verbatim/rpma/librpma.so.0"
        self.assertEqual(self.libraries_of(program), [prefix / library, real_verbs])

        prefix = prefix.rename(self.folder / "two words")
        found = self.libraries_of(prefix / "bin/verbatim", "run", program)
        self.assertEqual(found[0], prefix / library)


class Binaries(unittest.TestCase):
    """These were all built with the system's header and library."""

    def assert_runs_on(self, server: Server, library: str) -> None:
        maps = Path(f"/proc/{server.process.pid}/maps").read_text()
        expected = OURS if library == "verbatim" else SYSTEMS
        self.assertEqual(set(re.findall(r" (/.*/librpma\.so.*)", maps)), {str(expected)})

    def test_both_libraries_pass_the_same_cases(self) -> None:
        on("verbatim").run([HELPERS / "system-calls"])
        native = subprocess.run(["pkg-config", "--atleast-version=1.3", "librpma"]).returncode == 0
        settings = ["TEST_NATIVE_OPCODES=1"] if native else []
        on("system").run(["env", *settings, HELPERS / "system-calls"])

    def test_reads(self) -> None:
        program = HELPERS / "system-read"
        for at_server, at_client in PAIRS:
            with on(at_server).serving(program, ["Word for word."]) as (server,):
                self.assert_runs_on(server, at_server)
                output = on(at_client).run([program, "fetch", *server.address])
                self.assertEqual(output, "Word for word.\n")
                server.process.finish()

    def test_writes_flushes_and_atomic_writes(self) -> None:
        program, folder = HELPERS / "system-log", disk_folder(self)
        expected: list[str] = []
        for at_server, at_client in PAIRS:
            lines = [f"{at_client} to {at_server} {'x' * length}" for length in (0, 3000, 5)]
            with on(at_server).serving(program, [folder / "log"]) as servers:
                self.assert_runs_on(servers[0], at_server)
                source = write_lines(folder / "input", lines)
                output = on(at_client).run(append_command(program, servers), source)
                servers[0].process.finish()
            expected += lines
            self.assertEqual((acknowledged(output), records_of(folder / "log")), (lines, expected))
            warnings = output.count("not in an ordinary file")
            self.assertEqual(warnings, 1 if at_server == "system" else 0)


if __name__ == "__main__":
    tap.main()
