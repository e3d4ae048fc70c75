"""Runs a test program at one of two hosts, and tells it how to reach the other and the switch.

Usage: python3 -m tools.on_two_hosts tcp|roce VERBATIM [OPTION...] -- PROGRAM [ARGUMENT...]
"""

import os
import subprocess
import sys
import tempfile

from tools.harness.hosts import BY_ROCE, JUMBO_MTU, USUAL_MTU, NoNamespaces, network
from tools.harness.process import exit_on_signals


def options_for(wire: str, verbatim: str, folder: str) -> list[str]:
    if wire == "roce":
        return list(BY_ROCE)
    subprocess.run([verbatim, "keygen", f"{folder}/key"], check=True)
    return ["--key", f"{folder}/key"]


def main() -> int:
    wire, verbatim, *arguments = sys.argv[1:]
    mtu = {"tcp": USUAL_MTU, "roce": JUMBO_MTU}[wire]
    exit_on_signals()
    try:
        with network(2, mtu=mtu) as made, tempfile.TemporaryDirectory() as folder:
            here, there = made.hosts
            variables = {
                "TEST_OTHER_HOST": str(there.path),
                "TEST_OTHER_ADDRESS": there.ipv4,
                "TEST_OTHER_ADDRESS6": there.ipv6,
                "RDMA_ADDR": here.ipv4,
                "TEST_ADDRESS6": here.ipv6,
                "TEST_SWITCH": str(made.switch.path),
                "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin",
            }
            run = [verbatim, "run", *options_for(wire, verbatim, folder), *arguments]
            status = subprocess.run(here.inside(run), env=os.environ | variables).returncode
            return status if status >= 0 else 128 - status
    except NoNamespaces as reason:
        print(f"1..1\nok 1 - between hosts # SKIP network namespaces cannot be made: {reason}")
        return 0


if __name__ == "__main__":
    sys.exit(main())
