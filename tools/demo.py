"""Runs the distribution's own RDMA programs on the device, and shows what they print."""

import sys
import textwrap
from pathlib import Path

from tools.harness.installation import Installation, installed
from tools.harness.pair import LOOPBACK, Meeting, finish_pair, free_port, running_pair
from tools.harness.process import ProgramError, exit_on_signals

PAIRS = [
    (
        "A connection and checked RDMA READs and WRITEs",
        Meeting.CM,
        "rping -s -a {address} -p {port} -C 3 -V",
        "rping -c -a {address} -p {port} -C 3 -V -v",
    ),
    (
        "The latency of an 8-byte SEND",
        Meeting.TCP,
        "ib_send_lat -p {port} -s 8 -n 20000",
        "ib_send_lat -p {port} -s 8 -n 20000 {address}",
    ),
    (
        "The bandwidth of 1 MiB RDMA WRITEs",
        Meeting.TCP,
        "ib_write_bw -p {port} -s 1048576",
        "ib_write_bw -p {port} -s 1048576 {address}",
    ),
]


def announce(title: str, *commands: str) -> None:
    print(f"\n# {title}")
    print("".join(f"$ verbatim run -- {command}\n" for command in commands), end="", flush=True)


def show(output: str) -> None:
    print(textwrap.indent(output.expandtabs().rstrip(), "    "))


def show_pair(site: Installation, title: str, meeting: Meeting, *templates: str) -> None:
    port = free_port()
    server, client = (template.format(address=LOOPBACK, port=port) for template in templates)
    announce(title, f"{server} &", client)
    with running_pair(
        lambda: site.start(site.on_device(server.split())),
        lambda: site.start(site.on_device(client.split())),
        meeting,
        port,
    ) as pair:
        show(finish_pair(*pair)[1])


def main() -> int:
    build = Path(sys.argv[1])
    exit_on_signals()
    try:
        with installed(build) as site:
            announce("The device", "ibv_devinfo")
            show(site.run(site.on_device(["ibv_devinfo"])))
            for title, meeting, server, client in PAIRS:
                show_pair(site, title, meeting, server, client)
    except ProgramError as error:
        print(f"{error}\n`{build}/src/verbatim doctor` may say why.", file=sys.stderr)
        return 1
    print(f"\nNone of that had root or an adapter. Next: {build}/src/verbatim run -- YOUR-PROGRAM")
    return 0


if __name__ == "__main__":
    sys.exit(main())
