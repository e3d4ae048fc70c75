"""Runs a test program at one of two hosts, and tells it how to reach the other and the switch.

Usage: python3 -m tools.on_two_hosts VERBATIM [OPTION...] -- PROGRAM [ARGUMENT...]
"""

import os
import subprocess
import sys
import tempfile

from tools.harness.hosts import NoNamespaces, network
from tools.harness.process import exit_on_signals


def main() -> int:
    verbatim, *arguments = sys.argv[1:]
    exit_on_signals()
    try:
        with network(2) as made, tempfile.TemporaryDirectory() as folder:
            here, there = made.hosts
            variables = {
                "TEST_OTHER_HOST": str(there.path),
                "TEST_OTHER_ADDRESS": there.ipv4,
                "TEST_OTHER_ADDRESS6": there.ipv6,
                "RDMA_ADDR": here.ipv4,
                "TEST_SWITCH": str(made.switch.path),
                "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin",
            }
            subprocess.run([verbatim, "keygen", f"{folder}/key"], check=True)
            command = here.inside([verbatim, "run", "--key", f"{folder}/key", *arguments])
            status = subprocess.run(command, env=os.environ | variables).returncode
            return status if status >= 0 else 128 - status
    except NoNamespaces as reason:
        print(f"1..1\nok 1 - between hosts # SKIP network namespaces cannot be made: {reason}")
        return 0


if __name__ == "__main__":
    sys.exit(main())
