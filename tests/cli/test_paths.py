"""The kernel's folders for RDMA in /dev and /sys, as ordinary programs on the device see them."""

import re
import socket
import sys
import tempfile
import unittest
from ipaddress import ip_address
from pathlib import Path

from tests.build import BUILD, COMMAND, LIBRARIES
from tests.cli.test_command import run
from tests.cli.test_symbols import exported
from tools.harness import tap
from tools.harness.installation import installed

DEVICE = "/sys/class/infiniband/vbt0"


def shell(script: str, device: str = "ib") -> str:
    result = run(COMMAND, "run", "--device", device, "sh", "-c", script, LC_ALL="C")
    return result.stdout + result.stderr


def attributes(device: str) -> dict[str, str]:
    """Read by walking, with names relative to open folders."""
    lines = shell(f"cd {DEVICE} && grep -rs ''", device).splitlines()
    return {name: value for name, _, value in (line.partition(":") for line in lines)}


def field(devinfo: str, name: str) -> str:
    found = re.search(rf"^\s*{name}:\s+(.*)$", devinfo, re.MULTILINE)
    assert found, f"no {name} in {devinfo}"
    return found[1]


class Paths(unittest.TestCase):
    def check_agreement(self, device: str) -> dict[str, str]:
        files, devinfo = attributes(device), shell("ibv_devinfo -v", device)
        for name in ("node_guid", "sys_image_guid", "fw_ver", "board_id"):
            self.assertEqual(files[name], field(devinfo, name))
        self.assertTrue(files["hca_type"].endswith(field(devinfo, "vendor_part_id")))
        self.assertEqual(files["ports/1/link_layer"], field(devinfo, "link_layer"))
        for name, theirs, base in [
            ("lid", "port_lid", 10),
            ("sm_lid", "sm_lid", 10),
            ("cap_mask", "port_cap_flags", 16),
            ("lid_mask_count", "port_lmc", 16),
        ]:
            self.assertEqual(int(files[f"ports/1/{name}"], 0), int(field(devinfo, theirs), base))
        self.assertEqual(field(devinfo, "state"), "PORT_ACTIVE (4)")
        self.assertEqual(files["ports/1/state"], "4: ACTIVE")
        self.assertEqual(field(devinfo, "phys_state"), "LINK_UP (5)")
        self.assertEqual(files["ports/1/phys_state"], "5: LinkUp")
        lanes, speed = field(devinfo, "active_width")[0], field(devinfo, "active_speed").split()[0]
        self.assertIn(f"{int(lanes) * float(speed):g} Gb/sec ({lanes}X", files["ports/1/rate"])

        gids = dict(re.findall(r"GID\[\s*(\d+)\]:\s+([0-9a-f:.]+)", devinfo))
        self.assertGreaterEqual(len(gids), 2)
        for index in map(str, range(int(field(devinfo, "gid_tbl_len")))):
            text = files[f"ports/1/gids/{index}"]
            self.assertRegex(text, r"^([0-9a-f]{4}:){7}[0-9a-f]{4}$")
            self.assertEqual(ip_address(text), ip_address(gids.get(index, "::")))
            self.assertEqual(f"ports/1/gid_attrs/types/{index}" in files, index in gids)
        return files

    def test_infiniband_files_agree_with_the_verbs(self) -> None:
        files = self.check_agreement("ib")
        self.assertEqual(files["ports/1/gid_attrs/types/0"], "IB/RoCE v1")

    def test_roce_files_agree_with_the_verbs(self) -> None:
        files = self.check_agreement("roce")
        self.assertEqual(files["ports/1/gid_attrs/types/0"], "RoCE v2")
        loopback = next(name for name, text in files.items() if text.endswith(":ffff:7f00:0001"))
        self.assertEqual(files[loopback.replace("gids", "gid_attrs/ndevs")], "lo")
        self.assertIn(files["ports/1/gid_attrs/ndevs/0"], dict(socket.if_nameindex()).values())

    def test_every_file_has_contents_and_none_is_a_pci_id(self) -> None:
        files = attributes("ib")
        names = shell(f"cd {DEVICE} && find . -type f -printf '%P\\n'").split()
        self.assertEqual({name for name in names if "gid_attrs" not in name} - files.keys(), set())
        self.assertEqual([name for name in names if re.search("vendor|modalias|uevent", name)], [])

    def test_the_counters_are_those_of_the_manual_and_start_at_zero(self) -> None:
        folder = "ports/1/hw_counters/"
        counters = {name: text for name, text in attributes("mlx5").items() if folder in name}
        manual = "".join(
            Path(page).read_text().partition("## Counters")[2].partition("\n## ")[0]
            for page in ("docs/mlx5.md", "docs/faults.md", "docs/roce.md")
        )
        rows = (line.split("|")[1] for line in manual.splitlines() if line.startswith("| `"))
        names = [name for row in rows for name in re.findall(r"`(\w+)`", row)]
        self.assertEqual(len(names), 37)
        self.assertEqual(counters, {folder + name: "0" for name in names})

    def test_every_form_of_every_call_is_redirected(self) -> None:
        result = run(COMMAND, "run", sys.executable, "-m", "tests.cli.path_calls")
        self.assertEqual(result.stderr, "")
        self.assertNotIn("FAILS", result.stdout)
        tried = {line.split()[0] for line in result.stdout.splitlines()}
        untried = exported(LIBRARIES / "libverbatim-paths.so") - tried - {"__register_atfork"}
        for other in ("test_netlink.c", "ucx_idle_worker.c"):
            source = Path("tests/compatibility", other).read_text()
            untried -= set(re.findall(r"(\w+)[(\"]", source))
        self.assertEqual(untried, {"getxattr", "lgetxattr", "listxattr", "llistxattr"})

    def test_child_programs_see_it(self) -> None:
        self.assertEqual(shell(f"ls {DEVICE}/device/net/"), "lo\n")
        nodes = r"\Atotal 0\ncrw-rw-rw-.* rdma_cm\ncrw-rw-rw-.* uverbs0\n\Z"
        self.assertRegex(shell("ls -l /dev/infiniband"), nodes)
        self.assertEqual(shell("cat /sys//class/./infiniband/*/ports/1/state"), "4: ACTIVE\n")
        self.assertEqual(shell(f"realpath -e {DEVICE}/../.."), "/sys/class\n")

    def test_the_verbs_and_the_connection_manager_have_their_paths(self) -> None:
        verbs, manager = "/sys/class/infiniband_verbs", "/sys/class/misc/rdma_cm"
        for path, text in [
            (f"{verbs}/abi_version", "6"),
            (f"{verbs}/uverbs0/abi_version", "1"),
            (f"{verbs}/uverbs0/ibdev", "vbt0"),
            (f"{verbs}/uverbs0/device/numa_node", "-1"),
            (f"{verbs}/uverbs0/device/infiniband/vbt0/node_type", "1: CA"),
            (f"{DEVICE}/device/infiniband_verbs/uverbs0/ibdev", "vbt0"),
            (f"{manager}/abi_version", "4"),
        ]:
            self.assertEqual(shell(f"cat {path}"), text + "\n", path)
        for folder in (f"{verbs}/uverbs0", manager):
            node = f"/dev/infiniband/{Path(folder).name}"
            self.assertEqual(shell(f"cat {folder}/dev"), shell(f"stat -c %t:%T {node}"))
        self.assertEqual(shell(f"realpath {verbs}/uverbs0/device"), f"{DEVICE}/device\n")

    def test_the_standard_counters_are_those_of_the_kernel(self) -> None:
        names = """excessive_buffer_overrun_errors link_downed link_error_recovery
            local_link_integrity_errors multicast_rcv_packets multicast_xmit_packets
            port_rcv_constraint_errors port_rcv_data port_rcv_errors port_rcv_packets
            port_rcv_remote_physical_errors port_rcv_switch_relay_errors
            port_xmit_constraint_errors port_xmit_data port_xmit_discards port_xmit_packets
            port_xmit_wait symbol_error unicast_rcv_packets unicast_xmit_packets VL15_dropped"""
        self.assertCountEqual(shell(f"ls {DEVICE}/ports/1/counters").split(), names.split())

    def test_peer_memory_modules_are_hidden(self) -> None:
        hidden = [
            "/sys/module/nvidia_peermem/version",
            "/sys/module/nv_peer_mem/version",
            "/sys/module/efa_nv_peermem/version",
            "/sys/kernel/mm/memory_peers/nv_mem/version",
            "/sys/kernel/mm/memory_peers/nv_mem_nc/version",
        ]
        files = " ".join([*hidden, "/sys/module/nvidia/version"])
        make = f"""mount -t tmpfs none /sys/module && mount -t tmpfs none /sys/kernel/mm &&
            for file in {files}; do mkdir -p ${{file%/*}} && echo 1 >$file; done && exec "$@" """
        look = f"for file in {files}; do [ -e $file ] || cat $file 2>&- && echo $file; done"
        namespace = ["unshare", "--map-root-user", "--mount", "sh", "-c", make, "-"]
        outside = run(*namespace, "sh", "-c", look)
        if outside.stderr:
            self.skipTest(f"no modules can be made up: {outside.stderr.splitlines()[0]}")
        self.assertEqual(outside.stdout.split(), files.split())
        inside = run(*namespace, COMMAND, "run", "sh", "-c", look)
        self.assertEqual(inside.stdout, "/sys/module/nvidia/version\n")

    def test_wrong_paths_fail_as_the_kernels_would(self) -> None:
        for path, error in [
            ("/sys/class/infiniband/mlx5_0", "No such file"),
            ("/dev/infiniband/umad0", "No such file"),
            (f"{DEVICE}/node_type/", "Not a directory"),
            (f"{DEVICE}/ports/1/gid_attrs/ndevs/0", "Invalid argument"),
            (f"{DEVICE}/{'x/' * 2030}", "No such file"),
            (f"{DEVICE}/{'x/' * 3000}", "File name too long"),
        ]:
            self.assertIn(error, shell(f"cat {path}"))

    def test_nothing_can_be_written_but_the_nodes(self) -> None:
        for path in (f"{DEVICE}/node_desc", f"{DEVICE}/new", "/dev/infiniband/new"):
            self.assertIn("Permission denied", shell(f"echo x >{path}"))
            self.assertIn("Permission denied", shell(f"echo x | tee {path}"))
        for node in ("uverbs0", "rdma_cm"):
            self.assertEqual(shell(f"echo x >/dev/infiniband/{node} && echo fine"), "fine\n")

    def test_other_files_are_left_alone(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            lookalike = Path(f"{folder}/loader/tree{DEVICE}")
            lookalike.mkdir(parents=True)
            script = "umask 027; echo mine >node_type; cat node_type $PWD/node_type; stat -c %a *"
            self.assertEqual(shell(f"cd {lookalike}; {script}"), "mine\nmine\n640\n")
        self.assertIn("No such file", shell("ls /sys/class/infinibandvbt0"))

    def test_it_works_when_installed_and_a_kill_leaves_nothing(self) -> None:
        with installed(BUILD) as site:
            before = set(site.prefix.parent.rglob("*"))
            script = f"cat {DEVICE}/node_type; test -c /dev/infiniband/uverbs0 && kill -9 $$"
            with site.start(site.on_device(["sh", "-c", script])) as process:
                process.wait()
                self.assertEqual((process.end(), process.output), (-9, "1: CA\n"))
            self.assertEqual(set(site.prefix.parent.rglob("*")), before)


if __name__ == "__main__":
    tap.main()
