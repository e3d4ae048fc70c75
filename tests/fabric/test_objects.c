/* fi_getinfo, queues and counters, and waiting on them. */
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include "fabric/side.h"

static int probe(const struct fi_info *hints, struct fi_info **info)
{
    struct fi_info *found = NULL;
    int result = fi_getinfo(FI_VERSION(1, 9), NULL, NULL, 0, hints, &found);

    if (info)
        *info = found;
    else
        fi_freeinfo(found);
    return result;
}

static void hints_are_met_or_refused(void)
{
    struct fi_info *hints = hints_for(sender);
    struct fi_info *info;

    hints->caps = FI_TAGGED;
    hints->mode = FI_CONTEXT | FI_MSG_PREFIX;
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_PROV_KEY;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->tx_attr->msg_order = FI_ORDER_SAS | FI_ORDER_ATOMIC_RAW;
    hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
    check_equal(probe(hints, &info), 0);
    check(!info->next && !info->mode && !info->domain_attr->mr_mode);
    check(!strcmp(info->fabric_attr->prov_name, "verbatim"));
    check_equal(info->caps,
                FI_TAGGED | FI_SEND | FI_RECV | FI_MULTI_RECV | FI_LOCAL_COMM | FI_REMOTE_COMM);
    check_equal(info->domain_attr->threading, FI_THREAD_DOMAIN);
    check_equal(info->domain_attr->cq_data_size, 8);
    check_equal(info->tx_attr->op_flags, FI_DELIVERY_COMPLETE);
    check_equal(probe(info, NULL), 0);
    fi_freeinfo(info);

    hints->ep_attr->type = FI_EP_MSG;
    check_equal(probe(hints, NULL), -FI_ENODATA);
    hints = hints_for(sender);
    hints->caps |= FI_HMEM;
    check_equal(probe(hints, NULL), -FI_ENODATA);
    hints = hints_for(sender);
    hints->tx_attr->iov_limit = 9;
    check_equal(probe(hints, NULL), -FI_ENODATA);
    expect_silence();
}

static void endpoints_check_their_state(void)
{
    struct fid_ep *ep;
    size_t size = 1;

    open_side(sender);
    check_equal(fi_endpoint(sender->domain, sender->info, &ep, NULL), 0);
    keep_fid(&ep->fid);
    check_equal(fi_recv(ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL), -FI_EOPBADSTATE);
    check_equal(fi_enable(ep), -FI_ENOAV);
    check_equal(fi_ep_bind(ep, &sender->av->fid, 0), 0);
    check_equal(fi_enable(ep), -FI_ENOCQ);
    check_equal(fi_ep_bind(ep, &sender->tx->fid, FI_TRANSMIT | FI_RECV), 0);
    check_equal(fi_setname(&ep->fid, &sender->address, sizeof(sender->address)), 0);
    check_equal(fi_enable(ep), -FI_EADDRINUSE);
    check_equal(fi_getname(&sender->ep->fid, &(char){0}, &size), -FI_ETOOSMALL);
    check_equal(size, sizeof(sender->address.four));
    check_equal(fi_close(&sender->tx->fid), -FI_EBUSY);
    check_equal(fi_close(&sender->av->fid), -FI_EBUSY);
    check_equal(fi_close(&sender->sent->fid), -FI_EBUSY);
    check_equal(fi_close(&sender->domain->fid), -FI_EBUSY);
    check_equal(fi_close(&sender->fabric->fid), -FI_EBUSY);
    expect_line("completion queue", "3 objects");
}

static const struct format {
    const char *name;
    enum fi_cq_format format;
    size_t words;
} formats[] = {
    {"context", FI_CQ_FORMAT_CONTEXT, 1},
    {"msg", FI_CQ_FORMAT_MSG, 3},
    {"data", FI_CQ_FORMAT_DATA, 5},
    {"tagged", FI_CQ_FORMAT_TAGGED, 6},
};

