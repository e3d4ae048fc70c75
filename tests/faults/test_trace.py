"""--trace, as tshark reads it."""

import re
import struct
import subprocess
import tempfile
import unittest
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tests.build import BUILD, COMMAND
from tests.faults.running import run_pair, verbatim
from tests.network.test_programs import PORT, hosts
from tools.harness import tap
from tools.harness.hosts import Host
from tools.harness.pair import Meeting, finish_pair, running_pair
from tools.harness.process import Command, Process, clean_environment

FIELDS = {
    "opcode": "infiniband.bth.opcode",
    "qp": "infiniband.bth.destqp",
    "psn": "infiniband.bth.psn",
    "address": "infiniband.reth.va",
    "rkey": "infiniband.reth.r_key",
    "length": "infiniband.reth.dmalen",
    "syndrome": "infiniband.aeth.syndrome",
    "operand": "infiniband.atomiceth.swapdt",
    "compare": "infiniband.atomiceth.cmpdt",
    "before": "infiniband.atomicacketh.origremdt",
    "qkey": "infiniband.deth.q_key",
    "source_qp": "infiniband.deth.srcqp",
    "management": "infiniband.mad.attributeid",
    "request_qp": "infiniband.cm.req.localqpn",
    "reply_qp": "infiniband.cm.rep.localqpn",
    "request_psn": "infiniband.cm.req.startpsn",
    "reply_psn": "infiniband.cm.rep.startpsn",
    "size": "frame.len",
}
SEND, WRITE, READ, RESPONSE, ACK, DATAGRAM = 4, 10, 12, 16, 17, 100
Packet = dict[str, int]


