/* riomap and riowrite: each end tells its peer of the memory that it may write. */
#include <inttypes.h>
#include <stdlib.h>

#include "rdmacm/rsocket/stream.h"

struct private_mapping {
    struct vb_node node;
    struct ibv_mr *mr;
};

static void announce(struct vb_rs_socket *socket, struct vb_rs_local_mapping *mapping)
{
    socket->stream->mapping_news += !mapping->is_news;
    mapping->is_news = true;
    vb_rs_stream_progress(socket);
    socket->kind->arm(socket);
}

uint32_t vb_rs_mappings_take_news(struct vb_rs_stream *stream, struct vb_rs_mapping *news)
{
    struct vb_rs_local_mapping *mapping = stream->mappings;

    while (!mapping->is_news)
        mapping++;
    mapping->is_news = false;
    stream->mapping_news--;
    *news = (struct vb_rs_mapping){0};
    if (mapping->mr)
        *news = (struct vb_rs_mapping){htobe64(mapping->offset), htobe64(mapping->mr->length),
                                       htobe64((uintptr_t)mapping->mr->addr),
                                       htobe32(mapping->mr->rkey)};
    return (uint32_t)(mapping - stream->mappings);
}

static int find_entry(const struct vb_rs_stream *stream, uint64_t offset, size_t length,
                      struct vb_rs_local_mapping **entry)
{
    *entry = NULL;
    for (uint32_t i = 0; i < stream->mapping_count; i++) {
        struct vb_rs_local_mapping *other = &stream->mappings[i];

        if (!other->mr)
            *entry = *entry ?: other;
        else if (offset < other->offset + other->mr->length && other->offset < offset + length)
            return vb_refuse(EINVAL,
                             "riomap was refused: %zu bytes at offset %" PRIu64
                             " overlap the %zu that are mapped at %" PRIu64,
                             length, offset, other->mr->length, other->offset);
    }
    if (*entry)
        return 0;
    return vb_refuse(ENOMEM,
                     "riomap was refused: the connection has room for %u mapping%s, so raise "
                     "RDMA_IOMAPSIZE before connecting",
                     stream->mapping_count, vb_plural(stream->mapping_count));
}

