"""Runs the cases of this folder from one installation, each in the kinds of cluster it names."""

import unittest

from tests.build import BUILD
from tests.cluster import command, endings, faults, hosts, outages
from tests.cluster.fixture import ClusterCase
from tools.harness import tap
from tools.harness.installation import installed

WIDTH = 2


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
        tap.main(unittest.TestSuite(cases), WIDTH)


if __name__ == "__main__":
    main()
