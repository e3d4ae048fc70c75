"""The middleware that must work, and what each must print. Add a program as a row.

A row must not be able to pass without the device: its program has no other transport, or is
told to use no other and prints which it used.
"""

import subprocess
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from tests.programs.table import Program, Side, pingpong
from tools.harness.pair import Meeting


@dataclass(frozen=True)
class Middleware(Program):
    variables: Mapping[str, str] = field(default_factory=dict)
    ready: str | None = None  # what a server prints once it is ready, if it has no port to watch
    fixed_port: int | None = None
    endless_server: bool = False
    copies: tuple[str, str] | None = None  # a file, and the copy that the row must make of it


DROPPED = r"was dropped: "
# Several of them destroy an object before its users, which an adapter refuses too.
STILL_USED = r"the (CQ|channel|PD) is still used by"
POSITIVE = r"(?![0.]+\s)[\d.]+"


def pingpongs(device: str) -> Iterator[Program]:
    flags = "-d vbt0" + (" -g 1" if device == "roce" else "")
    yield pingpong("ibv_uc_pingpong", flags)
    yield pingpong("ibv_ud_pingpong", f"{flags} -s 1024", size=1024)
    yield pingpong("ibv_srq_pingpong", flags)
    command = f"ibv_xsrq_pingpong -p {{port}} -n 200 {flags}"
    prints = [r"remote: LID \w+, QPN RECV \w+ SEND \w+", r"^success$"]
    for prefix in ("", "--check: "):
        yield Middleware(
            f"{prefix}ibv_xsrq_pingpong {flags}",
            Side(f"{command} {{address}}", prints),
            Side(command, prints),
            variables={"VERBATIM_CHECK": "1"} if prefix else {},
            leaves=["/tmp/xrc_domain"],
        )


def iperf3(flags: str) -> Middleware:
    """Its server has no port of the kernel's, so the client cannot fall back on TCP."""
    folder = f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}/rsocket"
    return Middleware(
        f"iperf3 {flags} under librspreload",
        Side(f"iperf3 -c {{address}} -p {{port}} -n 8M {flags}", [r"[1-9]\S* MBytes .* receiver$"]),
        Side("iperf3 -s -1 -p {port}", [r"[1-9]\S* MBytes .* (receiver|sender)$"]),
        Meeting.CM,
        variables={"LD_PRELOAD": f"{folder}/librspreload.so"},
    )


def rsocket_examples() -> Iterator[Program]:
    yield iperf3("-P 2")
    yield iperf3("-R")
    yield Middleware(
        "rcopy",
        Side("rcopy /bin/bash {address}:copy -p {port}", [r"^\d+ bytes in "]),
        Side("rcopy -p {port}", [r"^opening: copy, transferring"]),
        Meeting.CM,
        leaves=["copy"],
        endless_server=True,
        copies=("/bin/bash", "copy"),
    )
    # The server counts what has come, or echoes it. It may answer repeats after the client's exit.
    for manner, count in ("blocking", 200), ("echo", 400):
        yield Middleware(
            f"udpong -T {manner}",
            Side(
                f"udpong -s {{address}} -p {{port}} -S 1000 -C 200 -T {manner}",
                [rf"^custom +1000 +{count} "],
            ),
            Side("udpong -b {address} -p {port} -T blocking", []),
            Meeting.CM,
            explains=DROPPED,
            endless_server=True,
        )


def rdmacm_examples() -> Iterator[Program]:
    done = [r"^data transfers complete$", r"^return status 0$"]
    yield Middleware(
        "udaddy",
        Side("udaddy -s {address} -c 2", done),
        Side("udaddy -b {address} -c 2", done),
        Meeting.CM,
        fixed_port=7174,
    )
    mckey = "mckey -m 239.86.66.1 -b {address}"
    yield Middleware(
        "mckey",
        Side(f"{mckey} -s", done),
        Side(mckey, [r"^receiving data transfers$", *done]),
        ready="joined dgid",
        explains=DROPPED,  # the sender is a member too, and posts no receives
    )
    yield cmtime()


def cmtime() -> Program:
    """Later releases rewrote it: the two sides meet over TCP first, and both count and end."""
    usage = subprocess.run(["cmtime", "-h"], capture_output=True, text=True).stdout
    if "num_threads" in usage:
        prints = [r"^qp_conn +50$", r"^cm_conn +50$", r"\A(?![\s\S]*error)"]
        return Program(
            "cmtime",
            Side("cmtime -s {address} -p {port} -c 50", prints),
            Side("cmtime -b {address} -p {port} -c 50", prints),
        )
    return Middleware(
        "cmtime",
        Side("cmtime -s {address} -p {port} -c 50", [r"^connect +: ", r"\A(?![\s\S]*error)"]),
        Side("cmtime -b {address} -p {port}", []),
        Meeting.CM,
        endless_server=True,
        explains=STILL_USED,  # its ids share the first one's CQs
    )


def perftest(program: str, flags: str, shows: str, results: int = 200) -> Program:
    command = f"{program} -p {{port}} -n 200 {flags}"
    header = [r"Device\s+: vbt0", r"ibv_wr\* API\s+: OFF", shows]  # off for a part it does not know
    figures = rf"^ \d+ +{results}(\s+\d+\.\d+){{3,}}"
    return Middleware(
        f"{program} {flags}",
        Side(f"{command} {{address}}", [*header, figures]),
        Side(command, header),
        naps=True,
        leaves=["/tmp/xrc_domain_server", "/tmp/xrc_domain_client"] if "XRC" in flags else [],
    )


