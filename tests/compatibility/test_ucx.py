"""UCX with no UCX_* variable. UCX_PREFIX names another UCX and Open MPI than the system's."""

import os
import re
import shutil
import sys
import tempfile
import unittest
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from tests.build import BUILD, COMMAND, LIBRARIES
from tests.cli.test_command import run, through_eval
from tools.harness import tap
from tools.harness.installation import Installation, installed
from tools.harness.pair import LOOPBACK, Meeting, finish_pair, free_port, running_pair
from tools.harness.process import Command, ProgramError

PREFIX = Path(os.environ.get("UCX_PREFIX", "/usr"))
LOADER = {"LD_LIBRARY_PATH": str(PREFIX / "lib")} if "UCX_PREFIX" in os.environ else {}

# UCX shares memory with a peer that has its boot id and its IPC namespace, and spares the device.
RANDOM = "/proc/sys/kernel/random"
APART = [
    *("unshare", "--map-current-user", "--keep-caps", "--mount", "--ipc", "sh", "-c"),
    f'mount --bind {RANDOM}/uuid {RANDOM}/boot_id && exec "$@"',
    "-",
]

PERFTESTS = [
    ("tag_lat", 8),
    ("tag_bw", 262144),
    ("ucp_put_bw", 8),
    ("ucp_put_bw", 65536),
    ("ucp_get", 65536),
    ("ucp_fadd", 8),
    ("ucp_cswap", 8),
    ("ucp_am_lat", 8),
    ("ucp_am_bw", 65536),
]


class Traffic(unittest.TestCase):
    site: Installation

    def require_namespaces(self) -> None:
        try:
            self.site.run([*APART, "true"])
        except ProgramError as error:
            self.skipTest(f"no namespaces can be made: {str(error).splitlines()[-1]}")

    def check_clean(self, output: str, *lanes: str) -> None:
        self.assertNotRegex(output, r"UCX +(WARN|ERROR)|(?m:^verbatim: )")
        for lane in lanes:
            self.assertRegex(output, rf"{lane}\((rc|ud)_verbs/vbt0:1")


class Programs(Traffic):
    def test_a_fence_orders_puts(self) -> None:
        program = self.site.add(BUILD / "tests/compatibility/ucx_fence")
        variables = LOADER | {"UCX_TLS": "rc_verbs,ud_verbs"}
        output = self.site.run(self.site.on_device([program]), variables)
        self.assertIn("the puts kept their order", output)
        self.check_clean(output, "rma")

    def test_one_sided_mpi(self) -> None:
        self.require_namespaces()
        program = self.site.add(BUILD / "tests/compatibility/mpi_one_sided")
        launcher = shutil.which("mpirun.openmpi", path=PREFIX / "bin") or PREFIX / "bin/mpirun"
        settings = {
            "pml": "ucx",
            "osc": "ucx",
            "btl": "self",
            "pml_ucx_devices": "any",
            "oob_tcp_if_include": "lo",
        }
        variables = LOADER | {f"OMPI_MCA_{name}": value for name, value in settings.items()}
        command: Command = [launcher, "--oversubscribe", "-n", "2", *APART, program]
        output = self.site.run(self.site.on_device(command), variables)
        self.assertEqual(output.count("got every word"), 2, output)
        self.check_clean(output, "rma")


class Perftest(Traffic):
    def __init__(self, test: str, size: int, wait: str) -> None:
        super().__init__()
        self.options = ["-t", test, "-s", str(size), "-E", wait]
        self.is_one_sided = not test.startswith(("tag_", "ucp_am_"))

    def id(self) -> str:
        return " ".join(["ucx_perftest", *self.options])

    def runTest(self) -> None:
        self.require_namespaces()
        port = free_port()
        server: Command = [PREFIX / "bin/ucx_perftest", "-p", str(port)]
        client = [*APART, *server, LOOPBACK, *self.options, "-n", "300", "-w", "10"]
        if self.is_one_sided:
            # Each end would sleep until its memory changes, which no adapter raises an event for.
            # Only the options of a batch file are not passed on to the other end.
            (self.site.home / "target").write_text("polling -E poll\n")
            (self.site.home / "initiator").write_text("sleeping -o\n")
            server, client = [*server, "-b", "target"], [*client, "-b", "initiator"]
        starts = (partial(self.site.start, self.site.on_device(c), 30) for c in (server, client))
        with running_pair(next(starts), next(starts), Meeting.TCP, port) as pair:
            served, measured = finish_pair(*pair)
        self.assertRegex(measured, r"(?m)^Final: +300 ")
        self.check_clean(served)
        self.check_clean(measured, "(tag|rma|amo|am)")


