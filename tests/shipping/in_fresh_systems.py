"""Each way of installing the commit at HEAD, tried by an ordinary user in a fresh system.

It needs root and the machine's Debian mirror. Usage: in_fresh_systems.py [PART-OF-A-NAME...]
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import unittest
from functools import cache
from pathlib import Path

from tests.cli.test_install import USES_MAILBOXES
from tests.shipping import dockerfile
from tests.shipping.action import Job
from tests.shipping.system import HOME, System
from tests.shipping.test_archives import USES_RPMA
from tools.harness import tap
from tools.harness.installation import ORDINARY_USER
from tools.harness.pair import free_port

WORK = tempfile.TemporaryDirectory(prefix="verbatim-systems-", dir="/var/tmp")
BANDWIDTH = r"(?m)^ 65536 +5000 +[\d.]+ +[1-9][\d.]+\s"


def clone(destination: Path, *options: str) -> None:
    subprocess.run(["git", "clone", "-q", *options, Path.cwd().as_uri(), destination], check=True)


def perftest(wrapper: str) -> str:
    """A script that runs both ends, and prints who ran them and on which libibverbs."""
    port = free_port()
    return f"""
        timeout 60 {wrapper} ib_write_bw -p {port} >/dev/null &
        timeout 60 sh -c 'until grep -qs ":{port:04X} 0*:0000 0A" /proc/net/tcp*; do sleep .1; done'
        timeout 60 {wrapper} ib_write_bw -p {port} 127.0.0.1
        wait $!
        echo "user $(id -u) on $({wrapper} grep -om1 '/.*/libibverbs.so.1' /proc/self/maps)"
    """


def cluster(command: str) -> str:
    """A script that runs perftest between two hosts, and prints the server's name and library."""
    inside = """
        verbatim on h2 -- timeout 60 ib_write_bw -p 20480 >/dev/null &
        until verbatim on h2 'grep -qs ":5000 0*:0000 0A" /proc/net/tcp*'; do sleep .1; done
        ib_write_bw -p 20480 h2
        wait $!
        verbatim on h2 'echo "$(uname -n): $(grep -om1 "/.*/libibverbs.so.1" /proc/self/maps)"'
    """
    return f"timeout 90 {command} cluster --hosts 2 -- sh -ec {shlex.quote(inside)}"


@cache
def builder() -> System:
    """Here a user with no sudo has built it all from a clone, and then deleted the clone."""
    system = System.make(Path(WORK.name, "builder"))
    system.add_user()
    system.install("git", "perftest")
    clone(system.path(f"{HOME}/verbatim.git"), "--bare")
    system.as_root(f"chown -R user: {HOME}")
    system.as_user(f"git clone file://{HOME}/verbatim.git source")
    system.as_root(f"{HOME}/source/tools/install-packages build deb dist")
    system.as_user("""
        cd source
        make deb dist
        make install PREFIX=~/.local
        mv build/packages ~
        cd; rm -rf source verbatim.git""")
    return system


@cache
def bare() -> System:
    """It has rdma-core and its programs, and no compiler."""
    system = System.make(Path(WORK.name, "bare"))
    system.add_user()
    system.install("rdma-core", "ibverbs-providers", "ibverbs-utils", "perftest")
    system.as_root("if command -v cc || command -v gcc || command -v make; then exit 1; fi")
    shutil.copytree(builder().path(f"{HOME}/packages"), system.path("/packages"))
    return system


def package() -> Path:
    (found,) = builder().path(f"{HOME}/packages").glob("*.deb")
    return found


