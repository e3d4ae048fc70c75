/*
 * Calls that the manual pages leave open or forbid, but that libfabric's tcp and ofi_rxm take, so
 * that programs make them. TEST_PROVIDER runs these on another provider. One endpoint is its own
 * peer.
 */
#include <poll.h>

#include "fabric/side.h"

#define COMMON_CAPS (FI_MSG | FI_TAGGED | FI_RMA | FI_SOURCE | FI_DIRECTED_RECV)
#define READ_WRITE (FI_REMOTE_READ | FI_REMOTE_WRITE)
#define KEY 7

static struct fid_ep *ep;
static fi_addr_t self;
static char out[] = "0123456789abcdef";
static char in[64];
static char exposed[64];

static bool is_ours(void)
{
    return !strcmp(provider_name(), "verbatim");
}

/* Its address vector is left empty. */
static void open_alone(uint64_t caps)
{
    sender->caps = caps;
    sender->node = "127.0.0.1";
    open_side(sender);
    ep = sender->ep;
}

static void open_with(uint64_t caps)
{
    open_alone(caps);
    self = insert_address(sender, &sender->address);
}

static void expose(uint64_t access, uint64_t offset, uint64_t flags)
{
    struct fid_mr *mr;

    check_equal(
        fi_mr_reg(sender->domain, exposed, sizeof(exposed), access, offset, KEY, flags, &mr, NULL),
        0);
    keep_fid(&mr->fid);
}

static void write_two_bytes(void)
{
    POST(fi_write(ep, out, 2, NULL, self, 4, KEY, CONTEXT(1)));
    completion(sender->tx, 1);
    POST(fi_read(ep, in, 2, NULL, self, 4, KEY, CONTEXT(2)));
    completion(sender->tx, 2);
    check(!strcmp(in, "01") && !strcmp(exposed + 4, "01"));
}

/* The caller has posted a receive, with context 1. */
static void send_and_receive(size_t length)
{
    POST(fi_send(ep, out, length, NULL, self, CONTEXT(2)));
    completion(sender->tx, 2);
    check_equal(completion(sender->rx, 1).len, length);
}

static struct fi_info *common_hints(void)
{
    sender->caps = FI_MSG;
    return hints_for(sender);
}

/* Asks as a program of today would. */
static struct fi_info *offer_for(const struct fi_info *hints, uint64_t flags)
{
    struct fi_info *info;

    check_equal(fi_getinfo(fi_version(), "127.0.0.1", NULL, FI_SOURCE | flags, hints, &info), 0);
    return keep_info(info);
}

static void caps_of_one_side_leave_the_other_whole(void)
{
    struct fi_info *hints = common_hints();

    for (int whole_is_named = 0; whole_is_named < 2; whole_is_named++) {
        hints->caps = whole_is_named ? FI_MSG | FI_RMA : 0;
        hints->tx_attr->caps = FI_MSG | FI_SEND;
        hints->rx_attr->caps = 0;

        const struct fi_info *info = offer_for(hints, 0);
        uint64_t receiving = FI_MSG | FI_RECV | FI_RMA | READ_WRITE;
        uint64_t sending = FI_MSG | FI_SEND | FI_RMA | FI_READ | FI_WRITE;

        check_equal(info->caps & receiving, receiving);
        check_equal(info->rx_attr->caps & receiving, receiving);
        check_equal(info->tx_attr->caps & sending, FI_MSG | FI_SEND);

        hints->tx_attr->caps = 0;
        hints->rx_attr->caps = FI_MSG | FI_RECV;
        info = offer_for(hints, 0);
        check_equal(info->caps & sending, sending);
        check_equal(info->tx_attr->caps & sending, sending);
        check_equal(info->rx_attr->caps & receiving, FI_MSG | FI_RECV);
    }
}

static void caps_of_the_wrong_side_are_passed_over(void)
{
    struct fi_info *hints = common_hints();

    hints->tx_attr->caps = FI_MSG | FI_RECV | FI_SEND | FI_SOURCE_ERR;
    hints->rx_attr->caps = FI_MSG | FI_RECV | FI_SEND | FI_MULTICAST | FI_NAMED_RX_CTX;
    check_equal(offer_for(hints, 0)->caps & (FI_SOURCE_ERR | FI_MULTICAST | FI_NAMED_RX_CTX), 0);
}

