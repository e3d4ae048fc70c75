"""The tarball, the package, and the Action that unpacks the former. None of it needs root."""

import re
import shlex
import shutil
import subprocess
import tarfile
import tempfile
import unittest
from functools import cache, partial
from pathlib import Path

from tests.build import BUILD, COMMAND, require_provider
from tests.cli.test_command import environment_of, run
from tests.cli.test_install import USES_MAILBOXES
from tests.shipping.action import DEFINITION, Job, read_variables
from tools.harness import tap

OUTPUT = tempfile.TemporaryDirectory()

USES_RPMA = """
#include <librpma.h>
#include <stdio.h>
int main(void)
{
    puts(rpma_err_2str(RPMA_E_INVAL));
}
"""


@cache
def make(kind: str) -> tuple[Path, str]:
    """Gives the archive and what was said of it. The umask is one that must not show."""
    folder = Path(OUTPUT.name, kind)
    said = subprocess.check_output([f"tools/make-{kind}", BUILD, folder], text=True, umask=0o077)
    (archive,) = folder.iterdir()
    return archive, said


class InFolder(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(tempfile.mkdtemp()).resolve()
        self.addCleanup(shutil.rmtree, self.folder)


class Archives(InFolder):
    def assert_complete(self, prefix: Path) -> None:
        command = prefix / "bin/verbatim"
        self.assertIn("vbt0", run(command, "run", "ibv_devices").stdout)
        state = run(command, "run", "cat", "/sys/class/infiniband/vbt0/ports/1/state")
        self.assertIn("ACTIVE", state.stdout)
        for pattern in ["man/man1/verbatim.1*", "bash-*/*/verbatim", "zsh/*/_verbatim", "fish/*/*"]:
            self.assertEqual(len(list(prefix.glob(f"share/{pattern}"))), 1, pattern)

        for module, folder, source, printed in [
            ("verbatim", "lib/pkgconfig", USES_MAILBOXES, "22\n"),
            ("librpma", "lib/verbatim/rpma/pkgconfig", USES_RPMA, "Invalid argument\n"),
        ]:
            search = str(prefix / folder)
            flags = run("pkg-config", "--cflags", "--libs", module, PKG_CONFIG_PATH=search).stdout
            program = self.folder / module
            compiler = ["cc", "-xc", "-", "-xnone", "-o", str(program), *shlex.split(flags)]
            self.assertTrue(any(word.startswith(f"-I{prefix}/") for word in compiler), flags)
            subprocess.run(compiler, input=source, text=True, check=True)
            self.assertEqual(run(command, "run", program).stdout, printed)

    def assert_open_to_all(self, members: list[tarfile.TarInfo]) -> None:
        for member in (each for each in members if not each.issym()):
            self.assertIn(member.mode, (0o755,) if member.isdir() else (0o755, 0o644, 0o444))
            self.assertEqual((member.uid, member.gid), (0, 0), member.name)

    def test_the_tarball_works_wherever_it_is_unpacked(self) -> None:
        tarball = make("dist")[0]
        with tarfile.open(tarball) as contents:
            self.assert_open_to_all(contents.getmembers())
        subprocess.run(["tar", "-xf", tarball, "-C", self.folder], check=True)
        (top,) = self.folder.iterdir()
        self.assertEqual(f"{top.name}.tar.gz", tarball.name)
        self.assert_complete(top.rename(self.folder / "two words"))

    def test_the_tarball_says_which_glibc_it_needs(self) -> None:
        needed = re.findall(r"needs glibc 2\.(\d+)", make("dist")[1])
        files = [COMMAND, *COMMAND.parent.glob("lib*.so*[!p]")]
        symbols = run("readelf", "--wide", "--dyn-syms", *files).stdout
        used = re.findall(r"UND .*@GLIBC_2\.(\d+)", symbols)
        self.assertEqual(needed, [max(used, key=int)])

    def test_the_package_has_only_paths_of_its_own(self) -> None:
        if not shutil.which("dpkg-shlibdeps"):
            self.skipTest("dpkg-dev is not installed: make test-packages tries the package")
        package, data = make("deb")[0], self.folder / "data.tar"
        data.write_bytes(subprocess.check_output(["dpkg-deb", "--fsys-tarfile", package]))
        with tarfile.open(data) as contents:
            members = contents.getmembers()
        self.assert_open_to_all(members)
        for path in (member.name for member in members if not member.isdir()):
            self.assertRegex(path, r"^\./usr/.*/(verbatim/|_?verbatim[^/]*$)")

        fields = run("dpkg-deb", "--field", package).stdout
        self.assertRegex(fields, r"(?m)^Depends: libc6 \(>= 2\.\d+\), libsodium23 \| libsodium26$")
        self.assertNotRegex(fields, r"(?m)^(Conflicts|Breaks|Replaces|Provides):")
        subprocess.run(["tar", "-xf", data, "-C", self.folder], check=True)
        self.assert_complete(self.folder / "usr")


class Action(InFolder):
    def setUp(self) -> None:
        super().setUp()
        self.job = Job(self.folder / "the runner's files")
        self.job.folder.mkdir()

    def use(self, options: str) -> dict[str, str]:
        result = self.job.use_action(options=options, tarball=str(make("dist")[0]))
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        return read_variables(self.job.file("ENV"))

    def test_later_steps_get_what_verbatim_run_gives(self) -> None:
        require_provider()
        variables = self.use("--device roce\n--fabric\n")
        command = Path(read_variables(self.job.file("OUTPUT"))["prefix"], "bin/verbatim")
        expected = environment_of(command, "run", "--device", "roce", "--fabric")
        self.assertEqual(variables | {"PATH": expected["PATH"]}, expected)
        self.assertEqual(self.job.step("command -v verbatim").stdout, f"{command}\n")
        self.assertRegex(self.job.step("ibv_devinfo").stdout, r"(?s)vbt0.*link_layer:\s+Ethernet")

    def test_a_second_use_takes_the_place_of_the_first(self) -> None:
        first = self.use("")["LD_PRELOAD"]
        second = self.use("--device=mlx5")
        self.assertEqual(second["LD_PRELOAD"].count(":"), first.count(":"))
        self.assertEqual(second["VERBATIM_DEVICE"], "mlx5")

    def test_options_stay_text(self) -> None:
        key = self.job.folder / "$(touch made) `touch made`; * é"
        run(COMMAND, "keygen", key)
        self.assertEqual(self.use(f'--key "{key}"')["VERBATIM_KEY"], str(key))
        self.assertFalse((self.job.folder / "made").exists())
        self.assertNotRegex(DEFINITION, r"run:.*(\$\{\{|[|>]-?\n)")

    def test_a_newline_in_a_value_sets_no_other_variable(self) -> None:
        key = self.job.folder / "a\nSTRAY=1\nEOF\n';\nexport OTHER='1"
        run(COMMAND, "keygen", key)
        variables = self.use("--key " + "".join(f"\\{letter}" for letter in str(key)))
        self.assertEqual(variables["VERBATIM_KEY"], str(key))
        self.assertEqual({"STRAY", "OTHER"} & set(variables), set())

    def test_it_asks_for_namespaces_where_they_are_forbidden(self) -> None:
        mocks = self.folder / "mocks"
        mocks.mkdir()
        scripts = {"sudo": 'shift; exec "$@"', "sysctl": f'echo "$@" >>"{mocks}/asked"'}
        for name, script in scripts.items():
            (mocks / name).write_text(f"#!/bin/sh\n{script}\n")
            (mocks / name).chmod(0o755)
        self.job.file("PATH").write_text(f"{mocks}\n")
        forbidding = f'"{BUILD}/tests/cli/without" unshare'
        use = partial(self.job.use_action, forbidding, tarball=str(make("dist")[0]))

        self.assertIn("use true or false", use(namespaces="yes").stderr)
        self.assertNotIn("::notice::", use(namespaces="false").stdout)
        self.assertFalse((mocks / "asked").exists())
        result = use(namespaces="true")
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        self.assertIn("::notice::Clusters will run on loopback addresses", result.stdout)
        asked = (mocks / "asked").read_text()
        self.assertEqual(asked, "--quiet kernel.apparmor_restrict_unprivileged_userns=0\n")

    def test_bad_inputs_are_named_and_change_nothing(self) -> None:
        good = str(make("dist")[0])
        for options, tarball, text in [
            ("--device wifi", good, '"wifi"'),
            ("--help", good, "prints no environment"),
            ("--key 'a", good, "quote that is not closed"),
            ("", "absent.tar.gz", "names no file: 'absent.tar.gz'"),
            ("", str(COMMAND), "is not a tarball from make dist"),
        ]:
            result = self.job.use_action(options=options, tarball=tarball)
            self.assertEqual(result.returncode, 2, result.stderr)
            self.assertIn(text, result.stderr)
            for name in ("ENV", "PATH", "OUTPUT"):
                self.assertEqual(self.job.file(name).read_text(), "")


if __name__ == "__main__":
    with OUTPUT:
        tap.main()
