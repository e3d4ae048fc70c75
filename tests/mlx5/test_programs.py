"""Unmodified programs, and the example, on the mlx5 device."""

import unittest

from tests.build import BUILD
from tests.middleware.table import Middleware, ucx_perftest
from tests.middleware.test_middleware import MiddlewareCase
from tests.programs.table import Program, Side
from tools.harness import tap
from tools.harness.installation import installed

# What --verbose adds: routes, counters, and a call with which perftest probes the device.
VERBOSE = r"has the \w+ route|counted|mlx5dv_qp_ex_from_ibv_qp_ex"


def counted(name: str, total: str) -> str:
    return rf"verbatim: process \d+ counted {name}: {total}\.$"


def perftest(program: str, flags: str, shows: str, counts: str, **variables: str) -> Program:
    command = f"{program} -p {{port}} -n 200 {flags}"
    header = [r"ibv_wr\* API\s+: ON", shows]
    return Middleware(
        " ".join([*(f"{name}={value}" for name, value in variables.items()), program, flags]),
        Side(f"{command} {{address}}", [*header, r"^ \d+ +200(\s+\d+\.\d+){3,}", counts]),
        Side(command, header),
        variables={"VERBATIM_VERBOSE": "1", **variables},
        explains=VERBOSE,
    )


def over_dc(program: str) -> Program:
    return perftest(
        program, "-c DC", "Connection type : DC", counted("dci_requests", r"\d\d\d")
    )


GREETING = r'^DCT (0x\w+) got "hello, DCT \1" from DCI 0x\w+\n'
SCATTERED = counted("rx_scatter_to_cqe", r"\d+")

ROWS = [
    Program("the example", Side("../prefix/direct_verbs", [GREETING + "DCT .* got "])),
    perftest("ib_send_lat", "-s 64 -I 64", r"data : 64\[B\]", SCATTERED, MLX5_CQE_SIZE="128"),
    perftest("ib_write_bw", "-s 200 -I 200", r"Max inline data : 200\[B\]", ""),
    over_dc("ib_send_lat"),
    over_dc("ib_write_bw"),
    over_dc("ib_read_bw"),
    over_dc("ib_atomic_bw"),
    ucx_perftest("tag_lat", 8),
]


def main() -> None:
    with installed(BUILD) as site:
        site.add(BUILD / "examples/direct_verbs")
        tap.main(unittest.TestSuite(MiddlewareCase(site, "mlx5", "auto", row) for row in ROWS))


if __name__ == "__main__":
    main()
