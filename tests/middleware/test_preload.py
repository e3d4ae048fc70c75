"""librspreload between hosts, where it also sees the sockets that the device itself makes."""

import unittest

from tests.build import BUILD
from tests.middleware.table import iperf3
from tests.network.test_programs import Row, RowCase
from tools.harness import tap
from tools.harness.hosts import BY_ROCE, make_key
from tools.harness.installation import Installation, installed

IPERF3 = iperf3("-P 2")


class PreloadCase(RowCase):
    def __init__(self, site: Installation, by_roce: bool) -> None:
        super().__init__(site, Row(IPERF3))
        self.by_roce = by_roce
        if by_roce:
            self.reach = BY_ROCE

    def id(self) -> str:
        return f"{super().id()}, {'by RoCE' if self.by_roce else 'over TCP'}"

    def variables(self) -> dict[str, str]:
        return dict(IPERF3.variables)


def main() -> None:
    with installed(BUILD) as site:
        make_key(site)
        tap.main(unittest.TestSuite(PreloadCase(site, by_roce) for by_roce in (False, True)))


if __name__ == "__main__":
    main()
