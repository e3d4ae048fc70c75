"""--chaos and --shrink, on programs that show which faults are in force."""

import json
import os
import signal
import tempfile
import unittest
from pathlib import Path

from tests.chaos.printed import schedules_in
from tests.faults.running import Outcome, outcome_of, start, verbatim
from tools.harness import tap

WIDTH = 4
DEVICES = 6
PORTS_DOWN = [f"port:now,device={index}:down" for index in range(DEVICES)]
# Defines `down N`, which says whether that device's port is down.
DOWN = "down() { ibv_devinfo -d vbt$1 | grep -q PORT_DOWN; }; "
MISTAKES = [
    ("run --shrink", "--shrink means nothing here without --chaos"),
    ("run --timeout 1", "--timeout means nothing here without --chaos"),
    ("run --chaos=no --chaos-save x", "--chaos-save means nothing here without --chaos"),
    ("run --chaos=FILE", "use --chaos alone, or --chaos-file FILE"),
    ("run --chaos --chaos-time 0.01", "--chaos-time cannot be less than 0.1 s"),
    ("run --chaos --chaos-time 1m", "use a number of seconds"),
    ("run --chaos --chaos-faults 0", "use a number from 1 to 64"),
    ("run --chaos --chaos-faults 65", "use a number from 1 to 64"),
    ("run --chaos --chaos-faults 64 --fault port:now:down", "at most 64 faults"),
    ("run --chaos --chaos-kinds loss,dleay", 'cannot have "dleay": use partition, delay,'),
    ("run --chaos --chaos-kinds ,", 'cannot have ""'),
    ("run --chaos --chaos-kinds power", "needs a cluster of two hosts or more"),
    ("run --chaos-file FILE --chaos-time 1", "--chaos-time does not go with --chaos-file"),
    ("run --chaos-file FILE", "there is no host h3 outside verbatim cluster"),
    ("cluster --chaos-file FILE", "there is no host h3: the last of the cluster is h2"),
    ("cluster --hosts 3 --chaos-file FILE", "there is 1 device"),
    ("run --chaos-file /", "cannot be read: Is a directory"),
    ("run --chaos-file /nowhere", "cannot be read: No such file"),
    ("sweep --chaos", "sweep does not take --chaos"),
]


