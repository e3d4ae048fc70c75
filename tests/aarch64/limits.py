"""The cases that need something that qemu-user 7.2 does not give, by what that is.

They are run all the same, and only a failure is counted as a skip, since a later QEMU may do more.
"""

from fnmatch import fnmatchcase

# Each pattern is matched with "FOLDER/PROGRAM: CASE".
LIMITS: dict[str, list[str]] = {
    "has a thread of its own and no userfaultfd, so no page is adopted": [
        "pages/test_adoption: *",
        "pages/test_children: *",
        "pages/test_freezing: *",
        "pages/test_limits: *",
        "pages/test_properties: *",
        "pages/test_remapping: *",
        "pages/test_shared_files: *",
        "pages/test_regions: a_region_works_on_after_a_fork",
        "pages/test_regions: after_fork_init_a_child_has_no_adopted_pages",
    ],
    "allows neither adoption nor process_vm_readv, so the target must move the bytes": [
        "fabric/test_failures: writes_reach_a_stopped_peer",
        "mlx5/test_dc: a_write_needs_no_help_from_its_target",
        "mlx5/test_formats: an_unlike_completion_starts_a_new_burst",
        "network/test_streams: peers_on_one_host_still_share_memory",
        "verbs/test_stops: one_sided_operations_need_no_running_target: *",
    ],
    "ignores madvise": [
        "pages/test_validation: long_file_names_do_not_confuse: *",
        "pages/test_validation: pages_beyond_the_end_of_a_file_are_refused: *",
        "peer_memory/test_clients: bad_pages_are_refused_and_released: past the end of the file",
        "peer_memory/test_clients: child_keeps_the_clients_and_not_the_pins",
        "verbs/test_mailboxes: child_cannot_use_its_parents_allocator",
        "verbs/test_special_regions: advice_brings_pages_in",
    ],
    "gives no control of huge pages": [
        "verbs/test_mailboxes: largest_page_size_is_a_rounding_unit",
        "verbs/test_mailboxes: pages_are_what_they_are_said_to_be",
        "verbs/test_mailboxes: required_huge_pages_may_be_missing",
        "verbs/test_mailboxes: with_hugetlb_pages: *",
    ],
    "has no preadv2, so a withdrawn event leaves its descriptor readable": [
        "cm/test_datagrams: leaving_early_cancels_the_event",
        "cm/test_events: the_descriptor_is_readable_while_an_event_waits",
        "cm/test_events: waiting_events_move_with_their_id",
        "cm/test_failures: requests_beyond_the_backlog_wait_their_turn",
        "core/test_event_queue: withdrawal_leaves_the_others_in_order",
        "verbs/test_lifetimes: destroying_a_cq_withdraws_its_unread_events",
    ],
    "shows the host's system call numbers in /proc": [
        "cm/test_events: a_channel_can_be_destroyed_under_a_waiting_thread: *",
        "cm/test_events: a_thread_that_comes_after_the_destruction_waits_too: *",
    ],
    "is the file that /proc names as the program, so a caller's place is only an offset": [
        "faults/test_checker: a_change_is_found_however_late_and_reported_once",
        "faults/test_checker: a_report_leaves_the_program_no_child",
    ],
    "gives only four bytes of TCP_INFO, so a silent host is not noticed": [
        "mlx5/test_streams: a_lost_target_fails_only_its_own_stream",
        "network/test_outages: each_qp_has_a_budget_of_its_own",
        "network/test_outages: partition_after_the_request_has_arrived_is_noticed",
        "network/test_outages: partition_past_the_budget_*",
        "network/test_outages: path_that_drops_long_packets_exceeds_the_retries",
        "network/test_outages: request_after_a_long_partition_has_its_whole_budget",
    ],
    "has no MCAST_JOIN_GROUP, so multicast stays within the host": [
        "cm/test_datagrams: members_receive_until_they_leave: *",
        "verbs/test_multicast: members_come_and_go",
    ],
    "is so slow that a peer on another host seems late": [
        "cm/test_scale: ten_thousand_connections_fit_in_1024_open_files",
        "peer_memory/test_peer_traffic: operations_cross_the_ends_of_runs: *",
        "verbs/test_xrc: wait_for_a_receive_ends_with_the_srqs_process",
    ],
}


def excuse_for(program: str, case: str) -> str | None:
    for limit, patterns in LIMITS.items():
        if any(fnmatchcase(f"{program}: {case}", pattern) for pattern in patterns):
            return f"qemu-user {limit}"
    return None
