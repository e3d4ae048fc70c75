"""What makes `verbatim sweep` fit a code base and its CI: filters, aborts, jobs and JUnit XML."""

import json
import os
import select
import signal
import subprocess
import unittest
from xml.etree import ElementTree

from tests.build import BUILD, COMMAND
from tests.faults.logs import DAEMON, read_log, require, scratch
from tests.faults.running import outcome_of, start, verbatim
from tools.harness import tap
from tools.harness.process import clean_environment

WIDTH = 6
FRAGILE = BUILD / "tests/faults/fragile"
ON_OUR_NETWORK = f'[ "$(readlink /proc/self/ns/net)" = "{os.readlink("/proc/self/ns/net")}" ]'


def verdicts(*arguments: object) -> list[tuple[str, str]]:
    lines = verbatim("sweep", "--json", *arguments).output.splitlines()
    report = json.loads("".join(line for line in lines if not line.startswith("verbatim: ")))
    return [(each["fault"], each["verdict"]) for each in report["calls"]]


class Filters(unittest.TestCase):
    def test_calls_are_chosen_by_name_variant_and_pattern(self) -> None:
        for options, calls in {
            "--call ibv_alloc_pd": "ibv_alloc_pd",
            "--call IBV_CREATE_CQ_EX,*_reg_mr --call=*_pd": "alloc_pd create_cq reg_mr dealloc_pd",
            "--call ibv_de*,!*_cq": "dereg_mr dealloc_pd",
            "--call !*_cq,!*_pd,!*_mr,!*_device": "get_device_list",
        }.items():
            faults = [fault for fault, _ in verdicts(*options.split(), FRAGILE)]
            expected = ["ibv_" + call.removeprefix("ibv_") for call in calls.split()]
            self.assertEqual([fault.split(":")[0] for fault in faults], expected, options)

    def test_programs_are_chosen_by_name_and_keep_their_numbers(self) -> None:
        long = scratch(self) / "a_program_with_a_rather_long_name"
        long.symlink_to(FRAGILE)
        command = ["--call=ibv_get_device_list", "sh", "-c", f"{FRAGILE}; ibv_devices; {long}"]
        for name, processes in {"ibv_*": [2], "!ibv_devices": [1, 3], str(long): [3]}.items():
            faults = [f"ibv_get_device_list:nth=1,process={each}:ENOMEM" for each in processes]
            self.assertEqual(verdicts("--program", name, *command), [(f, "ok") for f in faults])

    def test_a_filter_that_lets_nothing_through_does_not_pass(self) -> None:
        for option, status, text in [
            ("--call=ibv_reg_nr", 2, '--call "ibv_reg_nr" matches no control call'),
            ("--call=ibv_post_send", 2, "matches no control call"),
            ("--call=rdma_*", 125, 'the filters let through: it made 10, in "fragile"'),
            ("--program=other", 125, 'the filters let through: it made 10, in "fragile"'),
            ("--jobs=0", 2, "use a number from 1 to 256"),
        ]:
            outcome = verbatim("sweep", option, FRAGILE)
            self.assertEqual((outcome.status, len(outcome.lines)), (status, 1), outcome.output)
            self.assertIn(text, outcome.output)


