"""Faults and the checker from the command line, on unmodified programs."""

import os
import re
import select
import signal
import tempfile
import unittest
from pathlib import Path

from tests.build import BUILD, COMMAND, HAS_PROVIDER, require_provider
from tests.faults.running import outcome_of, pair, run_pair, start, verbatim
from tests.rpma.programs import EXAMPLES, LOG, Place, append_command, disk_folder, write_lines
from tools.harness import tap
from tools.harness.process import Process, clean_environment

STRICT = "--check --require-traffic --error-exitcode 99"
LEAKY = BUILD / "examples/mistakes/forgotten_pd"
BUSY = BUILD / "examples/direct_verbs"
WIDTH = 4


class Faults(unittest.TestCase):
    def test_a_registration_of_rping_fails(self) -> None:
        with pair("rping -C 1", "", "--fault ibv_reg_mr:nth=2:ENOMEM") as (_, client):
            outcome = outcome_of(client)
        self.assertEqual(outcome.status, 12)
        self.assertIn("send_buf reg_mr failed", outcome.output)

    def test_the_hundredth_write_of_perftest_fails(self) -> None:
        server, client = run_pair("ib_write_bw -t 1", "", "--fault write:nth=100:REM_ACCESS_ERR")
        self.assertRegex(client.output, r"Failed status 10:.*\nscnt=100, ccnt=99")
        self.assertRegex(server.output, "RDMA WRITE from .* moves the QP to ERR: a fault was inj")

    def test_some_sends_of_perftest_are_slow(self) -> None:
        fault = "--seed 1 --fault send:p=0.01:delay=2ms"
        server, client = run_pair("ib_send_lat -n 500", "", fault)
        self.assertEqual((server.status, client.status), (0, 0), client.output)
        slowest = re.findall(r"^ 2 +500 +\S+ +(\S+)", client.output, re.MULTILINE)
        self.assertGreaterEqual(float(slowest[0]), 1000)  # half of the round trip

    def test_the_port_goes_down_under_perftest(self) -> None:
        program = "ib_write_bw -u 10 -s 8 --run_infinitely"
        with pair(program, "", "--fault port:after=3s:down") as (_, client):
            client.wait_until(lambda: "Failed status 12" in client.output, "fail")
            self.assertIn("transport retries exceeded: the port is down", client.output)

    def first_loss(self, seed: int) -> str:
        """The program has no time-out, so it then waits for ever."""
        with pair("ibv_ud_pingpong", "", f"--seed {seed} --fault ud:p=0.1:drop") as (_, client):
            client.wait_until(lambda: "was dropped" in client.output, "lose a datagram")
            self.assertNotIn("iters", client.output)
            return str(re.findall(rf"number (\d+) of its kind, with --seed {seed}", client.output))

    def test_the_same_seed_loses_the_same_datagram_of_ibv_ud_pingpong(self) -> None:
        losses = [self.first_loss(seed) for seed in (1, 2, 3, 1, 2, 3)]
        self.assertEqual(losses[:3], losses[3:])
        self.assertGreater(len(set(losses)), 1)

    def test_rping_bears_loss(self) -> None:
        faults = "--fault request:every=7:drop --fault send:p=0.3:delay=1ms --error-exitcode 9"
        for outcome in run_pair("rping -C 10 -V", faults, faults):
            self.assertEqual(outcome.status, 0, outcome.output)

    def test_a_send_of_fi_pingpong_is_cancelled(self) -> None:
        require_provider()
        fault = "--fabric --fault send:nth=3:FI_ECANCELED"
        with pair("fi_pingpong -e rdm -S 1048576", "--fabric", fault) as (_, client):
            outcome = outcome_of(client)
        self.assertNotEqual(outcome.status, 0)
        self.assertIn("cq_readerr: a fault was injected", outcome.output)


