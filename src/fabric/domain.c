#include "fabric/domain.h"

#include <inttypes.h>
#include <stdlib.h>

#include "adapter/observer.h"
#include "adapter/port_state.h"
#include "base/users.h"
#include "fabric/atomic.h"
#include "fabric/av.h"
#include "fabric/devices.h"
#include "fabric/endpoint.h"
#include "fabric/eq.h"
#include "fabric/info.h"
#include "fabric/progress.h"
#include "fabric/refusals.h"
#include "fabric/region.h"

void *vb_fi_allocate(size_t size, const char *call)
{
    void *memory = calloc(1, size);

    if (!memory)
        vb_explain("%s was refused: there is no memory for %zu bytes", call, size);
    return memory;
}

void *vb_fi_object_new(size_t size, const char *call, const char *noun)
{
    int error = vb_inject(call);
    void *object = error ? NULL : vb_fi_allocate(size, call);

    if (object)
        vb_hold(object, noun, "fi_close");
    else
        errno = error ? error : FI_ENOMEM;
    return object;
}

void vb_fi_object_free(void *object)
{
    vb_let_go(object);
    free(object);
}

int vb_fi_check_unused(uint32_t users, const char *noun)
{
    return users ? vb_refuse(FI_EBUSY, "fi_close was refused: the %s is still used by %u object%s",
                             noun, users, vb_plural(users))
                 : 0;
}

int vb_fi_check_flags(uint64_t flags, uint64_t known, const char *call)
{
    return flags & ~known ? vb_refuse(FI_EBADFLAGS,
                                      "%s was refused: flags %#" PRIx64 " are not supported there",
                                      call, flags & ~known)
                          : 0;
}

uint64_t vb_fi_ignore_flags(uint64_t flags, uint64_t known, const char *call)
{
    vb_explain("%s ignores flags %#" PRIx64 ", which are not supported there", call,
               flags & ~known);
    return flags & known;
}

int vb_fi_enter_with_progress(struct vb_fi_domain *domain, const char *call)
{
    vb_progress_lock();

    int error = vb_fi_enter(domain, call);

    if (error)
        vb_progress_unlock();
    return error;
}

void vb_fi_leave_with_progress(struct vb_fi_domain *domain)
{
    vb_fi_leave(domain);
    vb_progress_unlock();
}

static int close_domain(struct fid *fid)
{
    struct vb_fi_domain *domain = vb_container_of(fid, struct vb_fi_domain, fid.fid);
    int error = vb_unless_injected("fi_close", vb_fi_check_unused(domain->users, "domain"));

    if (!error)
        error = vb_fi_enter_with_progress(domain, "fi_close");
    if (error)
        return -error;
    vb_timer_cancel(&domain->tick);
    vb_fi_leave_with_progress(domain);
    vb_fi_eq_release(domain->eq);
    vb_index_free(&domain->regions);
    domain->fabric->users--;
    vb_fi_object_free(domain);
    vb_core_release();
    return 0;
}

static int bind_domain(struct fid *fid, struct fid *other, uint64_t flags)
{
    struct vb_fi_domain *domain = vb_container_of(fid, struct vb_fi_domain, fid.fid);
    int error = vb_fi_check_flags(flags, VB_FI_REG_MR, "fi_domain_bind");

    if (!error)
        error = vb_fi_eq_hold(other, &domain->eq, "fi_domain_bind");
    if (!error)
        domain->registers_by_event = flags & VB_FI_REG_MR;
    return -error;
}

static struct fi_ops base_ops = VB_FI_BASE_OPS(close_domain, bind_domain, vb_fi_no_control);

static struct fi_ops_domain domain_ops = {
    .size = sizeof(struct fi_ops_domain),
    .av_open = vb_fi_av_open,
    .cq_open = vb_fi_cq_open,
    .endpoint = vb_fi_endpoint_open,
    .scalable_ep = vb_fi_no_scalable_ep,
    .cntr_open = vb_fi_counter_open,
    .poll_open = vb_fi_no_poll_set,
    .stx_ctx = vb_fi_no_shared_tx,
    .srx_ctx = vb_fi_no_shared_rx,
    .query_atomic = vb_fi_query_atomic,
    .query_collective = vb_fi_no_collective,
};

/* The clocks of faults start here, as they do when a device is opened. */
static int start_core(void)
{
    int error = vb_progress_start();

    if (error)
        return error;
    vb_ports_follow_interfaces();
    return vb_ask_observers(core_starting);
}

int vb_fi_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain,
                      void *context)
{
    if (!info || !info->domain_attr)
        return -vb_refuse(FI_EINVAL, "fi_domain was refused: it needs an fi_info from fi_getinfo");

    vb_core_hold();

    int error = start_core();
    struct vb_fi_domain *made =
        error ? NULL : vb_fi_object_new(sizeof(*made), "fi_domain", "libfabric domain");
    int mr_mode = info->domain_attr->mr_mode;

    if (!made) {
        vb_core_release();
        return error ? -error : -errno;
    }
    made->fid =
        (struct fid_domain){{FI_CLASS_DOMAIN, context, &base_ops}, &domain_ops, &vb_fi_region_ops};
    made->epoch = vb_epoch;
    made->fabric = vb_container_of(fabric, struct vb_fi_fabric, fid);
    made->fabric->users++;
    made->device = vb_fi_device_named(info->domain_attr->name);
    made->family = info->addr_format == FI_SOCKADDR_IN6 ? AF_INET6 : AF_INET;
    made->mr_mode = mr_mode & VB_FI_MR_BASIC ? VB_FI_MR_BASIC_BITS : mr_mode;
    vb_fi_progress_init(made);
    *domain = &made->fid;
    return 0;
}
