/* The one call of fi_atomic(3) that belongs to the domain. */
#pragma once

#include <rdma/fi_atomic.h>

int vb_fi_query_atomic(struct fid_domain *domain, enum fi_datatype datatype, enum fi_op op,
                       struct fi_atomic_attr *attr, uint64_t flags);
