#include "adapter/counters.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/fork.h"
#include "base/report.h"
#include "base/settings.h"
#include "base/users.h"

static const char *const names[VB_COUNTER_COUNT] = {
    [VB_COUNT_NARROW_ENTRIES] = "rx_cqe_64",
    [VB_COUNT_WIDE_ENTRIES] = "rx_cqe_128",
    [VB_COUNT_PADDED_ENTRIES] = "rx_cqe_padded",
    [VB_COUNT_TITLES] = "rx_cqe_titles",
    [VB_COUNT_SMALL_WITH_HASH] = "rx_mini_cqe_hash",
    [VB_COUNT_SMALL_WITH_CHECKSUM] = "rx_mini_cqe_csum",
    [VB_COUNT_SMALL_WITH_STRIDE] = "rx_mini_cqe_csum_stridx",
    [VB_COUNT_SCATTERED] = "rx_scatter_to_cqe",
    [VB_COUNT_DC_REQUESTS] = "dci_requests",
    [VB_COUNT_DC_TURNS] = "dci_target_changes",
    [VB_COUNT_DC_CONNECTS] = "rx_dct_connect",
    [VB_COUNT_DC_KEY_VIOLATIONS] = "rx_dct_key_violations",
    [VB_COUNT_STREAM_OVERLAPS] = "dci_stream_overlaps",
    [VB_COUNT_STREAM_ERRORS] = "dci_stream_errors",
    [VB_COUNT_STREAM_RESETS] = "dci_stream_resets",
    [VB_COUNT_AH_MAPPINGS] = "ah_mappings",
    [VB_COUNT_REQUEST_ERRORS] = "req_cqe_error",
    [VB_COUNT_REQUEST_FLUSHES] = "req_cqe_flush_error",
    [VB_COUNT_REQUEST_ACCESS_ERRORS] = "req_remote_access_errors",
    [VB_COUNT_INVALID_REQUESTS] = "req_remote_invalid_request",
    [VB_COUNT_RECEIVE_ERRORS] = "resp_cqe_error",
    [VB_COUNT_RECEIVE_FLUSHES] = "resp_cqe_flush_error",
    [VB_COUNT_REFUSED_ACCESSES] = "resp_remote_access_errors",
    [VB_COUNT_TIMEOUTS] = "local_ack_timeout_err",
    [VB_COUNT_RNR_FAILURES] = "rnr_nak_retry_err",
    [VB_COUNT_BAD_SOURCES] = "rx_bad_source",
    [VB_COUNT_BAD_LENGTHS] = "rx_bad_length",
    [VB_COUNT_BAD_ICRCS] = "rx_bad_icrc",
    [VB_COUNT_BAD_PKEYS] = "rx_bad_pkey",
    [VB_COUNT_BAD_OPCODES] = "rx_bad_opcode",
    [VB_COUNT_DUPLICATES] = "duplicate_request",
    [VB_COUNT_SEQUENCE_NAKS_SENT] = "out_of_sequence",
    [VB_COUNT_SEQUENCE_NAKS_TAKEN] = "packet_seq_err",
    [VB_COUNT_IMPLIED_NAKS] = "implied_nak_seq_err",
    [VB_COUNT_EARLY_RESENDS] = "roce_adp_retrans",
    [VB_COUNT_CNPS_SENT] = "np_cnp_sent",
    [VB_COUNT_CNPS_TAKEN] = "rp_cnp_handled",
};

/* In the tables, so that a child starts from nothing. */
static _Atomic uint64_t *error_count(uint32_t slot, enum vb_counter counter)
{
    struct vb_error_counts *errors =
        (struct vb_error_counts *)(vb_tables + vb_error_counts_at(slot));

    return &errors->counts[counter - VB_COUNTERS_IN_ROW];
}

void vb_count_error(const struct vb_port *port, enum vb_counter counter)
{
    ++*error_count(port->slot, counter);
}

const char *vb_counter_name(enum vb_counter counter)
{
    return names[counter];
}

static uint64_t sum_of_rows(uint32_t slot, enum vb_counter counter)
{
    const struct vb_counter_row *rows =
        (const struct vb_counter_row *)(vb_tables + vb_counter_rows_at(slot));
    uint32_t used = vb_load_relaxed(&vb_presence()->guard_count);
    uint64_t sum = 0;

    for (uint32_t row = 0; row < used && row < VB_COUNTER_ROWS; row++)
        sum += vb_load_relaxed(&rows[row].counts[counter]);
    return sum;
}

/* By slot, from before the core last stopped. */
static uint64_t earlier[VB_MAX_PORTS][VB_COUNTER_COUNT];

static uint64_t total_of(uint32_t slot, enum vb_counter counter)
{
    if (!vb_tables || slot >= vb_port_count())
        return earlier[slot][counter];
    return earlier[slot][counter] + (counter < VB_COUNTERS_IN_ROW ? sum_of_rows(slot, counter)
                                                                  : *error_count(slot, counter));
}

uint64_t vb_counter_read(const struct vb_port *port, enum vb_counter counter)
{
    vb_core_hold();

    uint64_t total = total_of(port->slot, counter);

    vb_core_release();
    return total;
}

static void carry_over(void)
{
    for (uint32_t slot = 0; slot < vb_port_count(); slot++) {
        for (unsigned counter = 0; counter < VB_COUNTER_COUNT; counter++)
            earlier[slot][counter] = total_of(slot, counter);
    }
}

static void forget_counts(void)
{
    memset(earlier, 0, sizeof(earlier));
}

__attribute__((constructor)) static void register_hooks(void)
{
    vb_on_fork(forget_counts);
    vb_on_stop(VB_STOP_CONNECTIONS, carry_over);
}

/* At exit, since many programs never close the device. */
__attribute__((destructor)) static void summarise(void)
{
    for (unsigned counter = 0; counter < VB_COUNTER_COUNT; counter++) {
        uint64_t total = 0;

        for (uint32_t slot = 0; slot < VB_MAX_PORTS; slot++)
            total += total_of(slot, counter);
        if (total)
            vb_verbose("process %d counted %s: %" PRIu64, getpid(), names[counter], total);
    }
}