class Choices(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def fence_mode(self, launcher: Command, variables: Mapping[str, str]) -> str:
        output = run(*launcher, PREFIX / "bin/ucx_info", "-c", **variables).stdout
        self.assertIn("UCX_TLS=", output)
        found = re.search(r"^UCX_FENCE_MODE=(\w+)$", output, re.MULTILINE)
        if not found:
            self.skipTest("this UCX has only one kind of fence")
        return found[1]

    def test_the_fence_is_weak_however_the_program_is_started(self) -> None:
        self.assertEqual(self.fence_mode([], {}), "auto")
        self.assertEqual(self.fence_mode([COMMAND, "run"], {}), "weak")
        self.assertEqual(self.fence_mode(through_eval(COMMAND), {}), "weak")

    def test_with_devx_the_fence_is_left_alone(self) -> None:
        launcher: Command = [COMMAND, "run", "--device", "mlx5"]
        self.assertEqual(self.fence_mode(launcher, {}), "auto")
        self.assertEqual(self.fence_mode(launcher, {"UCX_IB_MLX5_DEVX": "n"}), "weak")

    def test_the_users_choice_wins(self) -> None:
        (self.folder / "ucx.conf").write_text("UCX_FENCE_MODE=strong\n")
        launcher: Command = [COMMAND, "run"]
        self.assertEqual(self.fence_mode(launcher, {"UCX_FENCE_MODE": "auto"}), "auto")
        self.assertEqual(self.fence_mode(launcher, {"HOME": str(self.folder)}), "strong")
        self.assertEqual(self.fence_mode(launcher, {"UCX_CONFIG_DIR": str(self.folder)}), "strong")
        self.assertEqual(self.fence_mode(["env", "-C", self.folder, *launcher], {}), "strong")

    def read_twice(self, library: str) -> list[str]:
        """What fopen gives of our ucx.conf, in a process that has a library of that name."""
        script = """if True:
            import ctypes, sys
            ctypes.CDLL(sys.argv[1])
            libc = ctypes.CDLL(None)
            libc.fopen.restype = ctypes.c_void_p
            for _ in range(2):
                file = ctypes.c_void_p(libc.fopen(sys.argv[2].encode(), b"r"))
                text = ctypes.create_string_buffer(200)
                if file:
                    libc.fread(text, 1, 199, file)
                print(text.value.decode(), end="|")
        """
        copy = shutil.copy(LIBRARIES / "libibverbs-alias.so", self.folder / library)
        result = run(COMMAND, "run", sys.executable, "-c", script, copy, self.folder / "ucx.conf")
        self.assertEqual(result.stderr, "")
        return result.stdout.split("|")[:2]

    def test_only_the_first_file_that_ucx_reads_has_the_default(self) -> None:
        default, own = "UCX_FENCE_MODE=weak\n[]\n", "  UCX_FENCE_MODE=strong"
        self.assertEqual(self.read_twice("libucs.so.0"), [default, ""])
        (self.folder / "ucx.conf").write_text(own)
        self.assertEqual(self.read_twice("libucs-1a2b.so.0"), [default + own, own])
        self.assertEqual(self.read_twice("libother.so.0"), [own, own])
        (self.folder / "ucx.conf").write_text(own, encoding="utf-8-sig")
        self.assertEqual(self.read_twice("libucs.so.0")[0], default + own)


def main() -> None:
    load = unittest.defaultTestLoader.loadTestsFromTestCase
    perftests = [Perftest(*row, wait) for wait in ("poll", "sleep") for row in PERFTESTS]
    with installed(BUILD) as Traffic.site:
        # So that it names the transports that it chose.
        (Traffic.site.home / "ucx.conf").write_text("UCX_LOG_LEVEL=info\n")
        tap.main(unittest.TestSuite([load(Choices), load(Programs), *perftests]))


if __name__ == "__main__":
    main()
