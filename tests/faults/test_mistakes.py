"""Each program in examples/mistakes gets the right sentence."""

import re
import unittest
from pathlib import Path

from tests.build import BUILD
from tests.faults.running import verbatim
from tools.harness import tap

SOURCES = Path("examples/mistakes")
RUNS = 4
STRICT = ["--check", "--error-exitcode", "9", "--quiet"]

# In these, # is a hexadecimal number, and @TEXT@ the place in main of the line with that text.
EXPLAINED = {
    "peer_not_ready": "QP #: RDMA WRITE (wr_id 7) failed with transport retries exceeded: "
    "QP # is in RESET, and not yet in RTR.",
    "no_receive": "QP #: SEND (wr_id 7) failed with RNR retries exceeded: QP # has no receive "
    "posted (rnr_retry is 3, and its min_rnr_timer 12).",
    "flushed": "QP #: its work requests are being flushed, from wr_id 1 on, since RDMA WRITE from "
    "QP # was refused.",
    "stale_lkey": "QP #: RDMA WRITE (wr_id 7) failed with a local protection error: lkey # is "
    "stale: its region was deregistered.",
    "write_past_the_end": "QP #: RDMA WRITE (wr_id 7) failed with a remote access error: rkey # "
    "covers 8192 bytes at #, and the write ends 8 bytes past that.",
    "short_receive": "QP #: SEND (wr_id 7) failed with a remote invalid request error: the receive "
    "buffer is too small: the message has 100 bytes, and the receive (wr_id 1) of QP # has room "
    "for 64.",
    "missing_attribute": "QP #: ibv_modify_qp was refused: from RESET to INIT, the mask for RC is "
    "missing IBV_QP_PKEY_INDEX.",
    "never_signalled": "QP #: ibv_post_send of wr_id 7 was refused: the send queue is full: its 16 "
    "slots come free only as completions are polled, and the last 16 requests were never "
    "signalled.",
    "remote_write_alone": "ibv_reg_mr was refused: IBV_ACCESS_REMOTE_WRITE needs "
    "IBV_ACCESS_LOCAL_WRITE.",
    "destroy_in_use": "ibv_destroy_cq was refused: the CQ is still used by 1 QP (#).",
    "cq_overrun": "a CQ was overrun: it holds 3 completions, and is fed by 1 QP: QP # (16 sends, "
    "16 receives).",
    "no_room_for_the_header": "QP #: a datagram from QP # was dropped: its 64 bytes and the "
    "40-byte header need 104, and the receive (wr_id 1) has room for 64.",
    "nobody_listens": "rdma_connect to 127.0.0.1:9 was rejected: nobody listens on that port.",
}
REPORTED = {
    "early_reuse": "the buffer of RDMA WRITE (wr_id 7) of QP #, 64 bytes at #, was changed before "
    "its completion had been polled; it was posted at @post_request@.",
    "early_deregistration": "the region with key # was deregistered while RDMA WRITE (wr_id 7) of "
    "QP # still used it; ibv_dereg_mr was called at @ibv_dereg_mr@, and the request posted at "
    "@post_request@.",
    "early_unmapping": "the 64 bytes at # were unmapped while RDMA WRITE (wr_id 7) of QP # used "
    "them; it was posted at @post_request@.",
    "overlapping_receives": "a receive (wr_id 1) of QP # overlaps a receive (wr_id 0) of QP #, "
    "which is still posted, in 36 bytes at #; it was posted at @post_receive@, and the other at "
    "@post_receive@.",
    "small_cq": "a CQ can be overrun: it holds 7 completions, and its queues can make 16 with the "
    "receive queue (max_recv_wr) of QP #; that was at @post_receive@, and the CQ came from "
    "@loopback_open@.",
    "forgotten_pd": "1 PD was left over at exit, with no ibv_dealloc_pd: it came from "
    "@ibv_alloc_pd@.",
    "forgotten_event": "1 completion event was left over at exit, with no ibv_ack_cq_events: it "
    "came from @ibv_get_cq_event@.",
    "stale_region": "the 4 bytes at # were unmapped or purged after they were registered, so RDMA "
    "WRITE (wr_id 7) of QP # used the old pages of key # and not the program's; the region came "
    "from @loopback_open@, and the request was posted at @post_request@.",
    "too_many_reads": "RDMA READ (wr_id 7) of QP # made 2 reads and atomics in flight, and its "
    "peer, QP #, has a max_dest_rd_atomic of 1, so an adapter may refuse it (max_rd_atomic is 4); "
    "it was posted at @ibv_post_send@.",
    "missed_wakeup": "the program is asleep on a CQ that held a completion (wr_id 7 of QP #) when "
    "it was armed, which raises no event: poll again after ibv_req_notify_cq, which was called at "
    "@ibv_req_notify_cq@.",
}
# These go wrong in their own words, unless the rule is switched off.
EXPOSED = {
    "flag_before_data": ("relaxed-ordering", "the flag is set, and the data is old"),
    "late_receive": ("rnr-timer", "the send took"),
    "opcode_of_a_failure": ("undefined-fields", "unknown opcode"),
}
NAMES = [*EXPLAINED, *REPORTED, *EXPOSED]


