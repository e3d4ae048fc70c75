"""The distribution's programs, unmodified, on the efa device."""

import re
import subprocess
import unittest

from tests.build import BUILD
from tests.middleware.table import Middleware
from tests.middleware.test_middleware import MiddlewareCase
from tests.programs.table import Program, Side, pingpong
from tests.programs.test_programs import NAPS
from tools.harness import tap
from tools.harness.installation import installed

# Without its shared memory, libfabric's provider has only the device.
OVER_EFA = {"FI_EFA_ENABLE_SHM_TRANSFER": "0", "VERBATIM_REQUIRE_TRAFFIC": "1"}


def perftest(program: str, transport: str) -> Program:
    command = f"{program} -p {{port}} -n 200 -c {transport} -x 0 -s 4096"
    header = [f"Connection type : {transport}", r"ibv_wr\* API\s+: ON"]
    return Program(
        f"{program} -c {transport}",
        Side(f"{command} {{address}}", [*header, r"^ 4096 +200(\s+\d+\.\d+){3,}"]),
        Side(command, header),
        naps=True,
    )


def fi_pingpong(flags: str) -> Program:
    command = f"fi_pingpong -p efa -I 3 {flags}"
    prints = [r"^4k +3 +=3 "]
    return Middleware(
        f"fi_pingpong {flags}",
        Side(f"{command} -P {{port}} {{address}}", prints),
        Side(f"{command} -B {{port}}", prints),
        variables=OVER_EFA,
    )


def libfabric_has_efa() -> bool:
    """Debian 12 builds it without that provider."""
    providers = subprocess.check_output(["fi_info", "--list"], text=True)
    return bool(re.search(r"(?m)^efa:", providers))


ROWS = [
    Program(
        "ibv_devinfo",
        Side("ibv_devinfo", [r"vendor_id:\s+0x1d0f$", r"link_layer:\s+Unspecified$"]),
    ),
    Program("its GIDs", Side("ls /sys/class/infiniband/vbt0/ports/1/gids", [r"\A0\n\Z"])),
    pingpong("ibv_ud_pingpong", "-g 0 -s 1024", size=1024),
    perftest("ib_send_lat", "UD"),
    perftest("ib_send_lat", "SRD"),
    perftest("ib_send_bw", "SRD"),
    perftest("ib_read_bw", "SRD"),
]
FABRIC_ROWS = [fi_pingpong("-e dgram -c"), fi_pingpong("-e rdm -m tagged")]


def main() -> None:
    rows = ROWS + FABRIC_ROWS if libfabric_has_efa() else ROWS
    with installed(BUILD) as site:
        site.add(NAPS)
        tap.main(unittest.TestSuite(MiddlewareCase(site, "efa", "auto", row) for row in rows))


if __name__ == "__main__":
    main()
