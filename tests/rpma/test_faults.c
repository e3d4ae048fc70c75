/*
 * Every call that the library makes is made to fail. The test is built with the library's sources
 * and their fault points. A script that uses all of the library is run again and again, with its
 * first, second, third call failing, and must each time get an error and be left holding nothing.
 */
#include "rpma/fault.h"
#include "rpma/fixture.h"

extern struct vb_rpma_fault_point __start_fault_points[], __stop_fault_points[];

static struct plan {
    long countdown;
    int error;
    bool twice; /* the next call fails as well */
    const struct vb_rpma_fault_point *struck;
} plan;

bool vb_rpma_fault_strikes(struct vb_rpma_fault_point *point)
{
    if (--plan.countdown != 0 && !(plan.twice && plan.countdown == -1))
        return false;
    point->strikes++;
    plan.struck = plan.struck ? plan.struck : point;
    note("%s failing at %s:%ld", point->call, point->file, point->line);
    errno = plan.error;
    return true;
}

static struct world {
    int failure;
    struct ibv_context *context;
    struct rpma_peer *peer;
    struct rpma_peer_cfg *declaration, *received;
    struct rpma_conn_cfg *cfg;
    struct rpma_srq_cfg *srq_cfg;
    struct rpma_srq *srq;
    struct rpma_mr_local *local;
    struct rpma_mr_remote *remote, *plain;
    struct rpma_ep *listener;
    struct rpma_conn_req *request;
    struct rpma_conn *client, *server, *unwanted;
} world;

static char port[8];
static _Alignas(8) char memory[256];

/* Only a fault may fail a call, and the failure must have been logged. */
static void take_result(int result)
{
    if (!result || world.failure)
        return;
    check(plan.struck);
    check(*take_message());
    world.failure = result;
}

#define step(call) (world.failure ? (void)0 : take_result(call))

static void open_objects(void)
{
    char descriptor[24];
    int capable;

    step(rpma_utils_get_ibv_context(own_address(), RPMA_UTIL_IBV_CONTEXT_REMOTE, &world.context));
    step(rpma_utils_ibv_context_is_odp_capable(world.context, &capable));
    step(rpma_peer_new(world.context, &world.peer));
    step(rpma_peer_cfg_new(&world.declaration));
    step(rpma_peer_cfg_from_descriptor("\1", 1, &world.received));
    step(rpma_srq_cfg_new(&world.srq_cfg));
    step(rpma_srq_new(world.peer, world.srq_cfg, &world.srq));
    step(rpma_conn_cfg_new(&world.cfg));
    step(rpma_conn_cfg_set_rcq_size(world.cfg, 4));
    step(rpma_conn_cfg_set_compl_channel(world.cfg, true));
    step(rpma_mr_reg(world.peer, memory, sizeof(memory), EVERY_USAGE, &world.local));
    step(rpma_mr_get_descriptor(world.local, descriptor));
    step(rpma_mr_remote_from_descriptor(descriptor, 23, &world.remote));
    step(rpma_mr_remote_from_descriptor(descriptor, 21, &world.plain));
    step(rpma_ep_listen(world.peer, own_address(), port, &world.listener));
}

static void connect_and_reject(void)
{
    enum rpma_conn_event event;

    step(rpma_conn_req_new(world.peer, own_address(), port, world.cfg, &world.request));
    step(rpma_conn_req_connect(&world.request, NULL, &world.client));
    step(rpma_ep_next_conn_req(world.listener, NULL, &world.request));
    step(rpma_conn_req_recv(world.request, world.local, 0, 8, NULL));
    step(rpma_conn_req_connect(&world.request, NULL, &world.server));
    step(rpma_conn_next_event(world.client, &event));
    step(rpma_conn_next_event(world.server, &event));

    step(rpma_conn_req_new(world.peer, own_address(), port, NULL, &world.request));
    step(rpma_conn_req_connect(&world.request, NULL, &world.unwanted));
    step(rpma_ep_next_conn_req(world.listener, NULL, &world.request));
    step(rpma_conn_req_delete(&world.request));
}

/* For a pinned region only bad flags reach the device, and only a fault changes its answer. */
static int advise(void)
{
    int result = rpma_mr_advise(world.local, 0, 8, IBV_ADVISE_MR_ADVICE_PREFETCH, 0x80);

    return result == RPMA_E_INVAL ? 0 : result;
}

