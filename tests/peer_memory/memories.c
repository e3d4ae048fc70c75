#include "memories.h"

#include <fcntl.h>
#include <sys/syscall.h>

#define REGION_SIZE (MEMORY_SIZE - 2 * (size_t)SKEW)
#define IOVA (UINT64_C(0x7000000000) + SKEW)
/* Two fit in the adapter. */
#define DM_SIZE (128 * KIB)

uint8_t *allocate_on_device(size_t size, unsigned flags)
{
    void *address;

    check_equal(verbatim_accelerator_alloc(size, flags, &address), 0);
    return keep(address, verbatim_accelerator_free);
}

static struct memory by_address(struct ibv_pd *pd, uint8_t *base, struct memory memory)
{
    memory.mr = register_memory(pd, base + SKEW, REGION_SIZE, FULL_ACCESS | IBV_ACCESS_MW_BIND);
    memory.iova = (uintptr_t)base + SKEW;
    return memory;
}

static struct memory by_descriptor(struct ibv_pd *pd, int fd, struct memory memory)
{
    memory.mr = keep_mr(ibv_reg_dmabuf_mr(pd, SKEW, REGION_SIZE, IOVA, fd, FULL_ACCESS));
    memory.iova = IOVA;
    return memory;
}

struct memory make_scattered_memory(struct ibv_pd *pd)
{
    uint8_t *device = allocate_on_device(MEMORY_SIZE, 0);

    return by_address(pd, device, (struct memory){.device = device});
}

static struct memory make_contiguous(struct ibv_pd *pd)
{
    uint8_t *device = allocate_on_device(MEMORY_SIZE, VERBATIM_ACCELERATOR_CONTIGUOUS);

    return by_address(pd, device, (struct memory){.device = device});
}

static struct memory make_exported(struct ibv_pd *pd)
{
    uint8_t *device = allocate_on_device(MEMORY_SIZE, 0);
    uint64_t offset;
    int fd;

    check_equal(verbatim_accelerator_export(device + SKEW, &fd, &offset), 0);
    check_equal(offset, SKEW);

    struct memory memory = by_descriptor(pd, fd, (struct memory){.device = device});

    close(fd);
    return memory;
}

static struct memory of_client(struct ibv_pd *pd, struct mock_client settings)
{
    struct mock_client *client = start_mock_client(settings);

    return by_address(pd, client->base, (struct memory){.client = client});
}

struct memory make_client_memory(struct ibv_pd *pd)
{
    return of_client(pd, (struct mock_client){MEMORY_SIZE});
}

static struct memory make_self_mapped(struct ibv_pd *pd)
{
    return of_client(pd, (struct mock_client){MEMORY_SIZE, .maps_by_itself = true});
}

struct memory make_clients_dma_buf(struct ibv_pd *pd)
{
    static struct dma_buf buffer;

    buffer = make_mock_dma_buf(MEMORY_SIZE);
    return of_client(pd, (struct mock_client){MEMORY_SIZE, .dma_buf = &buffer});
}

static struct memory of_dma_buf(struct ibv_pd *pd, struct dma_buf buffer)
{
    return by_descriptor(pd, buffer.fd, (struct memory){.dma_buf = buffer});
}

static struct memory make_memfd_memory(struct ibv_pd *pd)
{
    int fd = make_memfd(MEMORY_SIZE);

    return of_dma_buf(pd, (struct dma_buf){fd, fd});
}

struct memory make_mock_exported(struct ibv_pd *pd)
{
    return of_dma_buf(pd, make_mock_dma_buf(MEMORY_SIZE));
}

static struct memory make_udmabuf_memory(struct ibv_pd *pd)
{
    return of_dma_buf(pd, make_udmabuf(MEMORY_SIZE));
}

static struct memory make_vgem_memory(struct ibv_pd *pd)
{
    return of_dma_buf(pd, make_vgem_buffer(MEMORY_SIZE));
}

static int free_dm(void *dm)
{
    return ibv_free_dm(dm);
}

static struct memory make_adapter_memory(struct ibv_pd *pd)
{
    struct ibv_dm *dm = ibv_alloc_dm(pd->context, &(struct ibv_alloc_dm_attr){DM_SIZE});

    check(dm);
    keep(dm, free_dm);
    return (struct memory){
        .mr = keep_mr(ibv_reg_dm_mr(pd, dm, SKEW, DM_SIZE - 2 * (size_t)SKEW,
                                    FULL_ACCESS | IBV_ACCESS_ZERO_BASED)),
        .dm = dm,
    };
}

const struct memory_kind memory_kinds[] = {
    {"contiguous", make_contiguous},
    {"scattered and exported", make_exported},
    {"a client's", make_client_memory},
    {"mapped by its client", make_self_mapped},
    {"a client's dma-buf", make_clients_dma_buf, true, true},
    {"a memfd", make_memfd_memory},
    {"a mock dma-buf", make_mock_exported, true},
    {"on the adapter", make_adapter_memory},
};

const struct memory_kind kernel_memory_kinds[] = {
    {"udmabuf", make_udmabuf_memory, true},
    {"vgem", make_vgem_memory, true},
};

static void copy(const struct memory *memory, void *bytes, bool writes)
{
    size_t length = memory->dm ? memory->mr->length : REGION_SIZE;

    if (memory->device)
        check_equal(writes ? verbatim_accelerator_copy_in(memory->device + SKEW, bytes, length)
                           : verbatim_accelerator_copy_out(bytes, memory->device + SKEW, length),
                    0);
    else if (memory->dm)
        check_equal(writes ? ibv_memcpy_to_dm(memory->dm, SKEW, bytes, length)
                           : ibv_memcpy_from_dm(bytes, memory->dm, SKEW, length),
                    0);
    else if (memory->client)
        mock_client_copy(memory->client, SKEW, bytes, length, writes);
    else
        dma_buf_copy(memory->dma_buf, SKEW, bytes, length, writes);
}

void memory_store(const struct memory *memory, const void *bytes)
{
    copy(memory, (void *)bytes, true);
}

void memory_load(const struct memory *memory, void *bytes)
{
    copy(memory, bytes, false);
}

void end_use_memory(struct end *end, const struct memory *memory)
{
    end->mr = memory->mr;
    end->buffer = (uint8_t *)memory->iova;
    end->card.address = memory->iova;
    end->card.rkey = memory->mr->rkey;
}

bool may_borrow_from(pid_t pid)
{
    int process = (int)syscall(SYS_pidfd_open, pid, 0);
    int fd = (int)syscall(SYS_pidfd_getfd, process, STDERR_FILENO, 0);

    close(process);
    return fd >= 0 && close(fd) == 0;
}

/* The kernel's own accesses fail instead of faulting. */
static bool passes_through_pipe(const void *address, bool and_back)
{
    int ends[2];

    check_equal(pipe2(ends, O_CLOEXEC), 0);

    bool passed = syscall(SYS_write, ends[1], address, 1UL) == 1 &&
                  (!and_back || syscall(SYS_read, ends[0], address, 1UL) == 1);

    close(ends[0]);
    close(ends[1]);
    return passed;
}

bool cpu_can_read(const void *address)
{
    return passes_through_pipe(address, false);
}

bool cpu_can_write(const void *address)
{
    return passes_through_pipe(address, true);
}
