"""What is measured, and the targets that it is held to."""

import enum
from dataclasses import dataclass, replace

KIB = 1 << 10
MIB = 1 << 20


class Unit(enum.Enum):
    NANOSECONDS = "ns"  # one way
    MESSAGES = "M/s"
    BYTES = "GB/s"

    def from_rate(self, messages_a_second: float, *, size: int = MIB) -> float:
        return messages_a_second * (1e-6 if self is Unit.MESSAGES else size * 1e-9)


@dataclass(frozen=True)
class Work:
    """The size of a message, and enough of them for a run of a tenth of a second or so."""

    unit: Unit
    size: int
    count: int


LATENCY = Work(Unit.NANOSECONDS, 8, 300_000)
RATE = Work(Unit.MESSAGES, 8, 3_000_000)
BANDWIDTH = Work(Unit.BYTES, MIB, 2_000)
TOUCHED = Work(Unit.BYTES, 64 * KIB, 16_384)


@dataclass(frozen=True)
class Floor:
    test: str
    work: Work


@dataclass(frozen=True)
class Ucx:
    test: str
    work: Work
    version: str = ""  # the table leaves it open, and it is filled in for each UCX that is found
    again: bool = False  # the same thing as a separate series, to check the method
    transport: str = ""  # of the device, in place of shared memory
    device: str = "ib"


@dataclass(frozen=True)
class Perftest:
    test: str
    work: Work
    route: str = "auto"
    sleeping_threads: bool = False
    under_top: bool = False
    options: str = ""  # perftest's
    settings: str = ""  # those of `verbatim run`
    in_container: bool = False  # under the system call filter of one


@dataclass(frozen=True)
class Pattern:
    """A run of bench/patterns.c."""

    test: str
    number: int
    work: Work = RATE
    route: str = "auto"


@dataclass(frozen=True)
class Rstream:
    work: Work
    over_tcp: bool = False


Subject = Floor | Ucx | Perftest | Pattern | Rstream


def label(subject: Subject) -> str:
    size = "1 MiB" if subject.work.size == MIB else f"{subject.work.size} B"
    if isinstance(subject, Floor):
        return "cache line" if subject == LINE else f"{subject.test} {size}"
    if isinstance(subject, Ucx):
        manner = ", again" * subject.again + ", on the device" * bool(subject.transport)
        manner += f", {subject.transport}" * (subject.device != "ib")
        return f"UCX {subject.version} {subject.test} {size}{manner}"
    if isinstance(subject, Rstream):
        return f"rstream {size}" + ", loopback TCP" * subject.over_tcp
    route = f", {subject.route} route" * (subject.route != "auto")
    if isinstance(subject, Pattern):
        return f"patterns {subject.test} {subject.number}{route}"
    company = ", threads" * subject.sleeping_threads + ", top" * subject.under_top
    company += ", container" * subject.in_container
    words = [subject.test, subject.options, subject.settings, size]
    return " ".join(filter(None, words)) + route + company


@dataclass(frozen=True)
class Target:
    """Bounds on the ratio of a row's figure to that of a reference."""

    reference: Subject
    at_least: float | None = None
    at_most: float | None = None

    def is_met_by(self, ratio: float) -> bool:
        return (self.at_least or 0) <= ratio <= (self.at_most or float("inf"))

    def __str__(self) -> str:
        if self.at_least and self.at_most:
            return f"{self.at_least:g} to {self.at_most:g}"
        return f"at least {self.at_least:g}" if self.at_least else f"at most {self.at_most:g}"


@dataclass(frozen=True)
class Row:
    name: str
    subject: Subject
    targets: tuple[Target, ...]


def row(name: str, subject: Subject, *targets: Target) -> Row:
    return Row(name, subject, targets)


LINE = Floor("line", LATENCY)
MEMCPY = Floor("memcpy", BANDWIDTH)
TAG_LATENCY = Ucx("tag_lat", LATENCY)
TAG_RATE = Ucx("tag_bw", RATE)
TAG_BANDWIDTH = Ucx("tag_bw", BANDWIDTH)
WRITE_LATENCY = Perftest("ib_write_lat", LATENCY)
WRITE_RATE = Perftest("ib_write_bw", RATE)
WRITE_BANDWIDTH = Perftest("ib_write_bw", BANDWIDTH)
STREAM_LATENCY = Work(Unit.NANOSECONDS, 64, 50_000)
STREAM_BANDWIDTH = Work(Unit.BYTES, MIB, 500)
LARGE = Target(MEMCPY, at_least=0.8), Target(TAG_BANDWIDTH, at_least=2.5)


def contained(perftest: Perftest) -> Perftest:
    return replace(perftest, sleeping_threads=True, in_container=True, settings="--share always")


