"""Run on h1 of three hosts with namespaces and two rails: faults, as plain sockets meet them."""

import os
import select
import socket
import subprocess
import sys
import threading
import time
import unittest
from socket import SOCK_DGRAM

PORT = 7000
# Far longer than an answer takes, if one is coming.
SILENCE = 0.15
PATIENCE = 20


def echo(connection: socket.socket) -> None:
    while data := connection.recv(1 << 16):
        connection.sendall(data)


def serve() -> None:
    """Echoes over TCP and UDP, and writes each datagram to stdout too."""
    server, datagrams = socket.create_server(("", PORT)), socket.socket(type=SOCK_DGRAM)
    datagrams.bind(("", PORT))
    os.write(1, b"+")
    while True:
        if server in select.select([server, datagrams], [], [])[0]:
            threading.Thread(target=echo, args=server.accept()[:1]).start()
        else:
            data, peer = datagrams.recvfrom(100)
            os.write(1, data)
            datagrams.sendto(data, peer)


def verbatim(words: str) -> None:
    subprocess.run(["verbatim", *words.split()], check=True, stdout=subprocess.DEVNULL)


def start_server(host: str) -> int:
    """Gives the descriptor of its stdout."""
    output, far_end = os.pipe()
    command = ["verbatim", "on", host, "--", "setsid", "-f", sys.executable, __file__, "serve"]
    subprocess.run(command, stdout=far_end, check=True)
    os.close(far_end)
    assert os.read(output, 1) == b"+"
    return output


def is_silent(source: socket.socket | int) -> bool:
    return not select.select([source], [], [], SILENCE)[0]


class Links(unittest.TestCase):
    heard_by_h2: int

    def setUp(self) -> None:
        self.addCleanup(verbatim, "heal")

    def dial(self, host: str, kind: int = socket.SOCK_STREAM) -> socket.socket:
        client = socket.socket(type=kind)
        self.addCleanup(client.close)
        client.settimeout(PATIENCE)
        client.connect((host, PORT))
        return client

    def round_trip(self, client: socket.socket, size: int = 1) -> float:
        began = time.monotonic()
        client.sendall(bytes(size))
        while size:
            size -= len(client.recv(size) or self.fail("the peer has closed"))
        return time.monotonic() - began

    def test_a_partition_stalls_a_connection_until_it_heals(self) -> None:
        cut, other = self.dial("h2"), self.dial("h3")
        verbatim("inject link:now:down --between h1 h2")
        cut.sendall(b"x")
        self.round_trip(other)
        self.assertTrue(is_silent(cut))
        verbatim("heal")
        self.assertEqual(cut.recv(1), b"x")

    def test_one_way(self) -> None:
        client = self.dial("h2", SOCK_DGRAM)
        verbatim("inject link:now:down --from h2 --to h1")
        client.send(b"x")
        self.assertEqual(os.read(self.heard_by_h2, 1), b"x")
        self.assertTrue(is_silent(client))

    def test_one_rail(self) -> None:
        cut, other = self.dial("h2-eth1"), self.dial("h2")
        verbatim("inject link:now:down --between h1/vbt1 h2/vbt1")
        cut.sendall(b"x")
        self.round_trip(other)
        self.assertTrue(is_silent(cut))

    def test_a_fault_that_ends_by_itself(self) -> None:
        client = self.dial("h2")
        began = time.monotonic()
        verbatim("inject link:now,for=500ms:down --between h1 h2")
        self.round_trip(client)
        self.assertGreater(time.monotonic() - began, 0.5)

    @unittest.skipUnless(os.access("/dev/net/tun", os.W_OK), "there is no /dev/net/tun")
    def test_delay_loss_and_rate(self) -> None:
        slow, other = self.dial("h2"), self.dial("h3")
        verbatim("inject link:now:delay=20ms --between h1 h2")
        self.assertTrue(0.04 <= min(self.round_trip(slow) for _ in range(4)) < 0.06)
        self.assertLess(min(self.round_trip(other) for _ in range(4)), 0.02)
        verbatim("heal")

        verbatim("inject link:now:rate=8Mbit --from h1 --to h2")
        self.assertTrue(0.1 < self.round_trip(slow, 100_000) < 2)
        verbatim("heal")

        verbatim("inject link:now:loss=25% --from h1 --to h2")
        client, heard = self.dial("h2", SOCK_DGRAM), b""
        for _ in range(200):
            client.send(b"x")
        while not heard or not is_silent(self.heard_by_h2):
            heard += os.read(self.heard_by_h2, 200)
        # Six standard deviations.
        self.assertAlmostEqual(len(heard), 150, delta=37)

    def test_a_host_without_power_is_silent_and_then_knows_no_connection(self) -> None:
        client = self.dial("h3")
        self.round_trip(client)
        verbatim("inject host:now:off --host h3")
        client.sendall(b"x")
        self.assertTrue(is_silent(client))
        verbatim("heal")
        self.assertRaises(ConnectionResetError, client.recv, 1)
        self.assertRaises(ConnectionRefusedError, self.dial, "h3")
        start_server("h3")


if __name__ == "__main__":
    if sys.argv[1:] == ["serve"]:
        serve()
    Links.heard_by_h2 = start_server("h2")
    start_server("h3")
    unittest.main()
