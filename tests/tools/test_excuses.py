"""Under qemu-user, only the failure that an excuse names becomes a skip."""

import unittest

from tests.aarch64.limits import NOT_ADOPTED, excuse_for
from tools.harness import tap

EXPECTED = f"../tests/pages/fixture.c:39: process 7: nothing was shared: {NOT_ADOPTED}"
ANOTHER = "../tests/pages/test_children.c:50: process 7: byte 3 is 0, not 1"
ENDING = "ERROR: Exit status 1"


def excuses(program: str, *outputs: list[str]) -> list[str | None]:
    lines = [line for output in outputs for line in [*output, "not ok 1 - a_case"]]
    return [excuse_for(program, case) for case in tap.parse("\n".join(lines)).cases]


class Excuses(unittest.TestCase):
    def test_the_named_failure_is_excused_in_its_own_case_alone(self) -> None:
        first, second = excuses("pages/test_children", [EXPECTED, ENDING], [ENDING])
        self.assertIn("no page is adopted", str(first))
        self.assertIsNone(second)

    def test_it_is_not_excused_in_another_program(self) -> None:
        self.assertEqual(excuses("verbs/test_atomics", [EXPECTED, ENDING]), [None])

    def test_no_other_failure_is_excused(self) -> None:
        for output in [
            [ANOTHER, ENDING],
            [ANOTHER, EXPECTED, ENDING],
            [f"verbatim: {NOT_ADOPTED}", ANOTHER, ENDING],
            [EXPECTED, "qemu: uncaught target signal 11", "ERROR: Segmentation fault"],
            ["ERROR: Missed its deadline"],
            [ENDING],
        ]:
            with self.subTest(output):
                self.assertEqual(excuses("pages/test_children", output), [None])


if __name__ == "__main__":
    tap.main()
