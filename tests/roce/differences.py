"""The cases that fail between Verbatim and Soft-RoCE (Linux 6.1, rdma-core 44), and why."""

from dataclasses import replace

from tests.upstream.differences import DIFFERENCES as ON_SOFT_ROCE
from tests.upstream.differences import Difference

# By the device that has the case's first process. The other has its child.
ACROSS = {
    "verbatim": [
        Difference(
            "It allows 128 reads at once, and the connection gets Verbatim's 16",
            "The case expects two devices of one kind",
            ["connections/bad_terms_are_refused_and_change_nothing"],
        ),
        Difference(
            "Its kernel rejects a request that a killed listener has left, with reason 28",
            "The case expects a host where nothing speaks for a killed process",
            ["failures/a_listener_killed_before_it_answers"],
        ),
    ],
    "soft-roce": [
        Difference(
            "It allows 128 reads at once, and the connection gets Verbatim's 16",
            "The case expects two devices of one kind",
            ["connections/bad_terms_are_refused_and_change_nothing"],
        ),
        Difference(
            "It hears nothing when a process on Verbatim is killed, and takes no notice of ICMP",
            "Nothing: no kernel speaks for that process, so it is as if its host had failed",
            [
                "failures/a_peer_killed_before_it_answers_a_disconnect",
                "failures/a_listener_killed_before_it_answers",
                "failures/a_client_killed_in_the_handshake",
            ],
        ),
        Difference(
            "It finds no route to a loopback address",
            "The case goes on at one, which only Verbatim takes for an address of the adapter",
            ["datagrams/a_failed_lookup_is_unreachable"],
        ),
    ],
}


def difference_in(case: str, first: str) -> Difference | None:
    """Soft-RoCE's own differences show only where it has the end that they concern."""
    known = [*ACROSS[first], *(replace(each, always=False) for each in ON_SOFT_ROCE)]
    return next((each for each in known if each.covers(case)), None)