def perftests() -> Iterator[Program]:
    for transport, programs in [
        ("UC", ["ib_send_lat", "ib_write_bw"]),
        ("UD", ["ib_send_lat", "ib_send_bw"]),
        ("XRC", ["ib_send_lat", "ib_write_bw", "ib_read_bw"]),
    ]:
        for program in programs:
            yield perftest(program, f"-c {transport}", f"Connection type : {transport}")
    yield perftest("ib_send_bw", "--use-srq", r"Using SRQ\s+: ON")
    yield perftest("ib_write_bw", "-q 64 -s 4096", r"Number of qps\s+: 64", results=64 * 200)
    yield perftest("ib_send_bw", "-b", "Bidirectional")
    yield perftest("ib_send_lat", "-e", "Send Latency Test")


def qperf(tests: Sequence[str], flags: str = "-i vbt0") -> Program:
    """Each of its tests takes a second, and cannot be told to take less."""
    note = r"(?:verbatim: .*\n)*"
    prints = [rf"^{test}:\n{note}(?: +send_bw .*\n)? +\w+ += +{POSITIVE} " for test in tests]
    return Program(
        f"qperf {flags} {tests[0]}" + (f" and {len(tests) - 1} more" if tests[1:] else ""),
        Side(f"qperf {{address}} -lp {{port}} {flags} -t 1 {' '.join(tests)} quit", prints),
        Side("qperf -lp {port}", []),
        # It floods the unreliable transports, and stops with requests under way.
        explains=f"{STILL_USED}|{DROPPED}",
    )


def qperfs(device: str) -> Iterator[Program]:
    if device == "roce":
        # By itself it addresses by LID.
        yield qperf(["rc_lat", "rc_rdma_read_bw"], "-cm1")
        return
    sends = ["bw", "bi_bw", "lat"]
    writes = ["rdma_write_bw", "rdma_write_lat", "rdma_write_poll_lat"]
    yield qperf([f"rc_{test}" for test in [*sends, *writes, "rdma_read_bw", "rdma_read_lat"]])
    yield qperf(["ver_rc_compare_swap", "ver_rc_fetch_add"])
    yield qperf([f"uc_{test}" for test in sends + writes])
    yield qperf([f"ud_{test}" for test in sends])


def fio(verb: str) -> Program:
    """fio has no flow control and asks for no RNR retries, so every receive is posted ahead."""
    command = "fio --name=job --thread --ioengine=rdma --port={port} --bs=64k --size=4m"
    prints = [r"ioengine=rdma", r"err= 0", r"io=4096KiB"]
    return Program(
        f"fio {verb}",
        Side(f"{command} --rw=write --iodepth=8 --hostname={{address}} --verb={verb}", prints),
        Side(f"{command} --rw=read --iodepth=64", prints if verb == "send" else prints[:2]),
        Meeting.CM,
        explains=STILL_USED,
    )


def over_ucx(transports: str = "rc_verbs,ud_verbs") -> dict[str, str]:
    """UCX's file system of statistics needs /run/user/UID, which only a user who logged in has."""
    return {"UCX_TLS": transports, "UCX_LOG_LEVEL": "info", "UCX_VFS_ENABLE": "n"}


def ucx_perftest(test: str, size: int, transport: str = "rc_verbs") -> Program:
    prints = [rf"{transport}/vbt0:1", r"\A(?![\s\S]*UCX +(WARN|ERROR))"]
    command = f"ucx_perftest {{address}} -p {{port}} -t {test} -s {size} -n 200 -w 10"
    return Middleware(
        f"ucx_perftest {test} {size} over {transport}",
        Side(command, [*prints, r"^Final: +200 "]),
        Side("ucx_perftest -p {port}", prints),
        variables=over_ucx() if transport == "rc_verbs" else over_ucx(transport),
    )


def fi_pingpong(endpoint: str, domain: str, largest: str) -> Program:
    command = f"fi_pingpong -p verbs -d {domain} -e {endpoint} -I 10 -c"
    prints = [rf"^{size} +10 +=10 " for size in ("64", largest)]
    return Program(
        f"fi_pingpong {endpoint}",
        Side(f"{command} -P {{port}} {{address}}", prints),
        Side(f"{command} -B {{port}}", prints),
    )


def open_mpi() -> Program:
    """Debian's configuration turns UCX off, and Open MPI takes it only for adapters it knows."""
    settings = {
        "pml": "ucx",
        "osc": "ucx",
        "btl": "self",
        "pml_ucx_devices": "any",
        "oob_tcp_if_include": "lo",
    }
    prints = [f"^rank {rank} of 3 got every word$" for rank in range(3)]
    prints += [r"tag\(rc_verbs/vbt0:1", r"rma\(rc_verbs/vbt0:1"]
    return Middleware(
        "Open MPI over UCX",
        Side("mpirun.openmpi --oversubscribe -n 3 ../prefix/mpi_exchange", prints),
        variables=over_ucx() | {f"OMPI_MCA_{name}": value for name, value in settings.items()},
        leaves=["ompi.*"],
    )


def rows(device: str) -> list[Program]:
    """The longest come first, and the others run meanwhile."""
    return [
        *qperfs(device),
        *rdmacm_examples(),
        *rsocket_examples(),
        *pingpongs(device),
        *perftests(),
        *map(fio, ["write", "read", "send"]),
        ucx_perftest("tag_lat", 8),
        ucx_perftest("tag_bw", 1 << 20),
        ucx_perftest("ucp_put_bw", 65536),
        ucx_perftest("ucp_fadd", 8),
        ucx_perftest("tag_bw", 65536, "ud_verbs"),
        fi_pingpong("msg", "vbt0", "1m"),
        fi_pingpong("rdm", "vbt0", "1m"),
        fi_pingpong("dgram", "vbt0-dgram", "4k"),
        open_mpi(),
    ]