class Verdicts(unittest.TestCase):
    def test_an_abort_can_be_accepted_but_not_one_for_damaged_memory(self) -> None:
        accept = ["--accept-aborts"]
        cases: list[tuple[list[str], list[object], str]] = [
            ([], [DAEMON, "insist"], "crash"),
            (accept, [DAEMON, "insist"], "ok"),
            (accept, [DAEMON, "fork", "insist"], "ok"),
            (accept, ["sh", "-c", f"{DAEMON} insist || kill -SEGV $$"], "crash"),
            (accept, ["sh", "-c", f"{DAEMON} insist || echo 'free(): invalid pointer'"], "crash"),
        ]
        for options, command, verdict in cases:
            found = verdicts("--call=ibv_alloc_pd", *options, *command)
            self.assertEqual(found, [("ibv_alloc_pd:nth=1:ENOMEM", verdict)], command)

    def test_a_daemon_that_outlives_its_program_is_swept(self) -> None:
        found = verdicts("--call=ibv_alloc_pd", DAEMON, "detach", "sleep=1200", "insist")
        self.assertEqual(found, [("ibv_alloc_pd:nth=1:ENOMEM", "crash")])

    def test_the_log_has_each_attempt(self) -> None:
        log = scratch(self) / "log"
        verbatim("sweep", "--log", log, "--call=*_pd", FRAGILE)
        faults = ["ibv_alloc_pd:nth=1:ENOMEM", "ibv_dealloc_pd:nth=1:EBUSY"]
        self.assertEqual([line["fault"] for line in read_log(log, "fault")], faults)


class Jobs(unittest.TestCase):
    def test_the_verdicts_and_their_order_are_those_of_one_job(self) -> None:
        found = [verdict for _, verdict in verdicts("--jobs=4", "--timeout=2", FRAGILE)]
        self.assertEqual(found, ["ok"] * 3 + ["leak", "crash", "hang"] + ["ok"] * 4)

    def test_attempts_run_at_once_and_each_knows_its_job(self) -> None:
        """Those that are struck wait for each other, so one after another they would hang."""
        folder = scratch(self)
        meet = "touch $VERBATIM_JOB; until [ -e 0 -a -e 1 -a -e 2 ]; do sleep 0.02; done"
        script = f"cd {folder}; case $VERBATIM_FAULT in ibv*) {meet};; esac; {FRAGILE}"
        options = ["--jobs=3", "--timeout=20", "--call=*_device_list,*_open_device,ibv_alloc_pd"]
        self.assertEqual([each for _, each in verdicts(*options, "sh", "-c", script)], ["ok"] * 3)

    def test_each_attempt_has_the_ports_to_itself(self) -> None:
        require("unshare", "--map-root-user", "--net", "true")
        names = scratch(self) / "names"
        script = f"readlink /proc/self/ns/net >>{names}; sleep 0.3; {FRAGILE}"
        outcome = verbatim("sweep", "--jobs=2", "--call=*_pd", "sh", "-c", script)
        self.assertEqual((outcome.status, outcome.lines), (0, []))
        first, _, *attempts = names.read_text().split()
        self.assertEqual(len({first, *attempts}), 3)

    def test_attempts_that_get_in_each_others_way_are_repeated_alone(self) -> None:
        lock = scratch(self) / "lock"
        script = f"{ON_OUR_NETWORK} && flock -n {lock} sh -c 'sleep 0.3; {FRAGILE}'"
        outcome = verbatim("sweep", "--jobs=2", "--call=*_pd", "sh", "-c", script)
        self.assertIn("attempts share this machine's ports", outcome.lines[0])
        self.assertIn("\n2 ok, 0 crash, 0 hang, 0 leak, 0 unreached.", outcome.output)

    def test_so_is_one_that_finds_a_bug_while_the_ports_are_shared(self) -> None:
        lock = scratch(self) / "lock"
        script = f"{ON_OUR_NETWORK} || exit; {FRAGILE}; flock -n {lock} sleep 0.5 || kill -SEGV $$"
        found = verdicts("--jobs=2", "--call=*_pd", "sh", "-c", script)
        self.assertEqual([verdict for _, verdict in found], ["ok", "ok"])

    def test_an_interruption_ends_every_job_and_keeps_what_is_known(self) -> None:
        folder = scratch(self)
        stall = f"setsid sleep 60 & echo $! >>{folder}/pids; wait"
        script = f"case $VERBATIM_FAULT in ibv_de*) {stall};; esac; {FRAGILE}"
        options = ["--jobs=2", "--timeout=50", "--call=ibv_alloc_pd,ibv_de*", f"--junit={folder}/x"]
        (folder / "pids").touch()
        with start(["sweep", *options, "sh", "-c", script]) as sweep:
            sweep.wait_until(lambda: (folder / "pids").read_text().count("\n") == 2, "start two")
            pidfds = [os.pidfd_open(int(pid)) for pid in (folder / "pids").read_text().split()]
            os.kill(sweep.pid, signal.SIGTERM)
            self.assertEqual(outcome_of(sweep).status, -signal.SIGTERM)
        for pidfd in pidfds:
            self.addCleanup(os.close, pidfd)
            self.assertTrue(select.select([pidfd], [], [], 0)[0])
        (suite,) = ElementTree.parse(folder / "x").getroot()
        self.assertEqual((suite.get("tests"), suite.get("skipped")), ("4", "3"))