static void completion_formats(void)
{
    const struct format *row = case_row();
    uint64_t words[13] = {0};
    char in;

    sender->format = row->format;
    open_side(sender);
    sender->peer = insert_address(sender, &sender->address);
    for (uint64_t i = 0; i < 2; i++) {
        POST(fi_trecv(sender->ep, &in, 1, NULL, FI_ADDR_UNSPEC, 5, 0, CONTEXT(1 + i)));
        POST(fi_tinjectdata(sender->ep, "x", 1, 7, sender->peer, 5));
    }
    wait_until(fi_cntr_read(sender->received) == 2);
    check_equal(fi_cq_read(sender->rx, words, 3), 2);
    for (uint64_t i = 0; i < 2; i++) {
        uint64_t expected[] = {1 + i, FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA, 1, (uintptr_t)&in, 7,
                               5};

        check(!memcmp(&words[i * row->words], expected, row->words * sizeof(uint64_t)));
    }
    check_equal(words[2 * row->words], 0);
}

static void event_queues(void)
{
    struct fi_eq_attr attr = {.flags = FI_WRITE, .wait_obj = FI_WAIT_FD};
    struct fi_eq_entry entry = {.data = 5};
    struct fi_eq_err_entry error = {0};
    struct fid_eq *eq;
    struct fid_av *av;
    uint32_t kind;
    int fd;

    open_side(sender);
    check_equal(fi_eq_open(sender->fabric, &attr, &eq, NULL), 0);
    keep_fid(&eq->fid);
    check_equal(fi_control(&eq->fid, FI_GETWAIT, &fd), 0);
    check_equal(fi_eq_sread(eq, &kind, &entry, sizeof(entry), 1, 0), -FI_EAGAIN);
    check_equal(fi_eq_write(eq, FI_NOTIFY, &entry, sizeof(entry), 0), sizeof(entry));
    check(is_readable(fd, 0));
    check_equal(fi_eq_read(eq, &kind, &entry, 1, FI_PEEK), 1);
    check_equal(fi_eq_read(eq, &kind, &entry, sizeof(entry), FI_PEEK), sizeof(entry));
    check_equal(fi_eq_sread(eq, &kind, &entry, sizeof(entry), -1, 0), sizeof(entry));
    check(kind == FI_NOTIFY && entry.data == 5 && !is_readable(fd, 0));

    check_equal(fi_av_open(sender->domain, &(struct fi_av_attr){.flags = FI_EVENT}, &av, NULL), 0);
    keep_fid(&av->fid);
    /* This is fi_av_bind, which libfabric 2 warns of. */
    check_equal(av->fid.ops->bind(&av->fid, &eq->fid, 0), 0);
    check_equal(
        fi_av_insert(av, (struct sockaddr_in[2]){sender->address.four}, 2, NULL, 0, CONTEXT(1)), 0);
    check_equal(fi_eq_read(eq, &kind, &entry, sizeof(entry), 0), -FI_EAVAIL);
    check_equal(fi_eq_readerr(eq, &error, 0), sizeof(error));
    check(error.err == FI_EINVAL && error.data == 1);
    check_equal(fi_eq_read(eq, &kind, &entry, sizeof(entry), 0), sizeof(entry));
    check(kind == FI_AV_COMPLETE && entry.data == 1 && entry.context == CONTEXT(1));
}

static void *add_an_error(void *counter)
{
    check_equal(fi_cntr_adderr(counter, 1), 0);
    return NULL;
}

static void *signal_queue(void *cq)
{
    check_equal(fi_cq_signal(cq), 0);
    return NULL;
}

