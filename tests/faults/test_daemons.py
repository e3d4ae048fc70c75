"""A run's verdict covers its daemons, whatever they do to get away from it."""

import os
import re
import select
import signal
import time
import unittest
from collections.abc import Callable
from pathlib import Path

from tests.build import COMMAND
from tests.faults.logs import DAEMON, read_log, require, require_root, scratch
from tests.faults.running import outcome_of, start, verbatim
from tools.harness import tap
from tools.harness.process import Process

WIDTH = 8
FAULT = "ibv_alloc_pd:nth=1:ENOMEM"
STRICT = ["--error-exitcode", "9"]
SHOW_NAME = "echo $VERBATIM_RUN"


def folder_of(name: str) -> Path:
    return Path(f"/tmp/verbatim-run.{int(name.split(',')[0].split(':')[3]):016x}")


class Reach(unittest.TestCase):
    def check_reach(self, *command: object) -> None:
        """The command's last process leaks a PD, unless the fault keeps it from getting one."""
        log = scratch(self) / "log"
        outcome = verbatim("run", "--check", *STRICT, "--log", log, *command, "pd")
        self.assertEqual(outcome.status, 9, (command, outcome.output))
        self.assertIn("1 PD was left over", str(read_log(log, "report")), command)
        outcome = verbatim("run", "--fault", FAULT, *STRICT, "--log", log, *command, "pd")
        self.assertEqual(outcome.status, 0, (command, outcome.output))
        self.assertEqual([line["fault"] for line in read_log(log, "fault")], [FAULT], command)

    def test_a_process_that_detaches_or_closes_everything(self) -> None:
        for steps in ("fork close", "detach sleep=100", "detach close exec sleep=100 detach"):
            self.check_reach(DAEMON, *steps.split())

    def test_a_script_that_starts_it_late(self) -> None:
        self.check_reach("sh", "-c", f'(sleep 0.2; exec {DAEMON} "$0") >/dev/null 2>&1 &')

    def test_a_process_that_gives_up_root(self) -> None:
        require_root()
        for steps in ("fork setuid", "detach close setuid sleep=100", "fork open setuid"):
            self.check_reach(DAEMON, *steps.split())

    def test_a_process_that_changes_its_root(self) -> None:
        require_root()
        self.check_reach(DAEMON, "fork", "open", f"chroot={scratch(self)}", "setuid")

    def test_a_program_that_is_started_as_another_user(self) -> None:
        require_root()
        nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
        require(*nobody, "env", str(DAEMON))
        self.check_reach(DAEMON, "fork", "close", "setuid", "exec")
        self.check_reach(DAEMON, "detach", "setuid", "exec", "sleep=100")
        self.check_reach(*nobody, COMMAND, "run", DAEMON, "fork")
        require("unshare", "--net", "--ipc", "--pid", "--fork", "--mount-proc", "true")
        apart = ["unshare", "--net", "--ipc", "--pid", "--fork", "--mount-proc"]
        self.check_reach(*apart, *nobody, DAEMON, "fork")

    def test_a_process_in_other_namespaces(self) -> None:
        apart = ["unshare", "--map-root-user", "--net", "--ipc", "--mount"]
        require(*apart, "true")
        self.check_reach(*apart, DAEMON, "fork", "close")

    def test_suppressions_reach_a_daemon_that_cannot_open_their_file(self) -> None:
        require_root()
        file = scratch(self) / "suppressions"
        for steps in (["fork", "setuid", "pd"], ["detach", "setuid", "sleep=100", "pd"]):
            file.unlink(missing_ok=True)
            for option, status in (("--write-suppressions", 9), ("--suppressions", 0)):
                outcome = verbatim("run", "--check", *STRICT, option, file, DAEMON, *steps)
                self.assertEqual(outcome.status, status, outcome.output)
                self.assertNotIn("denied", outcome.output)
            self.assertEqual(outcome.output, "")

    def test_a_daemon_on_another_host_of_a_cluster(self) -> None:
        log = scratch(self) / "log"
        steps = ["fork", "close", *["setuid"] * (os.geteuid() == 0), "pd"]
        for kind in ("auto", "loopback"):
            options = ["--kind", kind, "--check", *STRICT, "--log", log]
            outcome = verbatim("cluster", *options, COMMAND, "on", "h2", DAEMON, *steps)
            self.assertEqual(outcome.status, 9, outcome.output)
            self.assertEqual({line["host"] for line in read_log(log, "report")}, {"h2"}, kind)

    def test_a_process_that_cannot_find_the_folder(self) -> None:
        script = f'VERBATIM_RUN=${{VERBATIM_RUN%:*}}:1 exec {DAEMON} fork "$0"'
        self.check_reach("sh", "-c", script)


