/* The provider linked in: threads, which ThreadSanitizer can then follow, and malformed frames. */
#include <rdma/fi_rma.h>

#include "fabric/address.h"
#include "fabric/cq.h"
#include "fabric/domain.h"
#include "fabric/frames.h"
#include "fabric/provider.h"
#include "fabric/side.h"

#define THREADS 3
#define ROUNDS 300
#define LONG_SIZE (100 * KIB)

static int get_info_directly(uint32_t version, const char *node, const char *service,
                             uint64_t flags, const struct fi_info *hints, struct fi_info **info)
{
    static const struct vb_fi_allocator allocator = {fi_dupinfo, fi_freeinfo};

    return vb_fi_getinfo(&allocator, version, node, service, flags, hints, info);
}

static void open_both(void)
{
    open_side(sender);
    open_side(receiver);
    sender->peer = insert_address(sender, &receiver->address);
    receiver->peer = insert_address(receiver, &sender->address);
}

/* Any thread may read any completion, so each names a flag for its owner. */
static void await_flag(struct fid_cq *cq, _Atomic bool *flag)
{
    struct fi_cq_tagged_entry entry;

    for (uint64_t start = now_ms(); !*flag; keep_waiting(start, "a completion")) {
        ssize_t result = fi_cq_read(cq, &entry, 1);

        if (result == 1)
            *(_Atomic bool *)entry.op_context = true;
        else
            check_equal(result, -FI_EAGAIN);
    }
    *flag = false;
}

static void *exchange_on_own_tag(void *argument)
{
    static char buffers[THREADS][2][LONG_SIZE];
    uint64_t tag = (uintptr_t)argument;
    _Atomic bool sent = false;
    _Atomic bool received = false;

    for (uint64_t round = 0; round < ROUNDS; round++) {
        size_t size = round % 30 ? 1 + round : LONG_SIZE;

        fill_pattern(buffers[tag][0], size, tag + round);
        POST(fi_tsend(sender->ep, buffers[tag][0], size, NULL, sender->peer, tag, (void *)&sent));
        POST(fi_trecv(receiver->ep, buffers[tag][1], size, NULL, FI_ADDR_UNSPEC, tag, 0,
                      (void *)&received));
        await_flag(receiver->rx, &received);
        await_flag(sender->tx, &sent);
        check_pattern(buffers[tag][1], size, tag + round);
    }
    return NULL;
}

static void threads_share_endpoints(void)
{
    pthread_t threads[THREADS];

    sender->threading = receiver->threading = FI_THREAD_SAFE;
    open_both();
    for (size_t i = 0; i < THREADS; i++)
        threads[i] = start_thread(exchange_on_own_tag, CONTEXT(i));
    for (size_t i = 0; i < THREADS; i++)
        join_thread(threads[i]);
    check_equal(fi_cntr_read(receiver->received), THREADS * ROUNDS);
}

static void *play(void *argument)
{
    struct side *side = argument;
    struct fi_cq_tagged_entry entry;

    for (uint64_t round = 0, got; round < 10 * ROUNDS; round++) {
        POST(fi_recv(side->ep, &got, sizeof(got), NULL, side->peer, NULL));
        POST(fi_inject(side->ep, &round, sizeof(round), side->peer));
        check_equal(fi_cq_sread(side->rx, &entry, 1, NULL, PATIENCE_MS), 1);
        check_equal(got, round);
    }
    return NULL;
}

/* One thread at a time uses a domain, but not always the same one. */
static void threads_take_turns_with_a_domain(void)
{
    sender->threading = receiver->threading = FI_THREAD_DOMAIN;
    sender->wait = receiver->wait = FI_WAIT_UNSPEC;
    open_both();
    for (int turn = 0; turn < 2; turn++) {
        pthread_t thread = start_thread(play, turn ? sender : receiver);

        play(turn ? receiver : sender);
        join_thread(thread);
    }
}

