"""The layer check, on small made-up trees."""

import json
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
    "src/link/progress.h",
    "src/link/shm/shm.h",
    "src/qp/dc/dc.h",
    "src/wire/frame/frames.h",
    "src/memory/pages/maps.h",
    "src/verbs/context.h",
    "tests/support/peer.h",
]


def run_check(*arguments: str) -> tuple[int, str]:
    result = subprocess.run(
        [sys.executable, "-m", "tools.check_layers", *arguments], capture_output=True, text=True
    )
    return result.returncode, result.stdout + result.stderr


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def check(file: str, text: str) -> tuple[int, str]:
    with tempfile.TemporaryDirectory() as root:
        for name, content in (dict.fromkeys(HEADERS, "") | {file: text}).items():
            write(Path(root, name), content)
        return run_check(root)


def function(name: str, *callees: str) -> str:
    declarations = "".join(f"void {callee}(void);\n" for callee in callees)
    return f"{declarations}void {name}(void) {{ {''.join(f'{callee}();' for callee in callees)} }}"


def check_calls(sources: dict[str, str], is_built: bool = True) -> tuple[int, str]:
    """Compiles files of src/, which include nothing, to where Meson would put them."""
    with tempfile.TemporaryDirectory() as root:
        build = Path(root, "build")
        entries = [
            {"file": f"../src/{name}", "output": f"src/libcore.a.p/{name.replace('/', '_')}.o"}
            for name in sources
        ]
        (build / "src/libcore.a.p").mkdir(parents=True)
        write(build / "compile_commands.json", json.dumps(entries))
        for entry, (name, text) in zip(entries, sources.items()):
            write(Path(root, "src", name), text)
            if is_built:
                command = ["cc", "-c", entry["file"], "-o", entry["output"]]
                subprocess.run(command, cwd=build, check=True)
        return run_check(root, str(build))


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
            ("src/queue/cq.c", '#include "qp/qp.h"'),
            ("src/fabric/cq.c", '#include "qp/qp.h"'),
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

    def test_siblings_do_not_include_each_other(self) -> None:
        for file, header in [
            ("src/qp/xrc/target.c", "qp/dc/dc.h"),
            ("src/wire/direct/direct.c", "wire/frame/frames.h"),
            ("src/link/tcp/stream.c", "link/shm/shm.h"),
        ]:
            with self.subTest(file=file):
                status, output = check(file, f'#include "{header}"')
                self.assertEqual(status, 1)
                self.assertRegex(output, rf"^{file}:1: .* {header}, but .* is beside ")
        self.assertEqual(check("src/qp/qp.c", '#include "qp/dc/dc.h"'), (0, ""))
        self.assertEqual(check("src/link/service/dial.c", '#include "link/shm/shm.h"'), (0, ""))

    def test_some_layers_know_nothing_of_links(self) -> None:
        for file in ("src/qp/dc/a.c", "src/execute/a.c", "src/queue/a.c", "src/region/a.h"):
            with self.subTest(file=file):
                self.assertEqual(check(file, '#include "link/progress.h"'), (0, ""))
                status, output = check(file, '#include "link/link.h"')
                self.assertEqual(status, 1)
                self.assertIn("includes link/link.h, but of link it may know only", output)
        self.assertEqual(check("src/wire/path.c", '#include "link/link.h"'), (0, ""))


class Calls(unittest.TestCase):
    def test_calls_that_point_down_or_stay_in_a_folder_pass(self) -> None:
        sources = {
            "base/lock.c": function("lock", "abort"),
            "link/link.c": function("lose", "lock"),
            "link/tcp/stream.c": function("stream", "dial", "lose"),
            "link/tcp/dial.c": function("dial", "stream"),
            "link/top.c": function("top", "dial"),
        }
        self.assertEqual(check_calls(sources), (0, ""))

    def test_a_call_that_goes_up_is_named(self) -> None:
        sources = {"queue/cq.c": function("reap", "fail"), "qp/qp.c": function("fail")}
        self.assertEqual(
            check_calls(sources),
            (1, "src/queue/cq.c calls fail in src/qp/qp.c, but qp is not under it\n"),
        )

    def test_a_variable_counts_as_a_call(self) -> None:
        user = "extern int is_on; int ask(void) { return is_on; }"
        status, output = check_calls({"qp/qp.c": user, "observe/on.c": "int is_on = 1;"})
        self.assertEqual(status, 1)
        self.assertIn("src/qp/qp.c calls is_on in src/observe/on.c", output)

    def test_siblings_do_not_call_each_other(self) -> None:
        sources = {"qp/xrc/a.c": function("xrc", "dc"), "qp/dc/a.c": function("dc")}
        status, output = check_calls(sources)
        self.assertEqual(status, 1)
        self.assertIn("src/qp/xrc/a.c calls dc in src/qp/dc/a.c, but qp/dc is beside", output)

    def test_a_cycle_through_a_subfolder_is_shown_once(self) -> None:
        sources = {
            "memory/keys.c": function("retire", "release"),
            "memory/pages/pins.c": function("unpin", "retire"),
            "memory/pages/umem.c": function("release", "unpin"),
        }
        self.assertEqual(
            check_calls(sources),
            (
                1,
                "a cycle of calls crosses a folder:\n"
                "    src/memory/keys.c calls release in src/memory/pages/umem.c\n"
                "    src/memory/pages/umem.c calls unpin in src/memory/pages/pins.c\n"
                "    src/memory/pages/pins.c calls retire in src/memory/keys.c\n",
            ),
        )

    def test_a_core_that_is_not_built_does_not_pass(self) -> None:
        status, output = check_calls({"base/lock.c": function("lock")}, is_built=False)
        self.assertEqual(status, 1)
        self.assertIn("has not been built", output)


if __name__ == "__main__":
    tap.main()
