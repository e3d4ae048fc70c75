#include "cli/cluster/timetable.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/cluster/control.h"
#include "cli/cluster/power.h"
#include "cli/cluster/rules.h"
#include "cli/cluster/sockets.h"

/*
 * The other hosts' processes cut their links to a host by the same clock. Its own are killed this
 * much later, so that none of the others sees their sockets close.
 */
#define TIME_TO_CUT_LINKS (5 * VB_MILLISECOND)
/* For a caller that has been stopped in the middle of its request. */
#define REQUEST_TIMEOUT_SECONDS 2

struct impairments {
    uint32_t count;
    struct vb_impairment items[VB_CONTROL_ITEMS_MAX];
};

struct outages {
    uint32_t count;
    struct vb_outage items[VB_CONTROL_ITEMS_MAX];
};

static struct impairments impairments;
static struct outages outages;
static uint64_t outages_last_applied;

/* When each list has to be looked at again. */
static uint64_t next_impairment = UINT64_MAX;
static uint64_t next_outage = UINT64_MAX;

/* Whether a span covers `now`. Brings `next` forward to when that will change. */
static bool covers(uint64_t begins, uint64_t ends, uint64_t now, uint64_t *next)
{
    uint64_t last = ends ?: UINT64_MAX;

    if (now < last)
        *next = VB_MIN(*next, now < begins ? begins : last);
    return begins <= now && now < last;
}

static int apply_impairments(char *remark)
{
    static struct impairments in_force;
    uint64_t now = vb_now();

    in_force.count = 0;
    next_impairment = UINT64_MAX;
    if (vb_cluster()->kind != VB_CLUSTER_NAMESPACES)
        return 0;
    for (uint32_t i = 0; i < impairments.count; i++) {
        const struct vb_impairment *impairment = &impairments.items[i];

        if (covers(impairment->begins, impairment->ends, now, &next_impairment))
            in_force.items[in_force.count++] = *impairment;
    }
    return vb_rules_set(in_force.items, in_force.count, remark);
}

static int apply_outages(char *remark)
{
    bool is_off[VB_MAX_HOSTS + 1] = {0};
    char why[VB_SENTENCE_MAX];
    uint64_t now = vb_now();

    next_outage = UINT64_MAX;
    for (const struct vb_outage *outage = outages.items; outage < outages.items + outages.count;
         outage++) {
        uint64_t begins = outage->begins + TIME_TO_CUT_LINKS;
        /* However short it is, and however late we are, the host does lose power. */
        bool was_missed = begins > outages_last_applied && begins <= now;

        is_off[outage->host] |= covers(begins, outage->ends, now, &next_outage) || was_missed;
        if (was_missed || begins > now)
            next_outage = VB_MIN(next_outage, begins);
    }
    outages_last_applied = now;
    if (vb_power_set(is_off, why))
        return 0;
    vb_because(remark, "a host could not boot: %s", why);
    return EIO;
}

static int replace_impairments(const struct impairments *wanted, char *remark)
{
    for (uint32_t i = 0; i < wanted->count; i++) {
        if (VB_MAX(wanted->items[i].from_host, wanted->items[i].to_host) >
            vb_cluster()->host_count) {
            vb_because(remark, "a link fault names a host that the cluster lacks");
            return EINVAL;
        }
    }
    impairments = *wanted;
    return apply_impairments(remark);
}

static int replace_outages(const struct outages *wanted, char *remark)
{
    uint64_t now = vb_now();
    uint64_t pause = 0;

    for (const struct vb_outage *outage = wanted->items; outage < wanted->items + wanted->count;
         outage++) {
        if (outage->host < 2 || outage->host > vb_cluster()->host_count) {
            vb_because(remark, "h%u cannot lose power, since %s", outage->host,
                       outage->host == 1 ? "it runs the cluster's script"
                                         : "there is no such host");
            return EINVAL;
        }
        if (outage->begins <= now && now < outage->begins + TIME_TO_CUT_LINKS)
            pause = VB_MAX(pause, outage->begins + TIME_TO_CUT_LINKS - now);
    }
    vb_sleep(pause);
    outages = *wanted;
    outages_last_applied = now;
    return apply_outages(remark);
}

/* Returns false if the request is not one of this release's. */
static bool obey(int socket, struct vb_control_answer *answer)
{
    static struct impairments wanted_impairments;
    static struct outages wanted_outages;
    struct vb_control_request request;

    if (!vb_unix_receive(socket, &request, sizeof(request)) ||
        request.version != VB_CLUSTER_PROTOCOL_VERSION || request.count > VB_CONTROL_ITEMS_MAX)
        return false;
    wanted_impairments.count = wanted_outages.count = request.count;
    if (request.kind == VB_CONTROL_IMPAIR &&
        vb_unix_receive(socket, wanted_impairments.items,
                        request.count * sizeof(struct vb_impairment)))
        answer->error = replace_impairments(&wanted_impairments, answer->remark);
    else if (request.kind == VB_CONTROL_POWER &&
             vb_unix_receive(socket, wanted_outages.items,
                             request.count * sizeof(struct vb_outage)))
        answer->error = replace_outages(&wanted_outages, answer->remark);
    else
        return false;
    return true;
}

void vb_timetable_take_request(int listener)
{
    struct timeval timeout = {REQUEST_TIMEOUT_SECONDS};
    struct vb_control_answer answer = {0};
    int socket = accept4(listener, NULL, NULL, SOCK_CLOEXEC);

    if (socket < 0)
        return;
    setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
    if (obey(socket, &answer))
        vb_unix_send(socket, &answer, sizeof(answer));
    close(socket);
}

/* Nobody has asked, so a remark goes to the cluster's own stderr. */
static void apply_unasked(int (*apply)(char *remark))
{
    static char last[VB_SENTENCE_MAX];
    char remark[VB_SENTENCE_MAX] = "";

    apply(remark);
    if (!*remark || !strcmp(remark, last))
        return;
    vb_print("%s", remark);
    memcpy(last, remark, sizeof(last));
}

uint64_t vb_timetable_follow(void)
{
    if (next_impairment <= vb_now())
        apply_unasked(apply_impairments);
    if (next_outage <= vb_now())
        apply_unasked(apply_outages);
    return VB_MIN(next_impairment, next_outage);
}

void vb_timetable_revive(void)
{
    apply_unasked(apply_outages);
}
