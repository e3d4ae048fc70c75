#include "fabric/side.h"

#include <infiniband/verbs.h>

#define WARM_UP_MESSAGES 3
#define WARM_UP_TAG UINT64_C(0x7761726d)

static struct side sides[2];
struct side *const sender = &sides[0];
struct side *const receiver = &sides[1];

__typeof__(fi_getinfo) *get_info = fi_getinfo;
__typeof__(fi_fabric) *open_fabric = fi_fabric;

static bool has_partner;
static bool in_child;
static struct peer partner;

const char *provider_name(void)
{
    const char *name = getenv("TEST_PROVIDER");

    return name ? name : "verbatim";
}

struct side default_side(void)
{
    return (struct side){.type = FI_EP_RDM,
                         .caps = ALL_CAPS,
                         .addr_format = FI_SOCKADDR_IN,
                         .format = FI_CQ_FORMAT_TAGGED};
}

__attribute__((constructor)) static void set_defaults(void)
{
    *sender = *receiver = default_side();
    setenv("FI_PROVIDER", provider_name(), true);

    /* So that the cases need not each start libfabric. */
    struct fi_param *parameters;
    int count;

    if (fi_getparams(&parameters, &count) == 0)
        fi_freeparams(parameters);
}

/* Hides the verbs device, which libfabric would otherwise open and examine as it starts. */
struct ibv_device **ibv_get_device_list(int *count)
{
    if (count)
        *count = 0;
    errno = ENOSYS;
    return NULL;
}

bool is_here(const struct side *side)
{
    return !has_partner || in_child == (side == receiver);
}

void step(void)
{
    if (has_partner)
        meet(partner);
}

void share(const struct side *owner, void *value, size_t size)
{
    if (has_partner && is_here(owner))
        tell(partner, value, size);
    else if (has_partner)
        hear(partner, value, size);
}

static int close_fid(void *fid)
{
    return fi_close(fid);
}

void keep_fid(struct fid *fid)
{
    keep(fid, close_fid);
}

static int free_info(void *info)
{
    fi_freeinfo(info);
    return 0;
}

struct fi_info *keep_info(struct fi_info *info)
{
    return keep(info, free_info);
}

static int free_buffer(void *buffer)
{
    free(buffer);
    return 0;
}

char *new_buffer(size_t size)
{
    void *buffer = NULL;

    check_equal(posix_memalign(&buffer, 4096, size + 1), 0);
    return keep(memset(buffer, 0, size + 1), free_buffer);
}

char *new_pattern(size_t size, uint64_t seed)
{
    char *buffer = new_buffer(size);

    fill_pattern(buffer, size, seed);
    return buffer;
}

struct fi_info *hints_for(const struct side *side)
{
    struct fi_info *hints = keep_info(fi_allocinfo());

    hints->caps = side->caps;
    hints->addr_format = side->addr_format;
    hints->tx_attr->msg_order = side->order;
    hints->ep_attr->type = side->type;
    hints->domain_attr->mr_mode = side->mr_mode;
    hints->domain_attr->threading = side->threading;
    hints->domain_attr->av_type = side->av_type;
    return hints;
}

static struct fid_cq *open_cq(struct side *side)
{
    struct fi_cq_attr attr = {
        .format = side->format, .wait_obj = side->wait, .wait_cond = side->condition};
    struct fid_cq *cq;

    check_equal(fi_cq_open(side->domain, &attr, &cq, NULL), 0);
    keep_fid(&cq->fid);
    return cq;
}

static struct fid_cntr *open_counter(struct side *side)
{
    struct fid_cntr *counter;

    check_equal(
        fi_cntr_open(side->domain, &(struct fi_cntr_attr){.wait_obj = side->wait}, &counter, NULL),
        0);
    keep_fid(&counter->fid);
    return counter;
}

void open_side(struct side *side)
{
    size_t size = sizeof(side->address);

    check_equal(get_info(FI_VERSION(1, 9), side->node, side->service,
                         side->node || side->service ? FI_SOURCE : 0, hints_for(side), &side->info),
                0);
    keep_info(side->info);
    /* libfabric fills this in, so it is missing where a test goes straight to the provider. */
    const char *provider = side->info->fabric_attr->prov_name;

    check(!strcmp(provider ? provider : side->info->fabric_attr->name, provider_name()));
    check_equal(open_fabric(side->info->fabric_attr, &side->fabric, NULL), 0);
    keep_fid(&side->fabric->fid);
    check_equal(fi_domain(side->fabric, side->info, &side->domain, NULL), 0);
    keep_fid(&side->domain->fid);
    check_equal(fi_av_open(side->domain, &(struct fi_av_attr){side->av_type}, &side->av, NULL), 0);
    keep_fid(&side->av->fid);
    side->tx = open_cq(side);
    side->rx = open_cq(side);
    side->sent = open_counter(side);
    side->received = open_counter(side);
    side->remote = open_counter(side);
    check_equal(fi_endpoint(side->domain, side->info, &side->ep, NULL), 0);
    keep_fid(&side->ep->fid);
    check_equal(fi_ep_bind(side->ep, &side->av->fid, 0), 0);
    check_equal(fi_ep_bind(side->ep, &side->tx->fid, FI_TRANSMIT | side->cq_flags), 0);
    check_equal(fi_ep_bind(side->ep, &side->rx->fid, FI_RECV | side->cq_flags), 0);
    if (!side->has_no_sent_counter)
        check_equal(fi_ep_bind(side->ep, &side->sent->fid, FI_SEND | FI_READ | FI_WRITE), 0);
    check_equal(fi_ep_bind(side->ep, &side->received->fid, FI_RECV), 0);
    check_equal(fi_ep_bind(side->ep, &side->remote->fid, side->remote_counted), 0);
    check_equal(fi_enable(side->ep), 0);
    check_equal(fi_getname(&side->ep->fid, &side->address, &size), 0);
}

