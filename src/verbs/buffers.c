/* ibv_alloc_buf, which this device serves with ordinary pages. */
#include "verbs/buffers.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "verbs/front.h"

struct ibv_buf {
    struct ibv_pd *pd;
    void *address;
    size_t size;
};

void *alloc_buf(struct ibv_pd *pd, size_t size, struct ibv_buf **buffer) EXPORTED_AS(ibv_alloc_buf);
void free_buf(struct ibv_buf *buffer) EXPORTED_AS(ibv_free_buf);
int export_buf(struct ibv_buf *buffer) EXPORTED_AS(ibv_export_buf_dmabuf_fd);
struct ibv_mr *reg_buf_mr(struct ibv_pd *pd, struct ibv_buf *buffer, void *address, size_t length,
                          int access) EXPORTED_AS(ibv_reg_buf_mr);

static size_t mapped_size(const struct ibv_buf *buffer)
{
    return VB_MAX(buffer->size, 1);
}

void *alloc_buf(struct ibv_pd *pd, size_t size, struct ibv_buf **buffer)
{
    struct ibv_buf *made = malloc(sizeof(*made));

    if (made) {
        *made = (struct ibv_buf){.pd = pd, .size = size};
        made->address = mmap(NULL, mapped_size(made), PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    }
    if (!made || made->address == MAP_FAILED) {
        free(made);
        errno = vb_refuse_memory("ibv_alloc_buf");
        return NULL;
    }
    *buffer = made;
    return made->address;
}

void free_buf(struct ibv_buf *buffer)
{
    munmap(buffer->address, mapped_size(buffer));
    free(buffer);
}

int export_buf(struct ibv_buf *buffer)
{
    return as_minus_one(
        vb_refuse_probe(ENODATA, "ibv_export_buf_dmabuf_fd was refused: no buffer is a dma-buf"));
}

int buffer_check(const struct ibv_buf *buffer, const struct ibv_pd *pd, const void *address,
                 size_t length, const char *call)
{
    uintptr_t offset = (uintptr_t)address - (uintptr_t)buffer->address;

    if (pd != buffer->pd)
        return vb_refuse(EINVAL, "%s was refused: the buffer was allocated on another PD", call);
    if (offset > buffer->size || length > buffer->size - offset)
        return vb_refuse(EINVAL,
                         "%s was refused: the %zu bytes at %p are not within the buffer, which "
                         "has %zu at %p",
                         call, length, address, buffer->size, buffer->address);
    return 0;
}

struct ibv_mr *reg_buf_mr(struct ibv_pd *pd, struct ibv_buf *buffer, void *address, size_t length,
                          int access)
{
    return as_pointer(buffer_check(buffer, pd, address, length, "ibv_reg_buf_mr"),
                      ibv_reg_mr_iova2(pd, address, length, (uintptr_t)address, (unsigned)access));
}
