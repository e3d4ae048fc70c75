/* Tallies: whether anybody else has a share in some thing. */
#include <stdio.h>
#include <unistd.h>

#include "link/tally.h"
#include "support/case.h"
#include "support/process.h"

static char name[40];

static void choose_name(const char *thing)
{
    snprintf(name, sizeof(name), "test/%d/%s", getpid(), thing);
}

static int join(bool expect_company)
{
    bool had_company = !expect_company;
    int seat;

    check_equal(vb_tally_join(name, &seat, &had_company), 0);
    check_equal(had_company, expect_company);
    return seat;
}

static void company_lasts_until_the_last_one_leaves(void)
{
    choose_name("one");

    int first = join(false);
    int second = join(true);

    vb_tally_leave(first);
    first = join(true);
    vb_tally_leave(second);
    vb_tally_leave(join(true));
    vb_tally_leave(first);
    join(false);
    choose_name("another");
    join(false);
}

static void every_seat_counts_and_there_are_no_more(void)
{
    int seats[VB_TALLY_SEATS];
    bool had_company;
    int seat;

    choose_name("full");
    for (int i = 0; i < VB_TALLY_SEATS; i++)
        seats[i] = join(i > 0);
    check_equal(vb_tally_join(name, &seat, &had_company), EUSERS);
    for (int i = 0; i < VB_TALLY_SEATS - 1; i++)
        vb_tally_leave(seats[i]);
    join(true);
}

static void sit_down(struct peer parent)
{
    join(false);
    meet(parent);
    meet(parent);
}

static void killed_process_leaves_its_seat(void)
{
    choose_name("killed");

    struct peer child = spawn(sit_down);

    meet(child);
    vb_tally_leave(join(true));
    kill_child(child);
    join(false);
}

static void stand_by(struct peer parent)
{
    meet(parent);
    meet(parent);
}

static void child_does_not_keep_its_parents_seat(void)
{
    choose_name("forked");

    int seat = join(false);
    struct peer child = spawn(stand_by);

    meet(child);
    vb_tally_leave(seat);
    join(false);
    meet(child);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(company_lasts_until_the_last_one_leaves),
        CASE(every_seat_counts_and_there_are_no_more),
        CASE(killed_process_leaves_its_seat),
        CASE(child_does_not_keep_its_parents_seat),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
