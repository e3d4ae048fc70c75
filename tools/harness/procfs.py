"""What /proc says about other processes."""

import os
import re
from pathlib import Path

_TCP_LISTEN = "0A"


def threads(pid: int) -> list[Path]:
    return list(Path(f"/proc/{pid}/task").iterdir())


def is_asleep(pid: int) -> bool:
    try:
        states = [(thread / "stat").read_text().rpartition(") ")[2][0] for thread in threads(pid)]
    except (FileNotFoundError, ProcessLookupError):
        return False
    return set(states) == {"S"}


def activity(pid: int) -> tuple[int, int]:
    """How often its threads have left a core, and how many clock ticks they have used."""
    statuses = "".join((thread / "status").read_text() for thread in threads(pid))
    switches = sum(map(int, re.findall(r"ctxt_switches:\s*(\d+)", statuses)))
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    return switches, int(fields[11]) + int(fields[12])


def descriptors(pid: int) -> list[str]:
    return [os.readlink(link) for link in Path(f"/proc/{pid}/fd").iterdir()]


def network_table(name: str, pid: int | None = None) -> Path:
    """That of a process's network namespace, or of ours."""
    return Path(f"/proc/{pid or 'self'}/net/{name}")


def listening_tcp_ports(pid: int | None = None) -> set[int]:
    tables = filter(Path.exists, [network_table("tcp", pid), network_table("tcp6", pid)])
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    return {int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == _TCP_LISTEN}


def descendants(pid: int) -> list[int]:
    """Parents come before their children."""
    children: dict[int, list[int]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            parent = int(stat.read_text().rpartition(") ")[2].split()[1])
        except OSError:
            continue
        children.setdefault(parent, []).append(int(stat.parent.name))
    found = children.get(pid, [])
    for each in found:
        found += children.get(each, [])
    return found
