"""Every call of the stand-ins for vendors' libraries, against the types in upstream's headers."""

import ctypes
import errno
import os
import re
import subprocess
import sys
import unittest

from tests.build import LIBRARIES
from tests.cli.test_symbols import listed
from tools.harness import tap

# The manual pages give these a convention other than that of their type.
EXCEPTIONS = {
    "efadv_get_max_rq_depth": -errno.EOPNOTSUPP,
    "efadv_get_max_sq_depth": -errno.EOPNOTSUPP,
    "mlx5dv_qp_cancel_posted_send_wrs": -errno.EOPNOTSUPP,
    "mlx5dv_devx_uar_export_dmabuf_fd": -1,
    "mlx5dv_vfio_get_events_fd": -1,
}
CONVENTIONS: dict[str, tuple[type | None, object]] = {
    "*": (ctypes.c_void_p, None),
    "int": (ctypes.c_int, errno.EOPNOTSUPP),
    "ssize_t": (ctypes.c_ssize_t, -1),
    "uint8_t": (ctypes.c_uint8, 0),
    "_Bool": (ctypes.c_bool, False),
    "void": (None, None),
}
CANNOT_FAIL = "_mlx5dv_get_export_sizes"


def return_types(header: str) -> dict[str, str]:
    """Empty if the system's release does not have the header yet."""
    source = f"#if __has_include(<infiniband/{header}>)\n#include <infiniband/{header}>\n#endif"
    text = subprocess.check_output(["cc", "-std=gnu11", "-E", "-"], input=source, text=True)
    text = re.sub(r"^#.*", "", text, flags=re.MULTILINE)
    found = re.findall(r"(\*|\b(?:int|ssize_t|uint8_t|_Bool|void)\b)\s*(\w+dv_\w+)\s*\(", text)
    return {name: kind for kind, name in found}


def said_by(library: str, call: str, verbose: bool) -> str:
    program = f"import ctypes; ctypes.CDLL({str(LIBRARIES / library)!r}).{call}(None)"
    environment = os.environ | {"VERBATIM_QUIET": "0", "VERBATIM_VERBOSE": str(int(verbose))}
    return subprocess.run(
        [sys.executable, "-c", program], env=environment, capture_output=True, text=True, check=True
    ).stderr


class Vendors(unittest.TestCase):
    def check_library(self, file: str, header: str, at_least: int) -> None:
        library = ctypes.CDLL(str(LIBRARIES / file), use_errno=True)
        types = return_types(header)
        names = {symbol.partition("@")[0] for symbol in listed(file)} & types.keys() - {CANNOT_FAIL}
        self.assertGreaterEqual(len(names), at_least)
        for name in names:
            call = library[name]
            call.restype, usual = CONVENTIONS[types[name]]
            ctypes.set_errno(0)
            outcome = call(None, None, None), ctypes.get_errno()
            self.assertEqual(outcome, (EXCEPTIONS.get(name, usual), errno.EOPNOTSUPP), name)

    def test_mlx5_calls_refuse_in_their_own_conventions(self) -> None:
        self.check_library("libmlx5.so.1", "mlx5dv.h", at_least=100)

    def test_efa_calls_refuse_in_their_own_conventions(self) -> None:
        self.check_library("libefa.so.1", "efadv.h", at_least=4)

    def test_other_vendors_calls_refuse_in_their_own_conventions(self) -> None:
        self.check_library("libmlx4.so.1", "mlx4dv.h", at_least=4)
        self.check_library("libmana.so.1", "manadv.h", at_least=0)
        self.check_library("libhns.so.1", "hnsdv.h", at_least=0)
        self.check_library("libionic.so.1", "ionic_dv.h", at_least=0)

    def test_export_sizes_honours_its_length(self) -> None:
        sizes = (ctypes.c_uint32 * 3)(7, 7, 7)
        ctypes.CDLL(str(LIBRARIES / "libmlx5.so.1"))[CANNOT_FAIL](sizes, ctypes.c_size_t(8))
        self.assertEqual(list(sizes), [0, 0, 7])

    def test_a_refusal_is_explained(self) -> None:
        self.assertEqual(
            said_by("libmlx5.so.1", "mlx5dv_dek_create", verbose=False),
            "verbatim: mlx5dv_dek_create needs a real mlx5 adapter, which this device is not.\n",
        )
        self.assertEqual(
            said_by("libmlx5.so.1", "mlx5dv_create_qp", verbose=False),
            "verbatim: mlx5dv_create_qp needs --device mlx5.\n",
        )

    def test_probes_are_explained_only_on_request(self) -> None:
        for library, call in [
            ("libmlx5.so.1", "mlx5dv_is_supported"),
            ("libefa.so.1", "efadv_query_device"),
        ]:
            self.assertEqual(said_by(library, call, verbose=False), "")
            self.assertIn(call, said_by(library, call, verbose=True))


if __name__ == "__main__":
    os.environ["VERBATIM_QUIET"] = "1"
    tap.main()
