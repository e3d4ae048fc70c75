"""--devices, --ports and --name, and their variables."""

import re
import unittest

from tests.build import COMMAND
from tests.cli.test_command import run
from tools.harness import tap


def names(*options: str, **variables: str) -> list[str]:
    output = run(COMMAND, "run", *options, "ibv_devices", **variables).stdout
    return re.findall(r"(?m)^\s+(\S+)\s+[0-9a-f]{16}$", output)


class Options(unittest.TestCase):
    def test_the_default_is_one_vbt0(self) -> None:
        self.assertEqual(names(), ["vbt0"])
        self.assertEqual(names(VERBATIM_DEVICES="", VERBATIM_NAME=""), ["vbt0"])

    def test_devices_are_named_by_the_prefix(self) -> None:
        for prefix in ("mlx5_", "X", "a-" + "z" * 18):
            expected = [f"{prefix}{index}" for index in range(16)]
            self.assertEqual(names("--devices", "16", "--name", prefix), expected)
        self.assertEqual(names(VERBATIM_DEVICES="2", VERBATIM_NAME="rxe"), ["rxe0", "rxe1"])

    def test_bad_values_are_refused(self) -> None:
        bad_names = ["../x", "a/b", "a b", " a", "a:1", "a,b", "1a", "_", "%s", "é", "a" * 21]
        for option, value, advice in [
            *(("--name", name, "a letter and then up to 19") for name in bad_names),
            ("--devices", "0", "from 1 to 16"),
            ("--devices", "17", "from 1 to 16"),
            ("--ports", "3", "from 1 to 2"),
        ]:
            result = run(COMMAND, "run", option, value, "true")
            self.assertEqual(result.returncode, 2, value)
            self.assertRegex(result.stderr, f"{option} cannot be .*{advice}")

    def test_a_bad_variable_is_named_and_crashes_nothing(self) -> None:
        programs = ["ibv_devices", "rping -s", "fi_info -p verbatim"]
        for setting in ("DEVICES=0", "DEVICES=99999999999", "PORTS=x", "NAME=" + "../" * 40):
            inside = [str(COMMAND), "run", "env", f"VERBATIM_{setting}"]
            for program in programs:
                result = run(*inside, *program.split())
                self.assertGreater(result.returncode, 0, program)
                self.assertIn(f"VERBATIM_{setting.partition('=')[0]} cannot be", result.stderr)
            self.assertEqual(run(*inside, "ls", "/sys/class/infiniband").stdout, "vbt0\n")

    def test_a_fault_must_name_a_device_and_a_port_of_the_run(self) -> None:
        for fault, reason in [
            ("port:device=2:down", "there are 2 devices (--devices)"),
            ("write:port=2:drop", "each device has 1 port (--ports)"),
        ]:
            result = run(COMMAND, "run", "--fault", fault, "--devices", "2", "true")
            self.assertEqual(result.returncode, 2)
            self.assertIn(f"fault {fault} was refused: {reason}", result.stderr)
            variable = f"VERBATIM_FAULT={fault}"
            result = run(COMMAND, "run", "--devices", "2", "env", variable, "ibv_devices")
            self.assertEqual(result.returncode, 1)
            self.assertIn(reason, result.stderr)

    def test_the_doctor_tries_the_devices_and_lists_their_ports(self) -> None:
        result = run(COMMAND, "doctor", "--devices", "2", "--ports", "2", "--name", "mlx5_")
        self.assertEqual(result.returncode, 0, result.stdout)
        ports = re.findall(r"(?m)^  (mlx5_\d:\d) +\S+ +([0-9.]+)", result.stdout)
        self.assertEqual([name for name, _ in ports], "mlx5_0:1 mlx5_0:2 mlx5_1:1 mlx5_1:2".split())
        self.assertEqual(len({address for _, address in ports}), 4)


if __name__ == "__main__":
    tap.main()
