"""The commands and options that `verbatim --help` lists."""

import re

from tests.build import COMMAND
from tests.cli.test_command import run

TEXT = run(COMMAND, "--help").stdout
OPTION = r"(?<![\w-])--[a-z][a-z0-9-]*"

USAGES = dict(re.findall(r"^  verbatim ([a-z]+)(.*)", TEXT, re.MULTILINE))
OPTIONS = set(re.findall(OPTION, TEXT))
VARIABLES = set(re.findall(r"\bVERBATIM_[A-Z_]+", TEXT))
# The options that have a variable: those that a usage means by [OPTION...].
SETTINGS = set(re.findall(rf"^  ({OPTION}).* VERBATIM_", TEXT, re.MULTILINE))
CHOICES = {
    option: set(choices.split("|"))
    for option, choices in re.findall(rf"(?m)^  ({OPTION}) ([a-z0-9]+\|[a-z0-9|]+) ", TEXT)
}

assert "run" in USAGES and "--quiet" in SETTINGS and "--route" in CHOICES, f"misread:\n{TEXT}"


def options_of(command: str) -> set[str]:
    usage = USAGES[command]
    return set(re.findall(OPTION, usage)) | (SETTINGS if "[OPTION...]" in usage else set())
