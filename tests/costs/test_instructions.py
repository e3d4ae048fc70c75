"""The instructions that the core spends on a small request, as callgrind counts them."""

import unittest

from tests.build import BUILD
from tools.harness import tap
from tools.harness.installation import Installation, installed

REQUESTS = 10_000
ALLOWED_RISE = 1.1

# For a WRITE over 64 regions, and for a SEND to an SRQ with the posting and polling of its receive.
RECORDED = {
    "gcc 12 -O2 x86_64": {"write": 212, "send": 937},
}


def spent_in_core(profile: str) -> int:
    """A line that follows one about a call has the cost of that call, which is counted again."""
    total, is_core, last = 0, False, ""
    for line in profile.splitlines():
        if line.startswith("ob="):
            is_core = "libverbatim.so" in line
        elif is_core and line[:1].isdigit() and not last.startswith("calls="):
            total += int(line.split()[1])
        last = line
    return total


class Instructions(unittest.TestCase):
    site: Installation

    def check(self, request: str) -> None:
        toolchain = (BUILD / "tests/costs/toolchain").read_text().strip()
        if toolchain not in RECORDED:
            self.skipTest(f"no counts are recorded for {toolchain}")
        profile = self.site.home / f"{request}.out"
        callgrind = ["valgrind", "--quiet", "--tool=callgrind", f"--callgrind-out-file={profile}"]
        callgrind += ["--collect-atstart=no", "--compress-strings=no", "--compress-pos=no"]
        spend = self.site.add(BUILD / "tests/costs/spend")
        self.site.run(self.site.on_device([*callgrind, spend, request, str(REQUESTS)]))

        spent = spent_in_core(profile.read_text()) / REQUESTS
        recorded = RECORDED[toolchain][request]
        self.assertLess(spent, recorded * ALLOWED_RISE)
        self.assertGreater(spent, recorded / ALLOWED_RISE, "record the lower count")

    def test_a_small_write_over_many_keys(self) -> None:
        self.check("write")

    def test_a_small_send_to_an_srq(self) -> None:
        self.check("send")


if __name__ == "__main__":
    with installed(BUILD) as Instructions.site:
        tap.main()