static void some_limits_are_answered_and_not_checked(void)
{
    struct fi_info *hints = common_hints();
    struct fi_domain_attr *domain = hints->domain_attr;
    struct fi_ep_attr *endpoint = hints->ep_attr;

    domain->mr_key_size = domain->cq_cnt = domain->ep_cnt = 1 << 30;
    domain->max_ep_tx_ctx = domain->max_ep_rx_ctx = 4;
    domain->max_ep_stx_ctx = domain->max_ep_srx_ctx = 4;
    endpoint->max_msg_size = endpoint->max_order_raw_size = SIZE_MAX;
    endpoint->max_order_war_size = endpoint->max_order_waw_size = SIZE_MAX;

    const struct fi_info *info = offer_for(hints, FI_MORE);

    check_equal(info->domain_attr->mr_key_size, 8);
    check_equal(info->domain_attr->max_ep_tx_ctx, 1);
}

static void the_format_may_be_any_ip_address(void)
{
    struct fi_info *hints = common_hints();

    if (!is_ours() && FI_VERSION_LT(fi_version(), FI_VERSION(2, 3)))
        skip_case("this libfabric has no FI_SOCKADDR_IP");
    hints->addr_format = VB_FI_SOCKADDR_IP;
    check_equal(offer_for(hints, 0)->addr_format, FI_SOCKADDR_IN);
}

/* With FI_MR_ALLOCATED an initiator could do the read itself, before the target had the message. */
static void accesses_can_be_ordered_after_sends(void)
{
    sender->order = FI_ORDER_RAS | FI_ORDER_WAS;
    sender->mr_mode = FI_MR_ALLOCATED;
    open_with(COMMON_CAPS);
    check_equal(sender->info->tx_attr->msg_order & sender->order, sender->order);

    char *page = new_buffer(4096);
    struct fid_mr *mr;

    check_equal(fi_mr_reg(sender->domain, page, 4096, READ_WRITE, 0, KEY, 0, &mr, NULL), 0);
    keep_fid(&mr->fid);
    for (char value = 1; value < 100; value++) {
        POST(fi_recv(ep, page, 1, NULL, FI_ADDR_UNSPEC, CONTEXT(1)));
        POST(fi_inject(ep, &value, 1, self));
        POST(fi_read(ep, in, 1, NULL, self, 0, KEY, CONTEXT(2)));
        completion(sender->tx, 2);
        completion(sender->rx, 1);
        /* ofi_rxm orders only the headers: it copies a message out of its own buffer later. */
        check(in[0] == value || strstr(provider_name(), "rxm"));
    }
}

static void calls_need_no_capability(void)
{
    open_with(FI_MSG | FI_SEND);
    POST(fi_trecv(ep, in, 8, NULL, FI_ADDR_UNSPEC, 5, 0, CONTEXT(1)));
    POST(fi_tsend(ep, out, 1, NULL, self, 5, CONTEXT(2)));
    completion(sender->tx, 2);
    check_equal(completion(sender->rx, 1).tag, 5);
    expose(READ_WRITE, 0, 0);
    write_two_bytes();
}

static void lists_may_be_empty(void)
{
    open_with(COMMON_CAPS);
    POST(fi_recvv(ep, NULL, NULL, 0, FI_ADDR_UNSPEC, CONTEXT(1)));
    send_and_receive(0);
    POST(fi_trecvv(ep, NULL, NULL, 0, FI_ADDR_UNSPEC, 5, 0, CONTEXT(1)));
    POST(fi_tsendv(ep, NULL, NULL, 0, self, 5, CONTEXT(2)));
    completion(sender->tx, 2);
    check_equal(completion(sender->rx, 1).len, 0);
}