def pattern_for(name: str, sentence: str) -> str:
    lines = (SOURCES / f"{name}.c").read_text().splitlines()

    def place(match: "re.Match[str]") -> str:
        number = next(i for i, line in enumerate(lines, start=1) if f"{match[1]}(" in line)
        return rf"(\w+ \(loopback\.c:\d+\), called from )*main \({name}\.c:{number}\)"

    escaped = re.escape(f"verbatim: {sentence}").replace(r"\#", "0x[0-9a-f]+")
    return "(?m)^" + re.sub(r"@(\w+)@", place, escaped) + "$"


class Mistake(unittest.TestCase):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.program = BUILD / SOURCES / name

    def id(self) -> str:
        return self.name

    def check_explanation(self) -> None:
        for route in ("auto", "copy", "message"):
            outcome = verbatim("run", "--route", route, "--", self.program)
            self.assertEqual(outcome.status, 0, outcome.output)
            self.assertRegex(outcome.output, pattern_for(self.name, EXPLAINED[self.name]))

    def check_report(self) -> None:
        hidden = verbatim("run", "--error-exitcode", 9, "--", self.program)
        self.assertEqual((hidden.status, hidden.output), (0, ""))
        # Late in a long run there is seldom a delay, and only one rule needs that.
        late = ["--skip-rules=delays"] * (self.name != "missed_wakeup")
        for options in [""] * RUNS + late:
            outcome = verbatim("run", *STRICT, *options.split(), self.program)
            self.assertEqual(outcome.status, 9, outcome.output)
            sentence = f"check: {REPORTED[self.name]}"
            self.assertRegex(outcome.output, pattern_for(self.name, sentence))

    def check_exposure(self) -> None:
        rule, symptom = EXPOSED[self.name]
        for options in ("", f"--check --skip-rules {rule}"):
            hidden = verbatim("run", *options.split(), self.program)
            self.assertEqual((hidden.status, hidden.output), (0, ""))
        outcome = verbatim("run", "--check", self.program)
        self.assertEqual(outcome.status, 1, outcome.output)
        self.assertIn(symptom, outcome.output)

    def runTest(self) -> None:
        if self.name in EXPOSED:
            self.check_exposure()
        else:
            (self.check_explanation if self.name in EXPLAINED else self.check_report)()


class Folder(unittest.TestCase):
    def test_every_program_has_its_sentence(self) -> None:
        self.assertEqual({file.stem for file in SOURCES.glob("*.c")}, set(NAMES))

    def test_without_addr2line_a_place_is_an_offset(self) -> None:
        outcome = verbatim("run", "--check", BUILD / SOURCES / "forgotten_pd", PATH="/nowhere")
        self.assertEqual(outcome.status, 0)
        self.assertRegex(outcome.output, r"it came from forgotten_pd\+0x[0-9a-f]{3,5}\.\n\Z")


if __name__ == "__main__":
    suite = unittest.defaultTestLoader.loadTestsFromTestCase(Folder)
    suite.addTests(Mistake(name) for name in NAMES)
    tap.main(suite)
