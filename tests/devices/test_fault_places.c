/* Where and when the plan says that a fault may strike. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/faults/plan.h"
#include "support/case.h"

static void plan_faults(const char *faults)
{
    setenv("VERBATIM_DEVICES", "3", true);
    setenv("VERBATIM_PORTS", "2", true);
    setenv("VERBATIM_FAULT", faults, true);
    check_equal(vb_faults_start(), 0);
}

static uint64_t changes_in;

static bool may_strike(uint32_t device, uint32_t port)
{
    return vb_faults_may_strike(VB_ON_REQUEST, device, port, &changes_in);
}

static void it_may_strike_only_its_place_and_target(void)
{
    plan_faults("write:device=1,port=2:drop; recv:device=0:LOC_LEN_ERR");
    check(may_strike(1, 2));
    check_equal(changes_in, 0);
    check(!may_strike(1, 1) && !may_strike(1, 0) && !may_strike(0, 2));
    check(vb_faults_may_strike(VB_ON_RECEIVE, 0, 2, &changes_in));
}

static void it_may_strike_until_it_is_spent(void)
{
    const struct vb_occasion write = {VB_ON_REQUEST, {"write"}, VB_IS_SENT, 0, 1};

    plan_faults("write:nth=2:drop; write:times=3:delay=1us");
    for (int judged = 0; judged < 3; judged++) {
        check(may_strike(0, 1));
        vb_faults_judge(&write, "a write");
    }
    check(!may_strike(0, 1));
}

static void the_next_change_is_the_nearest(void)
{
    plan_faults("write:after=200s:drop; read:for=100s,device=2:drop");
    check(!may_strike(0, 1) && may_strike(2, 1));
    check(changes_in > 40 * VB_SECOND && changes_in <= 100 * VB_SECOND);
}

static void it_may_not_strike_after_its_time(void)
{
    plan_faults("write:after=1ms,for=1ms:drop");
    vb_sleep(3 * VB_MILLISECOND);
    check(!may_strike(0, 1));
    check_equal(changes_in, 0);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(it_may_strike_only_its_place_and_target),
        CASE(it_may_strike_until_it_is_spent),
        CASE(the_next_change_is_the_nearest),
        CASE(it_may_not_strike_after_its_time),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
