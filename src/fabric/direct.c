#include "fabric/direct.h"

#include "base/settings.h"
#include "fabric/arithmetic.h"
#include "fabric/region.h"

/* Below this a polling target answers sooner than the kernel copies. */
#define KERNEL_COPY_MIN (64 * VB_KIB)

static size_t place_of(uint64_t key)
{
    return key * UINT64_C(0x9e3779b97f4a7c15) >> 32 & (VB_FI_GRANTS - 1);
}

void vb_fi_grants_note(struct vb_fi_grants *grants, struct vb_fi_grant grant)
{
    grants->items[place_of(grant.key)] = grant;
}

/* The section holds the key. */
static bool resolve(const struct vb_remote *remote, const struct vb_fi_grant *grant,
                    const struct fi_rma_iov *target, uint64_t rights, struct vb_span *span)
{
    const struct vb_key_entry *entry = &remote->keys[vb_key_index(grant->direct_key)];
    struct vb_access access = {
        .key = grant->direct_key,
        .domain = VB_FI_KEY_DOMAIN,
        .flags = VB_KEY_LIVE | (rights & FI_REMOTE_READ ? VB_REMOTE_READ : 0) |
                 (rights & FI_REMOTE_WRITE ? VB_REMOTE_WRITE : 0),
        .start = target->addr,
        .length = target->len,
    };

    *span = (struct vb_span){grant->direct_key, (uint32_t)target->len};
    return vb_key_allows(entry, access, &span->address) &&
           vb_load_relaxed(&entry->serial) == grant->serial;
}

static char *mapped_bytes(struct vb_remote *remote, const struct vb_span *span)
{
    return vb_settings()->route == VB_ROUTE_MAPPED
               ? vb_view_find(vb_view(remote, span->key), span->address, span->length)
               : NULL;
}

static bool apply_atomic(struct vb_remote *remote, const struct vb_span *span,
                         const struct vb_fi_operation *operation)
{
    const struct vb_fi_frame *frame = &operation->frame;
    const struct iovec *source = operation->source.items;
    size_t size = vb_fi_atomic_size(frame->datatype, frame->op);
    unsigned operands = vb_fi_atomic_operands(frame->op);
    char *bytes = mapped_bytes(remote, span);

    if (!bytes || !vb_fi_is_lock_free(bytes, size) || operation->source.count != operands ||
        operation->result.count > 1 || (operands == 2 && source[0].iov_len != span->length))
        return false;
    vb_fi_atomic_apply(frame->datatype, frame->op, bytes, operands ? source[0].iov_base : NULL,
                       operands == 2 ? source[1].iov_base : NULL,
                       operation->result.count ? operation->result.items[0].iov_base : NULL,
                       span->length);
    return true;
}

static bool transfer(struct vb_remote *remote, struct vb_section *section,
                     const struct vb_span *spans, const struct vb_fi_operation *operation)
{
    const struct vb_fi_frame *frame = &operation->frame;
    bool writes = frame->kind == VB_FI_WRITE;

    if (frame->kind == VB_FI_ATOMIC)
        return frame->targets == 1 && apply_atomic(remote, spans, operation);
    if (frame->length < KERNEL_COPY_MIN && vb_settings()->route == VB_ROUTE_MAPPED) {
        for (uint32_t i = 0; i < frame->targets; i++) {
            if (!mapped_bytes(remote, &spans[i]))
                return false;
        }
    }
    return vb_remote_transfer(remote, section, writes ? VB_TO_REMOTE : VB_FROM_REMOTE, spans,
                              frame->targets, writes ? &operation->source : &operation->result);
}

bool vb_fi_access_directly(struct vb_remote *remote, const struct vb_fi_grants *grants,
                           const struct vb_fi_operation *operation)
{
    const struct vb_fi_frame *frame = &operation->frame;
    uint64_t rights = vb_fi_rights_for(frame);
    uint64_t caps = rights | (frame->kind == VB_FI_ATOMIC ? FI_ATOMIC : FI_RMA);
    const struct vb_fi_grant *granted[VB_FI_TARGETS_MAX];
    struct vb_span spans[VB_FI_TARGETS_MAX];
    uint32_t count = frame->targets;
    bool allowed = remote && frame->length && frame->length <= UINT32_MAX &&
                   !(operation->flags & (FI_REMOTE_CQ_DATA | FI_FENCE));

    for (uint32_t i = 0; allowed && i < count; i++) {
        granted[i] = &grants->items[place_of(operation->targets[i].key)];
        allowed = granted[i]->key == operation->targets[i].key && !(caps & ~granted[i]->caps);
    }
    if (!allowed || !count)
        return false;

    struct vb_section section = vb_section_open();

    for (uint32_t i = 0; i < count; i++)
        vb_section_add(&section, vb_token(remote->identity, VB_TOKEN_KEY, granted[i]->direct_key));
    vb_section_enter_with(&section, remote->guards.presence);
    for (uint32_t i = 0; allowed && i < count; i++)
        allowed = resolve(remote, granted[i], &operation->targets[i], rights, &spans[i]);
    allowed = allowed && transfer(remote, &section, spans, operation);
    vb_section_close(&section);
    return allowed;
}