def raw(name: str, ucx: Ucx, **bounds: float) -> Row:
    """UCX over raw queues, beside UCX over the verbs of the same personality."""
    over_verbs = replace(ucx, transport="rc_verbs", device="mlx5")
    return row(name, replace(over_verbs, transport="rc_mlx5"), Target(over_verbs, **bounds))


# How far apart two series may be and still count as the same.
NOISE = 0.1

ROWS = [
    row("write_lat", WRITE_LATENCY, Target(Ucx("ucp_put_lat", LATENCY), at_most=1.25)),
    row("send_lat", Perftest("ib_send_lat", LATENCY), Target(TAG_LATENCY, at_most=1.1)),
    row("write_rate", WRITE_RATE, Target(Ucx("ucp_put_bw", RATE), at_least=1)),
    row("send_rate", Perftest("ib_send_bw", RATE), Target(TAG_RATE, at_least=1.1)),
    row(
        "srq_send_lat",
        Perftest("ib_send_lat", LATENCY, options="--use-srq"),
        Target(TAG_LATENCY, at_most=1.5),
    ),
    row(
        "srq_send_rate",
        Perftest("ib_send_bw", RATE, options="--use-srq"),
        Target(TAG_RATE, at_least=0.9),
    ),
    row(
        "ud_send_lat",
        Perftest("ib_send_lat", LATENCY, options="-c UD"),
        Target(TAG_LATENCY, at_most=1.5),
    ),
    row("ucx_lat", replace(TAG_LATENCY, transport="rc_verbs"), Target(TAG_LATENCY, at_most=2)),
    row("ucx_rate", replace(TAG_RATE, transport="rc_verbs"), Target(TAG_RATE, at_least=0.6)),
    raw("raw_lat", TAG_LATENCY, at_most=1.5),
    raw("raw_bw", TAG_BANDWIDTH, at_least=0.9),
    row("regions", Pattern("regions", 256), Target(Pattern("regions", 1), at_least=0.7)),
    row("worker", Pattern("worker", 512), Target(Pattern("worker", 0), at_least=0.95)),
    row(
        "touched",
        Pattern("touched", TOUCHED.size, TOUCHED),
        Target(Pattern("copied", TOUCHED.size, TOUCHED), at_least=0.8),
    ),
    row("write_bw", WRITE_BANDWIDTH, *LARGE),
    row("read_bw", Perftest("ib_read_bw", BANDWIDTH), *LARGE),
    row("send_bw", Perftest("ib_send_bw", BANDWIDTH), *LARGE),
    row(
        "message_send_lat",
        Perftest("ib_send_lat", LATENCY, route="message"),
        Target(TAG_LATENCY, at_most=2),
    ),
    row(
        "message_send_bw",
        Perftest("ib_send_bw", BANDWIDTH, route="message"),
        Target(TAG_BANDWIDTH, at_least=2),
    ),
    row(
        "message_write_bw",
        Perftest("ib_write_bw", BANDWIDTH, route="message"),
        Target(TAG_BANDWIDTH, at_least=2),
    ),
    row(
        "message_threads",
        Pattern("threads", 2, route="message"),
        Target(Pattern("threads", 1, route="message"), at_least=1.7),
    ),
    row("container_write_lat", contained(WRITE_LATENCY), Target(WRITE_LATENCY, at_most=1.2)),
    row("container_write_rate", contained(WRITE_RATE), Target(WRITE_RATE, at_least=0.83)),
    row(
        "threads_write_lat",
        Perftest("ib_write_lat", LATENCY, sleeping_threads=True),
        Target(WRITE_LATENCY, at_most=1 + NOISE),
    ),
    row(
        "threads_write_bw",
        Perftest("ib_write_bw", BANDWIDTH, sleeping_threads=True),
        Target(WRITE_BANDWIDTH, at_least=1 - NOISE),
    ),
    row(
        "top_write_rate",
        Perftest("ib_write_bw", RATE, under_top=True),
        Target(WRITE_RATE, at_least=1 - NOISE),
    ),
    row(
        "rstream_lat",
        Rstream(STREAM_LATENCY),
        Target(Rstream(STREAM_LATENCY, over_tcp=True), at_most=0.2),
    ),
    row(
        "rstream_bw",
        Rstream(STREAM_BANDWIDTH),
        Target(Rstream(STREAM_BANDWIDTH, over_tcp=True), at_least=2),
    ),
    row(
        "method",
        Ucx("tag_lat", LATENCY, again=True),
        Target(TAG_LATENCY, at_least=1 - NOISE, at_most=1 + NOISE),
    ),
]

CHECK_ROW = "check"
CHECKED_LATENCY = Perftest("ib_write_lat", Work(Unit.NANOSECONDS, 8, 100_000), settings="--check")
CHECKED_LIMIT_NS = 10_000

MEMORY_ROW = "memory"
# In the order that bench/footprint.c prints them.
MEMORY_LIMITS = {"opening the device": 2 * MIB, "an idle connected QP of depth 128": 64 * KIB}
