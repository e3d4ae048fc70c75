"""Checks that each folder of src/ includes headers only from itself and the layers under it."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

_BASE = {"base"}
_MEMORY = _BASE | {"memory"}
_LINK = _MEMORY | {"link"}
_DEVICE = {"packet", "adapter", "queue", "execute", "region", "wire", "qp", "cm", "observe"}
_CORE = _LINK | _DEVICE

# What each folder may include besides its own headers and the public ones in include/.
BELOW: dict[str, set[str]] = {
    "base": set(),
    "memory": _BASE,
    "link": _MEMORY,
    **dict.fromkeys(_DEVICE, _CORE),
    "fabric": _LINK | {"adapter"},
    "loader": _CORE,
    "verbs": _CORE | {"loader"},
    "rdmacm": _CORE | {"loader"},
    "mlx5": _CORE | {"loader"},
    "efa": _CORE | {"loader"},
    "rpma": set(),
    "cli": _CORE,
}

_INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def included_folder(root: Path, file: Path, header: str) -> str | None:
    """The top folder under src/ that a header is in, or None for a system or public one."""
    source = root / "src"
    beside = Path(os.path.normpath(file.parent / header))
    path = beside if beside.exists() else Path(os.path.normpath(source / header))
    if path.is_relative_to(root / "include"):
        return None
    if not path.is_relative_to(source):
        return str(path.parent) if path.exists() else None
    folder = path.relative_to(source).parts[0]
    return folder if (source / folder).is_dir() else None


def file_violations(root: Path, file: Path, layer: str, allowed: set[str]) -> Iterator[str]:
    for number, line in enumerate(file.read_text().splitlines(), start=1):
        match = _INCLUDE.match(line)
        folder = included_folder(root, file, match[1]) if match else None
        if match and folder and folder not in allowed:
            yield (
                f"{file.relative_to(root)}:{number}: {layer} includes {match[1]}, "
                f"but {folder} is not under it"
            )


def violations(root: Path) -> Iterator[str]:
    for file in sorted(root.glob("include/**/*.h")):
        yield from file_violations(root, file, "a public header", set())
    for file in sorted(root.glob("src/**/*.[ch]")):
        layer = file.relative_to(root / "src").parts[0]
        if layer in BELOW:
            yield from file_violations(root, file, layer, BELOW[layer] | {layer})
        else:
            yield f"{file.relative_to(root)}: {layer} is not a layer in tools/check_layers.py"


def main() -> int:
    root = Path(sys.argv[1]).resolve()
    found = list(violations(root)) if (root / "src").is_dir() else [f"{root} has no src folder"]
    for line in found:
        print(line)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