class Waiting(unittest.TestCase):
    def daemon_of(self, run: Process) -> int:
        """A pidfd of the process that has announced itself, which is killed after the test."""
        run.wait_until(lambda: bool(re.search(r"daemon \d+\n", run.output)), "start its daemon")
        pidfd = os.pidfd_open(int(re.findall(r"daemon (\d+)", run.output)[0]))

        def end() -> None:
            if not select.select([pidfd], [], [], 0)[0]:
                signal.pidfd_send_signal(pidfd, signal.SIGKILL)
            os.close(pidfd)

        self.addCleanup(end)
        return pidfd

    def test_a_program_for_rdma_is_awaited_however_late_it_begins(self) -> None:
        outcome = verbatim("run", "--fault", FAULT, *STRICT, DAEMON, "detach", "sleep=6000", "pd")
        self.assertEqual(outcome.status, 0, outcome.output)
        self.assertRegex(outcome.lines[0], r"the verdict waits for daemon \(\d+\)")

    def test_so_is_one_that_has_loaded_the_verbs_itself(self) -> None:
        script = "import ctypes, os, time; get = ctypes.CDLL(None).ibv_get_device_list; get(None); "
        script += "os.fork() and os._exit(0); time.sleep(6); get(None); get(None)"
        fault = "ibv_get_device_list:nth=2:ENOMEM"
        outcome = verbatim("run", "--fault", fault, *STRICT, "python3", "-c", script)
        self.assertEqual(outcome.status, 0, outcome.output)

    def test_a_fault_that_the_daemon_never_met_is_reported_after_it(self) -> None:
        outcome = verbatim("run", "--fault", FAULT, *STRICT, DAEMON, "detach", "sleep=100", "open")
        self.assertEqual(outcome.status, 9)
        self.assertIn("never fired: it had 0 occasions", outcome.output)

    def test_a_stray_process_does_not_hold_the_run_up_for_long(self) -> None:
        with start(["run", "--check", *STRICT, "sh", "-c", "sleep 50 & echo daemon $!"]) as run:
            stray = self.daemon_of(run)
            self.assertTrue(run.wait())
            self.assertRegex(run.output, r"does not cover what is still running: sleep \(\d+\)")
            self.assertFalse(select.select([stray], [], [], 0)[0])
            self.assertEqual(run.end(), 0)

    def test_an_early_verdict_claims_nothing_and_the_log_goes_on(self) -> None:
        log = scratch(self) / "log"
        steps = ["detach", "open", "sleep=2000", "exhaust", "pd"]
        options = ["--linger=0", "--log", log, "--fault", FAULT, *STRICT]
        outcome = verbatim("run", *options, DAEMON, *steps)
        self.assertEqual(outcome.status, 9)
        self.assertIn("has not fired so far", outcome.output)
        self.assertNotIn("never fired", outcome.output)
        self.await_truth(lambda: bool(read_log(log, "fault")))

    def test_a_signal_reaches_the_daemon_and_the_verdict_follows(self) -> None:
        steps = ["detach", "announce", "sleep=50000"]
        with start(["run", "--fault", FAULT, *STRICT, str(DAEMON), *steps]) as run:
            daemon = self.daemon_of(run)
            run.wait_until(lambda: "waits for" in run.output, "wait")
            os.kill(run.pid, signal.SIGTERM)
            outcome = outcome_of(run)
        self.assertTrue(select.select([daemon], [], [], 0)[0])
        self.assertEqual(outcome.status, 9)
        self.assertIn("never fired", outcome.output)

    def test_a_second_signal_ends_the_wait_for_one_that_ignores_them(self) -> None:
        script = "trap '' TERM ALRM; sleep 50 & echo daemon $!"
        with start(["run", "--linger=50", "sh", "-c", script]) as run:
            self.daemon_of(run)
            run.wait_until(lambda: "waits for" in run.output, "wait")
            os.kill(run.pid, signal.SIGTERM)
            os.kill(run.pid, signal.SIGALRM)
            self.assertIn(outcome_of(run).status, (-signal.SIGTERM, -signal.SIGALRM))

    def test_a_program_that_has_given_up_root_dies_with_the_command(self) -> None:
        require_root()
        steps = ["setuid", "sleep=300", "announce", "sleep=50000"]
        with start(["run", "--check", str(DAEMON), *steps]) as run:
            program = self.daemon_of(run)
            run.end()
            self.assertTrue(select.select([program], [], [], 30)[0])

    def await_truth(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + 30
        while not condition():
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.02)

    def test_the_record_is_hidden_and_goes_with_the_run(self) -> None:
        script = f"{SHOW_NAME}; stat -c %a /tmp/verbatim-run.$(printf %016x ${{VERBATIM_RUN##*:}})"
        name, mode = verbatim("run", "--check", "bash", "-c", script).output.split()
        self.assertEqual(mode, "711")
        self.assertFalse(folder_of(name).exists())

    def test_the_record_goes_even_if_the_command_is_killed(self) -> None:
        with start(["run", "--check", "sh", "-c", f"{SHOW_NAME}; exec sleep 50"]) as run:
            run.wait_until(lambda: "\n" in run.output, "start")
            folder = folder_of(run.output)
            self.assertTrue(folder.exists())
            os.kill(run.pid, signal.SIGKILL)
            self.await_truth(lambda: not folder.exists())

    def test_a_folder_that_a_dead_recorder_left_is_removed_by_the_next(self) -> None:
        stale = Path(f"/tmp/verbatim-run.{os.urandom(8).hex()}")
        stale.mkdir()
        (stale / "record").touch()
        with start(["run", "--check", "sh", "-c", f"{SHOW_NAME}; exec sleep 50"]) as run:
            run.wait_until(lambda: "\n" in run.output, "start")
            for folder in (stale, folder_of(run.output)):
                os.utime(folder, (0, 0))
            verbatim("run", "--check", "true")
            self.await_truth(lambda: not stale.exists())
            self.assertTrue(folder_of(run.output).exists())


if __name__ == "__main__":
    tap.main(width=WIDTH)
