/* Datagrams to a group reach every attached queue pair, once. */
#include <endian.h>
#include <string.h>
#include <unistd.h>

#include "support/support.h"

#define GROUP_LID 0xc001
#define GROUP_QP 0xffffff
#define MEMBERS 3
#define LENGTH 300

static union ibv_gid group;

/* Named after the process, so that test programs that run at once do not hear each other. */
static void choose_group(void)
{
    require_verbatim("on a real fabric the datagrams would reach other machines");
    group.global.subnet_prefix = htobe64(UINT64_C(0xff12) << 48);
    group.global.interface_id = htobe64((uint64_t)getpid());
}

static struct end open_member(void)
{
    struct end end = default_end();
    struct card card = {.gid = group, .lid = GROUP_LID};

    end.init.qp_type = IBV_QPT_UD;
    end.context = open_device();
    end.init.send_cq = create_cq(end.context, 4, NULL);
    end_open(&end);
    end.remote.qp_num = GROUP_QP;
    end.attr.ah_attr = address_of(end.context, &card);
    end.attr.ah_attr.is_global = 1;
    if (is_by_roce())
        end.attr.ah_attr.grh.sgid_index = ipv6_gid_index(end.context);
    end.ah = keep_ah(ibv_create_ah(end.pd, &end.attr.ah_attr));
    end_raise(&end, IBV_QPS_RTS);
    for (size_t i = 1; i <= 4; i++)
        post_receive(&end, KIB, KIB);
    return end;
}

static void join(struct end *end)
{
    check_equal(ibv_attach_mcast(end->qp, &group, GROUP_LID), 0);
}

static void leave(struct end *end)
{
    check_equal(ibv_detach_mcast(end->qp, &group, GROUP_LID), 0);
}

static void announce(struct end *end)
{
    fill_pattern(end->buffer, LENGTH, 1);
    perform(end, IBV_WR_SEND, LENGTH);
}

static void expect_one_copy(struct end *end)
{
    struct ibv_wc wc = expect_completion(end->cq, IBV_WC_SUCCESS);
    const struct ibv_grh *grh = (const struct ibv_grh *)(end->buffer + KIB);

    check_equal(wc.byte_len, GRH_SIZE + LENGTH);
    check_equal(wc.qp_num, end->qp->qp_num);
    check(wc.wc_flags & IBV_WC_GRH);
    check_equal(memcmp(&grh->dgid, &group, sizeof(group)), 0);
    check_pattern(grh + 1, LENGTH, 1);
    expect_no_completion(end->cq);
}

/* Expects a datagram each time that it is told 1, and leaves when told 0. */
static void listen_to_group(struct peer parent)
{
    struct end end = open_member();

    join(&end);
    for (meet(parent); hear_number(parent); meet(parent))
        expect_one_copy(&end);
    leave(&end);
}

static struct peer spawn_member(void)
{
    struct peer member = spawn(listen_to_group);

    meet(member);
    return member;
}

static void check_heard(struct peer member)
{
    tell_number(member, 1);
    meet(member);
}

static void members_come_and_go(void)
{
    struct peer members[MEMBERS];

    choose_group();

    struct end sender = open_member();

    announce(&sender);
    for (size_t count = 1; count <= MEMBERS; count++) {
        members[count - 1] = spawn_member();
        announce(&sender);
        for (size_t i = 0; i < count; i++)
            check_heard(members[i]);
    }
    kill_child(members[0]);
    tell_number(members[1], 0);
    join_child(members[1]);
    announce(&sender);
    check_heard(members[2]);
    tell_number(members[2], 0);
    expect_no_completion(sender.cq);
}

static void each_qp_of_a_process_gets_a_copy_even_the_sender(void)
{
    choose_group();

    struct end ends[] = {open_member(), open_member()};

    join(&ends[0]);
    join(&ends[1]);
    join(&ends[1]);
    announce(&ends[0]);
    expect_one_copy(&ends[0]);
    expect_one_copy(&ends[1]);

    leave(&ends[1]);
    announce(&ends[0]);
    expect_one_copy(&ends[0]);
    expect_no_completion(ends[1].cq);
    leave(&ends[0]);
}

static void groups_are_apart(void)
{
    choose_group();

    struct end sender = open_member();
    struct end member = open_member();

    group.raw[8] ^= 1;
    join(&member);
    announce(&sender);
    expect_no_completion(member.cq);
    leave(&member);
}

static void attachment_is_known_by_its_lid_too(void)
{
    choose_group();

    struct end member = open_member();

    join(&member);
    check_equal(ibv_detach_mcast(member.qp, &group, GROUP_LID + 1), EINVAL);
    expect_explanation("ibv_detach_mcast", hex(GROUP_LID), hex(GROUP_LID + 1));
    check_equal(ibv_attach_mcast(member.qp, &group, GROUP_LID + 1), 0);
    leave(&member);
    check_equal(ibv_detach_mcast(member.qp, &group, GROUP_LID), EINVAL);
    check_equal(ibv_destroy_qp(member.qp), EBUSY);
    check_equal(ibv_detach_mcast(member.qp, &group, GROUP_LID + 1), 0);
}

static void bad_attachments_are_refused(void)
{
    choose_group();

    struct end member = open_member();
    struct end connected = default_end();

    end_open(&connected);
    check_equal(ibv_attach_mcast(connected.qp, &group, GROUP_LID), EINVAL);
    check_equal(ibv_attach_mcast(member.qp, &member.card.gid, GROUP_LID), EINVAL);
    check_equal(ibv_detach_mcast(member.qp, &group, GROUP_LID), EINVAL);
    join(&member);
    check_equal(ibv_destroy_qp(member.qp), EBUSY);
    expect_explanation(hex(member.qp->qp_num), "multicast|ibv_detach_mcast");
    leave(&member);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(members_come_and_go),
        CASE(each_qp_of_a_process_gets_a_copy_even_the_sender),
        CASE(groups_are_apart),
        CASE(attachment_is_known_by_its_lid_too),
        CASE(bad_attachments_are_refused),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
