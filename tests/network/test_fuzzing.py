"""Fuzzes the parsers of frames and handshakes."""

import struct

from tests.fuzzing import BASE, FuzzingCase
from tools.harness import tap

SOURCES = [
    "tests/network/fuzz_parser.c",
    *(f"src/link/tcp/{name}.c" for name in ("cipher", "handshake", "inbox", "sodium")),
    *BASE,
]


def frame(kind: int, length: int) -> bytes:
    prefix = struct.pack("<IIHHBBBB", length, 0, 0, 0, kind, 0, 0, 0)
    return prefix + bytes(40 + length + -length % 8)


def seeds() -> list[bytes]:
    frames = frame(0, 5) + frame(1, 300) + frame(0, 0) + frame(3, 0)[:16] + frame(1, 9)
    note = struct.pack("<III", 0x746E6276, 1, 0).ljust(136, b"\0")
    longest = frame(0, 65536) + frame(1, 65536)
    inputs = [(subject, frames) for subject in range(3)] + [(1, frame(0, 5)), (3, note)]
    return [bytes([subject, 6]) + data for subject, data in inputs] + [b"\0\xfe" + longest]


class Fuzzing(FuzzingCase):
    def test_parser_survives(self) -> None:
        self.fuzz(SOURCES, seeds(), longest=1024)


if __name__ == "__main__":
    tap.main()
