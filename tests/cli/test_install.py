"""`make install`, and whether programs end up on the installed libraries wherever those are."""

import re
import shlex
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from tests.build import BUILD, COMMAND
from tests.cli.test_command import environment_of, run, through_eval
from tools.harness import tap
from tools.harness.installation import install_into
from tools.harness.process import Command

LISTS_DEVICES = """
#include <infiniband/verbs.h>
#include <stdio.h>
int main(void)
{
    struct ibv_device **list = ibv_get_device_list(NULL);
    puts(list && *list ? ibv_get_device_name(*list) : "none");
    ibv_free_device_list(list);
}
"""

OPENS_A_LIBRARY = """
#include <dlfcn.h>
#include <stdio.h>
int main(int argc, char **argv)
{
    void *library = dlopen(argv[1], RTLD_NOW);
    Dl_info found;
    if (library && dladdr(dlvsym(library, argv[2], argv[3]), &found))
        puts(found.dli_fname);
}
"""

USES_MAILBOXES = """
#include <stdio.h>
#include <verbatim/mailbox.h>
int main(void)
{
    printf("%d\\n", verbatim_mailbox_allocator_destroy(NULL));
}
"""


def system_folder() -> str:
    return run("pkg-config", "--variable=libdir", "libibverbs").stdout.strip()


def carry_own_libraries() -> list[str]:
    """Linker flags for a DT_RPATH, as conda's programs have: it beats LD_LIBRARY_PATH."""
    return [f"-Wl,--disable-new-dtags,-rpath,{system_folder()}"]


class Install(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(tempfile.mkdtemp()).resolve()
        self.addCleanup(shutil.rmtree, self.folder)

    def install(self, name: str) -> Path:
        install_into(BUILD, self.folder / name)
        return self.folder / name / "bin/verbatim"

    def compile(self, source: str, *flags: str) -> Path:
        program = self.folder / "program"
        command: Command = ["cc", "-D_GNU_SOURCE", "-xc", "-", "-xnone", "-o", program, *flags]
        subprocess.run(command, input=source, text=True, check=True)
        return program

    def make_install(self, *settings: str) -> "subprocess.CompletedProcess[str]":
        command = ["make", "install", f"BUILD={BUILD}", *settings]
        return subprocess.run(command, capture_output=True, text=True)

    def assert_runs_from(self, wrapper: Command, prefix: Path) -> None:
        maps = run(*wrapper, "cat", "/proc/self/maps")
        folders = re.findall(r" (/.*)/lib(?:verbatim|ibverbs|rdmacm|mlx5|efa)\.so", maps.stdout)
        self.assertEqual((set(folders), maps.stderr), ({f"{prefix}/lib/verbatim"}, ""))
        self.assertIn("vbt0", run(*wrapper, "ibv_devices").stdout)

    def test_make_install_shadows_no_system_library(self) -> None:
        prefix = self.folder / "my prefix"
        result = self.make_install(f"PREFIX={prefix}")
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assert_runs_from([prefix / "bin/verbatim", "run"], prefix)
        self.assertEqual({path.name for path in prefix.glob("lib/*")}, {"verbatim", "pkgconfig"})

    def test_make_install_refuses_a_prefix_that_could_not_work(self) -> None:
        for prefix, text in [(f"{self.folder}/a:b", 'path with ":"'), ("", "PREFIX is empty")]:
            result = self.make_install(f"PREFIX={prefix}")
            self.assertNotEqual(result.returncode, 0)
            self.assertIn(text, result.stderr)
        self.assertEqual(list(self.folder.iterdir()), [])

    def test_a_prefix_can_be_moved_to_any_name(self) -> None:
        prefix = self.install("first").parents[1]
        for name in ["plain", "two words", "it's", '$(false)`x`"\\', "née", "-dash*"]:
            with self.subTest(name):
                prefix = prefix.rename(self.folder / name)
                self.assert_runs_from([prefix / "bin/verbatim", "run"], prefix)
                self.assert_runs_from(through_eval(prefix / "bin/verbatim"), prefix)

    def test_names_that_the_loader_would_misread_are_refused(self) -> None:
        prefix = self.install("first").parents[1]
        for text in [":", ";", "$ORIGIN", "${LIB}"]:
            prefix = prefix.rename(self.folder / f"a{text}")
            result = run(prefix / "bin/verbatim", "run", "echo", "ran")
            self.assertEqual((result.returncode, result.stdout), (125, ""))
            self.assertIn(f'cannot take a path with "{text}"', result.stderr)

    def test_the_command_can_be_a_link(self) -> None:
        (self.folder / "link").symlink_to(self.install("prefix"))
        self.assert_runs_from([self.folder / "link", "run"], self.folder / "prefix")

    def test_the_innermost_copy_wins(self) -> None:
        plain, spaced = self.install("plain"), self.install("with space")
        self.assert_runs_from([spaced, "run", plain, "run"], plain.parents[1])
        self.assert_runs_from([plain, "run", spaced, "run"], spaced.parents[1])
        twice = environment_of(spaced, "run", spaced, "run")
        self.assertEqual(twice, environment_of(spaced, "run"))

    def test_a_missing_library_is_named(self) -> None:
        command = self.install("prefix")
        for name in ("libmlx5.so.1", "libverbatim.so.0"):
            (self.folder / "prefix/lib/verbatim" / name).unlink()
            result = run(command, "run", "echo", "ran")
            self.assertEqual((result.returncode, result.stdout), (125, ""))
            self.assertIn(name, result.stderr)

    def test_a_programs_own_search_path_loses(self) -> None:
        program = self.compile(LISTS_DEVICES, "-libverbs", *carry_own_libraries())
        for command in (COMMAND, self.install("with space")):
            self.assertEqual(run(command, "run", program).stdout, "vbt0\n")

    def test_dlopen_finds_ours_with_or_without_the_version(self) -> None:
        program = self.compile(OPENS_A_LIBRARY, "-ldl", *carry_own_libraries())
        for name in ("libibverbs.so", "libibverbs.so.1"):
            result = run(COMMAND, "run", program, name, "ibv_open_device", "IBVERBS_1.1")
            found = Path(result.stdout.strip()).resolve()
            self.assertEqual(found, COMMAND.with_name("libibverbs.so.1"))

    def test_a_program_built_with_address_sanitizer_runs(self) -> None:
        program = self.compile(LISTS_DEVICES, "-libverbs", "-fsanitize=address")
        result = run(COMMAND, "run", program)
        self.assertEqual((result.returncode, result.stdout, result.stderr), (0, "vbt0\n", ""))

    def test_pkg_config_builds_against_the_public_header(self) -> None:
        command = self.install("prefix")
        search = str(self.folder / "prefix/lib/pkgconfig")
        flags = run("pkg-config", "--cflags", "--libs", "verbatim", PKG_CONFIG_PATH=search).stdout
        program = self.compile(USES_MAILBOXES, *shlex.split(flags))
        self.assertEqual(run(command, "run", program).stdout, "22\n")


if __name__ == "__main__":
    tap.main()
