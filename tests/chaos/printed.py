"""Finding schedules in what the command has printed."""

import re

FRAME = re.compile(r"# Verbatim schedule, version 1, seed \d+\s(.*?)# End of schedule", re.DOTALL)


def schedules_in(output: str) -> list[list[str]]:
    """The faults of each."""
    return [faults.split() for faults in FRAME.findall(output)]