fi_addr_t insert_address(struct side *side, const union address *address)
{
    fi_addr_t index;

    check_equal(fi_av_insert(side->av, address, 1, &index, 0, NULL), 1);
    return index;
}

void open_sides(void)
{
    if (!case_is_in_one_process()) {
        has_partner = true;
        in_child = fork_peer(&partner);
        before_finishing(step);
    }
    at (sender)
        open_side(sender);
    at (receiver)
        open_side(receiver);
    share(sender, &sender->address, sizeof(sender->address));
    share(receiver, &receiver->address, sizeof(receiver->address));
    at (sender)
        sender->peer = insert_address(sender, &receiver->address);
    at (receiver)
        receiver->peer = insert_address(receiver, &sender->address);
}

void warm_up(struct side *side, fi_addr_t peer)
{
    struct fi_msg_tagged message = {.addr = peer, .tag = WARM_UP_TAG};

    for (int i = 0; i < WARM_UP_MESSAGES; i++) {
        POST(fi_tsendmsg(side->ep, &message, FI_COMPLETION | FI_DELIVERY_COMPLETE));
        next_completion(side->tx, NULL);
    }
    check_equal(fi_cntr_set(side->sent, 0), 0);
}

void be_warmed_up(struct side *side)
{
    struct fi_msg_tagged message = {.addr = FI_ADDR_UNSPEC, .tag = WARM_UP_TAG};

    for (int i = 0; i < WARM_UP_MESSAGES; i++) {
        POST(fi_trecvmsg(side->ep, &message, FI_COMPLETION));
        next_completion(side->rx, NULL);
    }
    check_equal(fi_cntr_set(side->received, 0), 0);
}

void connect_sides(void)
{
    open_sides();
    at (sender)
        warm_up(sender, sender->peer);
    at (receiver) {
        be_warmed_up(receiver);
        warm_up(receiver, receiver->peer);
    }
    at (sender)
        be_warmed_up(sender);
    step();
}

struct fi_cq_tagged_entry next_completion(struct fid_cq *cq, fi_addr_t *source)
{
    struct fi_cq_tagged_entry entry = {0};
    struct fi_cq_err_entry error = {0};
    fi_addr_t ignored;
    ssize_t result;

    wait_until((result = fi_cq_readfrom(cq, &entry, 1, source ? source : &ignored)) != -FI_EAGAIN);
    if (result == -FI_EAVAIL && fi_cq_readerr(cq, &error, 0) == 1)
        fail_case("context %p failed: %s", error.op_context,
                  fi_cq_strerror(cq, error.prov_errno, NULL, NULL, 0));
    check_equal(result, 1);
    return entry;
}

struct fi_cq_tagged_entry await_completion(struct fid_cq *cq, void *context, fi_addr_t *source)
{
    struct fi_cq_tagged_entry entry = next_completion(cq, source);

    check_equal(entry.op_context, context);
    return entry;
}

struct fi_cq_err_entry await_failure(struct fid_cq *cq, void *context, int error)
{
    struct fi_cq_tagged_entry entry;
    struct fi_cq_err_entry found = {0};
    ssize_t result;

    wait_until((result = fi_cq_read(cq, &entry, 1)) != -FI_EAGAIN);
    check_equal(result, -FI_EAVAIL);
    check_equal(fi_cq_readerr(cq, &found, 0), 1);
    check_equal(found.err, error);
    check_equal(found.op_context, context);
    return found;
}

void watch_empty(struct fid_cq *cq)
{
    struct fi_cq_tagged_entry entry;

    for (uint64_t start = now_ms(); now_ms() - start < WATCH_MS;)
        check_equal(fi_cq_read(cq, &entry, 1), -FI_EAGAIN);
}

void split(char *buffer, size_t length, struct iovec *iov, size_t count, uint64_t seed)
{
    for (size_t i = 0; i < count; i++) {
        size_t piece = i + 1 == count ? length : random_below(&seed, length / 2 + 1);

        iov[i] = (struct iovec){buffer, piece};
        buffer += piece;
        length -= piece;
    }
}
