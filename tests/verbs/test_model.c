/*
 * Random posts, state changes, registrations and destroys, checked after each step against
 * model.h. Both processes draw the same numbers and keep the whole model.
 *
 * TEST_SEED picks the sequence and TEST_ROUNDS its length in steps.
 */
#include <inttypes.h>
#include <string.h>

#include "support/support.h"
#include "verbs/model.h"

/* Region 0 is all of a host's memory with every right, and stays. */
#define WHOLE 0

/* The real objects behind one host. */
struct side {
    struct end *base;
    struct end ends[CONNECTIONS];
    struct ibv_mr *mrs[REGIONS];
    uint32_t keys[REGIONS];
    size_t receives_posted[CONNECTIONS];
};

static struct host hosts[2];
static struct side sides[2];
static uint64_t random_state;
static uint64_t last_serial;
static uint64_t statuses_seen;

static size_t below(size_t bound)
{
    return random_below(&random_state, bound);
}

static bool one_in(size_t count)
{
    return below(count) == 0;
}

static void check_outcomes(size_t who, struct ibv_cq *cq, const struct outcomes *outcomes)
{
    for (size_t i = 0; i < outcomes->count; i++) {
        const struct outcome *outcome = &outcomes->entries[i];
        struct access local = outcome->request.local;
        struct ibv_wc wc = expect_completion(cq, outcome->status);

        check_equal(wc.wr_id, outcome->request.id);
        if (wc.status == IBV_WC_SUCCESS && (wc.opcode & IBV_WC_RECV))
            check_equal(wc.byte_len, outcome->length);
        /* What a receive holds after a message that was too long is undefined. */
        if (wc.status == IBV_WC_LOC_LEN_ERR)
            memcpy(sides[who].base->buffer + local.offset, hosts[who].memory + local.offset,
                   local.length);
        statuses_seen |= UINT64_C(1) << wc.status;
    }
}

static void check_memory(const uint8_t *real, const uint8_t *modelled)
{
    if (memcmp(real, modelled, MEMORY_SIZE) == 0)
        return;
    for (size_t at = 0; at < MEMORY_SIZE; at++) {
        if (real[at] != modelled[at])
            fail_case("byte %zu is 0x%02x, and 0x%02x in the model", at, real[at], modelled[at]);
    }
    fail_case("memory is changing with no request under way");
}

static void settle_and_check(size_t connection)
{
    model_settle(hosts, connection);
    for (size_t who = 0; who < 2; who++) {
        struct end *base = sides[who].base;

        on (base) {
            check_outcomes(who, base->init.send_cq, &hosts[who].sent);
            check_outcomes(who, base->init.recv_cq, &hosts[who].received);
        }
        hosts[who].sent.count = hosts[who].received.count = 0;
    }
    for (size_t who = 0; who < 2; who++) {
        struct end *base = sides[who].base;

        on (base) {
            check_equal(ibv_poll_cq(base->init.send_cq, 1, &(struct ibv_wc){0}), 0);
            check_equal(ibv_poll_cq(base->init.recv_cq, 1, &(struct ibv_wc){0}), 0);
            expect_state(sides[who].ends[connection].qp,
                         hosts[who].qps[connection].failed ? IBV_QPS_ERR : IBV_QPS_RTS);
            check_memory(base->buffer, hosts[who].memory);
        }
    }
}

/* Usually through a region that allows it, and now and then through any. */
static struct access pick_access(size_t who, size_t offset, size_t length, unsigned rights)
{
    size_t index = below(REGIONS);
    struct access access = {index, hosts[who].regions[index].serial, offset, length};

    if (model_allows(&hosts[who], access, rights) || one_in(40))
        return access;
    return (struct access){WHOLE, hosts[who].regions[WHOLE].serial, offset, length};
}

static size_t pick_length(void)
{
    return 1 + below(one_in(2) ? 100 : LONGEST - 100);
}

static size_t pick_work_offset(size_t length)
{
    return WORK_START + below(SLOTS_START - WORK_START - length);
}

static struct request pick_request(size_t who)
{
    enum ibv_wr_opcode opcode = rc_operations[below(COUNT_OF(rc_operations))].opcode;
    size_t length = is_atomic(opcode) ? 8 : pick_length();
    struct request request = {.id = ++last_serial, .opcode = opcode, .signalled = true};

