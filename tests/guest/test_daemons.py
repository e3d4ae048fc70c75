"""A daemon's habits under the command's options: --key, --check, --fault and --trace."""

import os
import subprocess
import tempfile
import unittest
from contextlib import ExitStack
from pathlib import Path

from tests.build import BUILD
from tools.harness import tap
from tools.harness.hosts import Host, NoNamespaces, network
from tools.harness.installation import installed
from tools.harness.process import clean_environment

AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
CLOSE_ALL_AND_EXECUTE = 'for fd in {3..255}; do eval "exec $fd>&-"; done; exec "$@"'
VARIABLE = "VERBATIM_INHERITED_KEY"


class Daemons(unittest.TestCase):
    def setUp(self) -> None:
        self.stack = ExitStack()
        self.addCleanup(self.stack.close)
        self.site = self.stack.enter_context(installed(BUILD))
        self.daemon = self.site.add(BUILD / "tests/guest/daemon")
        self.folder = Path(self.stack.enter_context(tempfile.TemporaryDirectory()))
        self.key = self.folder / "key"
        self.host: Host | None = None

    def execute(self, *words: str | Path, **variables: str) -> "subprocess.CompletedProcess[str]":
        return subprocess.run(
            self.host.inside(words) if self.host else words,
            cwd=self.site.prefix,
            env=clean_environment() | variables,
            capture_output=True,
            text=True,
            timeout=30,
        )

    def succeed(self, *words: str | Path, **variables: str) -> str:
        result = self.execute(*words, **variables)
        self.assertEqual(result.returncode, 0, result.stderr)
        return result.stdout

    def with_key(self) -> list[str | Path]:
        """Makes root's key, on a host of its own, and gives the command that runs with it."""
        if os.geteuid() != 0:
            self.skipTest("only root can give up root")
        try:
            self.host = self.stack.enter_context(network(1)).hosts[0]
        except NoNamespaces as reason:
            self.skipTest(f"network namespaces cannot be made: {reason}")
        self.succeed(self.site.command, "keygen", self.key)
        return [self.site.command, "run", "--key", self.key, "--"]

    def test_key_works_after_setuid(self) -> None:
        run = self.with_key()
        self.succeed(*run, self.daemon, "setuid-first")
        self.succeed(*run, self.daemon, "setuid-later")
        self.succeed(*run, "env", "-u", VARIABLE, self.daemon, "setuid-first")

    def test_key_works_after_chroot(self) -> None:
        (self.folder / "empty").mkdir()
        self.succeed(*self.with_key(), self.daemon, "chroot", self.folder / "empty")

    def test_key_works_in_programs_executed_after_setuid(self) -> None:
        run = [*self.with_key(), *AS_NOBODY]
        self.succeed(*run, self.daemon)
        self.succeed(*run, "bash", "-c", CLOSE_ALL_AND_EXECUTE, "bash", self.daemon)
        self.succeed(*run, self.site.command, "run", "--", self.daemon)

    def test_inherited_key_stands_in_for_its_own_file_alone(self) -> None:
        run = [*self.with_key(), *AS_NOBODY, "env"]
        for change in (f"VERBATIM_KEY={self.key}2", f"{VARIABLE}=", f"{VARIABLE}={'z' * 96}"):
            result = self.execute(*run, change, self.daemon)
            self.assertNotEqual(result.returncode, 0)
            self.assertIn("cannot be read: Permission denied", result.stderr)

    def test_environment_does_not_show_the_key(self) -> None:
        environment = self.succeed(*self.with_key(), "env")
        self.assertIn(VARIABLE, environment)
        self.assertNotIn(self.key.read_text()[:16], environment)
        self.assertNotIn(VARIABLE, self.succeed(self.site.command, "env", "--key", self.key))

    def test_reopening_is_clean_under_check_and_faults(self) -> None:
        run = (self.site.command, "run", "--error-exitcode", "9")
        self.succeed(*run, "--check", "--require-traffic", "--", self.daemon, "reopen")
        result = self.execute(*run, "--fault", "ibv_post_send:nth=3:EINVAL", self.daemon, "reopen")
        self.assertIn("strikes a call of ibv_post_send", result.stderr)

    def test_trace_goes_on_after_reopening(self) -> None:
        sizes = []
        for habit in ("once", "reopen"):
            trace = self.folder / f"{habit}.pcap"
            self.succeed(self.site.command, "run", "--trace", trace, "--", self.daemon, habit)
            sizes.append(trace.stat().st_size - 24)
        self.assertGreater(sizes[0], 1024)
        self.assertEqual(sizes[1], 3 * sizes[0])

    def test_check_reports_at_an_exit_that_interrupts_malloc(self) -> None:
        for _ in range(5):
            result = self.execute(
                self.site.command, "run", "--check", "--", self.daemon, "exit-inside-malloc"
            )
            self.assertIn("left over at exit", result.stderr)


if __name__ == "__main__":
    tap.main()
