"""`verbatim sweep`."""

import json
import os
import re
import select
import signal
import tempfile
import unittest
from pathlib import Path

from tests.build import BUILD, COMMAND
from tests.faults.running import outcome_of, start, verbatim
from tools.harness import tap
from tools.harness.pair import free_port
from tools.harness.process import Process, clean_environment

FRAGILE = BUILD / "tests/faults/fragile"
WIDTH = 4
VERDICTS = [
    ("ibv_get_device_list", "ok", "exit status 2"),
    ("ibv_open_device", "ok", "exit status 2"),
    ("ibv_alloc_pd", "ok", "exit status 3"),
    ("ibv_create_cq", "leak", "it left 1 PD"),
    ("ibv_reg_mr", "crash", "fragile was killed by SIGSEGV"),
    ("ibv_resize_cq", "hang", "it was still running after 2.0 s"),
    ("ibv_dereg_mr", "ok", "exit status 0"),
    ("ibv_destroy_cq", "ok", "exit status 0"),
    ("ibv_dealloc_pd", "ok", "exit status 0"),
    ("ibv_close_device", "ok", "exit status 0"),
]


def line_of(call: str) -> int:
    lines = Path("tests/faults/fragile.c").read_text().splitlines()
    return next(number for number, line in enumerate(lines, start=1) if f"{call}(" in line)


class Sweep(unittest.TestCase):
    def test_it_tells_a_crash_a_hang_and_a_leak_from_a_failure(self) -> None:
        outcome = verbatim("sweep", "--json", "--timeout", 2, "--", FRAGILE)
        report = json.loads(outcome.output)
        self.assertEqual(outcome.status, 1)
        verdicts = [(t["call"], t["verdict"], t["detail"]) for t in report["calls"]]
        self.assertEqual(verdicts, VERDICTS)
        self.assertEqual(report["totals"], dict(ok=7, crash=1, hang=1, leak=1, unreached=0))
        crash = report["calls"][4]
        self.assertIn(f"(fragile.c:{line_of('ibv_reg_mr')})", crash["at"])
        again = verbatim("run", "--fault", crash["fault"], FRAGILE)
        self.assertEqual(again.status, -signal.SIGSEGV)

    def test_it_sees_what_a_script_hides(self) -> None:
        script = f"ibv_devices; {FRAGILE}; printf '\\033[2J\\377\\n'; exit 0"
        outcome = verbatim("sweep", "--timeout=2", "--error-exitcode=7", "sh", "-c", script)
        self.assertEqual(outcome.status, 7)
        self.assertEqual(
            re.findall(r"^(crash|hang|leak) +(\S+)", outcome.output, re.MULTILINE),
            [
                ("leak", "ibv_create_cq:nth=1,process=2:ENOMEM"),
                ("crash", "ibv_reg_mr:nth=1,process=2:ENOMEM"),
                ("hang", "ibv_resize_cq:nth=1,process=2:ENOMEM"),
            ],
        )
        self.assertIn('Process 2 is "fragile".', outcome.output)
        self.assertIn("| ?[2J?\n", outcome.output)
        self.assertIn("\n8 ok, 1 crash, 1 hang, 1 leak, 0 unreached.\n", outcome.output)

    def test_a_sound_program_passes_and_its_output_stays_text(self) -> None:
        script = "ibv_devices; printf '\"\\\\\\001\\377\\303\\251\\355\\240\\200'"
        outcome = verbatim("sweep", "--json", "sh", "-c", script)
        (trial,) = json.loads(outcome.output)["calls"]
        self.assertEqual((outcome.status, trial["verdict"]), (0, "ok"))
        self.assertTrue(trial["output"].endswith('"\\\x01\ufffd\xe9\ufffd\ufffd\ufffd'), trial)

    def test_a_peer_that_is_left_waiting_is_not_blamed(self) -> None:
        script = "ibv_devices || exec sleep 60"
        outcome = verbatim("sweep", "--timeout", 30, "sh", "-c", script)
        self.assertEqual(outcome.status, 0, outcome.output)
        self.assertIn("the others were still waiting", outcome.output)

    def test_a_program_that_cannot_be_swept_is_refused(self) -> None:
        for command, status, text in [
            (["true"], 125, "made no control call"),
            (["sh", "-c", "echo why; exit 3"], 125, "exited with status 3.\n            | why"),
            (["--timeout", "0.2", "rping", "-s", "-p", str(free_port())], 125, "still running"),
            (["no-such"], 127, "cannot be run"),
            (["--timeout", "soon", "true"], 2, '--timeout cannot be "soon"'),
            (["--count", "1", "true"], 2, "sweep does not take --count"),
        ]:
            outcome = verbatim("sweep", *command)
            self.assertEqual(outcome.status, status, outcome.output)
            self.assertIn(text, outcome.output)

    def test_it_leaves_alone_what_it_inherited(self) -> None:
        script = 'sleep 60 & echo $!; trap "" HUP; '
        script += 'exec "$0" sweep sh -c "kill -HUP $$; ibv_devices"'
        command = ["sh", "-c", script, str(COMMAND)]
        with Process(command, seconds=60, environment=clean_environment(), own_group=True) as sweep:
            self.assertTrue(sweep.wait())
            self.assertIn("1 ok, ", sweep.output)
            self.assertNotIn(") Z", Path(f"/proc/{sweep.output.split()[0]}/stat").read_text())

    def test_an_interruption_ends_all_its_processes(self) -> None:
        with tempfile.NamedTemporaryFile() as file:
            pid = Path(file.name)
            with start(["sweep", "sh", "-c", f"setsid sleep 60 & echo $! >{pid}; wait"]) as sweep:
                sweep.wait_until(lambda: "\n" in pid.read_text(), "start the program")
                with open(os.pidfd_open(int(pid.read_text()))) as grandchild:
                    os.kill(sweep.pid, signal.SIGINT)
                    self.assertEqual(outcome_of(sweep).status, -signal.SIGINT)
                    self.assertTrue(select.select([grandchild], [], [], 0)[0])


if __name__ == "__main__":
    tap.main(width=WIDTH)
