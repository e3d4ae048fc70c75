"""--wire and --peers, and their variables."""

import subprocess
import unittest

from tests.build import COMMAND
from tools.harness import tap
from tools.harness.process import clean_environment

SHOW = "echo $VERBATIM_WIRE $VERBATIM_PEERS $VERBATIM_DEVICE"
TOO_MANY = ",".join(f"10.0.{number}.0/24" for number in range(200))
REFUSALS = {
    "--wire roce": "needs --peers",
    "--wire roce --peers ,": "needs --peers",
    "--peers 10.0.0.1": "without --wire roce",
    "--wire ib --peers 10.0.0.1": '"ib"',
    "--wire roce --peers 10.0.0.0/33": '"10.0.0.0/33"',
    "--wire roce --peers storage": '"storage"',
    "--wire roce --peers 10.0.0.1 --device ib": "--device ib",
    "--wire roce --peers 10.0.0.1 --listen no-such": "no-such",
    "--wire roce --peers 10.0.0.1 --encrypt": "--key",
    f"--wire roce --peers {TOO_MANY} --peers {TOO_MANY}": "more than 256",
}


def run(options: str, script: str, **variables: str) -> "subprocess.CompletedProcess[str]":
    command = [str(COMMAND), "run", *options.split(), "--", "sh", "-c", script]
    environment = clean_environment() | variables
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=30)


class Options(unittest.TestCase):
    def test_lists_add_up_and_the_device_is_on_ethernet(self) -> None:
        options = "--wire roce --peers 10.0.0.0/24 --peers fd00::2,10.1.0.1"
        self.assertEqual(run(options, SHOW).stdout, "roce 10.0.0.0/24,fd00::2,10.1.0.1 roce\n")

    def test_a_connectx_stays_one(self) -> None:
        result = run("--device mlx5 --wire roce", SHOW, VERBATIM_PEERS="10.0.0.1")
        self.assertEqual(result.stdout, "roce 10.0.0.1 mlx5-roce\n")

    def test_bad_options_start_nothing(self) -> None:
        for options, words in REFUSALS.items():
            with self.subTest(options[:60]):
                result = run(options, "echo started")
                self.assertEqual((result.returncode, result.stdout), (2, ""), result.stderr)
                self.assertRegex(result.stderr, r"\Averbatim: .*\n\Z")
                self.assertIn(words, result.stderr)

    def test_a_variable_without_peers_opens_no_device(self) -> None:
        result = run("", "VERBATIM_WIRE=roce ibv_devinfo")
        self.assertNotEqual(result.returncode, 0)
        self.assertIn("needs VERBATIM_PEERS", result.stderr)


if __name__ == "__main__":
    tap.main()