static void waits_end_by_time_signal_or_error(void)
{
    struct fi_cq_tagged_entry entry;

    sender->wait = FI_WAIT_UNSPEC;
    open_side(sender);

    uint64_t start = now_ms();

    check_equal(fi_cq_sread(sender->rx, &entry, 1, NULL, 20), -FI_EAGAIN);
    check_equal(fi_cntr_wait(sender->sent, 1, 20), -FI_ETIMEDOUT);
    check(now_ms() - start >= 40);

    pthread_t thread = start_thread(signal_queue, sender->rx);

    check_equal(fi_cq_sread(sender->rx, &entry, 1, NULL, -1), -FI_EAGAIN);
    join_thread(thread);
    thread = start_thread(add_an_error, sender->sent);
    check_equal(fi_cntr_wait(sender->sent, 1, -1), -FI_EAVAIL);
    join_thread(thread);
    check_equal(fi_cntr_add(sender->sent, 3), 0);
    check_equal(fi_cntr_wait(sender->sent, 3, -1), 0);
    check_equal(fi_cntr_readerr(sender->sent), 1);
    check_equal(fi_cntr_seterr(sender->sent, 0), 0);
    check_equal(fi_cntr_readerr(sender->sent), 0);
}

static _Atomic int readers_inside;

static void *read_nothing(void *cq)
{
    struct fi_cq_tagged_entry entry;

    readers_inside++;
    check_equal(fi_cq_sread(cq, &entry, 1, NULL, -1), -FI_EAGAIN);
    readers_inside--;
    return NULL;
}

static void note_signal(int number)
{
}

static void *read_no_event(void *eq)
{
    struct fi_eq_entry entry;

    readers_inside++;
    check_equal(fi_eq_sread(eq, NULL, &entry, sizeof(entry), -1, 0), -FI_EAGAIN);
    readers_inside--;
    return NULL;
}

static void a_signal_handler_ends_a_blocking_read(void)
{
    struct fid_eq *eq;

    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = note_signal, .sa_flags = SA_RESTART},
              NULL);
    sender->wait = FI_WAIT_UNSPEC;
    open_side(sender);
    check_equal(
        fi_eq_open(sender->fabric, &(struct fi_eq_attr){.wait_obj = FI_WAIT_UNSPEC}, &eq, NULL), 0);
    keep_fid(&eq->fid);

    pthread_t threads[] = {start_thread(read_nothing, sender->rx), start_thread(read_no_event, eq)};

    wait_until(readers_inside == 2);
    /* Again and again, since one that comes before the sleep ends nothing. */
    for (uint64_t start = now_ms(); readers_inside; keep_waiting(start, "the readers to return")) {
        for (size_t i = 0; i < COUNT_OF(threads); i++)
            pthread_kill(threads[i], SIGUSR1);
        usleep(1000);
    }
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        join_thread(threads[i]);
}

