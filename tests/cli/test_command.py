"""The command line of `verbatim`, and the environment that it makes."""

import os
import signal
import subprocess
import tempfile
import unittest
from pathlib import Path

from tests.build import COMMAND, LIBRARIES
from tests.cli.test_symbols import DROP_INS
from tools.harness import tap
from tools.harness.process import Command


def run(*command: str | Path, **variables: str) -> "subprocess.CompletedProcess[str]":
    environment = {"PATH": "/usr/bin:/bin"} | variables
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=30)


def environment_of(*command: str | Path, **variables: str) -> dict[str, str]:
    """What a program gets when `command` is put before it."""
    result = run(*command, "env", "-0", **variables)
    assert (result.returncode, result.stderr) == (0, ""), result
    pairs = (entry.split("=", 1) for entry in result.stdout.split("\0") if entry)
    return {name: value for name, value in pairs if name not in ("PWD", "SHLVL", "_")}


def through_eval(command: Path, shell: str = "sh", options: str = "") -> Command:
    return [shell, "-c", f'eval "$("$0" env {options})" && exec "$@"', command]


class Usage(unittest.TestCase):
    def test_version(self) -> None:
        result = run(COMMAND, "--version")
        self.assertEqual(result.returncode, 0)
        self.assertRegex(result.stdout, r"^verbatim \d+\.\d+\.\d+\n$")

    def test_help_names_every_command_and_option(self) -> None:
        for arguments in (["--help"], ["-h"], ["run", "--help"], ["env", "--quiet", "-h"]):
            result = run(COMMAND, *arguments)
            self.assertEqual((result.returncode, result.stderr), (0, ""))
            for text in ("verbatim run", "verbatim env", "verbatim doctor", "VERBATIM_QUIET"):
                self.assertIn(text, result.stdout)
            self.assertRegex(result.stdout, r"--route auto\|copy\|message +VERBATIM_ROUTE")

    def test_the_manual_has_every_option(self) -> None:
        manual = Path("docs/command.md").read_text()
        words = run(COMMAND, "--help").stdout.split()
        for word in (w for w in words if w.startswith("VERBATIM_") or w[:2] == "--" != w):
            self.assertIn(word, manual)

    def refused(self, result: "subprocess.CompletedProcess[str]", status: int, text: str) -> None:
        self.assertEqual((result.returncode, result.stdout), (status, ""))
        self.assertRegex(result.stderr, r"\Averbatim: [^\n]+\n\Z")
        self.assertIn(text, result.stderr)

    def test_bad_arguments_get_one_line(self) -> None:
        cases: list[tuple[list[str], str]] = [
            ([], "a command is needed"),
            (["walk"], '"walk" is not a command'),
            (["run"], "nothing to run"),
            (["run", "--quiet", "--"], "nothing to run"),
            (["run", "--rout", "copy", "echo"], 'no option "--rout"'),
            (["run", "--routes=copy", "echo"], 'no option "--routes=copy"'),
            (["run", "-", "echo"], 'no option "-"'),
            (["run", "--route"], "--route needs a value"),
            (["run", "--route", "--", "echo"], "--route needs a value"),
            (["run", "--route=", "echo"], '--route cannot be ""'),
            (["run", "--route", "fast", "echo"], '"fast": use auto, copy or message'),
            (["run", "--quiet=perhaps", "echo"], '--quiet cannot be "perhaps"'),
            (["run", "--route", "a\nb\x1b", "echo"], r'"a\x0ab\x1b"'),
            (["run", "--" + "x" * 100_000], 'xxx"...'),
            (["env", "extra"], '"extra" is not one'),
            (["doctor", "--fix"], 'no option "--fix"'),
        ]
        for arguments, text in cases:
            with self.subTest(text):
                self.refused(run(COMMAND, *arguments), 2, text)

    def test_bad_variables_get_one_line(self) -> None:
        for arguments in (["run", "echo"], ["env"], ["doctor"]):
            result = run(COMMAND, *arguments, VERBATIM_ROUTE="fast", VERBATIM_VERBOSE="2")
            self.refused(result, 2, 'VERBATIM_ROUTE cannot be "fast"')

    def test_a_missing_program_gives_127(self) -> None:
        self.refused(run(COMMAND, "run", "no-such"), 127, '"no-such" cannot be run: No such file')

    def test_a_file_that_is_no_program_gives_126(self) -> None:
        with tempfile.NamedTemporaryFile() as file:
            self.refused(run(COMMAND, "run", file.name), 126, "Permission denied")

    def test_lost_output_is_an_error(self) -> None:
        self.refused(run("sh", "-c", '"$0" env >/dev/full', COMMAND), 125, "No space left")


