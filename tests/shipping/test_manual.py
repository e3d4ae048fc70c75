"""The installed man page and completions, against `verbatim --help`."""

import re
import shutil
import tempfile
import unittest
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from tests.build import BUILD, COMMAND
from tests.cli.test_command import run
from tests.shipping import help, shells
from tools.harness import tap
from tools.harness.installation import install_into

Shell = Callable[[Sequence[str], Path, Path], list[set[str]]]

FOLDER = tempfile.TemporaryDirectory()
SHARE = Path(FOLDER.name, "prefix/share")
HOME = Path(FOLDER.name, "home")
BASH_COMPLETION = Path("/usr/share/bash-completion/bash_completion")

# A line, something that must be offered at its end, and something that must not.
LINES = [
    ("verbatim do", "doctor", "run"),
    ("verbatim run --quiet --ro", "--route", "--device"),
    ("verbatim run --route=c", "copy", "auto"),
    ("verbatim run --route copy --dev", "--device", "copy"),
    ("verbatim run --route=copy --device r", "roce", "ib"),
    ("verbatim run --fault ud:p=0.1:drop --ro", "--route", "--device"),
    ("verbatim run --fault=ud:p=0.1:drop --fault port:after=3s:down --ro", "--route", "--device"),
    ("verbatim run --key a-f", "a-file", "--quiet"),
    ("verbatim run --listen l", "lo", "ls"),
    ("verbatim keygen a-f", "a-file", "--quiet"),
    ("verbatim run -- mkfif", "mkfifo", "--quiet"),
    ("verbatim run --port 7 mkfif", "mkfifo", "--quiet"),
    ("verbatim run --quiet -- cat a-f", "a-file", "--quiet"),
    ("verbatim run cat a-f", "a-file", "--quiet"),
    ("verbatim sweep --timeout 5 --json -- mkfif", "mkfifo", "--quiet"),
    ("verbatim top --", "--interval", "--route"),
]
# Lines at whose end an option of ours would be wrong.
PAST_THE_OPTIONS = ["verbatim run -- cat --ro", "verbatim run cat --ro", "verbatim keygen --ro"]


class ManPage(unittest.TestCase):
    def setUp(self) -> None:
        source = (SHARE / "man/man1/verbatim.1").read_text()
        self.text = re.sub(r"\\f[BIR]", "", source).replace("\\-", "-")
        self.entries = "\n".join(re.findall(r"^\.TP\n(?:\.B )?(.*)", self.text, re.MULTILINE))

    def test_every_command_has_a_synopsis_and_an_entry(self) -> None:
        for command in help.USAGES:
            self.assertRegex(self.text, rf"(?m)^verbatim {command}\b")
            self.assertIn(command, self.entries.splitlines())

    def test_every_option_and_variable_has_an_entry(self) -> None:
        self.assertEqual(help.OPTIONS - set(re.findall(help.OPTION, self.entries)), set())
        self.assertEqual(help.VARIABLES - set(re.findall(r"\w+", self.entries)), set())

    def test_the_choices_are_those_of_the_command(self) -> None:
        listed = dict(re.findall(rf"({help.OPTION}) (\S+)", self.entries))
        for option, choices in help.CHOICES.items():
            self.assertEqual(set(listed[option].split("|")), choices)

    def test_it_has_the_commands_version(self) -> None:
        self.assertIn(f'"Verbatim {run(COMMAND, "--version").stdout.split()[1]}"', self.text)


class Completion(unittest.TestCase):
    def test_each_file_names_every_command_and_option(self) -> None:
        """This much needs no shell."""
        for file, dashes in [
            ("bash-completion/completions/verbatim", "--"),
            ("zsh/site-functions/_verbatim", "--"),
            ("fish/vendor_completions.d/verbatim.fish", "-l "),
        ]:
            words = set(re.findall(r"[\w-]+", (SHARE / file).read_text().replace(dashes, "--")))
            self.assertEqual((help.OPTIONS | set(help.USAGES)) - words, set(), file)

    def check(self, name: str, shell: Shell) -> None:
        if not shutil.which(name):
            self.skipTest(f"{name} is not installed: make test-packages runs this")
        wanted = {"verbatim ": set(help.USAGES), "verbatim --": {"--help", "--version"}}
        wanted |= {f"verbatim {command} --": help.options_of(command) for command in help.USAGES}
        choices = {f"verbatim run {option} ": each for option, each in help.CHOICES.items()}
        lines = [*wanted, *choices, *(row[0] for row in LINES), *PAST_THE_OPTIONS]
        offers = dict(zip(lines, shell(lines, SHARE, HOME), strict=True))

        for line, words in wanted.items():
            self.assertEqual(words - offers[line], set(), line)
        for line, words in choices.items():
            self.assertEqual(offers[line], words, line)
        for line, right, wrong in LINES:
            self.assertIn(right, offers[line], line)
            self.assertNotIn(wrong, offers[line], line)
        for line in PAST_THE_OPTIONS:
            self.assertNotIn("--route", offers[line], line)

    def test_bash(self) -> None:
        self.check("bash", shells.bash)

    def test_bash_with_bash_completion(self) -> None:
        if not BASH_COMPLETION.exists():
            self.skipTest("bash-completion is not installed: make test-packages runs this")
        self.check("bash", partial(shells.bash, first=f"source {BASH_COMPLETION}"))

    def test_zsh(self) -> None:
        self.check("zsh", shells.zsh)

    def test_fish(self) -> None:
        self.check("fish", shells.fish)


if __name__ == "__main__":
    with FOLDER:
        install_into(BUILD, SHARE.parent)
        HOME.mkdir()
        (HOME / "a-file").touch()
        tap.main()
