"""The tests of rdma-core's suite that skip on this device, or cannot pass, and why."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

# The releases whose suites this list describes: those of Debian 12 and 13.
RDMA_CORE_VERSIONS = ("44", "56")


@dataclass(frozen=True)
class Skip:
    reason: str
    tests: Sequence[str]  # with * as a wildcard
    says: str  # a pattern for the suite's own message, so that a skip for another cause shows
    devices: Sequence[str] = ("ib", "roce", "mlx5")
    always: bool = True  # False where it depends on the machine
    fails: bool = False  # True if it takes the feature for granted, instead of skipping

    def covers(self, device: str, test: str) -> bool:
        return device in self.devices and any(fnmatchcase(test, each) for each in self.tests)

    def explains(self, message: str) -> bool:
        return bool(re.search(self.says, message))


NO_RAW_QP = r"by root on Ethernet link layer|(QP type 8|Raw Packet QP .*) is not supported"


def on_mlx5(reason: str, files: Sequence[str], says: str) -> Skip:
    return Skip(reason, [f"test_mlx5_{file}" for file in files], says, ["mlx5"])


EXPECTED_SKIPS = [
    Skip("needs an Ethernet link layer", ["*_create_ah_roce"], "is InfiniBand", ["ib", "mlx5"]),
    Skip(
        "needs raw Ethernet",
        ["test_flow.*", "test_rss_traffic.*", "*_raw_qp", "*_raw_qp*_attr"],
        NO_RAW_QP,
    ),
    Skip(
        "needs a GPU",
        ["test_cuda_dmabuf.*", "test_mlx5_cuda_umem.*", "test_mlx5_dmabuf.*"],
        "(?i)cuda",
    ),
    Skip("needs a GPU's dma-buf", ["test_mr.DmaBuf*"], "(?i)dma-?buf|/dev/dri"),
    Skip(
        "needs huge pages to be reserved",
        ["test_odp.*_huge_*", "test_parent_domain.*.test_huge_page_traffic"],
        "no huge pages",
        always=False,
    ),
    Skip("a ConnectX cannot resize an SRQ", ["test_srq.*.test_resize_srq"], "SRQ resize", ["mlx5"]),
    Skip(
        "this personality has no tag matching",
        ["test_tag_matching.*"],
        "Extended CQ is not supported",
        ["mlx5"],
    ),
    Skip("needs an EFA adapter", ["test_efa*"], "non EFA device"),
    Skip("needs an mlx5 adapter's PCI function", ["test_mlx5_vfio.*"], "PCI device"),
    on_mlx5("needs raw Ethernet", ["timestamp.*_raw_traffic"], NO_RAW_QP),
    on_mlx5("atomics on device memory's own addresses are unsupported", ["dm_ops.*"], "MEMIC"),
    on_mlx5("DEVX has no on-demand paging", ["devx.*_odp_*"], "ODPv2"),
    on_mlx5("a QP needs its doorbell record", ["devx.*_doorbell_less_*"], "HCA CAPs 2"),
    on_mlx5("packet pacing is unsupported", ["pp.*"], "Packet pacing"),
    on_mlx5("virtio's doorbells are unsupported", ["var.*"], "VAR allocation"),
    on_mlx5(
        "flow steering is unsupported",
        ["dr.*", "flow.*"],
        f"{NO_RAW_QP}|Extended CQ is not supported|NIC flow table|Eswitch|PCI device",
    ),
    on_mlx5("crypto is unsupported", ["crypto.*"], "Crypto login details"),
    on_mlx5("signatures are unsupported", ["mkey.*_sig_*"], "Create (Mkey|Mlx5DV QP) is not"),
    on_mlx5("LAG is unsupported", ["lag_affinity.*"], f"{NO_RAW_QP}|LAG affinity"),
    on_mlx5("receiving out of order is unsupported", ["ooo_qp.*"], "OOO feature"),
    on_mlx5("scheduling is unsupported", ["sched.*"], "schedule elements"),
    on_mlx5("needs an Ethernet link layer", ["udp_sport.*"], "No supported port"),
    Skip(
        "assumes that queues can be put in huge pages, and so fail where none are reserved",
        ["test_mlx5_huge_page.*.test_obj_on_huge"],
        "PyverbsRDMAError not raised",
        ["mlx5"],
        always=False,
        fails=True,
    ),
    Skip(
        "needs raw Ethernet or an mlx5 adapter's clock",
        ["test_mlx5_timestamp.*"],
        f"{NO_RAW_QP}|timestamp to nanoseconds",
        ["ib", "roce"],
        always=False,
    ),
    Skip(
        "needs an mlx5 adapter",
        ["test_mlx5_*"],
        "non MLX5|not an MLX5|No supported port",
        ["ib", "roce"],
    ),
]


def expected_skip(device: str, test: str) -> Skip | None:
    """The first entry that covers a test decides."""
    return next((skip for skip in EXPECTED_SKIPS if skip.covers(device, test)), None)
