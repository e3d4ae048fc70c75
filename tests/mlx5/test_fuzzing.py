"""Short runs of libFuzzer on the decoders of WQEs and of DEVX commands."""

import struct

from tests.build import BUILD
from tests.fuzzing import ROOT, FuzzingCase
from tools.harness import tap

# The decoders are compiled again for the fuzzer, and the rest of the device is taken as it is.
FOLDER = BUILD / "src"
DEVICE = [
    "-Iinclude",
    *(str(FOLDER / name) for name in ("libmlx5.so.1", "libibverbs.so.1", "libverbatim.so.0")),
    f"-Wl,-rpath,{FOLDER}",
]
RC, UC, UD, DCI = range(4)
REGION, MKEY = b"RRRR", b"MMMM"


def data(key: bytes = REGION, length: int = 8, address: int = 0) -> bytes:
    return struct.pack(">I4sQ", length, key, address)


def remote(key: bytes = REGION) -> bytes:
    return struct.pack(">Q4s4x", 64, key)


def wqe(kind: int, opcode: int, body: bytes, modifier: int = 0) -> bytes:
    control = struct.pack(">B2xBI4x4s", modifier, opcode, 1 + len(body) // 16, MKEY)
    return bytes([kind]) + data(length=100) + data(MKEY) + control + body


def umr(layout: bytes) -> bytes:
    control = struct.pack(">B3xH2xQ32x", 0x80, len(layout) // 16, 0x203C0041)
    return wqe(RC, 0x25, control + struct.pack(">2xB13xQQ32x", 0x7C, 0, 256) + layout)


def wqes() -> list[bytes]:
    inline = struct.pack(">I12s", 1 << 31 | 12, b"inline")
    address = struct.pack(">8xI2xH32x", 1 << 31, 1)
    repeated = struct.pack(">III2xHHH4sQ", 16, 0x400, 16, 1, 32, 16, REGION, 0)
    return [
        *(wqe(RC, opcode, inline + data(MKEY)) for opcode in (0x0, 0x1, 0xA, 0xB)),
        *(wqe(kind, 0x9, remote(MKEY) + data()) for kind in (RC, UC)),
        wqe(RC, 0x10, remote() + data(MKEY) + data()),
        *(wqe(RC, opcode, remote(MKEY) + bytes(16) + data(), 8) for opcode in (17, 18, 20, 21)),
        wqe(RC, 0x2F, data() + data() + data(MKEY), 1),
        umr(data(length=100) + data(length=156, address=1024)),
        umr(repeated),
        *(wqe(kind, 0xA, address + data()) for kind in (UD, DCI)),
        wqe(DCI, 0x10, address + remote(MKEY) + data()),
    ]


def steps(*commands: int) -> bytes:
    """Each has one change, which flips nothing yet."""
    return b"".join(bytes([command, 1, 0, 25, 0]) for command in commands)


class Fuzzing(FuzzingCase):
    def test_wqe_decoder_survives(self) -> None:
        sources = ["tests/mlx5/fuzz_wqe.c", "src/raw/decode.c", "src/raw/address.c"]
        sources += ["src/queue/operations.c"]
        self.fuzz(sources + DEVICE, wqes(), longest=1057, cost=4)

    def test_devx_survives(self) -> None:
        sources = ["-Itests", "tests/mlx5/fuzz_devx.c", "tests/mlx5/commands.c"]
        sources += sorted(str(path) for path in ROOT.glob("src/mlx5/devx/*.c"))
        seeds = [steps(0, 1, 3, 4), steps(2, 5, 6, 7, 8, 9, 12), steps(1, 2, 10, 11, 13, 14, 15)]
        self.fuzz(sources + DEVICE, seeds, longest=64, cost=10)


if __name__ == "__main__":
    tap.main()
