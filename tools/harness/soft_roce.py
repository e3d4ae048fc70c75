"""A QEMU guest with Soft-RoCE on one end of a veth pair, and a namespace on the other."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tools.harness.hosts import INTERFACE, JUMBO_MTU, Host, cabled_to_this_host
from tools.harness.installation import ORDINARY_USER, Installation, install_into
from tools.harness.process import clean_environment

ROOT = Path(__file__).resolve().parents[2]
GUEST_SECONDS = 7200
# Every program would otherwise load every provider, which is slow under emulation.
PROVIDERS = Path("/usr/lib/x86_64-linux-gnu/libibverbs")


def is_in_guest() -> bool:
    return "GUEST_ARCHIVE" in os.environ


def run_in_guest(build: Path, module: str, arguments: Sequence[str] = ()) -> int:
    """Runs a Python module there, with an installation of the build for guest_site()."""
    with tempfile.TemporaryDirectory(dir=build.resolve()) as folder:
        install_into(build, Path(folder, "prefix"))
        # It has thousands of files, and the guest is slow to read each.
        archive = Path(folder, "prefix.tar")
        subprocess.run(["tar", "-cf", archive, "-C", folder, "prefix"], check=True)
        variables = [f"GUEST_ARCHIVE={archive}", f"TEST_BUILD={build.resolve()}"]
        command = ["env", *variables, sys.executable, "-m", module, *arguments]
        environment = clean_environment() | {"SOFT_ROCE_TIMEOUT": str(GUEST_SECONDS)}
        on_soft_roce = str(ROOT / "tools/on-soft-roce")
        return subprocess.run([on_soft_roce, *command], cwd=ROOT, env=environment).returncode


def guest_site() -> Installation:
    """An ordinary user's, in the guest's memory."""
    site = Installation(Path("/tmp/site/prefix"), Path("/tmp/site/home"), ORDINARY_USER)
    site.home.mkdir(parents=True)
    subprocess.run(["tar", "-xf", os.environ["GUEST_ARCHIVE"], "-C", site.home.parent], check=True)
    site.prefix.chmod(0o755)
    os.chown(site.home, ORDINARY_USER, ORDINARY_USER)
    return site


def provider() -> Path:
    return next(PROVIDERS.glob("librxe-rdmav*.so"))


@contextmanager
def guest_hosts() -> Iterator[Sequence[Host]]:
    """The host that has Soft-RoCE, and the one that has not."""
    with cabled_to_this_host(JUMBO_MTU) as hosts:
        for change in ("delete rxe0", f"add rxe0 type rxe netdev {INTERFACE}"):
            subprocess.run(["rdma", "link", *change.split()], check=True)
        for node in Path("/dev/infiniband").iterdir():
            node.chmod(0o666)
        yield hosts