static void *intrude(void *done)
{
    const struct vb_lock *lock = &vb_fi_domain_of(sender->domain)->lock;
    unsigned longest_pause = 200;
    uint64_t random = 1;

    while (!*(_Atomic bool *)done) {
        check_equal(fi_cntr_add(sender->sent, 1), 0);
        check_equal(fi_cntr_adderr(sender->sent, 1), 0);
        pause_at_random(&random, longest_pause);
        /* Favour comes after a streak of calls, and a slow build needs longer for that. */
        longest_pause = lock->favoured ? 200 : longest_pause + longest_pause / 4;
    }
    return NULL;
}

static void earn_favour(const struct vb_lock *lock)
{
    for (uint64_t start = now_ms(); !lock->favoured; keep_waiting(start, "the lock's favour")) {
        for (int call = 0; call < 1000 && !lock->favoured; call++)
            fi_cntr_read(sender->sent);
    }
}

/* Two threads add to one counter, of which one comes and goes while the other takes no lock. */
static void data_calls_need_no_lock_under_thread_domain(void)
{
    _Atomic bool done = false;
    uint64_t sent = 0;

    sender->threading = FI_THREAD_DOMAIN;
    open_both();

    const struct vb_lock *lock = &vb_fi_domain_of(sender->domain)->lock;

    earn_favour(lock);

    pthread_t thread = start_thread(intrude, (void *)&done);

    for (int round = 0; round < 20; round++) {
        earn_favour(lock);
        for (int i = 0; i < 1000 && lock->favoured; i++, sent++)
            POST(fi_inject(sender->ep, NULL, 0, sender->peer));
        wait_until(!lock->favoured);
    }
    done = true;
    join_thread(thread);
    wait_until(fi_cntr_read(sender->sent) == sent + fi_cntr_readerr(sender->sent));
}

static struct vb_fi_cq *inside_of(struct fid_cq *cq)
{
    return vb_container_of(cq, struct vb_fi_cq, fid);
}

static void *read_nothing(void *cq)
{
    struct fi_cq_tagged_entry entry;

    check_equal(fi_cq_sread(cq, &entry, 1, NULL, -1), -FI_EAGAIN);
    return NULL;
}

static uint32_t count_sleepers(struct vb_fi_domain *domain)
{
    vb_lock(&domain->lock);

    uint32_t sleepers = domain->sleepers;

    vb_unlock(&domain->lock);
    return sleepers;
}

static void a_signal_to_a_queue_wakes_all_its_readers(void)
{
    pthread_t threads[THREADS];

    sender->wait = FI_WAIT_UNSPEC;
    open_side(sender);
    for (size_t i = 0; i < THREADS; i++)
        threads[i] = start_thread(read_nothing, sender->rx);
    wait_until(count_sleepers(vb_fi_domain_of(sender->domain)) == THREADS);
    check_equal(fi_cq_signal(sender->rx), 0);
    wait_until(count_sleepers(vb_fi_domain_of(sender->domain)) == 0);
    for (size_t i = 0; i < THREADS; i++)
        join_thread(threads[i]);
}

static void cq_data_for_a_full_queue_fails_at_the_initiator(void)
{
    static char region[8];
    struct fid_mr *mr;

    open_both();
    check_equal(fi_mr_reg(receiver->domain, region, 8, FI_REMOTE_WRITE, 0, 1, 0, &mr, NULL), 0);
    keep_fid(&mr->fid);

    struct vb_fi_cq *cq = inside_of(receiver->rx);

    vb_lock(&cq->domain->lock);
    cq->completions = calloc(VB_FI_CQ_FULL, sizeof(*cq->completions));
    cq->count = cq->capacity = VB_FI_CQ_FULL;
    vb_unlock(&cq->domain->lock);
    POST(fi_writedata(sender->ep, "a", 1, NULL, 7, sender->peer, 0, 1, CONTEXT(1)));
    failure(sender->tx, 1, FI_ENOSPC);
    check_equal(region[0], 0);
    check_equal(fi_recv(receiver->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL), -FI_EAGAIN);
    expect_line("CQ data", "1048576 completions");
    completion(receiver->rx, 0);
    POST(fi_writedata(sender->ep, "a", 1, NULL, 7, sender->peer, 0, 1, CONTEXT(2)));
    completion(sender->tx, 2);
}

