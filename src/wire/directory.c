#include "wire/directory.h"

#include "base/fork.h"
#include "base/users.h"
#include "wire/path.h"

struct vb_numbers vb_qp_numbers;

static void forget_numbers(void)
{
    vb_disown(vb_qp_numbers);
}

static void free_numbers(void)
{
    vb_numbers_free(&vb_qp_numbers);
}

static struct vb_qp_directory *directory_in(char *tables)
{
    return (struct vb_qp_directory *)(tables + VB_AT_QUEUE_PAIRS);
}

void vb_directory_keep_to_seat(uint32_t seat)
{
    vb_on_fork(forget_numbers);
    vb_on_stop(VB_STOP_MEMORY, free_numbers);
    vb_qp_numbers.seat = seat;
}

int vb_directory_add(struct vb_endpoint *endpoint, uint32_t *number)
{
    struct vb_qp_directory *directory = directory_in(vb_tables);

    vb_on_fork(forget_numbers);
    vb_on_stop(VB_STOP_MEMORY, free_numbers);

    int error = vb_numbers_take(&vb_qp_numbers, VB_SPACE_QP_BLOCKS, endpoint, number);

    if (error)
        return error;

    uint8_t row = vb_qp_numbers.row_of_block[vb_block_of(*number)];

    vb_store_release(&directory->rows[vb_block_of(*number)], row);
    endpoint->record = &directory->records[row - 1][*number % VB_BLOCK_SIZE];
    return 0;
}

void vb_directory_remove(uint32_t number)
{
    vb_numbers_give(&vb_qp_numbers, number);
}

void vb_endpoint_publish(struct vb_endpoint *endpoint, const struct vb_terms *terms)
{
    static _Atomic uint64_t sessions;

    /* A peer that copies the terms while they change finds that the session has, too. */
    atomic_thread_fence(memory_order_release);
    endpoint->record->terms = *terms;
    vb_store_release(&endpoint->record->session, ++sessions);
}

void vb_endpoint_withdraw(struct vb_endpoint *endpoint)
{
    if (vb_load_relaxed(&endpoint->record->session))
        endpoint->may_be_in_use = true;
    vb_store_relaxed(&endpoint->record->session, 0);
}

bool vb_records_are_shown(const struct vb_path *path)
{
    return vb_link_remote(path->link);
}

const struct vb_qp_record *vb_record_find(const struct vb_path *path, uint32_t number)
{
    const struct vb_remote *remote = vb_link_remote(path->link);

    if (!remote)
        return NULL;

    const struct vb_qp_directory *directory = directory_in(remote->tables);
    uint32_t row = vb_load_acquire(&directory->rows[vb_block_of(number)]);

    return row - 1 < VB_BLOCKS_HELD ? &directory->records[row - 1][number % VB_BLOCK_SIZE] : NULL;
}