static void flags_of_other_calls_are_ignored(void)
{
    uint64_t strange = FI_COMPLETION | FI_AFFINITY | FI_REMOTE_READ | UINT64_C(1) << 63;
    struct iovec from = {out, 3};
    struct iovec into = {in, 8};
    struct fi_rma_iov target = {0, 3, KEY};

    open_with(COMMON_CAPS);
    expose(READ_WRITE, 0, 0);
    POST(fi_recvmsg(ep, &(struct fi_msg){&into, NULL, 1, self, CONTEXT(1)},
                    strange | FI_FENCE | FI_INJECT | FI_PEEK));
    POST(fi_sendmsg(ep, &(struct fi_msg){&from, NULL, 1, self, CONTEXT(2)},
                    strange | FI_PEEK | FI_TRIGGER | FI_COMMIT_COMPLETE));
    completion(sender->tx, 2);
    check_equal(completion(sender->rx, 1).len, 3);
    POST(fi_writemsg(ep, &(struct fi_msg_rma){&from, NULL, 1, self, &target, 1, CONTEXT(3)},
                     strange | FI_DELIVERY_COMPLETE | FI_MULTI_RECV));
    completion(sender->tx, 3);
    check(!strcmp(in, "012") && !strcmp(exposed, "012"));
    if (is_ours())
        expect_line("fi_sendmsg ignores", "0x8000000020181000");
}

static void a_multi_receive_uses_its_first_buffer(void)
{
    static char large[65536];
    struct iovec iov[] = {{large, sizeof(large)}, {in, sizeof(in)}};

    open_with(COMMON_CAPS | FI_MULTI_RECV);
    POST(fi_recvmsg(ep, &(struct fi_msg){iov, NULL, 2, FI_ADDR_UNSPEC, CONTEXT(1)},
                    FI_MULTI_RECV | FI_COMPLETION));
    send_and_receive(8);
    send_and_receive(4);
    check(!strcmp(large, "012345670123"));
}

static void a_receive_may_name_an_address_that_is_inserted_later(void)
{
    sender->av_type = FI_AV_TABLE;
    open_alone(COMMON_CAPS);
    POST(fi_recv(ep, in, 8, NULL, 0, CONTEXT(1)));
    self = insert_address(sender, &sender->address);
    check_equal(self, 0);
    send_and_receive(2);
    check(!strcmp(in, "01"));
}

static void such_a_receive_takes_a_message_that_came_first(void)
{
    struct side other = default_side();

    if (!is_ours())
        skip_case("it waits for a delivery that others finish only with a receive");
    open_with(COMMON_CAPS);
    open_side(&other);
    other.peer = insert_address(&other, &sender->address);
    POST(fi_trecv(ep, in, 1, NULL, self + 2, 5, 0, CONTEXT(9)));
    for (size_t i = 0; i < 2; i++) {
        POST(fi_trecv(ep, in + i, 1, NULL, self + 1, 5, i, CONTEXT(1 + i)));
        POST(fi_tsendmsg(
            other.ep, &(struct fi_msg_tagged){&(struct iovec){out + i, 1}, NULL, 1, other.peer, 5},
            FI_DELIVERY_COMPLETE));
        completion(other.tx, 0);
    }
    expect_empty(sender->rx);
    check_equal(insert_address(sender, &other.address), self + 1);
    completion(sender->rx, 1);
    completion(sender->rx, 2);
    check(!strcmp(in, "01"));
    expect_line("0x2", "not in the address vector yet");
}

static void cancelling_nothing_succeeds(void)
{
    open_with(COMMON_CAPS);
    check_equal(fi_cancel(&ep->fid, CONTEXT(9)), 0);
    expect_empty(sender->rx);
}

static void post_access(bool writes, void *buffer, size_t length, const struct fi_rma_iov *targets,
                        size_t count, uint64_t flags)
{
    struct fi_msg_rma message = {
        &(struct iovec){buffer, length}, NULL, 1, self, targets, count, CONTEXT(1), 42};

    POST((writes ? fi_writemsg : fi_readmsg)(ep, &message, FI_COMPLETION | flags));
}