class Installing(unittest.TestCase):
    def assert_ran(self, output: str, prefix: str) -> None:
        self.assertRegex(output, BANDWIDTH)
        self.assertIn(f"user {ORDINARY_USER} on {prefix}/lib/verbatim/libibverbs.so.1\n", output)

    def assert_works(self, system: System, command: str, prefix: str) -> None:
        self.assert_ran(system.as_user(perftest(f"{command} run --")), prefix)
        output = system.as_user(cluster(command))
        self.assertRegex(output, BANDWIDTH)
        self.assertIn(f"h2: {prefix}/lib/verbatim/libibverbs.so.1\n", output)

    def assert_compiles(self, prefix: str, search: str) -> None:
        for module, folders, source, printed in [
            ("verbatim", search, USES_MAILBOXES, "22\n"),
            ("librpma", f"{prefix}/lib/verbatim/rpma/pkgconfig", USES_RPMA, "Invalid argument\n"),
        ]:
            output = builder().as_user(f"""
                export PKG_CONFIG_PATH={folders}
                echo {shlex.quote(source)} >program.c
                cc program.c $(pkg-config --cflags --libs {module})
                {prefix}/bin/verbatim run --quiet -- ./a.out""")
            self.assertEqual(output, printed)

    def test_from_a_clone(self) -> None:
        prefix = f"{HOME}/.local"
        self.assert_works(builder(), f"{prefix}/bin/verbatim", prefix)
        self.assert_compiles(prefix, f"{prefix}/lib/pkgconfig")

    def test_from_the_tarball(self) -> None:
        prefix = f"{HOME}/moved"
        bare().as_user("tar -xf /packages/verbatim-*.tar.gz; mv verbatim-*/ moved")
        bare().install("libsodium23")
        self.addCleanup(bare().as_root, "dpkg --purge libsodium23")
        self.assert_works(bare(), "moved/bin/verbatim", prefix)

        builder().as_user("tar -xf packages/verbatim-*.tar.gz; mv verbatim-*/ moved")
        self.assert_compiles(prefix, f"{prefix}/lib/pkgconfig")

    def test_from_the_package(self) -> None:
        system, file = bare(), f"/packages/{package().name}"
        libraries = "ldconfig; ldconfig -p | grep '=>'"
        state = f"dpkg --get-selections; dpkg --verify; {libraries}; find /usr | sort"
        before = system.as_root(state).splitlines()

        system.install(file)
        self.assert_works(system, "verbatim", "/usr")
        self.assertNotIn("verbatim", system.as_user("ldd /usr/bin/ib_write_bw; /sbin/ldconfig -p"))
        self.assertEqual(set(before) - set(system.as_root(state).splitlines()), set())
        self.assertEqual(system.as_root("dpkg --verify"), "")

        system.as_root("apt-get -qq --yes autoremove --purge verbatim")
        self.assertEqual(system.as_root(state).splitlines(), before)

    def test_the_package_serves_a_compiler(self) -> None:
        builder().as_root(f"dpkg --install {HOME}/packages/*.deb")
        self.addCleanup(builder().as_root, "dpkg --purge verbatim")
        self.assert_compiles("/usr", search="")

    def test_the_package_passes_lintian(self) -> None:
        lintian = ["lintian", "--allow-root", "--fail-on", "error,warning", str(package())]
        result = subprocess.run(lintian, capture_output=True, text=True)
        self.assertEqual((result.returncode, result.stdout), (0, ""), result.stderr)

    def test_the_dockerfile(self) -> None:
        clone(context := Path(WORK.name, "context"))
        shutil.rmtree(context / ".git")
        image = dockerfile.build(context, Path(WORK.name))
        self.assertIn("vbt0", image.run())
        self.assert_ran(image.run("bash", "-ec", perftest("")), "/usr")

    def test_the_action_builds_from_source(self) -> None:
        job = Job(Path(tempfile.mkdtemp(dir=WORK.name)))
        result = job.use_action(options="--route message")
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        shutil.rmtree(job.folder / "verbatim-build")
        output = job.step(perftest("")).stdout
        self.assertRegex(output, BANDWIDTH)
        self.assertRegex(output, rf" on {re.escape(str(job.folder))}/.*/lib/verbatim/")


if __name__ == "__main__":
    with WORK:
        if os.geteuid():
            sys.exit("debootstrap needs root: use sudo make test-packages")
        tap.main()