static void a_threshold_is_a_number_or_points_to_one(void)
{
    const size_t three = 3;
    const void *conditions[] = {CONTEXT(three), &three};
    struct fi_cq_tagged_entry entries[8];

    sender->wait = FI_WAIT_UNSPEC;
    sender->condition = FI_CQ_COND_THRESHOLD;
    open_side(sender);
    sender->peer = insert_address(sender, &sender->address);
    for (size_t i = 0; i < COUNT_OF(conditions); i++) {
        for (size_t message = 0; message < three; message++) {
            POST(fi_recv(sender->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
            POST(fi_inject(sender->ep, NULL, 0, sender->peer));
        }
        check_equal(fi_cq_sread(sender->rx, entries, 8, conditions[i], -1), three);
    }
}

static const struct manner {
    const char *name;
    bool on_descriptor;
    bool announced;
} manners[] = {{"sread"}, {"trywait", true, true}, {"bare_descriptor", true}};

static void sleep_for_one(struct side *side, struct fid_cq *cq)
{
    const struct manner *manner = case_row();
    struct fi_cq_tagged_entry entry;
    struct fid *fid = &cq->fid;
    int fd;

    if (!manner->on_descriptor) {
        check_equal(fi_cq_sread(cq, &entry, 1, NULL, PATIENCE_MS), 1);
        return;
    }
    check_equal(fi_control(fid, FI_GETWAIT, &fd), 0);
    if (!manner->announced || fi_trywait(side->fabric, &fid, 1) == 0)
        check(is_readable(fd, PATIENCE_MS));
    check_equal(fi_cq_read(cq, &entry, 1), 1);
    check(!is_readable(fd, 0));
}

/* At random moments, so that a message also comes just as its receiver falls asleep. */
static void sleepers_are_woken(void)
{
    uint64_t random = 1;

    sender->wait = receiver->wait = FI_WAIT_FD;
    connect_sides();

    char *out = new_pattern(2 * MIB, 1);
    char *in = new_buffer(2 * MIB);

    for (int round = 0; round < 100; round++) {
        struct side *from = round % 2 ? sender : receiver;
        struct side *to = round % 2 ? receiver : sender;
        size_t size = round % 25 ? 8 : 2 * MIB;

        at (to)
            POST(fi_recv(to->ep, in, size, NULL, FI_ADDR_UNSPEC, NULL));
        at (from) {
            pause_at_random(&random, 100);
            POST(fi_send(from->ep, out, size, NULL, from->peer, NULL));
            sleep_for_one(from, from->tx);
        }
        at (to) {
            sleep_for_one(to, to->rx);
            check_pattern(in, size, 1);
        }
    }
}

static bool sleeps_soundly(struct side *side)
{
    struct fi_cq_tagged_entry entry;
    struct rusage before;
    struct rusage after;

    getrusage(RUSAGE_SELF, &before);
    check_equal(fi_cq_sread(side->rx, &entry, 1, NULL, 100), -FI_EAGAIN);
    getrusage(RUSAGE_SELF, &after);
    return after.ru_nvcsw - before.ru_nvcsw == 1;
}

/* With a long send that waits for its receive, which needs no attention meanwhile. */
static void an_idle_process_sleeps(void)
{
    sender->wait = receiver->wait = FI_WAIT_FD;
    connect_sides();
    at (sender) {
        static char bytes[MIB];

        POST(fi_send(sender->ep, bytes, MIB, NULL, sender->peer, NULL));
        wait_until(sleeps_soundly(sender));
    }
    at (receiver)
        wait_until(sleeps_soundly(receiver));
}

/* More than are polled for ever, so that quiet ones are set aside and have to be found again. */
static void many_peers(void)
{
    enum {
        PEERS = 24
    };
    static struct side peers[PEERS];
    fi_addr_t source;
    size_t number;

    open_side(receiver);
    for (size_t i = 0; i < PEERS; i++) {
        peers[i] = default_side();
        open_side(&peers[i]);
        check_equal(insert_address(receiver, &peers[i].address), i);
        warm_up(&peers[i], insert_address(&peers[i], &receiver->address));
        be_warmed_up(receiver);
    }
    for (int poll = 0; poll < 70000; poll++)
        check_equal(fi_cq_read(receiver->rx, NULL, 0), -FI_EAGAIN);
    for (size_t i = 0; i < PEERS; i++) {
        POST(fi_recv(receiver->ep, &number, sizeof(number), NULL, FI_ADDR_UNSPEC, NULL));
        POST(fi_inject(peers[i].ep, &i, sizeof(i), 0));
        await_completion(receiver->rx, NULL, &source);
        check(number == i && source == i);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(hints_are_met_or_refused),
        CASE(endpoints_check_their_state),
        CASE_FOR_EACH(completion_formats, formats),
        CASE(event_queues),
        CASE(waits_end_by_time_signal_or_error),
        CASE(a_signal_handler_ends_a_blocking_read),
        CASE(a_threshold_is_a_number_or_points_to_one),
        PAIR_CASE_FOR_EACH(sleepers_are_woken, manners),
        PAIR_CASE(an_idle_process_sleeps),
        CASE(many_peers),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