class Options(unittest.TestCase):
    def test_a_bad_spec_is_pointed_at_before_the_program_starts(self) -> None:
        outcome = verbatim("run", "--fault", "write:nth=1x:drop", "--", "echo", "started")
        self.assertEqual(outcome.status, 2)
        self.assertEqual(
            outcome.output,
            'verbatim: --fault: "1x" is not a whole number from 1 up.\n'
            "    write:nth=1x:drop\n"
            "              ^^\n",
        )

    def test_a_bad_variable_is_refused_by_the_command_and_by_the_library(self) -> None:
        self.assertEqual(verbatim("run", "true", VERBATIM_FAULT="x").status, 2)
        outcome = verbatim("run", "env", "VERBATIM_FAULT=x", "ibv_devices")
        self.assertNotEqual(outcome.status, 0)
        self.assertIn("VERBATIM_FAULT: it has no WHEN", outcome.output)

    def test_faults_add_up_from_options_and_files(self) -> None:
        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_text("# why\nqp:nth=2:fatal\n")
            both = ["--fault", "qp:nth=1:fatal", "--fault-file", file.name]
            outcome = verbatim("env", *both, "--fault=cq:nth=3:fatal", VERBATIM_FAULT="bad")
            self.assertIn("='qp:nth=1:fatal;qp:nth=2:fatal;cq:nth=3:fatal';", outcome.output)
            Path(file.name).write_text("ibv_get_device_list:always:EDOM")
            for prefix in ("", f"env VERBATIM_FAULT_FILE={file.name}"):
                variables = {} if prefix else {"VERBATIM_FAULT_FILE": file.name}
                outcome = verbatim("run", *prefix.split(), "ibv_devices", **variables)
                self.assertIn("Numerical argument out of domain", outcome.output)

    def test_the_vocabulary_is_listed(self) -> None:
        outcome = verbatim("faults")
        for word in ("ibv_reg_mr", "rdma_connect", "REM_ACCESS_ERR", "DEVICE_REMOVAL", "every=N"):
            self.assertIn(word, outcome.output.split())


class Endings(unittest.TestCase):
    def test_a_fault_that_no_process_met_is_reported_once(self) -> None:
        faults = ["--fault", "ibv_query_port:nth=5:EIO", "--fault", "ibv_open_device:process=2:EIO"]
        script = ["--quiet", "sh", "-c", "ibv_devinfo; ibv_devinfo; ibv_devinfo; exit 3"]
        outcome = verbatim("run", *faults, *script)
        never = "verbatim: fault ibv_query_port:nth=5:EIO never fired: it had 2 occasions."
        self.assertEqual((outcome.status, outcome.lines), (3, [never]))
        self.assertEqual(outcome.output.count("Failed to open device"), 1)
        self.assertEqual(verbatim("run", *faults, "--error-exitcode", 7, *script).status, 7)

    def test_a_report_fails_the_run_even_from_a_child_whose_status_is_lost(self) -> None:
        script = f"import subprocess; subprocess.run(['{COMMAND}', 'run', '{LEAKY}'])"
        outcome = verbatim("run", "--check", "--error-exitcode", 7, "python3", "-c", script)
        self.assertEqual(outcome.status, 7)
        self.assertEqual(len(outcome.lines), 2)

    def test_a_run_needs_traffic_in_some_process(self) -> None:
        for script, status in {
            "true": 1,
            "exit 77": 1,
            "exit 5": 5,
            f"{BUILD}/examples/mistakes/stale_lkey": 1,
            f"ibv_devinfo; {COMMAND} run true && {COMMAND} run {BUSY}; ibv_devinfo": 0,
        }.items():
            outcome = verbatim("run", "--require-traffic", "--device", "mlx5", "sh", "-c", script)
            self.assertEqual(outcome.status, status, script)
            self.assertEqual("no work request completed" in outcome.output, status != 0, script)

    def test_a_receiver_has_traffic_on_every_route(self) -> None:
        for route in ("auto", "copy", "message"):
            options = f"--route {route} --require-traffic"
            for outcome in run_pair("ib_send_bw -n 50 -s 8", options, options):
                self.assertEqual(outcome.status, 0, outcome.output)

    def test_a_process_in_no_run_judges_itself(self) -> None:
        for variables, program, status, text in [
            ("CHECK=1", LEAKY, 0, "left over"),
            ("CHECK=1 ERROR_EXITCODE=7", LEAKY, 7, "1 problem was found"),
            ("FAULT=qp:nth=1:fatal ERROR_EXITCODE=7", LEAKY, 7, "never fired"),
            ("REQUIRE_TRAFFIC=1", "ibv_devinfo", 1, "hca_id"),
        ]:
            settings = [f"VERBATIM_{setting}" for setting in variables.split()]
            outcome = verbatim("run", "env", *settings, program)
            self.assertEqual(outcome.status, status, outcome.output)
            self.assertIn(text, outcome.output)

    def test_signals_and_statuses_are_the_programs(self) -> None:
        self.assertEqual(verbatim("run", "--check", "sh", "-c", "kill $$").status, -signal.SIGTERM)
        self.assertEqual(verbatim("run", "--require-traffic", "no-such").status, 127)
        script = "trap 'exit 42' TERM; echo ready; while :; do sleep 0.01; done"
        with start(["run", "--check", "sh", "-c", script]) as process:
            process.wait_until(lambda: "ready" in process.output, "start")
            os.kill(process.pid, signal.SIGTERM)
            self.assertEqual(outcome_of(process).status, 42)

    def test_a_hangup_reaches_the_program(self) -> None:
        terminal, other_end = os.openpty()
        script = "trap 'exit 42' HUP; echo ready >&2; while :; do sleep 0.01; done"
        # A leader of a session takes the first terminal that it opens for its own.
        leader = ["sh", "-c", 'exec "$0" run --check sh -c "$1" <>"$2"', str(COMMAND), script]
        command = [*leader, os.ttyname(other_end)]
        with Process(command, seconds=60, environment=clean_environment(), own_group=True) as run:
            run.wait_until(lambda: "ready" in run.output, "start")
            os.close(other_end)
            os.close(terminal)
            self.assertEqual(outcome_of(run).status, 42)

    def test_the_program_dies_with_the_command(self) -> None:
        with start(["run", "--check", "sh", "-c", "echo $$; exec sleep 60"]) as process:
            process.wait_until(lambda: "\n" in process.output, "start")
            with open(os.pidfd_open(int(process.output))) as program:
                process.end()
                self.assertTrue(select.select([program], [], [], 30)[0])

    def test_a_failed_run_names_the_seed_that_was_chosen(self) -> None:
        script = "ibv_devices >/dev/null; echo $VERBATIM_SEED; exit 1"
        seed, line = verbatim("run", "--check", "sh", "-c", script).output.splitlines()
        self.assertIn(f"--seed {seed} repeats", line)