static int map_for_peer(struct vb_rs_socket *socket, void *buffer, size_t length, uint64_t offset)
{
    struct vb_rs_local_mapping *entry;
    int error = find_entry(socket->stream, offset, length, &entry);

    if (error)
        return error;
    entry->mr = ibv_reg_mr(socket->id->pd, buffer, length,
                           IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    if (!entry->mr)
        return vb_rs_errno();
    entry->offset = offset;
    announce(socket, entry);
    return 0;
}

static int map_privately(struct vb_rs_socket *socket, void *buffer, size_t length)
{
    struct private_mapping *mapping = malloc(sizeof(*mapping));

    if (!mapping)
        return vb_refuse(ENOMEM, "there is no memory for riomap");
    mapping->mr = ibv_reg_mr(socket->id->pd, buffer, length, 0);
    if (!mapping->mr) {
        free(mapping);
        return vb_rs_errno();
    }
    vb_list_append(&socket->stream->private_mappings, &mapping->node);
    return 0;
}

static int check_stream(const struct vb_rs_socket *socket, const char *call)
{
    if (socket->type == SOCK_STREAM && socket->state == VB_RS_CONNECTED)
        return 0;
    return vb_refuse(ENOTCONN, "%s was refused: rsocket %d is not a connected stream", call,
                     socket->fd);
}

int vb_rs_map(struct vb_rs_socket *socket, void *buffer, size_t length, int protection,
              off_t *offset)
{
    /* Its address is an offset that no other buffer can have got. */
    off_t start = *offset == -1 ? (off_t)(uintptr_t)buffer : *offset;
    int error = check_stream(socket, "riomap");

    if (error)
        return error;
    if (protection != PROT_NONE && protection != PROT_WRITE)
        return vb_refuse(EINVAL, "riomap was refused: prot is %#x, not PROT_NONE or PROT_WRITE",
                         protection);
    if (!length || start < 0 || length > (uint64_t)(INT64_MAX - start))
        return vb_refuse(EINVAL, "riomap was refused: %zu bytes cannot be mapped at offset %jd",
                         length, (intmax_t)start);
    *offset = start;
    return protection == PROT_WRITE ? map_for_peer(socket, buffer, length, (uint64_t)start)
                                    : map_privately(socket, buffer, length);
}

static bool covers(const struct ibv_mr *mr, const void *buffer, size_t length)
{
    return mr && mr->addr == buffer && mr->length == length;
}

static int unmap_privately(struct vb_rs_stream *stream, struct private_mapping *mapping)
{
    int error = ibv_dereg_mr(mapping->mr);

    if (error)
        return error;
    vb_list_remove(&stream->private_mappings, &mapping->node);
    free(mapping);
    return 0;
}

static int unmap_for_peer(struct vb_rs_socket *socket, struct vb_rs_local_mapping *mapping)
{
    int error = ibv_dereg_mr(mapping->mr);

    if (error)
        return error;
    mapping->mr = NULL;
    announce(socket, mapping);
    return 0;
}

int vb_rs_unmap(struct vb_rs_socket *socket, void *buffer, size_t length)
{
    struct vb_rs_stream *stream = socket->stream;
    int error = check_stream(socket, "riounmap");

    if (error)
        return error;
    for (uint32_t i = 0; i < stream->mapping_count; i++) {
        if (covers(stream->mappings[i].mr, buffer, length))
            return unmap_for_peer(socket, &stream->mappings[i]);
    }
    vb_list_each (node, &stream->private_mappings) {
        struct private_mapping *mapping = vb_container_of(node, struct private_mapping, node);

        if (covers(mapping->mr, buffer, length))
            return unmap_privately(stream, mapping);
    }
    return vb_refuse(EINVAL, "riounmap was refused: riomap has not mapped %zu bytes at %p", length,
                     buffer);
}

void vb_rs_mappings_destroy(struct vb_rs_stream *stream)
{
    for (uint32_t i = 0; i < stream->mapping_count; i++) {
        if (stream->mappings[i].mr)
            ibv_dereg_mr(stream->mappings[i].mr);
    }
    vb_list_each (node, &stream->private_mappings)
        unmap_privately(stream, vb_container_of(node, struct private_mapping, node));
    free(stream->mappings);
    free(stream->peer_mappings);
}

static const struct vb_rs_mapping *find_target(const struct vb_rs_stream *stream, uint64_t offset)
{
    for (uint32_t i = 0; i < stream->mapping_count; i++) {
        const struct vb_rs_mapping *mapping = &stream->peer_mappings[i];

        if (offset - be64toh(mapping->offset) < be64toh(mapping->length))
            return mapping;
    }
    return NULL;
}

static int write_piece(struct vb_rs_socket *socket, struct vb_rs_transfer *transfer)
{
    uint64_t offset = transfer->offset + transfer->bytes.done;
    const struct vb_rs_mapping *target = find_target(socket->stream, offset);

    if (!target)
        return vb_refuse(EINVAL,
                         "riowrite was refused at offset %" PRIu64
                         ": the peer has mapped nothing there, or has sent nothing since",
                         offset);
    offset -= be64toh(target->offset);

    uint64_t length = VB_MIN(transfer->bytes.left, be64toh(target->length) - offset);
    uint32_t written = vb_rs_stream_write(socket, &transfer->bytes, length,
                                          be64toh(target->address) + offset, be32toh(target->rkey));

    return written || socket->stream->is_broken ? 0 : EAGAIN;
}

int vb_rs_write_mapped(struct vb_rs_socket *socket, struct vb_rs_transfer *transfer)
{
    int error = check_stream(socket, transfer->call);

    if (!error)
        vb_rs_stream_progress(socket);
    while (!error && transfer->bytes.left && !(transfer->bytes.done && socket->stream->is_broken))
        error = vb_rs_stream_check_sending(socket, transfer->call) ?: write_piece(socket, transfer);
    return error;
}