static void a_destination_may_be_longer_than_its_source(void)
{
    struct fi_rma_iov targets[] = {{0, 2, KEY}, {8, 32, KEY}, {40, 8, KEY}};

    open_with(COMMON_CAPS);
    expose(READ_WRITE, 0, 0);
    post_access(true, out, 5, targets, 3, FI_DELIVERY_COMPLETE);
    completion(sender->tx, 1);
    check(!strcmp(exposed, "01") && !strcmp(exposed + 8, "234"));
    check_zeros(exposed + 11, sizeof(exposed) - 11);
    memset(in, 'x', 4);
    post_access(false, in, sizeof(in), targets, 1, 0);
    completion(sender->tx, 1);
    check(!strcmp(in, "01xx"));
}

static const struct direction {
    const char *name;
    bool writes;
} directions[] = {{"write", true}, {"read", false}};

static void a_shorter_destination_is_truncated(void)
{
    bool writes = ((const struct direction *)case_row())->writes;

    open_with(COMMON_CAPS);
    expose(READ_WRITE, 0, 0);
    if (!writes)
        memcpy(exposed, out, sizeof(out));
    post_access(writes, writes ? out : in, writes ? 8 : 3,
                &(struct fi_rma_iov){0, writes ? 3 : 8, KEY}, 1, 0);
    if (!is_ours())
        return;

    struct fi_cq_err_entry error = failure(sender->tx, 1, FI_ETRUNC);

    check_equal(error.flags, FI_RMA | (writes ? FI_WRITE : FI_READ));
    check(!strcmp(writes ? exposed : in, "012"));
    expect_line("8 bytes", "cut to the 3");
}

static void a_write_of_cq_data_needs_no_target(void)
{
    open_with(COMMON_CAPS);
    post_access(true, NULL, 0, NULL, 0, FI_REMOTE_CQ_DATA);
    completion(sender->tx, 1);
    check_equal(next_completion(sender->rx, NULL).data, 42);
}

static void registration_ignores_offsets_and_unknown_bits(void)
{
    open_with(COMMON_CAPS);
    expose(READ_WRITE | FI_MSG | FI_RMA | FI_TAGGED, 16, FI_RMA_PMEM | FI_MORE);
    write_two_bytes();
}

static void a_region_of_several_buffers_is_its_first(void)
{
    struct iovec iov[] = {{exposed, sizeof(exposed)}, {in, sizeof(in)}};
    struct fid_mr *mr;

    open_with(COMMON_CAPS);
    check_equal(fi_mr_regv(sender->domain, iov, 2, READ_WRITE, 0, KEY, 0, &mr, NULL), 0);
    keep_fid(&mr->fid);
    write_two_bytes();
}

static void a_region_need_not_be_all_there(void)
{
    struct fid_mr *mr;

    sender->mr_mode = FI_MR_ALLOCATED;
    open_with(COMMON_CAPS);
    check_equal(fi_mr_reg(sender->domain, CONTEXT(4096), 8, READ_WRITE, 0, 1, 0, &mr, NULL), 0);
    keep_fid(&mr->fid);
    check_equal(fi_mr_reg(sender->domain, exposed, SIZE_MAX, READ_WRITE, 0, KEY, 0, &mr, NULL), 0);
    keep_fid(&mr->fid);
    if (!is_ours())
        return;
    write_two_bytes();
    POST(fi_write(ep, out, 1, NULL, self, 0, 1, CONTEXT(1)));
    failure(sender->tx, 1, FI_EFAULT);
}

static struct fid_eq *open_eq(void)
{
    struct fid_eq *eq;

    check_equal(fi_eq_open(sender->fabric, &(struct fi_eq_attr){.size = 8}, &eq, NULL), 0);
    keep_fid(&eq->fid);
    return eq;
}

/* It is closed before what was opened earlier. */
static void open_another_endpoint(void)
{
    check_equal(fi_endpoint(sender->domain, sender->info, &ep, NULL), 0);
    keep_fid(&ep->fid);
    check_equal(fi_ep_bind(ep, &sender->av->fid, 0), 0);
    check_equal(fi_ep_bind(ep, &sender->tx->fid, FI_TRANSMIT), 0);
    check_equal(fi_ep_bind(ep, &sender->rx->fid, FI_RECV), 0);
}

