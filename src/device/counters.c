#include "device/counters.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/report.h"
#include "base/settings.h"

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
};

const char *vb_counter_name(enum vb_counter counter)
{
    return names[counter];
}

uint64_t vb_counter_sum(const char *tables, enum vb_counter counter)
{
    const struct vb_presence *presence = (const struct vb_presence *)(tables + VB_AT_PRESENCE);
    const struct vb_counter_row *rows = (const struct vb_counter_row *)(tables + VB_AT_COUNTERS);
    uint32_t used = vb_load_relaxed(&presence->guard_count);
    uint64_t sum = 0;

    for (uint32_t row = 0; row < used && row < VB_GUARD_COUNT; row++)
        sum += vb_load_relaxed(&rows[row].counts[counter]);
    return sum;
}

uint64_t vb_counter_read(enum vb_counter counter)
{
    return vb_tables ? vb_counter_sum(vb_tables, counter) : 0;
}

/* At exit, since many programs never close the device. */
__attribute__((destructor)) static void summarise(void)
{
    if (!vb_tables || !vb_settings()->verbose)
        return;
    for (unsigned counter = 0; counter < VB_COUNTER_COUNT; counter++) {
        uint64_t total = vb_counter_read(counter);

        if (total)
            vb_verbose("process %d counted %s: %" PRIu64, getpid(), names[counter], total);
    }
}
