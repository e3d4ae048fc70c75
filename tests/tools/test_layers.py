"""The layer check, on small made-up trees."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from tools.harness import tap

HEADERS = [
    "include/verbatim/mailbox.h",
    "src/base/list.h",
    "src/qp/qp.h",
    "src/link/link.h",
    "src/memory/pages/maps.h",
    "src/verbs/context.h",
    "tests/support/peer.h",
]


def check(file: str, text: str) -> tuple[int, str]:
    with tempfile.TemporaryDirectory() as root:
        for name, content in (dict.fromkeys(HEADERS, "") | {file: text}).items():
            Path(root, name).parent.mkdir(parents=True, exist_ok=True)
            Path(root, name).write_text(content)
        result = subprocess.run(
            [sys.executable, "-m", "tools.check_layers", root], capture_output=True, text=True
        )
    return result.returncode, result.stdout + result.stderr


class Layers(unittest.TestCase):
    def test_includes_that_point_down_pass(self) -> None:
        headers = ["<stdio.h>", "<sys/mman.h>", "<verbatim/mailbox.h>", '"link.h"']
        headers += ['"base/list.h"', '"memory/pages/maps.h"', '"link/link.h"']
        text = "".join(f"#include {header}\n" for header in headers)
        self.assertEqual(check("src/link/ring.c", text), (0, ""))

    def test_an_include_that_points_up_is_named(self) -> None:
        self.assertEqual(
            check("src/link/ring.c", '\n#include "qp/qp.h"\n'),
            (1, "src/link/ring.c:2: link includes qp/qp.h, but qp is not under it\n"),
        )

    def test_other_spellings_are_caught(self) -> None:
        for file, text in [
            ("src/link/ring.c", "#include <qp/qp.h>"),
            ("src/link/ring.h", '  #  include"qp/qp.h"'),
            ("src/link/ring.c", '#include "../qp/qp.h"'),
            ("src/link/ring.c", '#include "base/../qp/qp.h"'),
            ("src/memory/pages/move.c", '#include "link/link.h"'),
            ("src/rdmacm/id.c", '#include "verbs/context.h"'),
            ("src/qp/qp.c", '#include "../../tests/support/peer.h"'),
            ("include/verbatim/mailbox.h", '#include "base/list.h"'),
        ]:
            with self.subTest(file=file, text=text):
                status, output = check(file, text)
                self.assertEqual(status, 1)
                self.assertRegex(output, rf"^{file}:1: .* is not under it\n$")

    def test_a_new_folder_must_be_given_a_place(self) -> None:
        status, output = check("src/extra/thing.c", "")
        self.assertEqual(status, 1)
        self.assertIn("extra is not a layer", output)


if __name__ == "__main__":
    tap.main()
