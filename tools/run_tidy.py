"""Runs clang-tidy on the files named on stdin, NUL-separated, on every core."""

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def first_commands(build: Path) -> dict[Path, dict[str, str]]:
    """clang-tidy would check a file once for every target that it is part of."""
    entries = json.loads((build / "compile_commands.json").read_text())
    return {Path(entry["directory"], entry["file"]).resolve(): entry for entry in reversed(entries)}


def findings(file: Path, database: str) -> str:
    result = subprocess.run(
        ["clang-tidy", "--quiet", "-p", database, file], capture_output=True, text=True
    )
    if result.returncode == 0:
        return ""
    return result.stdout or result.stderr or f"{file}: clang-tidy ended with {result.returncode}\n"


def main() -> int:
    commands = first_commands(Path(sys.argv[1]))
    files = [Path(name).resolve() for name in sys.stdin.read().split("\0") if name]
    reports = [f"{file}: no target builds this file\n" for file in files if file not in commands]
    largest_first = sorted(commands.keys() & files, key=lambda file: -file.stat().st_size)

    with tempfile.TemporaryDirectory() as database:
        Path(database, "compile_commands.json").write_text(json.dumps(list(commands.values())))
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            reports += pool.map(lambda file: findings(file, database), largest_first)
    print("".join(reports), end="")
    return 1 if any(reports) else 0


if __name__ == "__main__":
    sys.exit(main())