static void take_its_address(void)
{
    union address address;

    check_equal(fi_getname(&ep->fid, &address, &(size_t){sizeof(address)}), 0);
    self = insert_address(sender, &address);
}

static void bindings_may_be_empty_repeated_or_late(void)
{
    open_with(COMMON_CAPS);

    struct fid_eq *eqs[] = {open_eq(), open_eq()};

    open_another_endpoint();
    check_equal(fi_ep_bind(ep, &sender->tx->fid, 0), 0);
    check_equal(fi_ep_bind(ep, &eqs[0]->fid, 0), 0);
    check_equal(fi_ep_bind(ep, &eqs[1]->fid, 0), 0);
    dispose(&eqs[0]->fid);
    check_equal(fi_enable(ep), 0);
    check_equal(fi_ep_bind(ep, &sender->sent->fid, FI_SEND), 0);
    take_its_address();
    POST(fi_recv(ep, in, 8, NULL, FI_ADDR_UNSPEC, CONTEXT(1)));
    send_and_receive(8);
    wait_until(fi_cntr_read(sender->sent) == 1);
}

static void a_late_counter_sees_a_peer_that_had_direct_access(void)
{
    struct fid_mr *mr;

    if (!is_ours())
        skip_case("others count only on connections that are made after the binding");
    sender->mr_mode = FI_MR_ALLOCATED;
    open_with(COMMON_CAPS);
    check_equal(fi_mr_reg(sender->domain, new_buffer(4096), 4096, READ_WRITE, 0, KEY, 0, &mr, NULL),
                0);
    keep_fid(&mr->fid);
    for (int i = 0; i < 10; i++) {
        if (i == 7)
            check_equal(fi_ep_bind(ep, &sender->remote->fid, FI_REMOTE_WRITE), 0);
        POST(fi_write(ep, out, 8, NULL, self, 0, KEY, CONTEXT(1)));
        completion(sender->tx, 1);
    }
    check_equal(fi_cntr_read(sender->remote), 3);
}

static void a_name_may_be_set_after_it_was_read(void)
{
    struct sockaddr_in first;
    struct sockaddr_in second = {AF_INET, 0, {htonl(INADDR_LOOPBACK + 1)}};

    open_with(COMMON_CAPS);
    open_another_endpoint();
    check_equal(fi_getname(&ep->fid, &first, &(size_t){sizeof(first)}), 0);
    check_equal(fi_setname(&ep->fid, &second, sizeof(second)), 0);
    check_equal(fi_enable(ep), 0);
    check_equal(fi_getname(&ep->fid, &first, &(size_t){sizeof(first)}), 0);
    check_equal(first.sin_addr.s_addr, second.sin_addr.s_addr);
    take_its_address();
    POST(fi_recv(ep, in, 8, NULL, FI_ADDR_UNSPEC, CONTEXT(1)));
    send_and_receive(8);
}

static void any_event_queue_is_written_and_read_in_part(void)
{
    uint32_t kind;

    open_with(COMMON_CAPS);

    struct fid_eq *eq = open_eq();

    check_equal(fi_eq_write(eq, FI_NOTIFY, out, 8, 0), 8);
    check_equal(fi_eq_write(eq, FI_NOTIFY, out, 8, 0), 8);
    check_equal(fi_eq_write(eq, FI_NOTIFY, NULL, 0, 0), 0);
    check_equal(fi_eq_read(eq, &kind, in, 3, 0), 3);
    check(kind == FI_NOTIFY && !strcmp(in, "012"));
    check_equal(fi_eq_read(eq, &kind, NULL, 8, 0), 0);
    check_equal(fi_eq_read(eq, &kind, in, 8, 0), 0);
    check_equal(fi_eq_read(eq, &kind, in, 8, 0), -FI_EAGAIN);
}