class Output(unittest.TestCase):
    def test_junit_has_a_case_for_each_call_and_any_output_stays_text(self) -> None:
        path = scratch(self) / "junit.xml"
        script = f"{FRAGILE}; printf '<a>&\"]]>\\033\\377\\357\\277\\277\\303\\251'"
        calls = "--call=ibv_[acr]*,!*resize*"
        outcome = verbatim("sweep", "--junit", path, calls, "sh", "-c", script)
        self.assertEqual(outcome.status, 1)
        (suite,) = ElementTree.parse(path).getroot()
        counts = [suite.get(name) for name in ("tests", "failures", "errors", "skipped")]
        self.assertEqual(counts, ["4", "2", "0", "0"])
        self.assertEqual(
            {case.get("name"): [f.get("type") for f in case.iter("failure")] for case in suite},
            {
                "ibv_alloc_pd:nth=1:ENOMEM": [],
                "ibv_create_cq:nth=1:ENOMEM": ["leak"],
                "ibv_reg_mr:nth=1:ENOMEM": ["crash"],
                "ibv_close_device:nth=1:EBUSY": [],
            },
        )
        self.assertEqual(suite[1].get("classname"), "fragile")
        self.assertIn('<a>&"]]>\ufffd\ufffd\ufffd\xe9', suite[1].findtext("system-out", ""))

    def test_junit_says_why_a_program_could_not_be_swept(self) -> None:
        path = scratch(self) / "junit.xml"
        self.assertEqual(verbatim("sweep", "--junit", path, "sh", "-c", "exit 3").status, 125)
        errors = [error.get("message") for error in ElementTree.parse(path).iter("error")]
        self.assertEqual(errors, ["it exited with status 3"])
        outcome = verbatim("sweep", "--junit", path / "no", "touch", path.parent / "ran")
        self.assertEqual((outcome.status, len(outcome.lines)), (125, 1))
        self.assertFalse((path.parent / "ran").exists())

    def test_a_terminal_shows_the_progress_in_one_line(self) -> None:
        terminal, other_end = os.openpty()
        self.addCleanup(os.close, terminal)
        self.addCleanup(os.close, other_end)
        command = [str(COMMAND), "sweep", "--json", "--call=ibv_reg_mr,*_pd", str(FRAGILE)]
        environment = clean_environment() | {"TERM": "xterm"}
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=other_end, env=environment)
        self.assertEqual(len(json.loads(done.stdout)["calls"]), 3)
        shown = os.read(terminal, 4096).decode()
        self.assertIn("\r\033[K2 of 3 attempts made, 1 bug so far", shown)
        self.assertTrue(shown.endswith("\r\033[K") and "\n" not in shown, shown)

    def test_elsewhere_it_is_a_line_now_and_then(self) -> None:
        outcome = verbatim("sweep", "--timeout=11.5", "--call=ibv_alloc_pd,*resize*", FRAGILE)
        self.assertRegex("\n".join(outcome.lines), r"^verbatim: 1 of 2 attempts made, 0 bugs")


if __name__ == "__main__":
    tap.main(width=WIDTH)
