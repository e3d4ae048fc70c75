"""The PCI tree in /sys, read in the ways that NCCL, UCX, Mooncake and people read it."""

import re
import sys
import unittest
from pathlib import Path

from tests.build import COMMAND
from tests.cli.test_command import run
from tests.cli.test_paths import field
from tools.harness import tap

OPTIONS = ["--devices", "3", "--ports", "2", "--name", "mlx5_"]
NAMES = ["mlx5_0", "mlx5_1", "mlx5_2"]
CLASS = "/sys/class/infiniband"
BRIDGE = "/sys/devices/pci7662:10/7662:10:01.0"
FUNCTION = f"{BRIDGE}/7662:11:00.0"  # of mlx5_1


def inside(*command: str, options: list[str] = OPTIONS) -> str:
    result = run(COMMAND, "run", *options, "--", *command, LC_ALL="C")
    return (result.stdout + result.stderr).strip()


def shell(script: str, options: list[str] = OPTIONS) -> str:
    return inside("sh", "-c", script, options=options)


def python(expression: str) -> str:
    script = f"""import ctypes, glob, os
libc = ctypes.CDLL(None)
libc.realpath.restype = ctypes.c_char_p
print({expression})"""
    return inside(sys.executable, "-c", script)


class Topology(unittest.TestCase):
    def test_only_the_devices_and_ports_of_the_run_are_there(self) -> None:
        verbs = ["uverbs0", "uverbs1", "uverbs2"]
        self.assertEqual(shell(f"ls {CLASS}").split(), NAMES)
        self.assertEqual(shell(f"ls {CLASS}_verbs").split(), ["abi_version", *verbs])
        self.assertEqual(shell("ls /dev/infiniband").split(), ["rdma_cm", *verbs])
        self.assertEqual(shell(f"ls {CLASS}/mlx5_2/ports").split(), ["1", "2"])
        self.assertEqual(shell(f"ls {CLASS}/vbt1/ports", ["--devices", "2"]), "1")
        self.assertEqual(shell("test -c /dev/infiniband/uverbs2 && echo there"), "there")
        for path in [
            f"{CLASS}/mlx5_3",
            f"{CLASS}/vbt0",
            f"{CLASS}_verbs/uverbs3",
            "/dev/infiniband/uverbs3",
            "/sys/bus/pci/devices/7662:31:00.0",
            f"{CLASS}/mlx5_3/../mlx5_0",
        ]:
            self.assertIn("No such file", shell(f"stat {path}"), path)
        self.assertIn("No such file", shell(f"stat {CLASS}/vbt1/ports/2", ["--devices", "2"]))

    def test_libc_lists_the_names_in_every_way(self) -> None:
        self.assertEqual(python(f"sorted(os.listdir('{CLASS}'))"), str(NAMES))
        count = f"libc.scandir(b'{CLASS}', ctypes.create_string_buffer(8), None, libc.alphasort)"
        self.assertEqual(python(count), str(len([".", "..", *NAMES])))
        found = f"libc.glob(b'{CLASS}/mlx5_*/ports/*', 0, None, g := (ctypes.c_long * 16)()), g[0]"
        self.assertEqual(python(found), "0 6")

    def test_each_device_has_a_bus_of_its_own(self) -> None:
        options = ["--devices", "16", "--name", "a" * 20]
        paths = shell(f"realpath {CLASS}/*/device", options).split()
        self.assertEqual(len({Path(path).name[:-4] for path in paths}), 16)

    def test_links_lead_where_the_kernels_do(self) -> None:
        for path, target in [
            (f"{CLASS}/mlx5_1", f"{FUNCTION}/infiniband/mlx5_1"),
            (f"{CLASS}/mlx5_1/device", FUNCTION),
            (f"{CLASS}/mlx5_1/../..", FUNCTION),
            (f"{CLASS}/mlx5_1/device/..", BRIDGE),
            (f"{CLASS}/mlx5_1/device/../../..", "/sys/devices"),
            (f"{CLASS}_verbs/uverbs1/device", FUNCTION),
            ("/sys/bus/pci/devices/7662:11:00.0", FUNCTION),
            ("/sys/class/pci_bus/7662:11/../../7662:11:00.0", FUNCTION),
        ]:
            self.assertEqual(python(f"libc.realpath(b'{path}', None).decode()"), target, path)
            # This one reads the links itself.
            self.assertEqual(shell(f"realpath -e {path}"), target, path)

    def test_the_function_and_its_root_port_describe_themselves(self) -> None:
        for path, text in [
            (f"{FUNCTION}/class", "0x020700"),
            (f"{FUNCTION}/vendor", "0x7662"),
            (f"{FUNCTION}/max_link_speed", "16.0 GT/s PCIe"),
            (f"{FUNCTION}/current_link_width", "16"),
            (f"{FUNCTION}/../class", "0x060400"),
            (f"{FUNCTION}/../max_link_width", "16"),
            (f"{FUNCTION}/infiniband_verbs/uverbs1/ibdev", "mlx5_1"),
        ]:
            self.assertEqual(shell(f"cat {path}"), text, path)
        ids = f"cat {FUNCTION}/class {FUNCTION}/vendor {FUNCTION}/device"
        roce, mlx5 = (shell(ids, [*OPTIONS, "--device", kind]).split() for kind in ("roce", "mlx5"))
        self.assertEqual(roce, ["0x020000", "0x7662", "0x7662"])
        self.assertEqual(mlx5, ["0x020700", "0x15b3", "0x1017"])

    def test_devices_are_dealt_out_to_the_numa_nodes(self) -> None:
        nodes = "/sys/devices/system/node"
        make = f"""mount -t tmpfs none {nodes} && (cd {nodes} && mkdir node0 node2 &&
            echo 0,2 >has_cpu && echo 0-3 >node0/cpulist && echo 4,32-33 >node2/cpulist) &&
            exec "$@" """
        namespace = ["unshare", "--map-root-user", "--mount", "sh", "-c", make, "-"]
        if error := run(*namespace, "true").stderr:
            self.skipTest(f"no nodes can be made up: {error.splitlines()[0]}")
        files = [f"{CLASS}/{name}/device/numa_node" for name in NAMES]
        files += [f"{FUNCTION}/local_cpulist", f"{FUNCTION}/local_cpus"]
        texts = run(*namespace, COMMAND, "run", *OPTIONS, "cat", *files).stdout.split()
        self.assertEqual(texts, ["0", "2", "0", "4,32-33", "00000003,00000010"])

    def test_the_files_agree_with_the_verbs(self) -> None:
        for name in NAMES:
            for port in "12":
                devinfo = shell(f"ibv_devinfo -d {name} -i {port}")
                files = f"{name}/node_guid {name}/ports/{port}/lid"
                guid, lid = shell(f"cd {CLASS}; cat {files}").split()
                self.assertEqual(guid, field(devinfo, "node_guid"))
                self.assertEqual(int(lid, 16), int(field(devinfo, "port_lid")))

    def test_each_port_names_its_interface(self) -> None:
        roce = [*OPTIONS, "--device", "roce"]
        for name in NAMES:
            interfaces = shell(f"cat {CLASS}/{name}/ports/*/gid_attrs/ndevs/1", roce).split()
            listed = shell(f"ls {CLASS}/{name}/device/net").split()
            self.assertEqual(listed, sorted(set(interfaces)))
            for port, interface in enumerate(interfaces, start=1):
                link = f"{CLASS}/{name}/ports/{port}/net/{interface}"
                real = Path("/sys/class/net", interface)
                self.assertEqual(shell(f"realpath {link}"), str(real.resolve()))
                self.assertEqual(shell(f"cat {link}/ifindex"), (real / "ifindex").read_text()[:-1])

    def test_a_walk_finds_contents_in_every_file_and_no_placeholder(self) -> None:
        listing = shell(f"find {BRIDGE} -printf '%y %p %l\\n'; ls -lR {BRIDGE} {CLASS}")
        self.assertNotRegex(listing, "verbatim-|No such")
        files = set(re.findall(r"(?m)^f (\S+)", listing))
        self.assertIn(f"{FUNCTION}/infiniband/mlx5_1/ports/2/counters/port_xmit_data", files)
        filled = set(shell(f"grep -rsl . {BRIDGE}").split())
        self.assertEqual({name for name in files - filled if "gid_attrs" not in name}, set())

    def test_nothing_can_be_written(self) -> None:
        self.assertIn("Permission denied", shell(f"echo 1 >{FUNCTION}/numa_node"))

    def test_a_lone_vbt0_has_no_pci_path(self) -> None:
        self.assertIn("No such file", shell("stat /sys/bus/pci/devices/7662:01:00.0", []))
        renamed = shell(f"realpath {CLASS}/rxe0/device", ["--name", "rxe"])
        self.assertEqual(renamed, "/sys/devices/pci7662:00/7662:00:01.0/7662:01:00.0")


if __name__ == "__main__":
    tap.main()
