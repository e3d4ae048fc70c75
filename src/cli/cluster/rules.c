#include "cli/cluster/rules.h"

#include <errno.h>
#include <linux/fib_rules.h>

#include "base/cluster.h"
#include "cli/cluster/netlink.h"
#include "cli/cluster/shaper.h"
#include "cli/cluster/switch.h"

#define SHAPER_TABLE 100

/* The lowest is looked at first. Each of the last two has one more, for the other generation. */
enum priority {
    PRIORITY_EXEMPT = 10,
    PRIORITY_DROP = 20,
    PRIORITY_SHAPE = 30,
};

static unsigned generation;

static void begin_rule(struct vb_nl_message *message, struct fib_rule_hdr rule, uint32_t priority)
{
    rule.family = AF_INET;
    vb_nl_begin(message, RTM_NEWRULE, NLM_F_CREATE, &rule, sizeof(rule));
    vb_nl_add_u32(message, FRA_PRIORITY, priority);
}

static void begin_exemption(struct vb_nl_message *message)
{
    begin_rule(message, (struct fib_rule_hdr){.table = RT_TABLE_MAIN, .action = FR_ACT_TO_TBL},
               PRIORITY_EXEMPT);
}

/* The core applies faults to its own traffic, in both kinds of cluster alike. */
static bool exempt_own_port(uint16_t attribute)
{
    struct fib_rule_port_range range = {vb_settings()->port, vb_settings()->port};
    struct vb_nl_message message;

    begin_exemption(&message);
    vb_nl_add(&message, FRA_IP_PROTO, &(uint8_t){IPPROTO_TCP}, sizeof(uint8_t));
    vb_nl_add(&message, attribute, &range, sizeof(range));
    return vb_nl_submit(vb_switch_socket(), &message);
}

/* Not before they are needed, since the kernel routes faster while it has no rules. */
static bool add_exemptions(void)
{
    static bool are_added;
    struct vb_nl_message message;

    if (are_added)
        return true;
    begin_exemption(&message);
    vb_nl_add_text(&message, FRA_IIFNAME, VB_SHAPER_INTERFACE);
    are_added = vb_nl_submit(vb_switch_socket(), &message) && exempt_own_port(FRA_SPORT_RANGE) &&
                exempt_own_port(FRA_DPORT_RANGE);
    return are_added;
}

static bool route_to_shaper(uint32_t index)
{
    struct rtmsg route = {.rtm_family = AF_INET,
                          .rtm_table = SHAPER_TABLE,
                          .rtm_protocol = RTPROT_BOOT,
                          .rtm_scope = RT_SCOPE_LINK,
                          .rtm_type = RTN_UNICAST};
    struct vb_nl_message message;

    vb_nl_begin(&message, RTM_NEWROUTE, NLM_F_CREATE | NLM_F_REPLACE, &route, sizeof(route));
    vb_nl_add_u32(&message, RTA_OIF, index);
    return vb_nl_submit(vb_switch_socket(), &message);
}

static bool has_shaper(char *remark)
{
    uint32_t index = vb_shaper_open();

    if (index && route_to_shaper(index))
        return true;
    return vb_because(remark, "delay, loss and rate will act on RDMA traffic alone, and not on the "
                              "programs' own sockets, since /dev/net/tun cannot be used: %m");
}

static bool add_rule(const struct vb_impairment *impairment, unsigned from_rail, unsigned to_rail)
{
    struct fib_rule_hdr rule = {
        .src_len = impairment->from_host ? 32 : VB_RAIL_PREFIX_LENGTH,
        .dst_len = impairment->to_host ? 32 : VB_RAIL_PREFIX_LENGTH,
        .table = impairment->is_down ? 0 : SHAPER_TABLE,
        .action = impairment->is_down ? FR_ACT_BLACKHOLE : FR_ACT_TO_TBL,
    };
    struct vb_nl_message message;

    begin_rule(&message, rule, (impairment->is_down ? PRIORITY_DROP : PRIORITY_SHAPE) + generation);
    vb_nl_add_u32(&message, FRA_SRC, vb_cluster_address(impairment->from_host, from_rail).s_addr);
    vb_nl_add_u32(&message, FRA_DST, vb_cluster_address(impairment->to_host, to_rail).s_addr);
    return vb_nl_submit(vb_switch_socket(), &message);
}

static bool add_rules(const struct vb_impairment *impairment)
{
    for (unsigned from = 0; from < vb_cluster()->rail_count; from++) {
        for (unsigned to = 0; to < vb_cluster()->rail_count; to++) {
            if (impairment->from_rails >> from & impairment->to_rails >> to & 1 &&
                !add_rule(impairment, from, to))
                return false;
        }
    }
    return true;
}

static void delete_rules(uint32_t priority)
{
    struct fib_rule_hdr rule = {AF_INET};
    struct vb_nl_message message;

    do {
        vb_nl_begin(&message, RTM_DELRULE, 0, &rule, sizeof(rule));
        vb_nl_add_u32(&message, FRA_PRIORITY, priority);
    } while (vb_nl_submit(vb_switch_socket(), &message));
}

int vb_rules_set(const struct vb_impairment *in_force, size_t count, char remark[VB_SENTENCE_MAX])
{
    bool done = !count || add_exemptions();

    generation = !generation;
    for (size_t i = 0; done && i < count; i++) {
        if (in_force[i].is_down || has_shaper(remark))
            done = add_rules(&in_force[i]);
    }

    int error = done ? 0 : errno;

    if (done) {
        vb_shaper_set(in_force, count);
    } else {
        vb_because(remark, "the cluster's switch has refused a routing rule: %m");
        generation = !generation;
    }
    delete_rules(PRIORITY_DROP + !generation);
    delete_rules(PRIORITY_SHAPE + !generation);
    return error;
}
