"""`verbatim inject` and `verbatim heal` outside a cluster.

Every command here names its processes, so that it strikes none of another test's.
"""

import json
import os
import shlex
import signal
import tempfile
import time
import unittest
from pathlib import Path

from tests.build import BUILD, COMMAND
from tests.faults.running import start, verbatim
from tools.harness import procfs, tap
from tools.harness.installation import ORDINARY_USER, installed
from tools.harness.process import Process

WIDTH = 4
PUPPET = BUILD / "tests/faults/puppet"
CONNECTED = ["spawn", "connect=127.0.0.1", "write=0"]
RETRIES = "transport retry counter exceeded"


def inject(words: str, pid: str = "$PPID") -> str:
    return f"!{COMMAND} inject {words} --pid {pid}"


def heal(words: str = "", pid: str = "$PPID") -> str:
    return f"!{COMMAND} heal {words} --pid {pid}"


def play(*steps: str, options: str = "--quiet", program: Path = PUPPET) -> list[str]:
    with start(["run", *options.split(), "--", program, *steps]) as puppet:
        return puppet.finish().splitlines()


def serving(options: str = "") -> Process:
    """A server on a port of its own, and its parent, which waits for an event."""
    return start(["run", *options.split(), "--", PUPPET, "spawn", "open", "port", "event"])


# A fault, the steps that follow it, and what they print.
FAULTS = [
    ("ibv_query_port:nth=2:EIO", ["port"] * 3, ["active", "EIO", "active"]),
    ("ibv_post_send:nth=1:ENOMEM", ["write=0"] * 2, ["ENOMEM", "success"]),
    ("write:nth=2:REM_ACCESS_ERR", ["write=0"] * 2, ["success", "remote access error"]),
    ("cm:nth=1:REJECTED", ["connect=127.0.0.1"] * 2, ["REJECTED", "ESTABLISHED"]),
    ("cm:now:DISCONNECTED", ["cm=0"], ["DISCONNECTED"]),
    ("port:now:GID_CHANGE", ["event"], ["GID table change"]),
    ("port:now:down", ["port", "write=0"], ["down", RETRIES]),
    ("port:after=5ms,for=5ms:down", ["event"] * 2, ["port error", "port active"]),
    ("port:nth=2:down", ["write=0"] * 2, ["success", RETRIES]),
    ("qp:now:fatal", ["write=0"], ["Work Request Flushed Error"]),
    ("device:now:fatal", ["event"], ["local catastrophic error"]),
    ("device:now:unplugged", ["devices", "cm=0"], ["", "DEVICE_REMOVAL"]),
    ("link:now:down", ["port", "write=0"], ["active", RETRIES]),
    ("link:after=1000s:down", ["write=0"], ["success"]),
]

# The arguments, and what the one line says. PID is a process with one device.
MISTAKES = [
    ("inject --pid PID", "no fault to inject"),
    ("inject '' --pid PID", "is none"),
    ("inject port:now:dwon --pid PID", "the nearest is down"),
    ("inject port:now:down banana --pid PID", "it has no WHEN"),
    ("inject port:now:down port:device=1:down --pid PID", "there is 1 device"),
    ("inject port:now:down --host h2 --pid PID", "no host h2 outside verbatim cluster"),
    ("inject port:now:down --host two --pid PID", '--host cannot be "two"'),
    ("inject port:now:down --between vbt0 vbt0 --pid PID", "only a link has ends"),
    ("inject link:now:down --between vbt0 --pid PID", "--between takes two ends"),
    ("inject link:now:down --between vbt0 node1 --pid PID", "node1 is neither a host"),
    ("inject link:now:down --from vbt0, --pid PID", '--from cannot be ""'),
    ("inject host:now:off --pid PID", "no hosts outside verbatim cluster"),
    ("inject port:now:down --pid PID,1x", "--pid cannot be"),
    ("inject port:now:down --pid PID,4194304", "there is no process 4194304"),
    (f"inject port:now:down --pid PID --pid {os.getpid()}", "is not using the device"),
    ("inject port:now:down --pid PID --program sleep", 'is not "sleep"'),
    ("inject port:now:down --program no-such-program", "no process of yours called"),
    ("inject --fault-file /nonexistent --pid PID", "cannot be read"),
    ("inject port:now:down --devices 2 --pid PID", "does not take --devices"),
    ("inject " + "port:now:down " * 65 + "--pid PID", "at most 64"),
    ("heal port:now:down --pid PID", "has not been injected"),
]


