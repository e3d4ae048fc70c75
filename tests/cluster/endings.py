"""What `verbatim on` passes on, and how a cluster and its commands end."""

import os
import pty
import re
import select
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tests.cluster.fixture import ClusterCase
from tools.harness import procfs
from tools.harness.process import clean_environment

# One that has left its parent, session and group, and takes no notice of a request to end.
DAEMONS = """for host in h1 h2; do
    verbatim on $host -- setsid -f sh -c "trap '' TERM HUP; echo daemon; sleep 300"
done; """


def state_of(pid: int) -> str:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except OSError:
        return "X"


def is_alive(pid: int) -> bool:
    return state_of(pid) not in "ZX"


def named(pids: list[int], name: str) -> list[int]:
    return [pid for pid in pids if Path(f"/proc/{pid}/comm").read_text() == f"{name}\n"]


def kill_if_there(pid: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


class On(ClusterCase):
    def test_the_command_starts_as_a_child_would(self) -> None:
        show = """pwd; umask; ulimit -Sn; echo "$WORD|$1|$#"
            nice; grep -E '^(SigIgn|SigBlk|Cpus_allowed):' /proc/self/status
            cut -d' ' -f5,6 /proc/self/stat; ls /proc/self/fd; cat; cat <&9; echo error >&2"""
        (self.site.home / "show").write_text(show)
        script = """mkdir 'a b'; cd 'a b'; umask 027; ulimit -Sn 99; trap '' USR2
            export WORD='x  y'
            for way in '' 'verbatim on h2 --'; do
                nice taskset -c $CORE $way sh ../show '$a "b' '' <<<input 9<<<ninth 2>&1
                echo =====
            done"""
        core = max(os.sched_getaffinity(0))
        direct, on_host, _ = self.script(f"CORE={core}; {script}").split("=====\n")
        self.assertIn('/a b\n0027\n99\nx  y|$a "b|2\n', direct)
        self.assertIn("input\nninth\nerror\n", direct)
        self.assertEqual(on_host, direct)

    def test_long_command_lines_and_closed_descriptors(self) -> None:
        script = """verbatim on h2 -- sh -c 'echo $#' sh $(seq 50000)
            verbatim on h2 -- sh -c 'ls /proc/$$/fd >out; true' <&- >&- 2>&-; echo $(head -1 out)"""
        self.assertRegex(self.script(script), r"^50000\n1\n$")

    def test_a_descriptor_beyond_the_limit_is_no_obstacle(self) -> None:
        limited = ["bash", "-c", 'exec 99</dev/null; ulimit -n 64; exec "$@"', "bash"]
        self.assertEqual(self.site.run([*limited, *self.cluster(), "hostname"]), "h1\n")

    def test_words_without_dashes_go_to_a_shell(self) -> None:
        script = """verbatim on h2 echo "'a  b';" hostname
            verbatim-on h2 verbatim on h1 hostname"""
        self.assertEqual(self.script(script), "a  b\nh2\nh1\n")

    def test_statuses(self) -> None:
        for words, status, text in [
            (["sh", "-c", "exit 7"], 7, "^$"),
            (["sh", "-c", "kill -USR1 $$"], -signal.SIGUSR1, "^$"),
            (["sh", "-c", "kill -KILL $$"], -signal.SIGKILL, "^$"),
            (["./absent"], 127, '^verbatim: "./absent" cannot be run: No such file'),
            (["/dev/null"], 126, "cannot be run: Permission denied"),
        ]:
            for way in "", "verbatim on h2 --":
                with self.subTest(words=words, way=way):
                    found, output = self.status([*self.cluster(), *way.split(), *words])
                    self.assertEqual(found, status)
                    self.assertRegex(output, text)

    def test_signals_are_passed_on(self) -> None:
        script = """trap 'echo USR1 on $(hostname)' USR1; trap 'exit 9' TERM; echo ready
            sleep 300 & while :; do wait; done"""
        for options in "", "--error-exitcode 3":
            command = [*self.cluster(options), "verbatim", "on", "h2", "--", "bash", "-c", script]
            with self.site.start(command) as cluster:
                cluster.wait_until(lambda: "ready" in cluster.output, "get ready")
                os.kill(cluster.pid, signal.SIGUSR1)
                cluster.wait_until(lambda: "USR1 on h2" in cluster.output, "pass SIGUSR1 on")
                os.kill(cluster.pid, signal.SIGTERM)
                self.assertTrue(cluster.wait())
                self.assertEqual((cluster.end(), cluster.output), (9, "ready\nUSR1 on h2\n"))

    def test_the_command_dies_with_its_caller(self) -> None:
        script = """mkfifo pipe; verbatim on h2 -- sh -c 'echo started; exec sleep 300' >pipe &
            exec <pipe; read -r; kill -KILL $!; cat; echo ended"""
        self.assertIn("ended", self.script(script))

    def test_from_another_terminal(self) -> None:
        with self.running("--devices 2") as cluster:
            command = [str(self.site.command), "on", "h2", "hostname; ibv_devices; exit 3"]
            status, output = self.status(command, cluster.variables)
        self.assertEqual(status, 3)
        self.assertRegex(output, r"(?s)^h2\n.*vbt1")

    def test_a_shell_has_the_terminal_and_job_control(self) -> None:
        terminal, far_end = pty.openpty()
        self.addCleanup(os.close, terminal)
        shell = self.site.home / "shell"
        shell.write_text("#!/bin/sh\nexec bash --norc --noediting\n")
        shell.chmod(0o755)
        variables = {"HISTFILE": "", "SHELL": str(shell), "TMPDIR": str(self.site.home)}
        user = self.site.user
        cluster = subprocess.Popen(
            ["setsid", "--ctty", *self.cluster()[:-1]],
            stdin=far_end,
            stdout=far_end,
            stderr=far_end,
            env=clean_environment() | variables,
            cwd=self.site.home,
            user=user,
            group=user,
        )
        self.addCleanup(cluster.wait)
        self.addCleanup(cluster.kill)
        self.addCleanup(os.close, far_end)

        def type_and_expect(keys: str, pattern: str) -> None:
            os.write(terminal, keys.encode())
            seen = ""
            while not re.search(pattern, seen):
                self.assertTrue(select.select([terminal], [], [], 20)[0], f"{pattern} in {seen!r}")
                seen += os.read(terminal, 4096).decode()

        type_and_expect("PS1='\\h:$?> '\n", "h1:0> ")
        type_and_expect("verbatim on h2 -- sed 's/^/got /' /dev/tty\nline\n", "got line")
        type_and_expect("\x1a", r"(?s)Stopped.*h1:148> ")
        # The shell waits only for its own child to stop, and until sed has it may take a line.
        (sed,) = named(procfs.descendants(cluster.pid), "sed")
        deadline = time.monotonic() + 20
        while state_of(sed) != "T":
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.002)
        type_and_expect("fg\nmore\n", "got more")
        type_and_expect("\x03", "h1:130> ")
        type_and_expect("verbatim on h2\n", r"bash-\S+ $")
        type_and_expect("echo is $(hostname)\n", "is h2")
        type_and_expect("exit 4\n", "h1:4> ")
        os.write(terminal, b"exit 5\n")
        self.assertEqual(cluster.wait(20), 5)


