"""Fuzzes the parsers of RoCE packets and of the connection manager's MADs."""

import struct

from tests.fuzzing import BASE, FuzzingCase
from tools.harness import tap

REQ, SIDR_REP = 0x10, 0x18


def packet(opcode: int, size: int) -> bytes:
    return bytes([opcode, 0x40, 0xFF, 0xFF]).ljust(size, b"\0")


def mad(attribute: int) -> bytes:
    body = bytearray(232)
    body[8:16] = struct.pack(">Q", 0x01061144)
    body[50] = 0x30
    return struct.pack(">IIQHHI", 0x01070203, 0, 1, attribute, 0, 0) + body


class Fuzzing(FuzzingCase):
    def test_packet_parser_survives(self) -> None:
        sources = ["tests/roce/fuzz_packet.c", "src/packet/packet.c", "src/packet/icrc.c", *BASE]
        seeds = [packet(0x0B, 48), packet(0x13, 44), packet(0x65, 40), packet(0x06, 4128)]
        self.fuzz(sources, seeds, longest=256)

    def test_mad_parser_survives(self) -> None:
        sources = ["tests/roce/fuzz_mad.c", "src/packet/mad.c"]
        self.fuzz(sources, [mad(each) for each in range(REQ, SIDR_REP + 1)], longest=260)


if __name__ == "__main__":
    tap.main()
