"""The cases that need something that qemu-user 7.2 does not give, and how each then fails.

They are run all the same, since a later QEMU may do more. Only the failure that is named here is
counted as a skip: a case that fails in another way, or crashes, has failed.
"""

import re
from fnmatch import fnmatchcase

from tools.harness.tap import Case

NOT_ADOPTED = "userfaultfd, which holds them off, is blocked"
NO_COMPLETION = "in vain for a completion"
NO_THP_CONTROL = "prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0) is -1"
WRONGLY_EXPLAINED = 'count_explanations("") is'

# By limit: a pattern for "FOLDER/PROGRAM: CASE", and a part of the first check that it fails.
LIMITS: dict[str, list[tuple[str, str]]] = {
    "has a thread of its own and no userfaultfd, so no page is adopted": [
        ("pages/*", NOT_ADOPTED),
        ("pages/test_adoption: all_globals_can_be_registered: *", "share && strstr(why,"),
        ("pages/test_adoption: the_longest_stretch_is_shared", "share is false"),
        ("pages/test_limits: many_regions_use_a_quarter_of_the_mappings: *", "shares[100] &&"),
        ("pages/test_remapping: realloc_keeps_the_bytes", "share is false"),
        ("pages/test_regions: a_region_works_on_after_a_fork", "is_shared(pages) is 0"),
    ],
    "allows neither adoption nor process_vm_readv, so the target must move the bytes": [
        ("fabric/test_failures: writes_reach_a_stopped_peer", "in vain for (result = fi_cq_read"),
        ("mlx5/test_dc: a_write_needs_no_help_from_its_target", NO_COMPLETION),
        ("mlx5/test_formats: an_unlike_completion_starts_a_new_burst", 'counter("rx_cqe_titles")'),
        ("network/test_streams: peers_on_one_host_still_share_memory", NO_COMPLETION),
        ("verbs/test_stops: one_sided_operations_need_no_running_target: *", NO_COMPLETION),
    ],
    "ignores madvise": [
        ("pages/test_validation: long_file_names_do_not_confuse: *", "== 38 * PAGE is false"),
        (
            "pages/test_validation: pages_beyond_the_end_of_a_file_are_refused: *",
            "attempt(address, length, writable) is 0",
        ),
        (
            "peer_memory/test_clients: bad_pages_are_refused_and_released: past the end of the *",
            "FULL_ACCESS) succeeded",
        ),
        ("peer_memory/test_clients: child_keeps_the_clients_and_not_the_pins", "!cpu_can_read("),
        ("verbs/test_mailboxes: child_cannot_use_its_parents_allocator", "!is_mapped(mailbox"),
        ("verbs/test_special_regions: advice_brings_pages_in", "is_resident(end.buffer) is false"),
    ],
    "gives no control of huge pages": [
        ("verbs/test_mailboxes: *", NO_THP_CONTROL),
        ("verbs/test_mailboxes: pages_are_what_they_are_said_to_be", '"ShmemPmdMapped:"'),
        ("verbs/test_mailboxes: with_hugetlb_pages: a peer *", "->pages >= least is false"),
        ("verbs/test_mailboxes: with_hugetlb_pages: they are taken *", "pages_of(allocator) is 1"),
    ],
    "ignores RLIMIT_AS": [
        (
            "guest/test_refused_links: request_fails_within_its_budget: no address space",
            'in vain for an explanation with "memory"',
        ),
    ],
    "shows the host's system call numbers in /proc": [
        ("cm/test_events: *", "in vain for sleeper_is_in(SYS_"),
        ("pages/test_freezing: stacks_are_never_adopted", "in vain for sleeps_in(thread, call)"),
    ],
    "is the file that /proc names as the program, so a caller's place is only an offset": [
        (
            "faults/test_checker: a_change_is_found_however_late_and_reported_once",
            '"called from post_send (work.c") is 0',
        ),
        ("faults/test_checker: a_report_leaves_the_program_no_child", '"test_checker.c") is 0'),
    ],
    "gives only four bytes of TCP_INFO, so a silent host is not noticed": [
        (case, NO_COMPLETION)
        for case in [
            "mlx5/test_streams: a_lost_target_fails_only_its_own_stream",
            "network/test_outages: each_qp_has_a_budget_of_its_own",
            "network/test_outages: partition_after_the_request_has_arrived_is_noticed",
            "network/test_outages: partition_past_the_budget_*",
            "network/test_outages: path_that_drops_long_packets_exceeds_the_retries",
            "network/test_outages: request_after_a_long_partition_has_its_whole_budget",
        ]
    ],
    "has no MCAST_JOIN_GROUP, so multicast stays within the host": [
        ("cm/test_datagrams: members_receive_until_they_leave: *", NO_COMPLETION),
        ("verbs/test_multicast: members_come_and_go", NO_COMPLETION),
    ],
    "is so slow that a peer seems late": [
        ("cm/test_scale: ten_thousand_connections_fit_in_1024_open_files", WRONGLY_EXPLAINED),
        (
            "peer_memory/test_peer_traffic: operations_cross_the_ends_of_runs: *",
            WRONGLY_EXPLAINED,
        ),
    ],
    "is too slow for tens of thousands of registrations that each find no way to adopt": [
        ("pages/test_limits: many_regions_use_a_quarter_of_the_mappings: *", "Missed its deadline"),
    ],
}

# A failed check, or else how the case ended, as tests/support prints them.
_FAILURE = re.compile(r"^(?:\S+:\d+: process \d+|ERROR): (?!ld\.so)(.*)", re.MULTILINE)
_CRASH = "qemu: uncaught target signal"


def excuse_for(program: str, case: Case) -> str | None:
    failure = _FAILURE.search(case.output)
    if not failure or _CRASH in case.output:
        return None
    for limit, expectations in LIMITS.items():
        for pattern, expected in expectations:
            if fnmatchcase(f"{program}: {case.name}", pattern) and expected in failure[1]:
                return f"qemu-user {limit}"
    return None