def tshark(trace: Path, *arguments: str) -> str:
    checksums = ["-oip.check_checksum:TRUE", "-oudp.check_checksum:TRUE"]
    command = ["tshark", "-n", *checksums, "-r", str(trace), *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def frames_of(trace: Path) -> Iterator[bytes]:
    data, start = trace.read_bytes(), 24
    while start < len(data):
        end = start + 16 + struct.unpack_from("I", data, start + 8)[0]
        yield data[start + 16:end]
        start = end


def has_right_checksum(frame: bytes) -> bool:
    """The invariant CRC, which tshark does not check."""
    packet = bytearray(frame[14:-4])
    udp = 20 if packet[0] >> 4 == 4 else 40
    for place in [1, 8, 10, 11] if udp == 20 else [1, 2, 3, 7]:
        packet[place] = 0xFF
    packet[0] |= 0 if udp == 20 else 0x0F
    packet[udp + 6] = packet[udp + 7] = packet[udp + 12] = 0xFF
    return zlib.crc32(b"\xff" * 8 + packet).to_bytes(4, "little") == frame[-4:]


def column(packets: list[Packet], field: str) -> list[int]:
    return [packet[field] for packet in packets if field in packet]


class Trace(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.trace = self.folder / "trace.pcap"

    def packets(self, trace: Path) -> list[Packet]:
        """None of which is malformed."""
        names = ["_ws.malformed", "_ws.expert.message", *FIELDS.values()]
        rows = tshark(trace, "-T", "fields", "-E", "occurrence=f", *(f"-e{n}" for n in names))
        cells = [row.split("\t") for row in rows.splitlines()]
        self.assertEqual({cell for row in cells for cell in row[:2]}, {""})
        self.assertTrue(all(map(has_right_checksum, frames_of(trace))))
        return [{k: int(v, 0) for k, v in zip(FIELDS, row[2:]) if v} for row in cells]

    def check_pings(self, packets: list[Packet], log: str) -> None:
        """The server's log has each address and key that its client offered."""
        offers = re.findall(r"Received rkey (\w+) addr (\w+) len (\d+)", log)
        (client,), (server,) = column(packets, "request_qp"), column(packets, "reply_qp")
        one_ping = [(SEND, server), (READ, client), (RESPONSE, server), (SEND, client)]
        one_ping += [(SEND, server), (WRITE, client), (SEND, client)]
        data = [(p["opcode"], p["qp"]) for p in packets if p["opcode"] not in (ACK, DATAGRAM)]
        self.assertEqual(data, 3 * one_ping)
        # Each side announces the PSN that it expects, and not the one that it will send.
        for qp, field in (client, "request_psn"), (server, "reply_psn"):
            requests = [p for p in packets if p["qp"] == qp and p["opcode"] in (SEND, READ)]
            self.assertEqual([requests[0]["psn"]], column(packets, field))
        self.assertEqual(column(packets, "opcode").count(ACK), 3 * 5)
        self.assertEqual(
            [(p["rkey"], p["address"], p["length"]) for p in packets if "rkey" in p],
            [(int(key, 16), int(address, 16), int(size)) for key, address, size in offers],
        )
        self.assertEqual(column(packets, "management")[:4], [0x10, 0x13, 0x14, 0x15])

    def test_rping_from_either_end_or_both(self) -> None:
        traced = f"--trace {self.trace}"
        roce = "--device roce"
        for options in ((traced, traced), (traced, ""), (roce, f"{roce} {traced}")):
            server, client = run_pair("rping -C 3 -d", *options)
            self.assertEqual((server.status, client.status), (0, 0))
            self.check_pings(self.packets(self.trace), server.output)
        self.assertIn(b"rdma-ping-2: CDEF", self.trace.read_bytes())

    def traced(self, case: str) -> tuple[list[Packet], list[int]]:
        outcome = verbatim("run", "--trace", self.trace, BUILD / "tests/faults/traced", case)
        self.assertEqual(outcome.status, 0, outcome.output)
        numbers = re.findall(r"numbers: (.*)", outcome.output)[0]
        return self.packets(self.trace), [int(number) for number in numbers.split()]

    def test_each_reliable_operation(self) -> None:
        packets, (initiator, target, address, rkey, first_psn) = self.traced("reliable")
        requests = [(20, 0), (19, 1), (0, 2), (1, 3), (3, 4), (11, 5)]
        requests += [(6, 6), (8, 7), (12, 8), (4, 11)]
        replies = [(18, 0), (18, 1), (17, 4), (17, 5), (17, 7)]
        replies += [(13, 8), (14, 9), (15, 10), (17, 11)]
        for qp, expected in ((target, requests), (initiator, replies)):
            own = [packet for packet in packets if packet["qp"] == qp]
            found = [(packet["opcode"], (packet["psn"] - first_psn) % 2**24) for packet in own]
            self.assertEqual(found[:-1], expected)
        self.assertEqual(set(column(packets, "address")), {address})
        self.assertEqual(column(packets, "rkey"), 5 * [rkey] + [rkey + 1])
        self.assertEqual(column(packets, "length"), [0, 2048, 3072, 8])
        operands = [column(packets, field) for field in ("operand", "compare", "before")]
        self.assertEqual(operands, [[5, 6], [0, 5], [0, 5]])
        self.assertEqual(column(packets, "syndrome")[-2:], [0x20 + 12, 0x62])

    def test_unreliable_messages(self) -> None:
        self.assertEqual(column(self.traced("uc")[0], "opcode"), [37, 32, 34])
        packets, (initiator, target, *_) = self.traced("ud")
        found = [(p["opcode"], p["source_qp"], p["qp"], p["qkey"]) for p in packets]
        self.assertEqual((packets[1]["psn"] - packets[0]["psn"]) % 2**24, 1)
        self.assertEqual(found, [(opcode, initiator, target, 0x1BADCAFE) for opcode in (101, 100)])

    def test_long_messages_from_another_host(self) -> None:
        """Over IPv6, from an untraced peer, whose payloads come in parts of any length."""
        self.assertEqual(verbatim("keygen", self.folder / "key").status, 0)
        with hosts(2) as made:
            here, there = made.hosts

            def start(host: Host, *words: str | Path) -> Process:
                run: Command = [COMMAND, "run", "--key", self.folder / "key", *words]
                rest = f"-a {there.ipv6} -p {PORT} -C 3 -S 65000 -d -V".split()
                command = host.inside([*run, *rest])
                return Process(command, seconds=60, environment=clean_environment())

            server = partial(start, there, "rping", "-s")
            client = partial(start, here, "--trace", self.trace, "rping", "-c")
            with running_pair(server, client, Meeting.CM, PORT, there.pid) as both:
                finish_pair(*both)
        writes = [p["opcode"] for p in self.packets(self.trace) if 6 <= p["opcode"] <= 8]
        self.assertEqual(writes, 3 * ([6] + 14 * [7] + [8]))
        fields = "-Tfields", "-eipv6.src", "-eipv6.dst"
        ends = tshark(self.trace, "-Yinfiniband.bth.opcode==6", *fields)
        self.assertEqual(set(ends.splitlines()), {f"{there.ipv6}\t{here.ipv6}"})

    def test_only_a_trace_is_written_over(self) -> None:
        self.trace.write_text("precious")
        for path, text in {self.trace: "is not a trace", self.folder: "Is a directory"}.items():
            outcome = verbatim("run", "--trace", path, "echo", "started")
            self.assertEqual((outcome.status, len(outcome.output.splitlines())), (125, 1))
            self.assertIn(text, outcome.output)
        self.assertEqual(self.trace.read_text(), "precious")


if __name__ == "__main__":
    tap.main()
