"""`verbatim doctor` as an ordinary user, on this machine and with system calls taken away."""

import re
import unittest
from pathlib import Path

from tests.build import BUILD
from tools.harness import tap
from tools.harness.installation import Installation, installed
from tools.harness.process import Command


def ptrace_scope() -> int:
    file = Path("/proc/sys/kernel/yama/ptrace_scope")
    return int(file.read_text()) if file.exists() else 0


class Doctor(unittest.TestCase):
    site: Installation

    def examine(self, *options: str, without: str = "", status: int = 0) -> str:
        wrapper: Command = [self.site.add(BUILD / "tests/cli/without"), without] if without else []
        with self.site.start([*wrapper, self.site.command, "doctor", *options]) as doctor:
            self.assertTrue(doctor.wait(), doctor.output)
            self.assertEqual(doctor.end(), status, doctor.output)
            return doctor.output

    def test_the_mapped_and_message_routes_need_no_privilege(self) -> None:
        output = self.examine()
        self.assertRegex(output, r"\n  mapped +open +a write and an atomic")
        self.assertRegex(output, r"\n  message +open ")
        self.assertRegex(output, r"\n  huge pages for mailboxes +(yes +\w+|no .*nr_hugepages)")
        self.assertTrue(output.endswith("at best on the mapped route.\n"), output)
        self.assertNotIn("verbatim: ", output)

    def test_an_adapter_without_rc_has_the_same_routes(self) -> None:
        self.assertRegex(self.examine("--device", "efa"), r"\n  mapped +open ")

    def test_the_copy_route_is_open_exactly_where_the_kernel_allows_it(self) -> None:
        output = self.examine()
        allowed = re.search(r"copying between processes +yes", output)
        self.assertRegex(output, r"\n  copy +open" if allowed else r"\n  copy +closed +process_vm")
        if ptrace_scope():
            self.assertIn(f"kernel.yama.ptrace_scope is {ptrace_scope()}", output)

    def test_a_container_closes_only_the_copy_route(self) -> None:
        output = self.examine(without="process_vm_readv,process_vm_writev,userfaultfd")
        self.assertRegex(output, r"\n  copy +closed +process_vm_writev: Operation not permitted")
        self.assertRegex(output, r"adoption, sleeping threads +no .*userfaultfd")
        self.assertRegex(output, r"adoption, running threads +no ")
        self.assertRegex(output, r"\n  mapped +open ")
        self.assertRegex(output, r"\n  message +open ")

    def test_nothing_works_without_shared_memory(self) -> None:
        output = self.examine(without="memfd_create", status=1)
        self.assertRegex(output, r"\n  message +closed .*memfd.*Operation not permitted")
        self.assertIn("Programs will not work", output)

    def test_nothing_works_without_sockets(self) -> None:
        output = self.examine(without="bind", status=1)
        self.assertRegex(output, r"abstract sockets +no +bind: Operation not permitted")
        self.assertEqual(len(re.findall(r" closed +bind: ", output)), 3, output)

    def test_sockets_work_where_the_kernel_cannot_name_them(self) -> None:
        output = self.examine(without="autobind")
        self.assertRegex(output, r"abstract sockets +yes ")
        self.assertNotIn("bind:", output)

    def test_a_setting_that_rules_routes_out_is_pointed_out(self) -> None:
        output = self.examine("--route", "message")
        self.assertRegex(output, r"\n  mapped +open ")
        self.assertIn("at best on the message route (VERBATIM_ROUTE or --route", output)


if __name__ == "__main__":
    with installed(BUILD) as Doctor.site:
        tap.main()
