/* Connects to a port that nobody listens on: rdma_connect is rejected. */
#include <errno.h>
#include <rdma/rdma_cma.h>

#include "../loopback.h"

int main(void)
{
    struct rdma_addrinfo hints = {.ai_port_space = RDMA_PS_TCP};
    struct ibv_qp_init_attr queues = {.cap = {1, 1, 1, 1}};
    struct rdma_addrinfo *address;
    struct rdma_cm_id *id;

    must(rdma_getaddrinfo("127.0.0.1", "9", &hints, &address) == 0);
    must(rdma_create_ep(&id, address, NULL, &queues) == 0);
    must(rdma_connect(id, NULL) != 0 && errno == ECONNREFUSED);
    rdma_destroy_ep(id);
    rdma_freeaddrinfo(address);
    return 0;
}
