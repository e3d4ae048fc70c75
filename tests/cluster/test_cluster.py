"""Runs the cases of this folder from one installation, each in the kinds of cluster it names."""

import unittest
from pathlib import Path

from tests.build import BUILD
from tests.cluster import command, endings, faults, hosts, outages
from tests.cluster.fixture import ClusterCase
from tools.harness import tap
from tools.harness.installation import installed

WIDTH = 2
# Copied before any case runs: a program cannot be written and run at the same time.
FILES = [
    *Path(__file__).parent.glob("on_h1_*.py"),
    BUILD / "tests/cli/without",
    BUILD / "tests/faults/puppet",
    BUILD / "tests/middleware/mpi_exchange",
]


def main() -> None:
    classes = [
        each
        for module in (command, hosts, endings, faults, outages)
        for each in vars(module).values()
        if isinstance(each, type) and issubclass(each, ClusterCase)
    ]
    cases = [
        each(name, kind)
        for each in classes
        for name in unittest.defaultTestLoader.getTestCaseNames(each)
        for kind in each.kinds
    ]
    with installed(BUILD) as ClusterCase.installation:
        for file in filter(Path.exists, FILES):
            ClusterCase.installation.add(file)
        tap.main(unittest.TestSuite(cases), WIDTH)


if __name__ == "__main__":
    main()