class Run(unittest.TestCase):
    def test_it_becomes_the_program(self) -> None:
        command: Command = [COMMAND, "run", "sh", "-c", "echo $$; exit 42"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
            self.assertEqual(int(child.communicate()[0]), child.pid)
        self.assertEqual(child.returncode, 42)
        self.assertEqual(run(COMMAND, "run", "sh", "-c", "kill $$").returncode, -signal.SIGTERM)

    def test_arguments_after_the_program_are_the_programs(self) -> None:
        arguments = ["--route", "--", "", "a b", "--help"]
        result = run(COMMAND, "run", "printf", "[%s]", *arguments)
        self.assertEqual(result.stdout, "[--route][--][][a b][--help]")

    def test_options_become_variables_and_beat_them(self) -> None:
        options = ["--route", "message", "--route=COPY", "--quiet", "--verbose=no", "--"]
        found = environment_of(COMMAND, "run", *options, VERBATIM_ROUTE="x", VERBATIM_VERBOSE="1")
        settings = {name: value for name, value in found.items() if name.startswith("VERBATIM_")}
        expected = {"VERBATIM_ROUTE": "copy", "VERBATIM_QUIET": "1", "VERBATIM_VERBOSE": "0"}
        self.assertEqual(settings, expected)

    def test_the_libraries_are_loaded(self) -> None:
        maps = run(COMMAND, "run", "cat", "/proc/self/maps").stdout
        for name in DROP_INS:
            self.assertIn(f" {LIBRARIES / name}\n", maps)

    def test_the_users_values_are_kept(self) -> None:
        found = environment_of(
            COMMAND,
            "run",
            LD_PRELOAD="libm.so.6 libc.so.6",
            LD_LIBRARY_PATH="/one::/two",
            ASAN_OPTIONS="detect_leaks=0",
        )
        self.assertTrue(found["LD_PRELOAD"].startswith("libm.so.6:libc.so.6:"), found)
        self.assertEqual(found["LD_LIBRARY_PATH"], f"{LIBRARIES}:/one::/two")
        self.assertEqual(found["ASAN_OPTIONS"], "verify_asan_link_order=0:detect_leaks=0")

    def test_the_working_directory_is_never_added_to_the_search(self) -> None:
        found = environment_of(COMMAND, "run", LD_LIBRARY_PATH="")
        self.assertEqual(found["LD_LIBRARY_PATH"], str(LIBRARIES))

    def test_a_preloaded_system_library_is_displaced(self) -> None:
        found = environment_of(COMMAND, "run", LD_PRELOAD="libibverbs.so.1")
        self.assertEqual(found, environment_of(COMMAND, "run"))

    def test_nesting_changes_nothing(self) -> None:
        mine = {"LD_PRELOAD": "libm.so.6", "LD_LIBRARY_PATH": "/one", "ASAN_OPTIONS": "a=1"}
        outer: Command = [COMMAND, "run", "--route=copy"]
        once = environment_of(*outer, **mine)
        self.assertEqual(environment_of(*outer, COMMAND, "run", **mine), once)
        self.assertEqual(environment_of(*outer, *through_eval(COMMAND), **mine), once)

    def test_env_gives_what_run_gives_whatever_the_text(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            text = f"/a b/'$(touch {folder}/x)'\"`touch {folder}/y`\\\n*é!"
            expected = environment_of(COMMAND, "run", "--quiet", LD_LIBRARY_PATH=text)
            self.assertEqual(expected["LD_LIBRARY_PATH"], f"{LIBRARIES}:{text}")
            for shell in ("sh", "bash"):
                command = through_eval(COMMAND, shell, "--quiet")
                self.assertEqual(environment_of(*command, LD_LIBRARY_PATH=text), expected)
            self.assertEqual(os.listdir(folder), [])


if __name__ == "__main__":
    tap.main()
