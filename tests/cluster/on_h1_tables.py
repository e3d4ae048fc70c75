"""Run on h1 of a loopback cluster with two rails: what /proc/net tells of its interfaces."""

import ctypes
import os
import socket
import struct
import unittest
from pathlib import Path

LOCALHOST = f"{1:032x}"
LIBC = ctypes.CDLL(None)


def rows(name: str) -> list[list[str]]:
    return [line.split() for line in Path("/proc/net", name).read_text().splitlines()]


def read_descriptor(fd: int) -> bytes:
    with open(fd, "rb") as file:
        return file.read()


def read_stream(function: str, *arguments: object) -> bytes:
    LIBC.fopen.restype = getattr(LIBC, function).restype = ctypes.c_void_p
    if function.startswith("freopen"):
        arguments += (ctypes.c_void_p(LIBC.fopen(b"/dev/null", b"r")),)
    stream = ctypes.c_void_p(getattr(LIBC, function)(*arguments))
    text = bytes(iter(lambda: int(LIBC.fgetc(stream)), -1))
    LIBC.fclose(stream)
    return text


def dotted(word: str) -> str:
    return socket.inet_ntoa(struct.pack("=I", int(word, 16)))


class Tables(unittest.TestCase):
    def test_interfaces(self) -> None:
        found = sorted((row[0], len(row)) for row in rows("dev")[2:])
        self.assertEqual(found, sorted((f"{name}:", 17) for _, name in socket.if_nameindex()))

    def test_routes(self) -> None:
        found = {(row[0], *map(dotted, (row[1], row[2], row[7]))) for row in rows("route")[1:]}
        rails = {(f"eth{n}", f"198.18.{n}.0", "0.0.0.0", "255.255.255.0") for n in (0, 1)}
        self.assertEqual(found, rails)

    @unittest.skipUnless(Path("/proc/net/if_inet6").exists(), "the kernel has no IPv6")
    def test_ipv6(self) -> None:
        with socket.socket(socket.AF_INET6) as probe:
            try:
                probe.bind(("::1", 0))
                expected = [(LOCALHOST, "lo")]
            except OSError:
                expected = []
        self.assertEqual([(row[0], row[-1]) for row in rows("if_inet6")], expected)
        self.assertLessEqual({row[-1] for row in rows("ipv6_route")}, {"lo"})

    def test_every_way_to_open_one(self) -> None:
        folders = "net", "self/net", "thread-self/net", f"{os.getpid()}/net", "/self/../net/."
        for name in {"route", "if_inet6"} & set(os.listdir("/proc/net")):
            path = f"/proc/net/{name}".encode()
            found = {each: Path(f"/proc/{each}/{name}").read_bytes() for each in folders}
            for function in "fopen", "fopen64", "freopen", "freopen64":
                found[function] = read_stream(function, path, b"r")
            for function in "open", "open64", "__open_2":
                found[function] = read_descriptor(getattr(LIBC, function)(path, os.O_RDONLY))
            folder = os.open("/proc/net", os.O_RDONLY)
            found["openat"] = read_descriptor(os.open(name, os.O_RDONLY, dir_fd=folder))
            os.close(folder)
            os.chdir("/proc/net")
            found["relative"] = Path(name).read_bytes()
            self.assertEqual(found, dict.fromkeys(found, found["net"]))


if __name__ == "__main__":
    unittest.main()