    /* Devices differ in whether its bytes land while it waits for a receive. */
    if (opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
        length = 0;

    size_t remote = pick_work_offset(length) & (is_atomic(opcode) ? ~(size_t)7 : SIZE_MAX);

    request.remote = pick_access(!who, remote, length, right_for(opcode));
    /* Devices also differ in which fault they find first, so a fetch has none at this end. */
    if (opcode == IBV_WR_RDMA_READ || is_atomic(opcode))
        request.local = (struct access){WHOLE, hosts[who].regions[WHOLE].serial,
                                        pick_work_offset(length), length};
    else
        request.local = pick_access(who, below(WORK_START - length), length, 0);
    request.swap = below(SIZE_MAX);
    request.compare_add = below(SIZE_MAX);
    if (one_in(2))
        memcpy(&request.compare_add, hosts[!who].memory + remote, sizeof(uint64_t));
    return request;
}

static struct ibv_sge sge_for(size_t who, struct access access)
{
    return (struct ibv_sge){(uintptr_t)sides[who].base->buffer + access.offset,
                            (uint32_t)access.length, sides[who].keys[access.region]};
}

static void post_request(size_t who, struct end *end, const struct request *request, bool fenced)
{
    struct ibv_send_wr *wr = prepare(end, request->opcode, request->local.length);

    wr->wr_id = request->id;
    wr->send_flags = (request->signalled ? IBV_SEND_SIGNALED : 0) | (fenced ? IBV_SEND_FENCE : 0);
    wr->sg_list[0] = sge_for(who, request->local);
    redirect(end, end->remote.address + request->remote.offset,
             sides[!who].keys[request->remote.region]);
    if (is_atomic(wr->opcode)) {
        wr->wr.atomic.compare_add = request->compare_add;
        wr->wr.atomic.swap = request->swap;
    }
    post(end);
}

/* A later request may overtake a read, unless it is fenced. */
static bool follows_a_read(const struct queue *sends, size_t index)
{
    return index > 0 && (sends->entries[index - 1].opcode == IBV_WR_RDMA_READ ||
                         is_atomic(sends->entries[index - 1].opcode));
}

static void step_post_sends(size_t who, size_t connection)
{
    struct queue *sends = &hosts[who].qps[connection].sends;
    size_t first = sends->count;

    for (size_t left = 1 + below(4); left > 0 && sends->count < DEPTH; left--)
        sends->entries[sends->count++] = pick_request(who);
    /* Wherever the queue can come to rest, a completion must say that it has. */
    for (size_t i = first; i + 1 < sends->count; i++)
        sends->entries[i].signalled = consumes_receive(sends->entries[i + 1].opcode) || one_in(2);
    on (sides[who].base) {
        for (size_t i = first; i < sends->count; i++)
            post_request(who, &sides[who].ends[connection], &sends->entries[i],
                         follows_a_read(sends, i));
    }
}

static void step_post_receive(size_t who, size_t connection)
{
    struct queue *receives = &hosts[who].qps[connection].receives;
    struct end *end = &sides[who].ends[connection];

    /* A send that a failed peer has flushed may still be on its way. */
    if (receives->count == DEPTH || hosts[!who].qps[connection].failed)
        return;

    size_t slot = connection * DEPTH + sides[who].receives_posted[connection]++ % DEPTH;
    struct request *request = &receives->entries[receives->count++];
    size_t offset = SLOTS_START + slot * LONGEST;

    *request = (struct request){.id = ++last_serial, .signalled = true};
    if (one_in(30))
        request->local = (struct access){WHOLE, hosts[who].regions[WHOLE].serial, offset, 50};
    else
        request->local = pick_access(who, offset, LONGEST, IBV_ACCESS_LOCAL_WRITE);
    on (sides[who].base) {
        struct ibv_sge sge = sge_for(who, request->local);

        end->last_id = request->id - 1;
        check_equal(try_post_receive(end, &sge, 1), 0);
    }
}

static void register_region(size_t who, size_t index, struct region region)
{
    struct side *side = &sides[who];

    region.live = true;
    region.serial = ++last_serial;
    hosts[who].regions[index] = region;
    on (side->base) {
        side->mrs[index] = register_memory(side->base->pd, side->base->buffer + region.start,
                                           region.length, region.rights);
        side->keys[index] = side->mrs[index]->rkey;
    }
    share(side->base, &side->keys[index], sizeof(side->keys[index]));
}

/* A region either holds all the receive slots or none, so that no receive is partly valid. */
static struct region pick_region(void)
{
    size_t start = one_in(2) ? 0 : below(SLOTS_START / 2);
    size_t end = one_in(2) ? MEMORY_SIZE : start + 1 + below(SLOTS_START / 2);
    unsigned rights = one_in(2) ? FULL_ACCESS : (unsigned)below(FULL_ACCESS + 1);

    if (rights & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC))
        rights |= IBV_ACCESS_LOCAL_WRITE;
    return (struct region){.start = start, .length = end - start, .rights = rights};
}

