/* Linked into the log example in place of rpma_flush: an operation that only completes. */
#include <librpma.h>

__typeof__(rpma_flush) __wrap_rpma_flush;

int __wrap_rpma_flush(struct rpma_conn *conn, struct rpma_mr_remote *dst, size_t dst_offset,
                      size_t len, enum rpma_flush_type type, int flags, const void *op_context)
{
    return rpma_read(conn, NULL, 0, NULL, 0, 0, flags, op_context);
}
