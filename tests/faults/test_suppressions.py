"""Switching the checker's rules off, and hiding reports by rule and location."""

import re
import tempfile
import unittest
from pathlib import Path

from tests.build import BUILD
from tests.faults.running import Outcome, verbatim
from tools.harness import tap

ADOPTER = BUILD / "tests/faults/adopter"
MISTAKES = BUILD / "examples/mistakes"
HEAD = "verbatim-suppressions 1\n"
WIDTH = 2

BREAKERS = {
    "buffer-changed": "early_reuse",
    "region-deregistered": "early_deregistration",
    "memory-unmapped": "early_unmapping",
    "stale-region": "stale_region",
    "receives-overlap": "overlapping_receives",
    "cq-overrun": "small_cq",
    "read-depth": "too_many_reads",
    "missed-wakeup": "missed_wakeup",
    "leftover": "forgotten_pd",
}


def checked(*arguments: object, **variables: str) -> Outcome:
    return verbatim("run", "--check", "--quiet", "--error-exitcode", 9, *arguments, **variables)


class WithFile(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.file = Path(folder.name, "known.supp")

    def entries(self) -> list[str]:
        return [line for line in self.file.read_text().splitlines()[1:] if line[0] != "#"]

    def assert_clean(self, outcome: Outcome, what: object = None) -> None:
        self.assertEqual((outcome.status, outcome.output), (0, ""), what)

    def assert_refused(self, outcome: Outcome, words: str) -> None:
        self.assertEqual((outcome.status, len(outcome.output.splitlines())), (2, 1), outcome.output)
        self.assertIn(words, outcome.output)


class Rules(WithFile):
    def test_each_can_be_switched_off_or_suppressed(self) -> None:
        for rule, name in BREAKERS.items():
            self.file.unlink(missing_ok=True)
            self.assertEqual(checked("--write-suppressions", self.file, MISTAKES / name).status, 9)
            self.assertEqual([entry.split()[0] for entry in self.entries()], [rule])
            self.assert_clean(checked("--suppressions", self.file, MISTAKES / name), rule)
            self.assert_clean(checked("--skip-rules", rule, MISTAKES / name), rule)

    def test_the_others_stay_on(self) -> None:
        others = ",".join(rule for rule in BREAKERS if rule != "leftover")
        self.assertEqual(checked("--skip-rules", others, ADOPTER).status, 9)

    def test_lists_add_up(self) -> None:
        lists = ["--skip-rules", "Leftover, cq_order", "--skip-rules=delays"]
        outcome = verbatim("env", "--check", *lists)
        self.assertIn("RULES='leftover,delays,cq-order';", outcome.output)

    def test_the_manual_has_every_name(self) -> None:
        outcome = checked("--skip-rules", "leftover,leaks", "true")
        self.assert_refused(outcome, '--skip-rules cannot be "leftover,leaks": use any of buffer-')
        names = set(re.findall(r"[a-z-]+", outcome.output.split("any of")[1])) - {"or"}
        rows = re.findall(r"(?m)^\| `([a-z][a-z-]+)` \|", Path("docs/checker.md").read_text())
        self.assertEqual(names, set(rows))

    def test_the_options_need_the_checker(self) -> None:
        for option in ("--skip-rules=leftover", "--suppressions=x", "--write-suppressions=x"):
            self.assert_refused(verbatim("run", option, "true"), "means nothing without --check")


class Locations(WithFile):
    def test_a_function_with_no_symbol_is_an_offset(self) -> None:
        offset = r"libstripped\.so\+0x[0-9a-f]+"
        self.assertRegex(
            checked(ADOPTER).output,
            rf"came from {offset}, called from stripped_open \({offset}\), called from main \(",
        )

    def test_what_a_line_hides(self) -> None:
        for line, hides in {
            "leftover *": True,
            "* libstripped.so": True,
            "leftover libstr?pped*": True,
            "leftover libstripped.so+0x*": True,
            "leftover stripped_open main": True,
            "leftover libstripped.so adopter.c": True,
            "leftover adopter.c:10": True,
            "leftover adopter.c:1": False,
            "leftover main stripped_open": False,
            "leftover stripped": False,
            "leftover stripped_neighbour": False,
            "read-depth *": False,
        }.items():
            self.file.write_text(HEAD + line)
            outcome = checked("--suppressions", self.file, ADOPTER)
            self.assertEqual(outcome.status, 0 if hides else 9, line)


class Files(WithFile):
    def test_a_code_base_adopts_the_checker_and_still_hears_of_a_new_leak(self) -> None:
        both = ["--suppressions", self.file, "--write-suppressions", self.file]
        script = f"cd /; {ADOPTER} & {ADOPTER} & {ADOPTER}; wait"
        self.assertEqual(checked(*both, "sh", "-c", script).status, 9)
        self.assertEqual(self.entries(), ["leftover libstripped.so stripped_open main"])
        self.assert_clean(checked("--suppressions", self.file, ADOPTER))
        self.file.write_text(self.file.read_text().rstrip() + " # by design")
        outcome = checked(*both, ADOPTER, "leak")
        self.assertEqual(outcome.status, 9)
        self.assertRegex(outcome.lines[0], r"1 \w.* left over .* came from main \(adopter\.c:10\)")
        self.assertEqual(
            self.entries(),
            ["leftover libstripped.so stripped_open main # by design", "leftover main"],
        )

    def test_they_are_read_as_people_save_them(self) -> None:
        for text in [
            "\ufeff# ours\r\n\r\nverbatim-suppressions 1\r\nleftover stripped_open main\r\n",
            "verbatim-suppressions\t1 \r\t leftover\tstripped_open  main \t# why\r",
            "Verbatim-Suppressions: 1\nLEFTOVER:stripped_open\xa0main",
            '"verbatim-suppressions";"1";\n;;\n"leftover";"stripped_open";"main"\n',
            f"{HEAD}cq_overrun *\n\ufeff{HEAD}leftover, stripped_open, main\n",
        ]:
            self.file.write_bytes(text.encode())
            self.assert_clean(checked("--suppressions", self.file, ADOPTER), text)

    def test_a_bad_one_is_refused_with_its_line(self) -> None:
        for content, words in {
            b"leftover main": 'line 1: the file must begin with the line "verbatim-suppressions 1"',
            b"#\nverbatim-suppressions 2": 'line 2: its version is "2", and this Verbatim reads',
            HEAD.encode("utf-16"): "as UTF-16 has: save it as UTF-8",
            f"{HEAD}\r\nleak main".encode(): 'line 3: "leak" is not a rule: use *, buffer-changed',
            f"{HEAD}delays main".encode(): "delays makes no reports",
            f"{HEAD}leftover # main".encode(): "the rule needs a location",
            f"{HEAD}leftover main (a.c:1)".encode(): '"(a.c:1)" is not a location',
            f"{HEAD}leftover src/a.c".encode(): '"src/a.c" is not a location',
        }.items():
            self.file.write_bytes(content)
            self.assert_refused(checked("--suppressions", self.file, "true"), words)
            self.assertIn(words, checked("--write-suppressions", self.file, "true").output)
            self.assertEqual(self.file.read_bytes(), content)

    def test_the_library_refuses_one_too(self) -> None:
        outcome = checked("env", f"VERBATIM_SUPPRESSIONS={self.file}", ADOPTER)
        self.assertEqual(outcome.status, 1)
        self.assertIn("cannot be read: No such file", outcome.output)


if __name__ == "__main__":
    tap.main(width=WIDTH)