class NoFalseReport(unittest.TestCase):
    def test_the_distributions_programs(self) -> None:
        for program in [
            "rping -C 50 -V",
            "ibv_rc_pingpong -n 100 -c",
            "ibv_rc_pingpong -n 100 -e",
            "ibv_rc_pingpong -n 100 -N -t",
            "ibv_uc_pingpong -n 100",
            "ibv_ud_pingpong -n 100 -e",
            "ibv_srq_pingpong -n 200",
            *["fi_pingpong -e rdm -I 10 -S 64"] * HAS_PROVIDER,
        ]:
            options = f"{STRICT} --fabric" if HAS_PROVIDER else STRICT
            for outcome in run_pair(program, options, options):
                self.assertEqual(outcome.status, 0, f"{program}:\n{outcome.output}")

    def test_our_examples(self) -> None:
        for name in ("direct_verbs", "peer_memory", "test_fetch"):
            outcome = verbatim("run", *STRICT.split(), "--device=mlx5", BUILD / "examples" / name)
            self.assertEqual(outcome.status, 0, f"{name}:\n{outcome.output}")

    def test_our_examples_of_librpma(self) -> None:
        place, folder = Place(["--check", "--error-exitcode", "99"]), disk_folder(self)
        for name, offer, verb in [("read", "text", ["fetch"]), ("write", f"{folder}/f", ["store"])]:
            program = EXAMPLES / f"rpma-{name}"
            with place.serving(program, [offer]) as (server,):
                place.run([program, *verb, *server.address, *(["text"] * (name == "write"))])
                server.process.finish()
        with place.serving(LOG, [folder / "log"]) as servers:
            place.run(append_command(LOG, servers), write_lines(folder / "input", ["a", "b", "c"]))
            servers[0].process.finish()


if __name__ == "__main__":
    tap.main(width=WIDTH)
