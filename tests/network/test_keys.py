"""verbatim keygen, key files as users keep them, and the options that go with a key."""

import os
import stat
import subprocess
import tempfile
import unittest
from pathlib import Path

from tests.build import BUILD
from tools.harness import tap
from tools.harness.process import clean_environment

VERBATIM = BUILD / "src/verbatim"
DIGITS = "0123456789abcdef" * 4

PASTED = {
    "bare": DIGITS,
    "crlf": DIGITS + "\r\n",
    "blanks": f" \t{DIGITS}  \n\n",
    "byte order mark": f"\ufeff{DIGITS}\n",
    "no-break space": f"{DIGITS}\u00a0",
    "upper case": DIGITS.upper(),
    "wrapped": f"{DIGITS[:40]}\n{DIGITS[40:]}\n",
}
NOT_KEYS = {
    "": "0 hexadecimal digits",
    DIGITS[1:]: "63 hexadecimal digits",
    DIGITS * 2: "128 hexadecimal digits",
    f'"{DIGITS}"': "byte 1 ",
    f"{DIGITS}\0": "byte 65 ",
    "\x10" * 64: "byte 1 ",
    DIGITS * 100: "6400 bytes",
}


def write_key(path: Path, text: str, mode: int = 0o600) -> Path:
    path.write_bytes(text.encode())
    path.chmod(mode)
    return path


class Keys(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name).resolve()
        self.key = self.folder / "key"

    def verbatim(self, *words: str | Path, **variables: str) -> "subprocess.CompletedProcess[str]":
        return subprocess.run(
            [VERBATIM, *words],
            cwd=self.folder,
            env=clean_environment() | variables,
            capture_output=True,
            text=True,
            timeout=30,
            umask=0o277,
        )

    def refused(self, result: "subprocess.CompletedProcess[str]", status: int, text: str) -> None:
        self.assertEqual((result.returncode, result.stdout), (status, ""), result.stderr)
        self.assertRegex(result.stderr, r"\Averbatim: .*\n\Z")
        self.assertIn(text, result.stderr)
        self.assertNotIn(DIGITS[:16], result.stderr)

    def test_keygen_writes_a_new_secret_for_its_owner_alone(self) -> None:
        for name in ("key", "other"):
            result = self.verbatim("keygen", name, VERBATIM_KEY=name)
            self.assertEqual((result.returncode, result.stdout + result.stderr), (0, ""))
        self.assertEqual(stat.S_IMODE(self.key.stat().st_mode), 0o600)
        self.assertRegex(self.key.read_text(), r"\A[0-9a-f]{64}\n\Z")
        self.assertNotEqual(self.key.read_text(), (self.folder / "other").read_text())

    def test_keygen_never_writes_over_anything(self) -> None:
        write_key(self.key, "precious")
        (self.folder / "link").symlink_to("elsewhere")
        for name in ("key", "link"):
            self.refused(self.verbatim("keygen", name), 125, "exists already")
        self.assertEqual(self.key.read_text(), "precious")
        self.assertFalse((self.folder / "elsewhere").exists())

    def test_keygen_wants_one_file(self) -> None:
        for words in ("", "a b", "--quiet a"):
            self.refused(self.verbatim("keygen", *words.split()), 2, "keygen FILE")
        self.refused(self.verbatim("keygen", "no/folder"), 125, "No such file")
        self.assertEqual(list(self.folder.iterdir()), [])

    def test_pasted_keys_are_taken(self) -> None:
        for name, text in PASTED.items():
            with self.subTest(name):
                result = self.verbatim("run", "--key", write_key(self.key, text), "--", "true")
                self.assertEqual((result.returncode, result.stderr), (0, ""))

    def test_what_is_no_key_is_refused_and_not_shown(self) -> None:
        for text, complaint in NOT_KEYS.items():
            with self.subTest(complaint):
                self.refused(self.verbatim("env", "--key", write_key(self.key, text)), 2, complaint)

    def test_key_that_others_can_get_at_is_refused(self) -> None:
        for mode in (0o640, 0o604, 0o620):
            write_key(self.key, DIGITS, mode)
            self.refused(self.verbatim("env", "--key", "key"), 2, f"mode {mode:04o}")
        self.refused(self.verbatim("env", VERBATIM_KEY="key"), 2, "chmod 600")

    def test_key_must_be_a_file(self) -> None:
        os.mkfifo(self.folder / "pipe", 0o600)
        self.refused(self.verbatim("env", "--key", "missing"), 2, "No such file")
        for name in ("pipe", "."):
            self.refused(self.verbatim("env", "--key", name), 2, "not a regular file")

    def test_programs_get_the_whole_path_and_not_the_secret(self) -> None:
        key = write_key(self.folder / "it's a key", DIGITS)
        exports = self.verbatim("env", "--key", key.name, "--port=5000", "--encrypt").stdout
        script = exports + 'echo "$VERBATIM_KEY,$VERBATIM_PORT,$VERBATIM_ENCRYPT"'
        output = subprocess.check_output(["sh", "-c", script], text=True)
        self.assertEqual(output, f"{key},5000,1\n")
        self.assertNotIn(DIGITS, exports)

    def test_bad_options_are_refused(self) -> None:
        write_key(self.key, DIGITS)
        for option, value, complaint in [
            *(("--port", bad, "from 1 to 65535") for bad in ("0", "65536", "-1", "80x", "9" * 30)),
            ("--listen", "192.0.2.99", "not an address of this host"),
            ("--listen", "no-such0", "neither an IP address nor an interface"),
            ("--listen", "", "ADDRESS|INTERFACE"),
        ]:
            self.refused(self.verbatim("env", "--key", "key", option, value), 2, complaint)

    def test_network_options_need_a_key(self) -> None:
        for option in ("--encrypt", "--port=5000", "--listen=lo"):
            self.refused(self.verbatim("env", option), 2, "without --key")


if __name__ == "__main__":
    tap.main()
