"""`verbatim report`: the command, the page's logic under Node.js, and the page in Chromium."""

import html
import json
import os
import re
import shutil
import subprocess
import unittest
from pathlib import Path
from typing import Any

from tests.build import BUILD, COMMAND
from tests.faults.logs import read_log, scratch
from tests.faults.running import verbatim
from tools.harness import tap

WIDTH = 4
SOURCES = Path("src/cli/report")
MARKUP = '</script><!--<script>document.title="ran"</script><img src=x onerror=alert(1)>&amp;'
EMBEDDED = re.compile(r'<script type="text/plain" class="log">(.*?)</script>', re.DOTALL)


def line(time: float, kind: str, text: str = "text", **more: object) -> bytes:
    members = dict(v=1, time=time, host="h1", pid=7, program="p", qp=None, kind=kind)
    return json.dumps(members | more | {"text": text}, separators=(",", ":")).encode() + b"\n"


def tool(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise unittest.SkipTest(f"{name} is not installed")


class Reporting(unittest.TestCase):
    def report(self, *logs: bytes) -> subprocess.CompletedProcess[str]:
        folder = scratch(self)
        names = [f"log{index or ''}" for index in range(len(logs))]
        for name, contents in zip(names, logs):
            (folder / name).write_bytes(contents)
        command = [str(COMMAND), "report", *names]
        return subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8")


class Command(Reporting):
    def test_what_is_no_log_gets_one_line_and_no_page(self) -> None:
        for contents, why in {
            b"": "it is empty",
            b" \r\n\0\0": "it is empty",
            b'\x7fELF\xff\n{"a":1}\n': "it is not a log that --log wrote",
            line(1, "note", v=2): "a newer Verbatim wrote it, and this one reads version 1",
        }.items():
            done = self.report(contents)
            expected = f'verbatim: no report can be made of "log": {why}.\n'
            self.assertEqual((done.returncode, done.stdout, done.stderr), (2, "", expected))

    def test_damage_is_named_by_its_line(self) -> None:
        whole = line(1, "note")
        for contents, complaint in {
            b"\xef\xbb\xbf" + whole.replace(b"\n", b"\r\n") + b"\n" + whole[:-1]: "",
            whole + whole[:-9]: 'line 2 of "log" is cut short or damaged',
            (whole[:50] + whole) * 3: 'line 1 of "log" and 2 more are cut short or damaged',
            whole + b"\n\xff<b>\n": 'line 3 of "log" is unreadable',
            whole + line(1, "note", v=2): 'line 2 of "log" is from a newer Verbatim',
        }.items():
            done = self.report(contents)
            self.assertEqual((done.returncode, done.stderr.count("\n")), (0, bool(complaint)))
            self.assertIn(complaint, done.stderr)

    def test_the_page_goes_where_it_is_told_and_never_over_the_log(self) -> None:
        log, page = scratch(self) / "log", scratch(self) / "page"
        log.write_bytes(line(1, "note"))
        cases: list[tuple[list[object], int, str]] = [
            ([log, "--output", page], 0, ""),
            (["--output", log, log], 2, "that is the log itself"),
            (["--output", "/dev/full", log], 125, "No space left on device"),
            (["--output", page, log, "no-such"], 2, "No such file or directory"),
            ([log, "--json"], 2, "report does not take --json"),
            ([log.parent], 2, "Is a directory"),
            ([], 2, "nothing to read"),
        ]
        for words, status, text in cases:
            outcome = verbatim("report", *words)
            self.assertEqual((outcome.status, len(outcome.lines)), (status, bool(status)), words)
            self.assertIn(text, outcome.output)
        self.assertEqual(page.read_text(), verbatim("report", log).output)
        self.assertEqual(log.read_bytes(), line(1, "note"))

    def test_a_terminal_is_spared_the_page(self) -> None:
        log = scratch(self) / "log"
        log.write_bytes(line(1, "note"))
        terminal, other_end = os.openpty()
        self.addCleanup(os.close, terminal)
        self.addCleanup(os.close, other_end)
        subprocess.run([COMMAND, "report", log], stdout=other_end, check=True, timeout=30)
        self.assertEqual(os.read(terminal, 4096), f"The page is {log}.html\r\n".encode())
        self.assertIn("<!DOCTYPE html>", Path(f"{log}.html").read_text())

    def test_the_page_stands_alone_and_holds_markup_only_as_text(self) -> None:
        page = self.report(line(1, "note", MARKUP, program=MARKUP) + MARKUP.encode()).stdout
        (embedded,) = EMBEDDED.findall(page)
        self.assertNotIn("<", embedded)
        self.assertEqual(json.loads(embedded.splitlines()[1])["text"], MARKUP)
        self.assertNotRegex(EMBEDDED.sub("", page), r"https?:|src=|href=|url\(|innerHTML")


class Logic(Reporting):
    def evaluate(self, expression: str, *logs: bytes) -> Any:
        """The expression sees what the page does: `logs`, and their history as `run`."""
        texts = EMBEDDED.findall(self.report(*logs).stdout)
        script = "".join((SOURCES / name).read_text() for name in ("log.js", "history.js"))
        script += f"const logs = readLogs({json.dumps(texts)}), run = historyOf(logs.events);"
        script += f"console.log(JSON.stringify({expression}));"
        return json.loads(subprocess.check_output([tool("node")], input=script, text=True))

    def test_a_line_that_is_cut_anywhere_gives_all_that_it_still_has(self) -> None:
        text = 'a, "b" \\ \x01 c'
        whole = line(5, "explanation", text)
        cuts = range(whole.index(b'"h1"') + 1, len(whole) - 1)
        log = line(0, "note") + b"".join(whole[:cut] + line(9, "note") for cut in cuts)
        events = self.evaluate("run.events.map((event) => [event.time, event.text])", log)
        saved = [each.removesuffix(" [the line is cut short]") for at, each in events if at == 5]
        self.assertEqual(len(saved), len(cuts))
        self.assertLessEqual({text[:end].rstrip() for end in range(len(text) + 1)}, set(saved))
        self.assertEqual(events.count([9, "text"]), len(cuts))

    def test_lines_of_the_wrong_shape_are_listed_and_break_nothing(self) -> None:
        odd = b'null\n[1]\n{"v":1,"time":"x"}\n{"v":1,"time":1e300}\n{"v":1,"ti\n'
        log = odd + line(1, "new", host={}, pid=[], qp="x") + line(2, "note", v=2)
        damage, hosts = self.evaluate("[logs.damage, run.hosts.map((host) => host.name)]", log)
        outcomes = [(each["number"], each["outcome"]) for each in damage]
        unreadable = [(number, "unreadable") for number in range(1, 6)]
        self.assertEqual((outcomes, hosts), (unreadable + [(7, "from a newer Verbatim")], ["?"]))

    def test_the_cause_is_the_first_error_in_time_of_all_the_logs(self) -> None:
        harmless = [
            line(1, "inject", "lasting", fault="a"),
            line(2, "inject", "lifted", fault="b"),
            line(3, "heal", fault="b"),
            line(4, "state", state="ERR"),
            line(5, "event", event="RDMA_CM_EVENT_DISCONNECTED"),
            line(6, "death", signal="SIGTERM"),
        ]
        expression = "[run.cause.text, faultBefore(run.events, run.cause).text]"
        for first in [
            line(7, "explanation", "first"),
            line(7, "report", "first"),
            line(7, "event", "first", event="IBV_EVENT_PORT_ERR"),
            line(7, "death", "first", signal="SIGSEGV"),
        ]:
            found = self.evaluate(expression, line(8, "explanation"), b"".join(harmless) + first)
            self.assertEqual(found, ["first", "lasting"], first)

    def test_each_process_has_a_row_and_each_fault_a_band(self) -> None:
        log = [line(time, "start", host=host) for time, host in enumerate(["h10", "h2", "h2"])]
        for time, kind in enumerate(["inject", "inject", "heal", "heal", "inject"], start=3):
            log.append(line(time, kind, host="h2", fault="f"))
        rows = "run.hosts.map((host) => [host.name, host.processes.length])"
        bands = "run.faults.map((span) => [span.begins, span.ends])"
        self.assertEqual(
            self.evaluate(f"[{rows}, {bands}]", b"".join(log)),
            [[["h2", 2], ["h10", 1]], [[3, 5], [7, None]]],
        )


class Browser(Reporting):
    def test_a_real_log_is_shown_with_its_cause_and_its_text_as_text(self) -> None:
        browser, folder = tool("chromium"), scratch(self)
        verbatim("run", "--log", folder / "log", BUILD / "examples/mistakes/stale_lkey", MARKUP)
        cause = read_log(folder / "log", "explanation")[0]["text"]
        lines = (folder / "log").read_bytes()
        (folder / "page.html").write_text(self.report(lines + MARKUP.encode()).stdout)
        options = "--headless --no-sandbox --disable-gpu --disable-background-networking --dump-dom"
        command = [browser, *options.split(), f"--user-data-dir={folder}", f"{folder}/page.html"]
        page = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
        self.assertIn("<title>log: Verbatim report</title>", page)
        self.assertIn(f"<mark>likely cause</mark>{html.escape(cause, quote=False)}</td>", page)
        self.assertIn(f"stale_lkey {html.escape(MARKUP, quote=False)}</td>", page)
        self.assertIn("1 line is damaged", page)
        self.assertEqual(page.count("<tr "), lines.count(b"\n"))


if __name__ == "__main__":
    tap.main(width=WIDTH)