class Leftovers(ClusterCase):
    def check_after(
        self, end: Callable[[int, list[int]], None], options: str = "", first: str = DAEMONS
    ) -> None:
        """`end` gets the command's pid, and those of all its descendants."""
        with self.running(options, first) as cluster:
            process = cluster.process
            process.wait_until(lambda: process.output.count("daemon") == 2, "start its daemons")
            pids = procfs.descendants(process.pid)
            self.assertEqual(cluster.folder.parent, self.site.home)
            end(process.pid, pids)
            while any(map(is_alive, [process.pid, *pids])):
                self.assertFalse(process.is_overdue(), list(filter(is_alive, pids)))
                time.sleep(0.002)
            self.assertEqual(list(self.site.home.iterdir()), [])

    def test_when_the_command_is_killed(self) -> None:
        for options in "", "--check":
            self.check_after(lambda command, _: os.kill(command, signal.SIGKILL), options)

    def test_when_the_keeper_is_killed(self) -> None:
        self.check_after(lambda _, pids: os.kill(named(pids, "vb-cluster")[0], signal.SIGKILL))

    def test_when_the_first_host_is_killed(self) -> None:
        self.check_after(lambda _, pids: os.kill(named(pids, "vb-h1")[0], signal.SIGKILL))

    def test_when_all_that_is_called_verbatim_is_killed_with_the_keeper(self) -> None:
        def kill(command: int, pids: list[int]) -> None:
            called = [p for p in pids if b"verbatim" in Path(f"/proc/{p}/cmdline").read_bytes()]
            for pid in command, *called, *named(pids, "vb-cluster"):
                kill_if_there(pid)

        self.check_after(kill)

    def await_death(self, pids: list[int]) -> None:
        deadline = time.monotonic() + 20
        while any(map(is_alive, pids)):
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.001)

    def test_when_the_keeper_is_killed_as_soon_as_the_hosts_are_gone(self) -> None:
        def kill(command: int, pids: list[int]) -> None:
            (keeper,) = named(pids, "vb-cluster")
            hosts = named(pids, "vb-h1") + named(pids, "vb-h2")
            # The folder then takes a while to remove.
            (folder,) = self.site.home.iterdir()
            for number in range(2000):
                os.link(folder / "cluster", folder / str(number))
            os.kill(command, signal.SIGKILL)
            self.await_death(hosts)
            kill_if_there(keeper)

        self.check_after(kill)

    def test_when_the_keeper_is_killed_while_it_waits_for_daemons(self) -> None:
        def kill(command: int, pids: list[int]) -> None:
            (keeper,), obedient = named(pids, "vb-cluster"), named(pids, "tail")
            self.assertTrue(obedient)
            os.kill(command, signal.SIGTERM)
            self.await_death(obedient)
            kill_if_there(keeper)

        obey = "tail -f /dev/null & until grep -qx tail /proc/$!/comm; do sleep 0.01; done"
        self.check_after(kill, first=DAEMONS + obey)

    def test_the_next_cluster_removes_the_folder_of_one_that_was_killed_whole(self) -> None:
        with self.running() as living, self.running() as dead:
            pids = [dead.process.pid, *procfs.descendants(dead.process.pid)]
            for number in signal.SIGSTOP, signal.SIGKILL:
                for pid in reversed(pids):
                    os.kill(pid, number)
            living.process.wait_until(lambda: not any(map(is_alive, pids)), "outlive the other")
            self.assertTrue(dead.folder.exists())
            self.script("true")
            self.assertEqual(list(self.site.home.iterdir()), [living.folder])

    def test_when_it_is_killed_while_it_comes_up(self) -> None:
        for milliseconds in 0, 2, 5, 10, 20:
            # Every process of the cluster has the pipe for its stderr.
            script = f'exec 2>&1; "$@" & sleep {milliseconds / 1000}; kill -KILL $!'
            cluster = [*self.cluster("--hosts 4"), "sleep", "300"]
            self.site.run(["sh", "-c", f"({script}) | cat", "sh", *cluster])
            self.assertEqual(list(self.site.home.iterdir()), [])

    def test_the_end_of_the_script_asks_first_and_leaves_nothing(self) -> None:
        script = f"""{DAEMONS} mkfifo pipe
            verbatim on h2 -- setsid -f bash -c \
                'trap "echo asked; exit" TERM; echo $$ >pipe; sleep 300 & wait'
            read -r pid <pipe; rm pipe; kill -STOP $pid"""
        # The pipe's end comes only when no process has it.
        command = ["sh", "-c", '"$@" 2>&1 | cat', "sh", *self.cluster(), "bash", "-ec", script]
        self.assertIn("asked\n", self.site.run(command))
        self.assertEqual(list(self.site.home.iterdir()), [])
