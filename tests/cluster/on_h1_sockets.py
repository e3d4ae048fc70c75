"""Run on h1 of two hosts with two rails. With namespaces the kernel vouches for each answer."""

import errno
import fcntl
import socket
import struct
import subprocess
import sys
import unittest
from socket import AF_INET, AF_INET6, SOCK_DGRAM, SOCK_STREAM
from typing import Any

OWN, OWN_1, OTHER, OTHER_1 = "198.18.0.1", "198.18.1.1", "198.18.0.2", "198.18.1.2"
LOCALHOST = "127.0.0.1"
SIOCGIFADDR = 0x8915
PORT = 7000


def has_ipv6() -> bool:
    try:
        with socket.socket(AF_INET6) as trial:
            trial.bind(("::1", 0))
    except OSError:
        return False
    return True


def serve() -> None:
    """On h2: tells a caller over TCP, and then over UDP, what the two ends' addresses are."""
    with socket.create_server(("", PORT)) as server, socket.socket(type=SOCK_DGRAM) as datagrams:
        datagrams.bind(("", PORT))
        print("listening", flush=True)
        for _ in range(2):
            connection, peer = server.accept()
            with connection:
                connection.sendall(f"{connection.getsockname()[0]} {peer[0]}".encode())
            _, peer = datagrams.recvfrom(1)
            datagrams.sendto(b"answer", peer)


class Sockets(unittest.TestCase):
    def make(self, family: int = AF_INET, kind: int = SOCK_STREAM) -> socket.socket:
        made = socket.socket(family, kind)
        made.settimeout(20)
        self.addCleanup(made.close)
        return made

    def listen(self, address: str, port: int = 0, only_ipv6: bool = False) -> socket.socket:
        server = self.make(AF_INET6 if ":" in address else AF_INET)
        server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if ":" in address:
            server.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, only_ipv6)
        server.bind((address, port))
        server.listen()
        return server

    def dial(self, address: str, port: int) -> socket.socket:
        client = self.make(AF_INET6 if ":" in address else AF_INET)
        client.connect((address, port))
        return client

    def assert_fails(self, error: int, call: Any, *arguments: Any) -> None:
        with self.assertRaises(OSError) as raised:
            call(*arguments)
        self.assertEqual(raised.exception.errno, error)

    def test_each_host_has_the_port_and_both_ends_see_the_rail(self) -> None:
        self.listen("", PORT)
        command = ["verbatim", "on", "h2", "--", sys.executable, __file__, "serve"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
            self.addCleanup(server.kill)
            assert server.stdout
            self.assertEqual(server.stdout.readline(), b"listening\n")
            for own, other in (OWN, OTHER), (OWN_1, OTHER_1):
                client = self.dial(other, PORT)
                self.assertEqual(client.getpeername(), (other, PORT))
                self.assertEqual(client.getsockname()[0], own)
                self.assertEqual(client.recv(100).decode(), f"{other} {own}")
                datagrams = self.make(kind=SOCK_DGRAM)
                datagrams.sendmsg([b"?"], [], 0, (other, PORT))
                self.assertEqual(datagrams.recvmsg(100)[::3], (b"answer", (other, PORT)))

    def test_the_wildcard_is_reached_at_every_address(self) -> None:
        server = self.listen("")
        address, port = server.getsockname()
        self.assertEqual(address, "0.0.0.0")
        for address in OWN, OWN_1, LOCALHOST:
            client = self.dial(address, port)
            connection, peer = server.accept()
            self.addCleanup(connection.close)
            self.assertEqual(connection.getsockname(), (address, port))
            self.assertEqual(peer, client.getsockname())
        self.assert_fails(errno.ECONNREFUSED, self.dial, OTHER, port)

    def test_an_address_is_reached_only_there(self) -> None:
        first = self.listen(OWN)
        port = first.getsockname()[1]
        self.assert_fails(errno.ECONNREFUSED, self.dial, OWN_1, port)
        self.assert_fails(errno.ECONNREFUSED, self.dial, LOCALHOST, port)
        for server in first, self.listen(OWN_1, port), self.listen(LOCALHOST, port):
            client = self.dial(*server.getsockname())
            connection, peer = server.accept()
            connection.close()
            self.assertEqual(peer, client.getsockname())

    def test_the_wildcard_and_an_address_exclude_each_other_until_one_is_closed(self) -> None:
        for first, second in (OWN_1, ""), ("", OWN_1):
            server = self.listen(first)
            port = server.getsockname()[1]
            self.assert_fails(errno.EADDRINUSE, self.listen, second, port)
            server.close()
            self.listen(second, port)
            self.dial(OWN_1, port)

    def test_addresses_that_are_not_the_hosts(self) -> None:
        for address in OTHER, "198.18.0.9", "198.18.7.1":
            self.assert_fails(errno.EADDRNOTAVAIL, self.listen, address)

    def test_a_connected_datagram_socket_shows_its_source(self) -> None:
        for own, other in (OWN, OTHER), (OWN_1, OTHER_1):
            probe = self.make(kind=SOCK_DGRAM)
            probe.connect((other, 9))
            self.assertEqual(probe.getsockname()[0], own)

    @unittest.skipUnless(has_ipv6(), "the kernel has no IPv6")
    def test_ipv6(self) -> None:
        both = self.listen("::")
        address, port = both.getsockname()[:2]
        self.assertEqual(address, "::")
        for address, seen in (OWN, f"::ffff:{OWN}"), ("::1", "::1"):
            self.dial(address, port)
            connection, peer = both.accept()
            connection.close()
            self.assertEqual(peer[0], seen)
        port = self.listen("").getsockname()[1]
        self.assert_fails(errno.ECONNREFUSED, self.dial, "::1", port)
        self.listen("::", port, only_ipv6=True)
        self.dial("::1", port)

    def test_names(self) -> None:
        self.assertEqual(socket.gethostname(), "h1")
        for name, address in ("h2", OTHER), ("H2", OTHER), ("h2-eth0", OTHER), ("h1-eth1", OWN_1):
            self.assertEqual(socket.gethostbyname(name), address)
        self.assertEqual(socket.gethostbyname_ex("h2")[::2], ("h2", [OTHER]))
        self.assertEqual(socket.gethostbyaddr(OTHER_1)[0], "h2-eth1")
        self.assertEqual(socket.getnameinfo((OTHER, 7), socket.NI_NUMERICSERV), ("h2", "7"))
        flags = socket.AI_CANONNAME | socket.AI_ADDRCONFIG
        found = socket.getaddrinfo("h2-eth0", 7, type=SOCK_STREAM, flags=flags)
        self.assertEqual([each[3:] for each in found], [("h2", (OTHER, 7))])

    def test_interfaces(self) -> None:
        listed = {name: index for index, name in socket.if_nameindex()}
        for name, address in ("lo", LOCALHOST), ("eth0", OWN), ("eth1", OWN_1):
            self.assertEqual(socket.if_nametoindex(name), listed[name])
            self.assertEqual(socket.if_indextoname(listed[name]), name)
            answer = fcntl.ioctl(self.make(), SIOCGIFADDR, struct.pack("40s", name.encode()))
            self.assertEqual(socket.inet_ntoa(answer[20:24]), address)
        absent = struct.pack("40s", b"eth2")
        self.assert_fails(errno.ENODEV, fcntl.ioctl, self.make(), SIOCGIFADDR, absent)


if __name__ == "__main__":
    if sys.argv[1:] == ["serve"]:
        serve()
    else:
        unittest.main()