class InFolder(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.saved = self.folder / "saved"

    def file(self, *lines: str) -> Path:
        path = self.folder / "schedule"
        path.write_text("\n".join(lines))
        return path

    def assert_gone(self, pids: Path) -> None:
        """Their ids are in the file."""
        listed = pids.read_text().split()
        self.assertTrue(listed)
        self.assertEqual([pid for pid in listed if Path(f"/proc/{pid}").exists()], [])


class Chaos(InFolder):
    def test_what_it_prints_is_taken_back_with_its_seed(self) -> None:
        show = ["sh", "-c", "echo has $VERBATIM_SEED."]
        first = verbatim("run", "--chaos", "--chaos-save", self.saved, *show)
        seed = first.output.partition("has ")[2].partition(".")[0]
        (faults,) = schedules_in(first.output)
        self.assertEqual((first.status, len(faults)), (0, 12))
        self.assertRegex(first.lines[-1], r"passed .* of 12 faults had begun: a shorter")
        for way in [
            ["--chaos", "--seed", seed],
            ["--chaos-file", str(self.saved)],
            ["--chaos-file", str(self.file(first.output))],
        ]:
            again = verbatim("run", *way, *show, VERBATIM_SEED="5").output
            self.assertEqual(schedules_in(again), [faults])
            self.assertIn(f"has {seed}.", again)
        reseeded = verbatim("run", "--seed=5", "--chaos-file", self.saved, *show)
        self.assertIn("has 5.", reseeded.output)
        other = verbatim("run", "--chaos", "true", VERBATIM_SEED=str(int(seed) + 1))
        self.assertNotEqual(schedules_in(other.output), [faults])

    def test_the_processes_of_a_run_share_one_clock(self) -> None:
        script = f"{DOWN} until down 0; do sleep 0.1; done; while down 0; do sleep 0.1; done"
        schedule = self.file("port:after=0.5s,for=3s:down")
        outcome = verbatim("run", "--chaos-file", schedule, "--timeout=30", "sh", "-c", script)
        self.assertEqual(outcome.status, 0, outcome.output)

    def test_a_fault_that_meets_no_traffic_fails_no_run(self) -> None:
        schedule = self.file("link:now:down", "link:after=100s:down")
        outcome = verbatim("run", "--chaos-file", schedule, "--error-exitcode=9", "ibv_devinfo")
        self.assertEqual(outcome.status, 0, outcome.output)

    def test_run_strikes_the_cluster_that_it_is_in_while_its_program_lasts(self) -> None:
        schedule = self.file("port:now,host=h2:down", "port:now,host=h1:down")
        show = "verbatim on h2 -- ibv_devinfo | grep -o 'PORT_[A-Z]*'"
        inner = f"verbatim heal --host h1; {show}"
        script = f'{show}; verbatim run --chaos-file {schedule} sh -c "{inner}"; {show}'
        outcome = verbatim("cluster", "--quiet", "sh", "-ec", script)
        states = [line for line in outcome.output.splitlines() if line.startswith("PORT_")]
        self.assertEqual(states, ["PORT_ACTIVE", "PORT_DOWN", "PORT_ACTIVE"], outcome.output)

    def test_it_ends_as_the_program_does_and_passes_signals_on(self) -> None:
        self.assertEqual(verbatim("run", "--chaos", "sh", "-c", "exit 7").status, 7)
        self.assertEqual(verbatim("run", "--chaos", "/nowhere").status, 127)
        script = "trap 'exit 3' TERM; echo ready; while :; do sleep 0.1; done"
        with start(["run", "--chaos", "--shrink", "sh", "-c", script]) as process:
            process.wait_until(lambda: "ready" in process.output, "start")
            os.kill(process.pid, signal.SIGTERM)
            outcome = outcome_of(process)
        self.assertEqual(outcome.status, 3)
        self.assertNotIn("rerun", outcome.output)

    def test_the_time_limit_leaves_nothing_behind(self) -> None:
        pids = self.folder / "pids"
        stubborn = f"sh -c 'trap \"\" TERM; echo $$ >>{pids}; exec sleep 300'"
        script = f"setsid -f {stubborn}; {stubborn}"
        for command in ("run", "cluster"):
            options = ["--chaos", "--timeout=2", "--log", self.folder / "log"]
            outcome = verbatim(command, *options, "sh", "-c", script, TMPDIR=str(self.folder))
            self.assertEqual(outcome.status, 124)
            self.assertIn("still going after 2 s (--timeout)", outcome.output)
            self.assert_gone(pids)
            self.assertEqual(sorted(os.listdir(self.folder)), ["log", "pids"])

    def test_a_mistake_gets_one_line_and_changes_nothing(self) -> None:
        schedule = self.file("link:now,to=h3:down", "port:now,device=1:down")
        untouched = ["--log", self.folder / "log", "touch", self.folder / "ran"]
        for words, complaint in MISTAKES:
            with self.subTest(words):
                outcome = verbatim(*words.replace("FILE", str(schedule)).split(), *untouched)
                self.assertEqual((outcome.status, outcome.output.count("\n")), (2, 1))
                self.assertIn(complaint, outcome.output)
                self.assertEqual(os.listdir(self.folder), ["schedule"])
        self.assertEqual(verbatim("cluster", "--chaos", "--shrink").status, 2)
        unsaved = verbatim("run", "--chaos", "--chaos-save", "/dev/full", *untouched[2:])
        self.assertEqual((unsaved.status, unsaved.output.count("\n")), (125, 1))
        self.assertEqual(os.listdir(self.folder), ["schedule"])


class Shrink(InFolder):
    def command(self, script: str, *options: object, faults: list[str] = PORTS_DOWN) -> list[str]:
        words = ["run", "--quiet", "--devices", DEVICES, "--chaos-file", self.file(*faults)]
        words += ["--shrink", "--chaos-save", self.saved, *options, "sh", "-c", DOWN + script]
        return [str(word) for word in words]

    def shrink(self, script: str, *options: object, faults: list[str] = PORTS_DOWN) -> Outcome:
        return verbatim(*self.command(script, *options, faults=faults))

    def assert_result(self, outcome: Outcome, status: int, *devices: int) -> None:
        expected = [PORTS_DOWN[device] for device in devices]
        self.assertEqual(outcome.status, status, outcome.output)
        self.assertEqual(schedules_in(outcome.output)[1:], [expected], outcome.output)
        self.assertEqual(schedules_in(self.saved.read_text()), [expected])

    def test_it_keeps_to_the_same_failure_and_shows_its_end(self) -> None:
        outcome = self.shrink("down 1 || exit 0; down 4 || exit 4; echo both; exit 3")
        self.assert_result(outcome, 3, 1, 4)
        self.assertRegex(outcome.output, r"status 4 after .*, which is not the same failure")
        self.assertEqual(outcome.output.count("both"), 2)
        self.assertIn("    | both\n", outcome.output)
        self.assertIn("shrinks to 2 of the 6 faults, which failed in 4 of 4 runs", outcome.output)

    def test_a_crash_is_shrunk(self) -> None:
        self.assert_result(self.shrink("down 2 || exit 0; kill -KILL $$"), -signal.SIGKILL, 2)

    def test_a_hang_is_shrunk(self) -> None:
        outcome = self.shrink("down 1 || exit 0; sleep 300", "--timeout=2", faults=PORTS_DOWN[:2])
        self.assert_result(outcome, 124, 1)

    def test_a_flaky_failure_is_shrunk(self) -> None:
        count = self.folder / "count"
        script = f"down 3 || exit 0; echo >>{count}; exit $(($(wc -l <{count}) % 2))"
        self.assert_result(self.shrink(script), 1, 3)

    def test_faults_that_never_began_cost_no_rerun(self) -> None:
        outcome = self.shrink("! down 0", faults=["link:after=1000s:down", PORTS_DOWN[0]])
        self.assert_result(outcome, 1, 0)
        self.assertNotIn("with 2 faults", outcome.output)

    def test_it_says_when_there_is_nothing_to_shrink(self) -> None:
        for script, status, last in [
            ("exit 0", 0, "gives 6 faults"),
            ("exit 5", 5, "the failure comes with no fault at all"),
            (f"! mkdir {self.folder}/once", 1, "did not come again in 10 reruns"),
        ]:
            outcome = self.shrink(script)
            self.assertEqual(outcome.status, status)
            self.assertIn(last, outcome.lines[-1])
            self.assertEqual(schedules_in(self.saved.read_text()), [PORTS_DOWN])

    def test_each_rerun_starts_clean_and_adds_to_no_log(self) -> None:
        pids, log = self.folder / "pids", self.folder / "log"
        script = f"""for pid in $(cat {pids}); do kill -0 $pid && exit 9; done
            setsid sleep 300 & echo $! >>{pids}; ! down 5"""
        self.assert_result(self.shrink(script, "--log", log, "--linger=0"), 1, 5)
        self.assert_gone(pids)
        kinds = [json.loads(line)["kind"] for line in log.read_text().splitlines()]
        self.assertEqual((kinds.count("start"), kinds.count("verdict")), (1, 1))

    def test_an_interruption_gives_the_best_so_far(self) -> None:
        pids = self.folder / "pids"
        script = f"down 0 || exit 0; down 2 && exit 1; echo $$ >{pids}; exec sleep 300"
        with start(self.command(script, "--timeout=50")) as process:
            process.wait_until(lambda: pids.exists() and bool(pids.read_text()), "hang")
            os.kill(process.pid, signal.SIGTERM)
            outcome = outcome_of(process)
        self.assert_result(outcome, -signal.SIGTERM, 0, 1, 2)
        self.assertIn("cut short", outcome.lines[-1])
        self.assert_gone(pids)


if __name__ == "__main__":
    tap.main(width=WIDTH)
