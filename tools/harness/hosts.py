"""Hosts on a switch, each a network namespace that lasts as long as the process that holds it."""

import os
import shutil
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from tools.harness.installation import Installation
from tools.harness.process import Command, Process, ProgramError, clean_environment

# The holders end by themselves after this long, whatever becomes of us.
LIFETIME = 1800
INTERFACE = "eth0"
SUBNET = "10.77.0"
PREFIX = "fd77::"
# The options of `verbatim run` with which all hosts speak RoCE to each other.
BY_ROCE = ("--wire", "roce", "--peers", f"{SUBNET}.0/24,{PREFIX}/64")
USUAL_MTU = 1500
JUMBO_MTU = 9000


class NoNamespaces(Exception):
    """The text says why they cannot be made here."""


@dataclass(frozen=True)
class Namespace:
    pid: int
    has_own_mounts: bool

    @property
    def path(self) -> Path:
        return Path(f"/proc/{self.pid}/ns/net")

    def inside(self, command: Command, user: int | None = None) -> Command:
        """Without root, the command is root of a user namespace, and `user` must be None."""
        rights = ["--user", "--preserve-credentials"] if os.geteuid() else []
        rights += [f"--setuid={user}", f"--setgid={user}"] if user else []
        mounts = ["--mount", "--wd=."] if self.has_own_mounts else []
        return ["nsenter", f"--target={self.pid}", "--net", *mounts, *rights, "--", *command]

    def ip(self, *lines: str) -> None:
        command = self.inside([_find("ip"), "-batch", "-"])
        result = subprocess.run(command, input="\n".join(lines), text=True, capture_output=True)
        if result.returncode:
            raise NoNamespaces(f"ip failed: {' '.join(result.stderr.split())}")


@dataclass(frozen=True)
class Host(Namespace):
    number: int

    @property
    def ipv4(self) -> str:
        return f"{SUBNET}.{self.number}"

    @property
    def ipv6(self) -> str:
        return f"{PREFIX}{self.number}"

    @property
    def port(self) -> str:
        """Its port of the switch."""
        return f"port{self.number}"

    def start(
        self,
        site: Installation,
        command: Command,
        seconds: float = 60,
        variables: Mapping[str, str] | None = None,
    ) -> Process:
        return replace(site, user=None).start(self.inside(command, site.user), seconds, variables)


@dataclass(frozen=True)
class Network:
    switch: Namespace
    hosts: Sequence[Host]


def _find(program: str) -> str:
    found = shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
    if not found:
        raise NoNamespaces(f"there is no {program}")
    return found


def _hold(stack: ExitStack, unshare: Command, mounts: Sequence[str] = ()) -> int:
    script = " && ".join([*mounts, "echo made", f"exec sleep {LIFETIME}"])
    command = [*unshare, *["--mount"] * bool(mounts), "bash", "-c", script]
    holder = stack.enter_context(Process(command, seconds=30, environment=clean_environment()))
    try:
        holder.wait_until(lambda: holder.output.startswith("made"), "make a namespace")
    except ProgramError:
        raise NoNamespaces(" ".join(holder.output.split())) from None
    return holder.pid


def _make_first(stack: ExitStack) -> Namespace:
    _find("nsenter")
    rights = ["--map-root-user"] if os.geteuid() else []
    return Namespace(_hold(stack, [_find("unshare"), "--net", *rights]), has_own_mounts=False)


def _make_hosts(
    stack: ExitStack, first: Namespace, count: int, mounts: Sequence[str]
) -> list[Host]:
    unshare = first.inside([_find("unshare"), "--net"])
    return [Host(_hold(stack, unshare, mounts), bool(mounts), n) for n in range(1, count + 1)]


def _cable(name: str, to: Host, mtu: int) -> str:
    return f"link add {name} mtu {mtu} type veth peer name {INTERFACE} mtu {mtu} netns {to.pid}"


def _bring_up(host: Host, ipv4: bool) -> None:
    host.ip(
        "link set lo up",
        *([f"address add {host.ipv4}/24 dev {INTERFACE}"] if ipv4 else []),
        f"address add {host.ipv6}/64 dev {INTERFACE} nodad",
        f"link set {INTERFACE} up",
    )


def _await_carrier(host: Host) -> None:
    """The kernel takes up to a second to say that an interface runs, and UCX asks."""
    state = Path(f"/proc/{host.pid}/root/sys/class/net/{INTERFACE}/operstate")
    deadline = time.monotonic() + 10
    while state.read_text() != "up\n":
        if time.monotonic() > deadline:
            raise NoNamespaces(f"{INTERFACE} did not come up")
        time.sleep(0.02)


@contextmanager
def network(
    count: int, ipv4: bool = True, mounts: Sequence[str] = (), mtu: int = USUAL_MTU
) -> Iterator[Network]:
    """Each host runs the commands of `mounts`. Raises NoNamespaces if there can be no hosts."""
    with ExitStack() as stack:
        switch = _make_first(stack)
        switch.ip("link add switch type bridge mcast_snooping 0", "link set switch up")
        hosts = _make_hosts(stack, switch, count, mounts)
        for host in hosts:
            switch.ip(
                _cable(host.port, host, mtu),
                f"link set {host.port} master switch up",
            )
            _bring_up(host, ipv4)
        yield Network(switch, hosts)


@contextmanager
def cabled_pair(mtu: int = USUAL_MTU) -> Iterator[Sequence[Host]]:
    """The two ends of one veth pair, each with a /sys in which UCX can find its interface."""
    with ExitStack() as stack:
        mounts = ["mount -t sysfs sysfs /sys"]
        one, other = hosts = _make_hosts(stack, _make_first(stack), 2, mounts)
        one.ip(_cable(INTERFACE, other, mtu))
        for host in hosts:
            _bring_up(host, ipv4=True)
        for host in hosts:
            _await_carrier(host)
        yield hosts


@contextmanager
def cabled_to_this_host(mtu: int) -> Iterator[Sequence[Host]]:
    """This host, and another. It changes this one's interfaces, so it is for a virtual machine."""
    with ExitStack() as stack:
        this = Host(os.getpid(), has_own_mounts=False, number=1)
        other = Host(_make_first(stack).pid, has_own_mounts=False, number=2)
        this.ip(_cable(INTERFACE, other, mtu))
        for host in this, other:
            _bring_up(host, ipv4=True)
        yield this, other


@dataclass(frozen=True)
class Mounts:
    """A mount namespace on this host, in which programs keep their user."""

    pid: int

    def start(
        self, site: Installation, command: Command, seconds: float, variables: Mapping[str, str]
    ) -> Process:
        user = [f"--setuid={site.user}", f"--setgid={site.user}"]
        rights = user if site.user else ["--user", "--preserve-credentials"]
        enter = [_find("nsenter"), f"--target={self.pid}", "--mount", *rights, "--"]
        # The variables are for the program alone, which may be of another architecture.
        settings = [f"{name}={value}" for name, value in variables.items()]
        inside: Command = [*enter, "env", f"--chdir={site.home}", *settings, *command]
        return replace(site, user=None).start(inside, seconds)


@contextmanager
def own_mounts(mounts: Sequence[str]) -> Iterator[Mounts]:
    """Runs the commands of `mounts` in a new namespace, or raises NoNamespaces."""
    _find("nsenter")
    rights = ["--map-current-user", "--keep-caps"] if os.geteuid() else []
    with ExitStack() as stack:
        yield Mounts(_hold(stack, [_find("unshare"), *rights], mounts))


def make_key(site: Installation, name: str = "key") -> Path:
    site.run([site.command, "keygen", site.home / name])
    return site.home / name
