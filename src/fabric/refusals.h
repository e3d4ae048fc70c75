/* The calls that the provider does not have. Each gives -FI_ENOSYS. */
#pragma once

#include <rdma/fi_cm.h>

#define VB_FI_BASE_OPS(close, bind, control)                                                       \
    {                                                                                              \
        sizeof(struct fi_ops), close, bind, control, vb_fi_no_extension                            \
    }

int vb_fi_no_bind(struct fid *fid, struct fid *other, uint64_t flags);
int vb_fi_no_control(struct fid *fid, int command, void *argument);
int vb_fi_no_extension(struct fid *fid, const char *name, uint64_t flags, void **ops,
                       void *context);
int vb_fi_no_passive_ep(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **pep,
                        void *context);
int vb_fi_no_wait_set(struct fid_fabric *fabric, struct fi_wait_attr *attr, struct fid_wait **set);
int vb_fi_no_scalable_ep(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
                         void *context);
int vb_fi_no_poll_set(struct fid_domain *domain, struct fi_poll_attr *attr, struct fid_poll **set);
int vb_fi_no_shared_tx(struct fid_domain *domain, struct fi_tx_attr *attr, struct fid_stx **stx,
                       void *context);
int vb_fi_no_shared_rx(struct fid_domain *domain, struct fi_rx_attr *attr, struct fid_ep **ep,
                       void *context);
int vb_fi_no_collective(struct fid_domain *domain, enum fi_collective_op op,
                        struct fi_collective_attr *attr, uint64_t flags);
int vb_fi_no_tx_context(struct fid_ep *ep, int index, struct fi_tx_attr *attr, struct fid_ep **tx,
                        void *context);
int vb_fi_no_rx_context(struct fid_ep *ep, int index, struct fi_rx_attr *attr, struct fid_ep **rx,
                        void *context);
int vb_fi_no_getpeer(struct fid_ep *ep, void *address, size_t *size);
int vb_fi_no_connect(struct fid_ep *ep, const void *address, const void *data, size_t size);
int vb_fi_no_listen(struct fid_pep *pep);
int vb_fi_no_accept(struct fid_ep *ep, const void *data, size_t size);
int vb_fi_no_reject(struct fid_pep *pep, fid_t handle, const void *data, size_t size);
int vb_fi_no_shutdown(struct fid_ep *ep, uint64_t flags);
int vb_fi_no_join(struct fid_ep *ep, const void *address, uint64_t flags, struct fid_mc **group,
                  void *context);
