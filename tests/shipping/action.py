"""Runs the step of action.yml as GitHub's runner does, and reads the files that it leaves."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tools.harness.process import clean_environment

DEFINITION = Path("action.yml").read_text()


def read_variables(file: Path) -> dict[str, str]:
    """Each is NAME=VALUE, or NAME<<END with the lines up to END."""
    variables = {}
    lines = iter(file.read_text().split("\n")[:-1])
    for line in lines:
        name, sign, value = re.split("(=|<<)", line, maxsplit=1)
        variables[name] = value if sign == "=" else "\n".join(iter(lines.__next__, value))
    return variables


@dataclass(frozen=True)
class Job:
    folder: Path

    def file(self, name: str) -> Path:
        (self.folder / name).touch()
        return self.folder / name

    def environment(self) -> dict[str, str]:
        """That of the next step."""
        path = [*reversed(self.file("PATH").read_text().splitlines()), os.environ["PATH"]]
        return clean_environment() | read_variables(self.file("ENV")) | {"PATH": ":".join(path)}

    def step(self, script: str, **variables: str) -> "subprocess.CompletedProcess[str]":
        files = {f"GITHUB_{name}": str(self.file(name)) for name in ("ENV", "PATH", "OUTPUT")}
        return subprocess.run(
            ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", script],
            env=self.environment() | files | {"RUNNER_TEMP": str(self.folder)} | variables,
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=900,
        )

    def use_action(self, wrapper: str = "", /, **inputs: str) -> "subprocess.CompletedProcess[str]":
        """Unless `inputs` say otherwise, it must not change the machine that runs the tests."""
        inputs = {"namespaces": "false"} | inputs
        passed = re.findall(r"^ +(\w+): \$\{\{ inputs\.(\w+) \}\}$", DEFINITION, re.MULTILINE)
        (script,) = re.findall(r"^ +run: '(.*)'$", DEFINITION, re.MULTILINE)
        variables = {variable: inputs.get(name, "") for variable, name in passed}
        return self.step(f"{wrapper} {script}", GITHUB_ACTION_PATH=os.getcwd(), **variables)
