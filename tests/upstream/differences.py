"""The cases that fail on Soft-RoCE (Linux 6.1, rdma-core 44), and why Verbatim does not follow it.

A case stops at its first difference, so the rest of it has no second opinion.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase


@dataclass(frozen=True)
class Difference:
    soft_roce: str  # what it does
    authority: str  # what decides against that
    cases: Sequence[str]  # the starts of PROGRAM/CASE, with * as a wildcard
    always: bool = True  # False where it takes a race

    def covers(self, case: str) -> bool:
        return any(fnmatchcase(case, f"{pattern}*") for pattern in self.cases)


EVENTS = "ibv_get_async_event(3) and the specification give that event for it"
UNSETTLED = "Nothing: it is slow or stalls under emulation, for a cause that is not known"

# The first entry that covers a case decides.
DIFFERENCES = [
    # Errors and events
    Difference(
        "A right that the QP lacks is a remote invalid request",
        "Not settled: descriptions of the statuses allow both. Verbatim reports a missing right "
        "as a remote access error, whether the region or the QP lacks it",
        [
            "errors/remote_access_error: *QP's rights",
            "states/rights_can_change_in_rts",
            "streaks/*take_rights_from_qp",
        ],
    ),
    Difference(
        "The target of an access violation gets no IBV_EVENT_QP_ACCESS_ERR",
        EVENTS,
        [
            "errors/remote_access_error",
            "lifetimes/destroying_a_qp_waits_for_acknowledgements",
            "lifetimes/destroying_a_qp_withdraws_its_unread_events",
        ],
    ),
    Difference(
        "A QP in RTR gets no IBV_EVENT_COMM_EST for its first request",
        EVENTS,
        ["states/rtr_responds_and_announces_the_first_request"],
    ),
    Difference(
        "A failed QP on an SRQ gets no IBV_EVENT_QP_LAST_WQE_REACHED",
        EVENTS,
        ["srq/failed_qp_leaves_the_receives", "srq/killed_senders_take_no_receive_with_them"],
    ),
    Difference(
        "A bad lkey is a local QP operation error",
        "The specification makes it a local protection error",
        [
            "errors/local_protection_error: SEND, unknown key",
            "errors/local_protection_error: SEND, stale key",
            "errors/local_protection_error: SEND, other PD",
            "errors/bad_receive_fails_both_ends",
            "regions/deregistration_stops_a_waiting_send",
            "streaks/*deregister_source",
            "streaks/*show_foreign_key_inline_first",
            "windows/window_key_is_no_lkey",
        ],
    ),
    Difference(
        "A receive that is too small is a local QP operation error, and a remote operation error",
        "The specification makes it a local length error, and a remote invalid request",
        [
            "errors/receive_too_small",
            "srq/receive_too_small",
            "streaks/*post_short_receive",
            "uc/receive_too_small",
            "ud/no_room_for_the_header",
        ],
    ),
    Difference(
        "ibv_post_send refuses an unaligned atomic",
        "The specification leaves that check to the responder, as a remote invalid request",
        ["errors/unaligned_atomic_is_an_invalid_request"],
    ),
    Difference(
        "A receive that fails raises no event on a CQ that is armed for solicited ones",
        "ibv_req_notify_cq(3) counts every unsuccessful completion as solicited",
        ["completions/errors_count_as_solicited"],
    ),
    Difference(
        "Some requests never complete: behind a local error, in ERR, or behind a waiting bind",
        "The specification completes every signalled or failed request, in order",
        [
            "errors/requests_before_an_error_succeed_and_later_ones_flush: local",
            "errors/posting_in_error_flushes_at_once",
            "windows/bind_keeps_its_place_in_the_queue",
        ],
    ),
    Difference(
        "A retry_cnt of 7 retries for ever",
        "The specification gives 7 that meaning for rnr_retry only",
        [
            "retries/retry_budget_is_spent_before_failing",
            "failures/a_killed_peer_is_disconnected",
        ],
    ),
    # States
    Difference(
        "SQD raises IBV_EVENT_SQ_DRAINED early or unasked, and does not resume",
        "ibv_modify_qp(3) makes the event depend on en_sqd_async_notify. The specification raises "
        "it after the requests under way, and runs the others on the return to RTS",
        [
            "paused_sends/requests_posted_in_sqd_wait_for_rts",
            "paused_sends/drained_comes_after_the_request_under_way",
            "paused_sends/sqd_responds_and_is_silent_unless_asked",
        ],
    ),
    Difference(
        "A change of attributes in SQD is sometimes refused, though no request is under way",
        "The specification allows it once the send queue has drained",
        ["states/every_transition_with_every_attribute"],
        always=False,
    ),
    Difference(
        "A failed send moves a UC or UD QP to ERR",
        "The specification moves it to SQE, where it still receives",
        ["paused_sends/failed_unreliable_send_stops_only_the_send_queue"],
    ),
    Difference(
        "ibv_modify_qp takes a pkey_index, path_mtu or max_dest_rd_atomic that is out of range",
        "The specification refuses values beyond what the device and the port report",
        [
            "states/bad_values_change_nothing: pkey_index",
            "states/bad_values_change_nothing: path_mtu 0",
            "states/bad_values_change_nothing: max_dest_rd_atomic",
        ],
    ),
    Difference(
        "ibv_query_qp reports other capacities than ibv_create_qp did",
        "ibv_create_qp(3) writes back the QP's actual ones",
        ["queries/qp_reports_how_it_was_made"],
    ),
    # Posting
    Difference(
        "A queue takes more requests than its depth, or frees slots before they are polled",
        "Either is allowed, but a program may rely only on the depth, and adapters refuse more",
        [
            "posting/never_signalling_fills_the_queue",
            "posting/slots_are_freed_by_polling",
            "posting/receive_queue_fills",
            "streaks/queue_still_fills_after_a_run",
            "builders/batch_is_all_or_nothing: a full queue",
        ],
    ),
    Difference(
        "A post that the QP's state forbids fails without setting bad_wr",
        "ibv_post_send(3) and ibv_post_recv(3) return the failing request through it",
        ["posting/receives_are_refused_in_reset", "posting/sends_are_refused_before_rts"],
    ),
    Difference(
        "Too much inline data crashes ibv_post_send, and ibv_wr_complete accepts it",
        "ibv_wr_post(3) limits it to max_inline_data, and fails the batch on an error",
        [
            "posting/too_much_inline_data_is_refused",
            "builders/batch_is_all_or_nothing: too much inline data",
        ],
    ),
    Difference(
        "Inline data that is set through ibv_wr_* fails or arrives cut short",
        "ibv_wr_post(3) copies it during the call, and concatenates a list",
        [
            "builders/every_operation_works: SEND",
            "builders/every_operation_works: WRITE",
            "builders/lists_are_concatenated",
            "builders/batch_runs_in_order_with_inline_data_copied_at_once",
        ],
    ),
    Difference(
        "A QP can be made for atomic writes, which then fail",
        "ibv_wr_post(3) fails the creation of a QP for an operation that it does not support",
        ["builders/atomic_write_stores_eight_aligned_bytes"],
    ),
    Difference(
        "After ibv_next_poll has run dry, ibv_start_poll finds a completion that is not there",
        "ibv_create_cq_ex(3) gives ENOENT for an empty CQ",
        ["extended_cqs/running_dry_leaves_no_phantom"],
    ),
    # Memory and datagrams
    Difference(
        "A window lets in accesses beyond its ends, if they are within its region",
        "ibv_bind_mw(3) binds it to an address and a length",
        [
            "windows/window_grants_what_its_region_does_not",
            "windows/window_has_a_start",
            "windows/zero_based_window_takes_offsets",
        ],
    ),
    Difference(
        "Deregistering a region that has a window bound gives EINVAL",
        "Not settled: ibv_dereg_mr(3) says only that it fails. Verbatim gives EBUSY, as for any "
        "other object that is in use",
        ["windows/bound_window_holds_its_region"],
    ),
    Difference(
        "The completion of a send with invalidate lacks IBV_WC_WITH_INV",
        "ibv_poll_cq(3) has that flag say that invalidated_rkey is valid",
        ["windows/remote_invalidation_ends_access"],
    ),
    Difference(
        "Memory that is PROT_NONE can be registered",
        "Not settled: Linux 6.1 forces the pinning. Verbatim could not read such memory",
        ["regions/protected_memory_is_refused"],
    ),
    Difference(
        "The receives of an SRQ are checked against the QP's PD",
        "The specification checks them against the SRQ's",
        ["srq/srq_may_be_in_another_pd"],
    ),
    Difference(
        "ibv_modify_srq does not give back the size that the SRQ has got",
        "Not settled: ibv_modify_srq(3) is silent. Verbatim does as ibv_create_srq(3) says",
        ["srq/resizing_keeps_the_receives", "srq/resizing_under_traffic"],
    ),
    Difference(
        "A qkey with its high bit set is sent as it is",
        "The specification then sends the QP's own qkey",
        ["ud/high_bit_of_a_qkey_means_the_senders_own"],
    ),
    # The connection manager
    Difference(
        "The packet lifetime on RoCE is 18",
        "Linux 6.12 has 16",
        ["roce/the_path_follows*default", "roce/the_path_follows*after the route"],
    ),
    Difference(
        "A synchronous rdma_accept of a lookup leaves the request in id->event",
        "rdma-core 65 acknowledges it",
        ["datagrams/synchronous_lookups_wait_on_the_active_side_only"],
    ),
    Difference(
        "The wildcard as a destination stays the wildcard, and gets loopback for a source",
        "Here loopback is an address of the adapter, so that is what the wildcard resolves to",
        ["addresses/resolving_finds_a_source*wildcard"],
    ),
    Difference(
        "A request beyond the backlog, or a disconnect ahead of rdma_establish, is dropped",
        "It is taken when it is sent again, 4 s later. Verbatim does the same without the delay",
        [
            "failures/requests_beyond_the_backlog_wait_their_turn",
            "handshake/a_disconnect_waits_for_the_active_side_to_establish",
        ],
    ),
    Difference(
        "Destroying an id that has rejected its own reply takes over a minute",
        "Linux does not cancel the reply's retries there, and logs the wait as a fault",
        ["handshake/a_refused_answer_rejects_the_peer: a second accept"],
    ),
    Difference(
        "A request that waits while its listener migrates is never shown",
        "rdma_migrate_id(3) moves the pending events with the id",
        ["events/waiting_requests_move_with_their_listener"],
    ),
    Difference(
        "A failed rdma_create_qp leaves the CQs that it has destroyed in the attributes",
        "Nothing can use those pointers, and a program that tries again needs them gone",
        ["endpoints/the_library_s_queues_come_and_go_with_the_queue_pair"],
    ),
    Difference(
        "These do not finish in time",
        UNSETTLED,
        [
            "completions/overrun_by_several_qps",
            "kills/random_kills_never_harm_the_survivor",
            "lifetimes/thousands_of_connections_leak_nothing",
            "ordering/write_lands_before_a_later_send: 8 MiB",
            "regions/deregistration_stops_all_access: large reads",
            "states/leaving_rts_stops_all_access",
            "threads/threads_share_a_qp_and_a_cq",
            "threads/threads_have_qps_of_their_own",
        ],
        always=False,
    ),
]
