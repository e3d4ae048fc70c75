#include "fabric/refusals.h"

#include "base/report.h"

static int refuse(const char *what)
{
    return -vb_refuse_probe(FI_ENOSYS, "%s is not supported", what);
}

int vb_fi_no_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
    return refuse("binding to this kind of object");
}

int vb_fi_no_control(struct fid *fid, int command, void *argument)
{
    return refuse("this command of fi_control");
}

int vb_fi_no_extension(struct fid *fid, const char *name, uint64_t flags, void **ops, void *context)
{
    return refuse("fi_open_ops");
}

int vb_fi_no_passive_ep(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **pep,
                        void *context)
{
    return refuse("fi_passive_ep");
}

int vb_fi_no_wait_set(struct fid_fabric *fabric, struct fi_wait_attr *attr, struct fid_wait **set)
{
    return refuse("fi_wait_open");
}

int vb_fi_no_scalable_ep(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
                         void *context)
{
    return refuse("fi_scalable_ep");
}

int vb_fi_no_poll_set(struct fid_domain *domain, struct fi_poll_attr *attr, struct fid_poll **set)
{
    return refuse("fi_poll_open");
}

int vb_fi_no_shared_tx(struct fid_domain *domain, struct fi_tx_attr *attr, struct fid_stx **stx,
                       void *context)
{
    return refuse("fi_stx_context");
}

int vb_fi_no_shared_rx(struct fid_domain *domain, struct fi_rx_attr *attr, struct fid_ep **ep,
                       void *context)
{
    return refuse("fi_srx_context");
}

int vb_fi_no_collective(struct fid_domain *domain, enum fi_collective_op op,
                        struct fi_collective_attr *attr, uint64_t flags)
{
    return refuse("fi_query_collective");
}

int vb_fi_no_tx_context(struct fid_ep *ep, int index, struct fi_tx_attr *attr, struct fid_ep **tx,
                        void *context)
{
    return refuse("fi_tx_context");
}

int vb_fi_no_rx_context(struct fid_ep *ep, int index, struct fi_rx_attr *attr, struct fid_ep **rx,
                        void *context)
{
    return refuse("fi_rx_context");
}

int vb_fi_no_getpeer(struct fid_ep *ep, void *address, size_t *size)
{
    return refuse("fi_getpeer");
}

int vb_fi_no_connect(struct fid_ep *ep, const void *address, const void *data, size_t size)
{
    return refuse("fi_connect");
}

int vb_fi_no_listen(struct fid_pep *pep)
{
    return refuse("fi_listen");
}

int vb_fi_no_accept(struct fid_ep *ep, const void *data, size_t size)
{
    return refuse("fi_accept");
}

int vb_fi_no_reject(struct fid_pep *pep, fid_t handle, const void *data, size_t size)
{
    return refuse("fi_reject");
}

int vb_fi_no_shutdown(struct fid_ep *ep, uint64_t flags)
{
    return refuse("fi_shutdown");
}

int vb_fi_no_join(struct fid_ep *ep, const void *address, uint64_t flags, struct fid_mc **group,
                  void *context)
{
    return refuse("fi_join");
}