static void operate(void)
{
    struct rpma_cq *cq;
    struct ibv_wc wc;

    step(advise());
    step(rpma_srq_recv(world.srq, world.local, 8, 8, NULL));
    step(rpma_send(world.client, world.local, 16, 8, ON_ERROR, NULL));
    step(rpma_write(world.client, world.remote, 24, world.local, 16, 8, ON_ERROR, NULL));
    step(rpma_atomic_write(world.client, world.remote, 32, "a string", ON_ERROR, NULL));
    step(rpma_atomic_write(world.client, world.plain, 32, "a string", ON_ERROR, NULL));
    step(rpma_flush(world.client, world.plain, 0, 8, VISIBILITY, ON_ERROR, NULL));
    step(rpma_flush(world.client, world.remote, 0, 8, VISIBILITY, ALWAYS, NULL));
    step(rpma_conn_wait(world.client, 0, &cq, NULL));
    step(rpma_cq_get_wc(cq, 1, &wc, NULL));
    step(rpma_conn_disconnect(world.client));
}

/* The object is gone even if the call fails. */
#define end(call, object) (take_result(call(&(object))), check(!(object)))

/* The object is kept if the call fails, for another try. */
#define end_at_last(call, object)                                                                  \
    for (int tries = 0; object; tries++)                                                           \
    check(tries < 3), take_result(call(&(object)))

static void end_all(void)
{
    end(rpma_conn_req_delete, world.request);
    end(rpma_conn_delete, world.unwanted);
    end(rpma_conn_delete, world.client);
    end(rpma_conn_delete, world.server);
    end_at_last(rpma_ep_shutdown, world.listener);
    end(rpma_srq_delete, world.srq);
    end(rpma_mr_remote_delete, world.remote);
    end(rpma_mr_remote_delete, world.plain);
    end_at_last(rpma_mr_dereg, world.local);
    end(rpma_conn_cfg_delete, world.cfg);
    end(rpma_srq_cfg_delete, world.srq_cfg);
    end(rpma_peer_cfg_delete, world.declaration);
    end(rpma_peer_cfg_delete, world.received);
    /* The device refuses this while a queue pair or a region is left. */
    end_at_last(rpma_peer_delete, world.peer);
}

static int run_script(struct plan wanted)
{
    world = (struct world){0};
    plan = wanted;
    take_message();
    pick_port(port); /* a request of the last run may still be on its way */
    open_objects();
    connect_and_reject();
    operate();
    end_all();
    return world.failure;
}

static bool struck_at(const char *call)
{
    return strstr(plan.struck->call, call);
}

static int expected_code(void)
{
    if (struck_at("alloc(") || (struck_at("ibv_alloc_pd") && plan.error == ENOMEM))
        return RPMA_E_NOMEM;
    if (struck_at("ibv_alloc_pd") && plan.error == 0)
        return RPMA_E_UNKNOWN;
    if (struck_at("ibv_get_cq_event"))
        return RPMA_E_NO_COMPLETION;
    if (struck_at("ibv_advise_mr") && plan.error == EOPNOTSUPP)
        return RPMA_E_NOSUPP;
    /* Those two try again: on demand, and without native operations. */
    if ((struck_at("ibv_reg_mr") || struck_at("rdma_create_qp_ex")) && plan.error == EOPNOTSUPP &&
        !plan.twice)
        return 0;
    return RPMA_E_PROVIDER;
}

static void try_fault(struct plan wanted, size_t descriptors)
{
    int result = run_script(wanted);

    check(plan.struck);
    check_equal(result, expected_code());
    check_equal(count_descriptors(), descriptors);
}

static void every_call_can_fail(void)
{
    capture_log();
    ok(run_script((struct plan){0}));

    long call_count = -plan.countdown;
    size_t descriptors = count_descriptors();

    for (long call = 1; call <= call_count; call++) {
        try_fault((struct plan){call, EIO}, descriptors);
        if (struck_at("ibv_alloc_pd")) {
            try_fault((struct plan){call, ENOMEM}, descriptors);
            try_fault((struct plan){call, 0}, descriptors);
        }
        if (struck_at("ibv_reg_mr") || struck_at("rdma_create_qp_ex") || struck_at("advise")) {
            try_fault((struct plan){call, EOPNOTSUPP, true}, descriptors);
            try_fault((struct plan){call, EOPNOTSUPP}, descriptors);
        }
    }
    check(__stop_fault_points - __start_fault_points > 0);
    for (const struct vb_rpma_fault_point *point = __start_fault_points;
         point < __stop_fault_points; point++) {
        if (!point->strikes)
            fail_case("%s at %s:%ld never failed", point->call, point->file, point->line);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {CASE(every_call_can_fail)};

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