class Striking(unittest.TestCase):
    def test_each_kind_of_fault_is_in_force_when_the_command_returns(self) -> None:
        for fault, steps, printed in FAULTS:
            with self.subTest(fault):
                lines = play("open", *CONNECTED, inject(fault), *steps)
                self.assertEqual(lines, ["ESTABLISHED", "success", *printed])

    def test_a_fault_at_the_target_closes_the_direct_routes(self) -> None:
        for fault in ("port:now:down", "link:now:down"):
            steps = [inject(fault, "$SERVER"), "write=0", heal("", "$SERVER")]
            lines = play(*CONNECTED, *steps, "connect=127.0.0.1", "write=1")
            self.assertEqual(lines[2:], [RETRIES, "ESTABLISHED", "success"])

    def test_the_direct_routes_open_again_after_healing(self) -> None:
        """Only they can write to a process that is stopped."""
        both = "$PPID,$SERVER"
        steps = [inject("link:now:delay=1ms", both), "write=0", heal("", both)]
        self.assertEqual(play(*CONNECTED, *steps, "!kill -STOP $SERVER", "write=0")[3], "success")

    def test_healing_releases_a_request_that_is_delayed(self) -> None:
        later = f"!(sleep 0.1; {heal()[1:]}) &"
        lines = play(*CONNECTED, inject("write:now:delay=999s"), later, "write=0")
        self.assertEqual(lines[2:], ["success"])

    def test_a_process_with_only_a_context_is_struck_and_stays_so_when_it_reopens(self) -> None:
        steps = [inject("port:now:down"), "port", "open", "port", heal(), "port"]
        self.assertEqual(play("open", *steps), ["down", "down", "active"])

    def test_a_device_is_back_once_the_last_fault_is_healed(self) -> None:
        one, other = "device:now:unplugged", "cm:now:DEVICE_REMOVAL"
        steps = [inject(f"{one} {other}"), "devices", heal(one), "devices", heal(other), "devices"]
        self.assertEqual(play("open", *steps, "open", "port"), ["", "", "vbt0", "active"])

    def test_heal_lifts_only_what_it_names(self) -> None:
        faults = inject("link:now:down link:now:delay=1ms --between vbt0 vbt0,vbt1")
        show = f"!{COMMAND} ps | sed -n \"/^$PPID /,/^[0-9]/s/^  fault: //p\"; echo"
        steps = [show, heal("link:now:down --between vbt1 vbt0"), show]
        steps += [heal("--between vbt0 vbt0"), show, heal("LINK:always:delay=1000us"), show]
        left = "\n".join(play("open", faults, *steps, options="--devices 2")).split("\n\n")
        self.assertEqual([len(each.split()) for each in left], [4, 3, 1, 0])
        self.assertEqual(left[2], "link:now,between=vbt0+vbt1:delay=1ms")

    def test_a_program_is_chosen_by_its_name_and_a_file_gives_the_faults(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            program = Path(folder, f"a-puppet-with-a-long-name-{os.getpid()}")
            program.symlink_to(PUPPET)
            Path(folder, "faults").write_text("# two\nport:now:down\nibv_query_port:nth=1:EIO\n")
            command = f"!{COMMAND} inject --program {program.name} --fault-file {folder}/faults"
            lines = play("open", command, "port", "port", program=program)
        self.assertEqual(lines, ["EIO", "down"])

    def test_faults_that_are_over_make_room(self) -> None:
        many = inject("port:now:LID_CHANGE " * 40)
        self.assertEqual(play("open", many, "port", many, "port"), ["active"] * 2)

    def test_an_injected_fault_need_not_fire(self) -> None:
        steps = ["open", inject("ibv_reg_mr:now:ENOMEM"), "port"]
        self.assertEqual(play(*steps, options="--error-exitcode 9"), ["active"])

    def test_processes_draw_apart_and_each_repeats(self) -> None:
        options = "--quiet --seed 5 --fault ibv_query_port:p=0.5:EIO"
        steps = ["open", "draws", f"!{PUPPET} open draws"]
        first = play(*steps, options=options)
        self.assertNotEqual(first[0], first[1])
        self.assertEqual(play(*steps, options=options), first)


class Waiting(unittest.TestCase):
    def await_sleep(self, puppet: Process) -> None:
        puppet.wait_until(lambda: "active" in puppet.output, "open the device")
        puppet.wait_until(lambda: len(os.listdir(f"/proc/{puppet.pid}/task")) > 1, "wait")
        puppet.wait_until(lambda: procfs.is_asleep(puppet.pid), "fall asleep")

    def test_a_stopped_process_hangs_nothing_and_follows_later(self) -> None:
        with serving() as puppet:
            self.await_sleep(puppet)
            os.kill(puppet.pid, signal.SIGSTOP)
            os.waitid(os.P_PID, puppet.pid, os.WSTOPPED)
            outcome = verbatim("inject", "port:now:down", "--pid", puppet.pid)
            self.assertEqual(outcome.status, 0)
            self.assertIn(f"process {puppet.pid} is stopped", outcome.output)
            os.kill(puppet.pid, signal.SIGCONT)
            self.assertIn("port error", puppet.finish())

    def test_a_process_sleeps_on_with_faults_and_shows_them(self) -> None:
        faults = ["link:now:down", "link:after=99s:rate=1Mbit", "link:for=1us:loss=1%"]
        with serving() as puppet:
            self.await_sleep(puppet)
            self.assertEqual(verbatim("inject", *faults, "--pid", puppet.pid).output, "")
            listing = json.loads(verbatim("ps", "--json").output)["processes"]
            top = verbatim("top", "--count", 1, "--interval", 0.01).output
            rates = json.loads(verbatim("top", "--json", "--count=1", "--interval=0.01").output)
            self.await_sleep(puppet)
            before = procfs.activity(puppet.pid)
            time.sleep(0.3)
            self.assertEqual(procfs.activity(puppet.pid), before)
        common = dict(program=None, injected=True, fired=0)
        self.assertEqual(
            next(each["faults"] for each in listing if each["pid"] == puppet.pid),
            [
                dict(fault=faults[0], in_force=True, **common),
                dict(fault=faults[1], in_force=False, **common),
            ],
        )
        self.assertRegex(top, rf"(?m)^Fault: {faults[1]}, begins in \d\d\.\d s$")
        self.assertIn(faults[1], [each["fault"] for each in rates["faults"]])

    def test_ps_shows_a_fault_that_came_with_the_program_until_it_is_spent(self) -> None:
        show = f"!{COMMAND} ps | sed -n \"/^$PPID /,/^[0-9]/s/^  fault: //p\""
        options = "--quiet --fault ibv_query_port:times=2:EIO"
        self.assertEqual(
            play("open", "port", show, "port", show, options=options),
            ["EIO", "ibv_query_port:times=2:EIO, has struck 1 time", "EIO"],
        )

    def test_a_mistake_gets_one_line_and_changes_nothing(self) -> None:
        with serving() as puppet:
            self.await_sleep(puppet)
            for arguments, words in MISTAKES:
                with self.subTest(arguments):
                    outcome = verbatim(*shlex.split(arguments.replace("PID", str(puppet.pid))))
                    self.assertEqual((outcome.status, outcome.output.count("\n")), (2, 1))
                    self.assertIn(words, outcome.output)
            gone = verbatim("inject", "port:now:down", "--program", "x", VERBATIM_CLUSTER="/gone")
            self.assertEqual((gone.status, "no cluster in" in gone.output), (2, True))
            self.assertEqual(puppet.output, "active\n")

    def test_a_run_that_stays_as_a_parent_stands_for_its_program(self) -> None:
        with serving("--require-traffic") as run:
            run.wait_until(lambda: "active" in run.output, "open the device")
            self.assertEqual(verbatim("inject", "port:now:down", "--pid", run.pid).status, 0)
            run.wait_until(lambda: "port error" in run.output, "get the event")

    def test_another_user_cannot_inject(self) -> None:
        if os.geteuid() != 0:
            self.skipTest("it takes root to be two users")
        with installed(BUILD) as site, serving() as puppet:
            self.assertEqual(site.user, ORDINARY_USER)
            self.await_sleep(puppet)
            command = ["inject", "port:now:down", f"--pid={puppet.pid}"]
            with site.start([site.command, *command]) as one:
                self.assertTrue(one.wait())
                self.assertEqual((one.end(), "another user's" in one.output), (2, True))
            self.assertEqual(puppet.output, "active\n")


if __name__ == "__main__":
    tap.main(width=WIDTH)