static void a_wait_object_may_be_a_list_of_descriptors(void)
{
    struct pollfd fds[16];
    struct fi_wait_pollfd list = {.fd = fds};
    enum fi_wait_obj kind;

    sender->wait = FI_WAIT_POLLFD;
    open_with(COMMON_CAPS);

    struct fid *fid = &sender->rx->fid;

    check_equal(fi_control(fid, FI_GETWAITOBJ, &kind), 0);
    check_equal(kind, FI_WAIT_POLLFD);
    check_equal(fi_control(fid, FI_GETWAIT, &list), -FI_ETOOSMALL);
    check(list.nfds >= 1 && list.nfds <= COUNT_OF(fds));
    check_equal(fi_control(fid, FI_GETWAIT, &list), 0);
    POST(fi_recv(ep, in, 8, NULL, FI_ADDR_UNSPEC, CONTEXT(1)));
    wait_until(fi_trywait(sender->fabric, &fid, 1) == 0);
    check(!is_ours() || poll(fds, list.nfds, 0) == 0);
    POST(fi_inject(ep, out, 8, self));
    wait_until(poll(fds, list.nfds, 0) > 0);
    completion(sender->rx, 1);
}

static void a_counter_of_anything_counts_completions(void)
{
    struct fid_cntr *counter;

    open_with(COMMON_CAPS);
    check_equal(fi_cntr_open(sender->domain,
                             &(struct fi_cntr_attr){.events = VB_FI_CNTR_EVENTS_BYTES}, &counter,
                             NULL),
                0);
    keep_fid(&counter->fid);
    if (is_ours())
        expect_line("counts completions");
}

static void an_address_may_have_the_programs_own_number(void)
{
    struct fid_av *av;
    fi_addr_t source;

    if (!is_ours() && FI_VERSION_LT(fi_version(), FI_VERSION(2, 3)))
        skip_case("this libfabric's providers lack these flags");
    open_alone(COMMON_CAPS);
    check_equal(
        fi_av_open(sender->domain, &(struct fi_av_attr){FI_AV_TABLE, .flags = FI_READ}, &av, NULL),
        0);
    keep_fid(&av->fid);
    /* ofi_rxm does not reach an address that was removed and inserted again. */
    for (int round = 0; round < 1 + is_ours(); round++) {
        bool numbered = round == 0;

        self = 1234;
        check_equal(fi_av_insert(sender->av, &sender->address, 1, &self,
                                 numbered ? VB_FI_AV_USER_ID : 0, NULL),
                    1);
        POST(fi_recv(ep, in, 8, NULL, FI_ADDR_UNSPEC, CONTEXT(1)));
        POST(fi_inject(ep, out, 8, self));
        await_completion(sender->rx, CONTEXT(1), &source);
        check(source == (numbered ? 1234 : self));
        check_equal(fi_av_remove(sender->av, &self, 1, 0), 0);
    }
    check_equal(fi_av_insert(av, &sender->address, 1, NULL, VB_FI_FIREWALL_ADDR, NULL), 1);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(caps_of_one_side_leave_the_other_whole),
        CASE(caps_of_the_wrong_side_are_passed_over),
        CASE(some_limits_are_answered_and_not_checked),
        CASE(the_format_may_be_any_ip_address),
        CASE(accesses_can_be_ordered_after_sends),
        CASE(calls_need_no_capability),
        CASE(lists_may_be_empty),
        CASE(flags_of_other_calls_are_ignored),
        CASE(a_multi_receive_uses_its_first_buffer),
        CASE(a_receive_may_name_an_address_that_is_inserted_later),
        CASE(such_a_receive_takes_a_message_that_came_first),
        CASE(cancelling_nothing_succeeds),
        CASE(a_destination_may_be_longer_than_its_source),
        CASE_FOR_EACH(a_shorter_destination_is_truncated, directions),
        CASE(a_write_of_cq_data_needs_no_target),
        CASE(registration_ignores_offsets_and_unknown_bits),
        CASE(a_region_of_several_buffers_is_its_first),
        CASE(a_region_need_not_be_all_there),
        CASE(bindings_may_be_empty_repeated_or_late),
        CASE(a_late_counter_sees_a_peer_that_had_direct_access),
        CASE(a_name_may_be_set_after_it_was_read),
        CASE(any_event_queue_is_written_and_read_in_part),
        CASE(a_wait_object_may_be_a_list_of_descriptors),
        CASE(a_counter_of_anything_counts_completions),
        CASE(an_address_may_have_the_programs_own_number),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
