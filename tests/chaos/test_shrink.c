/* The search of --shrink, on model programs whose bugs and flakiness are known. */
#include "base/random.h"
#include "cli/chaos/shrink.h"
#include "support/case.h"

#define FIRST(count) (UINT64_MAX >> (64 - (count)))
#define BIT(index) (UINT64_C(1) << (index))
#define ROUNDS 300

struct model {
    struct vb_shrink_client client;
    vb_fault_set bugs[2];   /* each is the faults that together make it fail; 0 is none */
    vb_fault_set cure;      /* with these but without `antidote` it passes all the same */
    vb_fault_set antidote;  /* see `cure` */
    unsigned percent;       /* of the runs with a bug's faults that fail */
    unsigned noise_percent; /* of the other runs, if they have any fault, that fail too */
    bool ends_at_its_bug;   /* so that later faults never begin */
    unsigned abandoned_at;  /* the number of a rerun, or 0 */
    uint64_t seed;

    unsigned reruns;
    vb_fault_set noted;
};

static bool has_all(vb_fault_set faults, vb_fault_set some)
{
    return some && (faults & some) == some;
}

static bool has_bug(const struct model *model, vb_fault_set faults)
{
    if (has_all(faults, model->cure) && !has_all(faults, model->antidote))
        return false;
    return has_all(faults, model->bugs[0]) || has_all(faults, model->bugs[1]);
}

static enum vb_rerun_result rerun(struct vb_shrink_client *client, vb_fault_set *faults)
{
    struct model *model = vb_container_of(client, struct model, client);
    unsigned percent = has_bug(model, *faults) ? model->percent
                       : *faults               ? model->noise_percent
                                               : 0;

    check(!model->abandoned_at || model->reruns < model->abandoned_at);
    if (++model->reruns == model->abandoned_at)
        return VB_RERUN_ABANDONED;
    if (vb_mix(model->seed, model->reruns) % 100 >= percent)
        return VB_RERUN_DIFFERS;
    if (model->ends_at_its_bug)
        *faults &= UINT64_MAX >> __builtin_clzll(model->bugs[0]);
    return VB_RERUN_FAILS_ALIKE;
}

static void note_best(struct vb_shrink_client *client, vb_fault_set faults)
{
    vb_container_of(client, struct model, client)->noted = faults;
}

static enum vb_shrink_ending shrink(struct model *model, vb_fault_set faults, struct vb_tally *best)
{
    model->client = (struct vb_shrink_client){rerun, note_best};
    model->reruns = 0;
    model->noted = faults;

    enum vb_shrink_ending ending = vb_shrink(&model->client, faults, best);

    check_equal(model->noted, best->faults);
    check(best->failures >= 1 && best->failures <= best->runs);
    return ending;
}

static void every_bug_of_up_to_three_faults_is_found_exactly(void)
{
    for (vb_fault_set bug = 1; bug <= FIRST(12); bug++) {
        unsigned count = vb_fault_set_count(bug);

        for (int ends_early = 0; count <= 3 && ends_early < 2; ends_early++) {
            struct model model = {.bugs = {bug}, .percent = 100, .ends_at_its_bug = ends_early};
            struct vb_tally best;

            note("bug %#llx", (unsigned long long)bug);
            check_equal(shrink(&model, FIRST(12), &best), VB_SHRUNK);
            check_equal(best.faults, bug);
            check(best.runs >= 4 && best.failures == best.runs);
            check(model.reruns <= 7 + 7 * count);
        }
    }
}

static const struct steady {
    const char *name;
    struct model model;
    vb_fault_set faults;
    vb_fault_set expected;
    unsigned most_reruns;
} steady_cases[] = {
    {"both ends of 64", {.bugs = {BIT(0) | BIT(63)}}, FIRST(64), BIT(0) | BIT(63), 30},
    {"all 64", {.bugs = {FIRST(64)}}, FIRST(64), FIRST(64), 140},
    {"only one", {.bugs = {BIT(5)}}, BIT(5), BIT(5), 4},
    {"two bugs", {.bugs = {BIT(1) | BIT(2), BIT(7) | BIT(9)}}, FIRST(12), BIT(1) | BIT(2), 20},
    {"one fault undoes another",
     {.bugs = {BIT(0)}, .cure = BIT(1), .antidote = BIT(2)},
     FIRST(3),
     BIT(0),
     10},
};

static void a_steady_failure_shrinks_to_what_it_needs(void)
{
    const struct steady *row = case_row();
    struct model model = row->model;
    struct vb_tally best;

    model.percent = 100;
    check_equal(shrink(&model, row->faults, &best), VB_SHRUNK);
    check_equal(best.faults, row->expected);
    note("%u reruns", model.reruns);
    check(model.reruns <= row->most_reruns);
}

static const struct flaky {
    const char *name;
    unsigned percent;
    unsigned noise_percent;
    unsigned least_exact_percent;
} flaky_cases[] = {
    {"90%", 90, 0, 85}, {"70%", 70, 0, 85},     {"50%", 50, 0, 85},
    {"30%", 30, 0, 75}, {"flukes", 100, 2, 85},
};

static void a_flaky_failure_mostly_shrinks_as_far(void)
{
    const struct flaky *row = case_row();
    struct model model = {
        .bugs = {BIT(3) | BIT(8)}, .percent = row->percent, .noise_percent = row->noise_percent};
    unsigned exact = 0;
    unsigned reruns = 0;

    for (; model.seed < ROUNDS; model.seed++) {
        struct vb_tally best;
        enum vb_shrink_ending ending = shrink(&model, FIRST(12), &best);

        check(model.noise_percent || has_bug(&model, best.faults));
        check(ending == VB_SHRINK_UNREPEATABLE || best.failures >= 2);
        exact += best.faults == model.bugs[0];
        reruns += model.reruns;
    }
    note("%u of %d exact, in %u reruns each", exact, ROUNDS, reruns / ROUNDS);
    check(100 * exact >= row->least_exact_percent * ROUNDS);
}

static void a_failure_that_never_comes_again_is_given_up_soon(void)
{
    struct model model = {0};
    struct vb_tally best;

    check_equal(shrink(&model, FIRST(12), &best), VB_SHRINK_UNREPEATABLE);
    check_equal(best.faults, FIRST(12));
    check_equal(model.reruns, 1 + VB_SHRINK_MOST_TRIES);
}

static void an_abandoned_search_stops_and_has_a_set_that_fails(void)
{
    struct model model = {.bugs = {BIT(3) | BIT(8)}, .percent = 100};
    struct vb_tally best;

    shrink(&model, FIRST(12), &best);
    for (unsigned at = model.reruns; at; at--) {
        model.abandoned_at = at;
        check_equal(shrink(&model, FIRST(12), &best), VB_SHRINK_CUT_SHORT);
        check(has_bug(&model, best.faults));
    }
}

static void the_reruns_are_bounded(void)
{
    struct model model = {.bugs = {FIRST(64)}, .percent = 30, .seed = 1};
    struct vb_tally best;

    check_equal(shrink(&model, FIRST(64), &best), VB_SHRINK_CUT_SHORT);
    check_equal(model.reruns, VB_SHRINK_MOST_RERUNS);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(every_bug_of_up_to_three_faults_is_found_exactly),
        CASE_FOR_EACH(a_steady_failure_shrinks_to_what_it_needs, steady_cases),
        CASE_FOR_EACH(a_flaky_failure_mostly_shrinks_as_far, flaky_cases),
        CASE(a_failure_that_never_comes_again_is_given_up_soon),
        CASE(an_abandoned_search_stops_and_has_a_set_that_fails),
        CASE(the_reruns_are_bounded),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
