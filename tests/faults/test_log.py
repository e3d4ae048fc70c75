"""--log."""

import os
import re
import shutil
import signal
import socket
import time
import unittest
from collections import defaultdict

from tests.build import BUILD, COMMAND
from tests.faults.logs import DAEMON, read_log, scratch
from tests.faults.running import outcome_of, pair, start, verbatim
from tools.harness import tap

WIDTH = 4
STALE_KEY = BUILD / "examples/mistakes/stale_lkey"


class Contents(unittest.TestCase):
    def test_a_line_says_when_where_and_what(self) -> None:
        log, before = scratch(self) / "log", time.time()
        outcome = verbatim("run", "--log", log, STALE_KEY)
        lines = read_log(log)
        for line in lines:
            self.assertEqual((line["v"], line["host"]), (1, socket.gethostname()))
            self.assertTrue(before <= line["time"] <= time.time(), line)
        kinds = [line["kind"] for line in lines]
        self.assertEqual((kinds[:2], kinds[-2:]), (["run", "start"], ["exit", "verdict"]))
        self.assertEqual(lines[-1]["status"], str(outcome.status))
        explanations = read_log(log, "explanation")
        self.assertEqual([f"verbatim: {line['text']}." for line in explanations], outcome.lines)
        failure = explanations[0]
        self.assertEqual((failure["pid"], failure["program"]), (lines[1]["pid"], "stale_lkey"))
        self.assertTrue(failure["text"].startswith(f"QP {failure['qp']:#x}: "), failure)
        states = [line["state"] for line in read_log(log, "state") if line["qp"] == failure["qp"]]
        self.assertEqual(states[:5], ["RESET", "INIT", "RTR", "RTS", "ERR"])

    def test_two_commands_share_a_log_with_their_faults_and_events(self) -> None:
        log, fault = scratch(self) / "log", "write:nth=2:REM_ACCESS_ERR"
        with pair("rping -C 3", f"--log {log} --fault {fault}", f"--log {log}") as (_, client):
            client.wait_until(lambda: log.read_text().count('"state":"ERR"') == 2, "fail")
        self.assertEqual(len(read_log(log, "run")), 2)
        (strike,) = read_log(log, "fault")
        self.assertEqual(strike["fault"], fault)
        events = {line["event"]: line for line in read_log(log, "event")}
        self.assertNotEqual(events["IBV_EVENT_QP_ACCESS_ERR"]["pid"], strike["pid"])
        self.assertIn("RDMA_CM_EVENT_ESTABLISHED", events)
        states = [(line["qp"], line["state"]) for line in read_log(log, "state")]
        self.assertIn((strike["qp"], "ERR"), states)

    def test_the_outage_of_a_port_is_there(self) -> None:
        log, fault = scratch(self) / "log", "port:now,for=1ms:down"
        verbatim("run", "--log", log, "--fault", fault, DAEMON, "open", "sleep=500")
        self.assertEqual(
            [line["text"] for line in read_log(log, "event")],
            [f"port 1 of vbt0 gets IBV_EVENT_PORT_{word}" for word in ("ERR", "ACTIVE")],
        )

    def test_a_killed_daemon_is_there(self) -> None:
        log = scratch(self) / "log"
        verbatim("run", "--log", log, DAEMON, "detach", "open", "sleep=100", "crash")
        (death,) = read_log(log, "death")
        self.assertEqual((death["program"], death["signal"]), ("daemon", "SIGKILL"))
        self.assertEqual(death["pid"], read_log(log, "start")[0]["pid"])

    def test_a_programs_name_and_arguments_stay_text(self) -> None:
        folder = scratch(self)
        program = folder / os.fsdecode(b'a"\\\n\xff\xc3\xa9')
        shutil.copy(DAEMON, program)
        verbatim("run", "--log", folder / "log", program, "open=" + "\x01" * 3000)
        (line,) = read_log(folder / "log", "start")
        self.assertEqual(line["program"], 'a"\\\n\ufffd\xe9')
        self.assertTrue(read_log(folder / "log", "run")[0]["text"].endswith("\x01..."))


class Delivery(unittest.TestCase):
    def test_every_explanation_of_many_processes_arrives_whole_and_in_order(self) -> None:
        """One that is out of descriptors cannot open the log, and its lines go by the recorder."""
        for steps in ("close", "open exhaust", "clearenv"):
            log = scratch(self) / "log"
            command = [DAEMON, "fork=8", *steps.split(), "refuse=500"]
            outcome = verbatim("run", "--quiet", "--log", log, *command)
            indexes: dict[int, list[int]] = defaultdict(list)
            for line in read_log(log, "explanation"):
                indexes[line["pid"]] += [int(n) for n in re.findall(r"100\d\d\d", line["text"])]
            self.assertEqual(list(indexes.values()), [list(range(100000, 100500))] * 8, steps)
            self.assertEqual(outcome.status, 0)

    def test_an_inner_run_writes_its_own_log_and_the_outer_one(self) -> None:
        outer, inner = scratch(self) / "outer", scratch(self) / "inner"
        for log in (inner, outer):
            verbatim("run", "--log", outer, COMMAND, "run", "--log", log, DAEMON, "refuse")
            for each in (inner, outer):
                self.assertEqual(len(read_log(each, "explanation")), 1, (log, each))

    def test_the_variable_needs_no_run(self) -> None:
        folder = scratch(self)
        script = f"cd {folder}; VERBATIM_LOG=log {DAEMON} refuse; VERBATIM_LOG=log {DAEMON} refuse"
        verbatim("run", "sh", "-c", script)
        self.assertEqual(len(read_log(folder / "log", "explanation")), 2)
        outcome = verbatim("run", "env", f"VERBATIM_LOG={folder}/no/log", DAEMON, "refuse=3")
        self.assertEqual(outcome.output.count("the log is losing lines"), 1)

    def test_the_option_starts_anew_and_the_variable_adds(self) -> None:
        log = scratch(self) / "log"
        for _ in range(2):
            verbatim("run", "--log", log, "true")
        verbatim("run", "true", VERBATIM_LOG=str(log))
        self.assertEqual(len(read_log(log, "run")), 2)

    def test_a_log_that_is_being_written_is_not_emptied(self) -> None:
        log = scratch(self) / "log"
        with start(["run", "--log", str(log), "sh", "-c", "echo ready; exec sleep 50"]) as first:
            first.wait_until(lambda: "ready" in first.output, "start")
            verbatim("run", "--log", log, "true")
            os.kill(first.pid, signal.SIGTERM)
            outcome_of(first)
        self.assertEqual([line["status"] for line in read_log(log, "verdict")], ["0", "SIGTERM"])

    def test_a_bad_file_is_refused_and_left_as_it_was(self) -> None:
        folder = scratch(self)
        (folder / "source").write_text('{"v":1, "mine": true}')
        os.mkfifo(folder / "fifo")
        for name, why in {
            "source": "it exists, and is not a log",
            "fifo": "it is not an ordinary file",
            "no/log": "No such file or directory",
            ".": "Is a directory",
        }.items():
            outcome = verbatim("run", "--log", f"{folder}/{name}", "echo", "started")
            line = f'verbatim: the log cannot be written to "{folder}/{name}": {why}.\n'
            self.assertEqual((outcome.status, outcome.output), (125, line))
        self.assertEqual((folder / "source").read_text(), '{"v":1, "mine": true}')


if __name__ == "__main__":
    tap.main(width=WIDTH)
