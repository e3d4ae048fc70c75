"""In the QEMU guest: the bandwidth of the RoCE wire, beside that of Soft-RoCE to itself."""

import shutil
import statistics
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from bench.report import print_table
from bench.rig import perftest_command, read_perftest
from bench.scale import verdict
from bench.table import MIB, Unit, Work
from tools.harness.hosts import BY_ROCE, JUMBO_MTU, Host, cabled_pair
from tools.harness.installation import Installation
from tools.harness.pair import Meeting, finish_pair, free_port, running_pair
from tools.harness.process import Command, ProgramError
from tools.harness.soft_roce import guest_hosts, guest_site, run_in_guest

ROW = "soft_roce"
WORK = Work(Unit.BYTES, MIB, 100)
ROUNDS = 3
SECONDS = 300
REFERENCE = "Soft-RoCE to itself"


def measure(site: Installation, kernels: Host, client: Host, server: Host) -> float:
    port = free_port()

    def command_at(host: Host, *more: str) -> Command:
        run: Command = [] if host is kernels else [site.command, "run", *BY_ROCE, "--"]
        return [*run, *perftest_command("ib_write_bw", WORK, port), "--tx-depth=8", *more]

    start_server = partial(server.start, site, command_at(server), SECONDS)
    start_client = partial(client.start, site, command_at(client, server.ipv4), SECONDS)
    with running_pair(start_server, start_client, Meeting.TCP, port, server.pid) as pair:
        return read_perftest(finish_pair(*pair)[1], WORK.unit)


def describe(name: str, figure: float, reference: float) -> Sequence[str]:
    judged = ["", ""] if name == REFERENCE else ["at least 1", verdict(figure >= reference)]
    return [name, f"{1000 * figure:.0f}", "MB/s", f"{figure / reference:.2f}", *judged]


def main() -> None:
    site = guest_site()
    # Soft-RoCE sends 128 packets at once, whatever becomes of them.
    Path("/proc/sys/net/core/rmem_max").write_text(str(4 * MIB))
    with guest_hosts() as (kernels, ours), cabled_pair(JUMBO_MTU) as (one, other):
        ways = {
            REFERENCE: (kernels, kernels),
            "Verbatim to itself": (one, other),
            "Verbatim to Soft-RoCE": (ours, kernels),
            "Soft-RoCE to Verbatim": (kernels, ours),
        }
        rounds = [[measure(site, kernels, *ends) for ends in ways.values()] for _ in range(ROUNDS)]
    medians: dict[str, float] = {
        name: statistics.median(figures) for name, figures in zip(ways, zip(*rounds))
    }
    print("1 MiB writes in the QEMU guest:\n")
    print_table([describe(*each, medians[REFERENCE]) for each in medians.items()], "<><><<")


def run(build: Path) -> None:
    if not shutil.which("qemu-system-x86_64"):
        print("Beside Soft-RoCE: not measured, without `tools/install-packages reference`\n")
        return
    sys.stdout.flush()
    if status := run_in_guest(build, "bench.soft_roce"):
        raise ProgramError(f"the guest ended with status {status}")


if __name__ == "__main__":
    main()