/* Opens a channel from port 7, as no endpoint would. Gives the link, with the progress lock. */
static struct vb_link *open_channel_by_hand(struct vb_fi_frame *frame)
{
    struct vb_fi_address target;

    check(vb_fi_address_read(&receiver->address, sizeof(receiver->address), &target));

    struct vb_name port = {VB_SPACE_FABRIC_PORTS, target.port};
    struct vb_fi_opening opening = {target.host, 0, target.nonce, 7, target.port};
    struct vb_fi_frame open = {VB_FI_OPEN, .from_initiator = true, .channel = 9};
    char why[VB_SENTENCE_MAX];
    struct vb_link *link;

    frame->from_initiator = true;
    frame->channel = open.channel;
    check_equal(vb_progress_start(), 0);
    vb_link_meet(port);
    vb_progress_lock();
    check_equal(vb_link_dial(port, &link, why), 0);
    vb_link_send(link, VB_SERVICE_FABRIC, &open, &opening, sizeof(opening));
    return link;
}

/* With the progress lock held throughout, nothing here takes the replies. */
static void ask_and_never_listen(struct peer parent)
{
    struct vb_fi_frame frame = {VB_FI_WRITE};

    hear(parent, &receiver->address, sizeof(receiver->address));

    struct vb_link *link = open_channel_by_hand(&frame);

    for (int i = 0; i < 5 * VB_FI_OPERATIONS_MAX; i++) {
        for (unsigned round = 0; !vb_link_reserve(link, 0, false);)
            vb_back_off(&round);
        vb_link_commit(link, VB_SERVICE_FABRIC, &frame);
    }
    vb_link_put(link);
    vb_progress_unlock();
}

static void replies_that_are_never_taken_are_bounded(void)
{
    struct peer child = spawn(ask_and_never_listen);

    open_both();
    tell(child, &receiver->address, sizeof(receiver->address));
    join_child(child);
    expect_line("reply", "196608 untaken");
    warm_up(sender, sender->peer);
    be_warmed_up(receiver);
}

static const struct garbage {
    const char *name;
    struct vb_fi_frame frame;
    uint32_t length;
} garbage[] = {
    {"unknown_kind", {200}},
    {"reply", {VB_FI_DONE}},
    {"more_of_nothing", {VB_FI_MORE}, 8},
    {"rest_of_nothing", {VB_FI_REST}, 8},
    {"longer_than_it_says", {VB_FI_MESSAGE, .eager = 4, .length = 4}, 8},
    {"too_eager", {VB_FI_MESSAGE, .eager = 1 << 20, .length = 1 << 20}, 8},
    {"too_many_targets", {VB_FI_WRITE, .targets = 5}, 120},
    {"targets_missing", {VB_FI_READ, .targets = 1}, 8},
    {"targets_too_short", {VB_FI_WRITE, .targets = 1, .length = 8}, 32},
    {"unknown_datatype", {VB_FI_ATOMIC, .datatype = 99}},
};

static void a_malformed_frame_ends_only_its_channel(void)
{
    static const char zeros[128];
    const struct garbage *row = case_row();
    struct vb_fi_frame frame = row->frame;

    open_both();

    struct vb_link *link = open_channel_by_hand(&frame);

    vb_link_send(link, VB_SERVICE_FABRIC, &frame, zeros, row->length);
    vb_link_put(link);
    vb_progress_unlock();
    expect_line(":7 of", "malformed");
    warm_up(sender, sender->peer);
    be_warmed_up(receiver);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(threads_share_endpoints),
        CASE(threads_take_turns_with_a_domain),
        CASE(data_calls_need_no_lock_under_thread_domain),
        CASE(a_signal_to_a_queue_wakes_all_its_readers),
        CASE(cq_data_for_a_full_queue_fails_at_the_initiator),
        CASE(replies_that_are_never_taken_are_bounded),
        CASE_FOR_EACH(a_malformed_frame_ends_only_its_channel, garbage),
    };

    get_info = get_info_directly;
    open_fabric = vb_fi_fabric_open;
    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
