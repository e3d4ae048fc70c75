"""Checks that the folders of src/ depend on each other in one direction.

Usage: python3 -m tools.check_layers ROOT [BUILD-FOLDER]

Includes are read from the sources. With a build folder, the calls inside the core are also read
from its object files. A use of another file's variable counts as a call.
"""

import json
import os
import re
import subprocess
import sys
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

# Lowest first.
_STACK = "base memory link packet adapter queue execute region wire qp raw cm observe".split()
_CORE = set(_STACK)

# What each folder may use besides itself and the public headers in include/.
BELOW: dict[str, set[str]] = {
    **{layer: set(_STACK[:height]) for height, layer in enumerate(_STACK)},
    "fabric": {"base", "memory", "link", "adapter"},
    "loader": _CORE,
    "verbs": _CORE | {"loader"},
    "rdmacm": _CORE | {"loader"},
    "mlx5": _CORE | {"loader"},
    "efa": _CORE | {"loader"},
    "rpma": set(),
    "cli": _CORE,
}

# The subfolders of a core folder know nothing of each other, except for these.
SIBLINGS_BELOW: dict[str, set[str]] = {
    "base/faults": {"base/run"},
    "link/service": {"link/shm", "link/tcp"},
}

# These layers know nothing of links, and may include only these headers of link/.
WITHOUT_LINKS = {"queue", "execute", "region", "qp"}
LINKLESS_HEADERS = {"link/host.h", "link/progress.h", "link/ready.h", "link/tally.h"}

_CORE_OBJECTS = "src/libcore.a.p/"

_INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


class Call(NamedTuple):
    """Files are named from src/."""

    caller: str
    symbol: str
    definer: str

    def __str__(self) -> str:
        return f"src/{self.caller} calls {self.symbol} in src/{self.definer}"


def layer_of(file: str) -> str:
    return file.split("/")[0]


def subfolder_of(file: str) -> str | None:
    parts = file.split("/")
    return "/".join(parts[:2]) if len(parts) > 2 else None


def objection(user: str, used: str) -> str | None:
    """Why one file of src/ may not depend on another, or None if it may."""
    layer, other = layer_of(user), layer_of(used)
    if layer != other:
        return None if other in BELOW.get(layer, ()) else f"{other} is not under it"
    own, sibling = subfolder_of(user), subfolder_of(used)
    if layer in _CORE and own and sibling and sibling not in {own, *SIBLINGS_BELOW.get(own, ())}:
        return f"{sibling} is beside {own}, and not under it"
    return None


def include_objection(root: Path, file: Path, header: str) -> str | None:
    source = root / "src"
    beside = Path(os.path.normpath(file.parent / header))
    path = beside if beside.exists() else Path(os.path.normpath(source / header))
    if path.is_relative_to(root / "include"):
        return None
    if not path.is_relative_to(source):
        return f"{path.parent} is not under it" if path.exists() else None
    used = str(path.relative_to(source))
    if not (source / layer_of(used)).is_dir():
        return None
    if not file.is_relative_to(source):
        return f"{layer_of(used)} is not under it"
    user = str(file.relative_to(source))
    if layer_of(user) in WITHOUT_LINKS and layer_of(used) == "link":
        allowed = ", ".join(sorted(LINKLESS_HEADERS))
        return None if used in LINKLESS_HEADERS else f"of link it may know only {allowed}"
    return objection(user, used)


def bad_includes_in(root: Path, file: Path, subject: str) -> Iterator[str]:
    for number, line in enumerate(file.read_text().splitlines(), start=1):
        match = _INCLUDE.match(line)
        why = include_objection(root, file, match[1]) if match else None
        if match and why:
            yield f"{file.relative_to(root)}:{number}: {subject} includes {match[1]}, but {why}"


def bad_includes(root: Path) -> Iterator[str]:
    for file in sorted(root.glob("include/**/*.h")):
        yield from bad_includes_in(root, file, "a public header")
    for file in sorted(root.glob("src/**/*.[ch]")):
        layer = file.relative_to(root / "src").parts[0]
        if layer in BELOW:
            yield from bad_includes_in(root, file, layer)
        else:
            yield f"{file.relative_to(root)}: {layer} is not a layer in tools/check_layers.py"


def core_objects(root: Path, build: Path) -> dict[str, str]:
    """The source of each object file of the core. Exits if they have not all been built."""
    database = build / "compile_commands.json"
    objects = {
        str(build / entry["output"]): os.path.relpath(build / entry["file"], root / "src")
        for entry in (json.loads(database.read_text()) if database.exists() else [])
        if entry["output"].startswith(_CORE_OBJECTS)
    }
    if not objects or not all(map(os.path.exists, objects)):
        sys.exit(f"the core has not been built in {build}")
    return objects


def read_calls(root: Path, build: Path) -> list[Call]:
    objects = core_objects(root, build)
    command = ["nm", "--extern-only", "--portability", "--print-file-name", *objects]
    definers: dict[str, str] = {}
    uses: list[tuple[str, str]] = []
    for line in subprocess.check_output(command, text=True).splitlines():
        path, _, entry = line.rpartition(": ")
        symbol, kind = entry.split()[:2]
        if kind in "Uwv":
            uses.append((objects[path], symbol))
        else:
            definers[symbol] = objects[path]
    return sorted(Call(file, name, definers[name]) for file, name in uses if name in definers)


def shortest_cycle(first: Call, calls_from: dict[str, list[Call]]) -> list[Call]:
    """It begins with that call. Empty if nothing leads back to the caller."""
    paths = {first.definer: [first]}
    waiting = deque(paths)
    while waiting and first.caller not in paths:
        file = waiting.popleft()
        for call in calls_from.get(file, ()):
            if call.definer not in paths:
                paths[call.definer] = [*paths[file], call]
                waiting.append(call.definer)
    return paths.get(first.caller, [])


def crossing_cycles(calls: list[Call]) -> Iterator[list[Call]]:
    """Enough cycles to show each pair of files in two folders that is part of one."""
    calls_from: dict[str, list[Call]] = {}
    for call in calls:
        calls_from.setdefault(call.caller, []).append(call)
    seen: set[tuple[str, str]] = set()
    for call in calls:
        pair = call.caller, call.definer
        if pair in seen or os.path.dirname(call.caller) == os.path.dirname(call.definer):
            continue
        cycle = shortest_cycle(call, calls_from)
        seen |= {pair, *((step.caller, step.definer) for step in cycle)}
        if cycle:
            yield cycle


def bad_calls(root: Path, build: Path) -> Iterator[str]:
    allowed = []
    for call in read_calls(root, build):
        why = objection(call.caller, call.definer)
        if why:
            yield f"{call}, but {why}"
        else:
            allowed.append(call)
    for cycle in crossing_cycles(allowed):
        yield "\n    ".join(["a cycle of calls crosses a folder:", *map(str, cycle)])


def main() -> int:
    root = Path(sys.argv[1]).resolve()
    if not (root / "src").is_dir():
        sys.exit(f"{root} has no src folder")
    found = list(bad_includes(root))
    if len(sys.argv) > 2:
        found += bad_calls(root, Path(sys.argv[2]).resolve())
    for line in found:
        print(line)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
