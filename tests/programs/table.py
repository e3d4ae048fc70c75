"""The unmodified programs that must work, and what each must print. Add a program as a row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tools.harness.pair import Meeting


@dataclass(frozen=True)
class Side:
    """A command, in which {address} and {port} are filled in, and patterns for its output."""

    command: str
    prints: Sequence[str]


@dataclass(frozen=True)
class Program:
    name: str
    client: Side
    server: Side | None = None
    meeting: Meeting = Meeting.TCP
    explains: str | None = None  # a pattern for the only lines that Verbatim may add
    naps: bool = False  # whether it is run with naps.c
    leaves: Sequence[str] = ()  # patterns for the files that the program makes and does not remove


def pingpong(program: str, flags: str = "", size: int = 4096) -> Program:
    command = f"{program} -p {{port}} -n 200 {flags}"
    prints = [
        r"remote address: LID 0x[0-9a-f]{4}, QPN 0x[0-9a-f]{6}",
        rf"^{2 * 200 * size} bytes in ",
        r"^200 iters in ",
    ]
    name = f"{program} {flags}".strip()
    return Program(name, Side(f"{command} {{address}}", prints), Side(command, prints))


def perftest(operation: str, kind: str, flags: str = "") -> Program:
    program = f"ib_{operation}_{kind}"
    if "-a" in flags.split():
        sizes, count = [1 << power for power in range(1, 24)], 8
    else:
        sizes, count = [8 if operation == "atomic" else {"lat": 2, "bw": 65536}[kind]], 200
    command = f"{program} -p {{port}} -n {count} {flags}"
    header = [r"Device\s+: vbt0", r"Connection type : RC"]
    figures = [rf"^ {size} +{count}(\s+\d+\.\d+){{3,}}" for size in sizes]
    return Program(
        f"{program} {flags}".strip(),
        Side(f"{command} {{address}}", header + figures),
        Side(command, header),
        Meeting.CM if "-R" in flags.split() else Meeting.TCP,
        naps=bool(flags),
    )


def perftests() -> Iterator[Program]:
    """The longest come first, and the others run meanwhile."""
    for flags in ("-a", "-R", ""):
        for kind in ("lat", "bw"):
            for operation in ("send", "write", "read", "atomic"):
                if (operation, flags) != ("atomic", "-a"):
                    yield perftest(operation, kind, flags)


def rsocket_test(program: str, size: int, count: int, manner: str) -> Program:
    """It checks every byte. The server blocks, since one that polls is never seen to be ready."""
    command = f"{program} -p {{port}} -S {size} -C {count} -I 3 -T verify"
    prints = [rf"^custom +\S+ +{count} +3 "]
    return Program(
        f"{program} -S {size} -T {manner}",
        Side(f"{command} -T {manner} -s {{address}}", prints),
        Side(f"{command} -T blocking -b {{address}}", prints),
        Meeting.CM,
    )


DEVINFO = [
    r"^hca_id:\s+vbt0$",
    r"transport:\s+InfiniBand",
    r"phys_port_cnt:\s+1$",
    r"state:\s+PORT_ACTIVE",
    r"active_mtu:\s+4096",
    r"link_layer:\s+InfiniBand",
    r"max_sge:\s+16$",
    r"atomic_cap:\s+ATOMIC_(HCA|GLOB)",
    r"GID\[\s*0\]:\s+[0-9a-f:.]+",
]
PINGS = [rf"ping data: rdma-ping-{number}: \S+" for number in (0, 19)]
CMATOSE = [r"^data transfers complete$", r"^test complete$", r"^return status 0$"]

PROGRAMS = [
    *perftests(),
    Program("ibv_devices", Side("ibv_devices", [r"^\s+vbt0\s+(?!0{16})[0-9a-f]{16}$"])),
    Program("ibv_devinfo -v", Side("ibv_devinfo -v", DEVINFO)),
    pingpong("ibv_rc_pingpong"),
    pingpong("ibv_rc_pingpong", "-e"),
    pingpong("ibv_rc_pingpong", "-c"),
    Program(
        "rping -V",
        Side("rping -c -a {address} -p {port} -C 20 -V -v", PINGS),
        Side("rping -s -a {address} -p {port} -C 20 -V -v", PINGS),
        Meeting.CM,
    ),
    Program(
        "ucmatose",
        Side("ucmatose -s {address} -p {port} -c 4", CMATOSE),
        Side("ucmatose -b {address} -p {port} -c 4", CMATOSE),
        Meeting.CM,
    ),
    Program(
        "rdma_client",
        Side("rdma_client -s {address} -p {port}", [r"^rdma_client: end 0$"]),
        Side("rdma_server -s {address} -p {port}", [r"^rdma_server: end 0$"]),
        Meeting.CM,
    ),
    rsocket_test("rstream", 1_000_000, 1, "async"),
    rsocket_test("rstream", 60, 500, "nonblocking"),
    rsocket_test("riostream", 300_000, 2, "blocking"),
]
