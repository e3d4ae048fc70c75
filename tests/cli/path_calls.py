"""Run on the device by test_paths.py: prints the name of each libc call that sees the tree."""

import ctypes
import os
import stat
import struct
from collections.abc import Iterator

NODE = b"/dev/infiniband/uverbs0"
FOLDER = b"/sys/class/infiniband"
FILE = FOLDER + b"/vbt0/node_type"
LINK = FOLDER + b"/vbt0/device/net/lo"
CONTENTS = b"1: CA\n"
HERE = ctypes.c_int(-100)  # AT_FDCWD
NAME_IN_DIRENT = 19
ROOM = ctypes.c_size_t(4096)

libc = ctypes.CDLL(None)


def fresh() -> "ctypes.Array[ctypes.c_char]":
    return ctypes.create_string_buffer(ROOM.value)


def pointer_from(name: str, *arguments: object) -> ctypes.c_void_p:
    call = libc[name]
    call.restype = ctypes.c_void_p
    return ctypes.c_void_p(call(*arguments))


def openers() -> Iterator[tuple[str, bool]]:
    for name in ("open", "open64", "__open_2", "__open64_2"):
        yield name, os.read(libc[name](FILE, os.O_RDONLY), 99) == CONTENTS
    for name in ("openat", "openat64", "__openat_2", "__openat64_2"):
        yield name, os.read(libc[name](HERE, FILE, os.O_RDONLY), 99) == CONTENTS
    for name in ("fopen", "fopen64", "freopen", "freopen64"):
        old = [pointer_from("fopen", b"/dev/null", b"r")] if "reopen" in name else []
        file, text = pointer_from(name, FILE, b"r", *old), fresh()
        yield name, bool(file and libc.fgets(text, 99, file)) and text.value == CONTENTS


def examiners() -> Iterator[tuple[str, bool]]:
    """The node must look exactly as /dev/null does."""
    families: list[tuple[list[str], list[object], list[object]]] = [
        (["stat", "lstat"], [], []),
        (["__xstat", "__lxstat"], [1], []),
        (["fstatat"], [HERE], [0]),
        (["__fxstatat"], [1, HERE], [0]),
    ]
    identity = struct.pack("QQ", os.stat("/dev/null").st_dev, os.stat("/dev/null").st_ino)
    for names, before, after in families:
        for name in names + [name + "64" for name in names]:
            status = fresh()
            libc[name](*before, NODE, status, *after)
            yield name, status.raw.startswith(identity)
    status = fresh()
    libc.statx(HERE, NODE, 0, 1, status)
    yield "statx", stat.S_ISCHR(struct.unpack_from("H", status.raw, 28)[0])
    for name in ("access", "euidaccess", "eaccess"):
        yield name, libc[name](NODE, os.R_OK | os.W_OK) == 0
    yield "faccessat", libc.faccessat(HERE, NODE, os.R_OK | os.W_OK, 0) == 0


def resolvers() -> Iterator[tuple[str, bool]]:
    winding = FOLDER + b"/vbt0/ports/..//./node_type"
    resolving: list[tuple[str, list[object]]] = [
        ("realpath", [fresh()]),
        ("realpath", [None]),
        ("__realpath_chk", [fresh(), ROOM]),
        ("canonicalize_file_name", []),
    ]
    for name, rest in resolving:
        yield name, ctypes.cast(pointer_from(name, winding, *rest), ctypes.c_char_p).value == FILE
    reading: list[tuple[str, list[object]]] = [
        ("readlink", []),
        ("__readlink_chk", []),
        ("readlinkat", [HERE]),
        ("__readlinkat_chk", [HERE]),
    ]
    for name, before in reading:
        target = fresh()
        libc[name](*before, LINK, target, ROOM, ROOM)
        yield name, target.value == b"/sys/class/net/lo"


def listers() -> Iterator[tuple[str, bool]]:
    yield "opendir", bool(pointer_from("opendir", FOLDER))
    for name in ("readdir", "readdir64"):
        folder, names = pointer_from("opendir", FOLDER), set()
        while (entry := pointer_from(name, folder)).value:
            names.add(ctypes.string_at(entry.value + NAME_IN_DIRENT))
        yield name, names == {b".", b"..", b"vbt0"}
    for name in ("scandir", "scandir64"):
        yield name, libc[name](FOLDER, fresh(), None, None) == len([".", "..", "vbt0"])
    for name in ("glob", "glob64"):
        found = fresh()
        libc[name](FOLDER + b"/*/node_t*", 0, None, found)
        count, paths = struct.unpack_from("NP", found.raw)
        yield name, count == 1 and ctypes.c_char_p.from_address(paths).value == FILE
    yield "chdir", libc.chdir(FOLDER) == 0 and os.listdir() == ["vbt0"]


if __name__ == "__main__":
    for family in (openers, examiners, resolvers, listers):
        for call_name, works in family():
            print(call_name, "works" if works else "FAILS")