/* When a waiting send notices that its source has gone is up to the device. */
static bool is_source_of_a_waiting_send(const struct host *host, size_t index)
{
    for (const struct model_qp *qp = host->qps; qp < host->qps + CONNECTIONS; qp++) {
        if (qp->sends.count > 0 && qp->sends.entries[0].local.region == index)
            return true;
    }
    return false;
}

static void step_toggle_region(size_t who, size_t connection)
{
    size_t index = 1 + below(REGIONS - 1);

    if (!hosts[who].regions[index].live) {
        register_region(who, index, pick_region());
    } else if (!is_source_of_a_waiting_send(&hosts[who], index)) {
        hosts[who].regions[index].live = false;
        on (sides[who].base)
            dispose(sides[who].mrs[index]);
    }
}

static void step_fail(size_t who, size_t connection)
{
    model_fail(&hosts[who], connection);
    on (sides[who].base)
        move_qp(sides[who].ends[connection].qp, IBV_QPS_ERR);
}

/* Each end has a QP in RESET, or none. */
static void connect_afresh(size_t connection)
{
    for (size_t who = 0; who < 2; who++) {
        struct end *end = &sides[who].ends[connection];

        on (sides[who].base)
            end_open(end);
        share(sides[who].base, &end->card, sizeof(end->card));
        hosts[who].qps[connection].failed = false;
    }
    for (size_t who = 0; who < 2; who++) {
        on (sides[who].base) {
            end_aim(&sides[who].ends[connection], &sides[!who].ends[connection].card);
            end_raise(&sides[who].ends[connection], IBV_QPS_RTS);
        }
    }
}

static void step_repair(size_t who, size_t connection)
{
    if (!hosts[who].qps[connection].failed)
        return;
    step_fail(!who, connection);
    settle_and_check(connection);
    for (size_t each = 0; each < 2; each++) {
        struct end *end = &sides[each].ends[connection];
        bool replace = one_in(2);

        on (sides[each].base) {
            if (replace) {
                dispose(end->qp);
                end->qp = NULL;
            } else {
                move_qp(end->qp, IBV_QPS_RESET);
            }
        }
    }
    connect_afresh(connection);
}

static const struct step {
    const char *name;
    size_t weight; /* of 100 */
    void (*take)(size_t who, size_t connection);
} steps[] = {
    {"posting sends", 30, step_post_sends},
    {"posting a receive", 40, step_post_receive},
    {"registering or deregistering", 6, step_toggle_region},
    {"moving to error", 1, step_fail},
    {"repairing", 23, step_repair},
};

static const struct step *pick_step(void)
{
    const struct step *step = steps;

    for (size_t left = below(100); left >= step->weight; step++)
        left -= step->weight;
    return step;
}

static void set_up_side(size_t who, struct end *base)
{
    sides[who].base = base;
    fill_pattern(hosts[who].memory, MEMORY_SIZE, who);
    on (base) {
        base->size = MEMORY_SIZE;
        base->attr.timeout = 6;
        base->attr.retry_cnt = 0;
        base->context = open_device();
        base->init.send_cq = create_cq(base->context, DEPTH, NULL);
        base->buffer = (uint8_t *)allocate_pages(MEMORY_SIZE + 8) + 8;
        memcpy(base->buffer, hosts[who].memory, MEMORY_SIZE);
        end_open_device(base);
    }
    register_region(who, WHOLE, (struct region){.length = MEMORY_SIZE, .rights = FULL_ACCESS});
    for (size_t index = 1; index < REGIONS; index++)
        register_region(who, index, pick_region());
    base->mr = sides[who].mrs[WHOLE];
    for (size_t connection = 0; connection < CONNECTIONS; connection++)
        sides[who].ends[connection] = *base;
}

static void device_follows_the_model(void)
{
    uint64_t seed = number_from_environment("TEST_SEED", 1);
    uint64_t count = number_from_environment("TEST_ROUNDS", is_sanitized() ? 1000 : 2500);

    require_verbatim("it relies on live peers never timing out");
    random_state = 2 * seed + case_is_in_one_process();
    start_pair();
    set_up_side(0, initiator);
    set_up_side(1, target);
    for (size_t connection = 0; connection < CONNECTIONS; connection++)
        connect_afresh(connection);
    for (uint64_t number = 0; number < count; number++) {
        const struct step *step = pick_step();
        size_t who = below(2);
        size_t connection = below(CONNECTIONS);

        case_set_deadline(60);
        note("seed %" PRIu64 ", step %" PRIu64 ": %s at host %zu on connection %zu", seed, number,
             step->name, who, connection);
        step->take(who, connection);
        settle_and_check(connection);
    }
    /* A sequence that met only successes and flushes would prove little. */
    check(count < 2000 || __builtin_popcountll(statuses_seen) >= 5);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        PAIR_CASE(device_follows_the_model),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
