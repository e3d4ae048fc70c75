#include "cli/chaos/plan.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/faults/board.h"
#include "base/random.h"
#include "cli/chaos/draw.h"

/* Those that say what is drawn. */
#define DRAWING_OPTIONS                                                                            \
    (1U << VB_OPTION_CHAOS_TIME | 1U << VB_OPTION_CHAOS_FAULTS | 1U << VB_OPTION_CHAOS_KINDS)

/* `options_set` has a bit for each own option. Returns false if one was given, having said so. */
static bool forbid(const struct vb_options *options, unsigned options_set, const char *why)
{
    for (enum vb_own_option id = 0; id < VB_OWN_OPTION_COUNT; id++) {
        if ((options_set >> id & 1) && vb_options_has(options, id)) {
            vb_print("--%s %s", vb_own_option_name(id), why);
            return false;
        }
    }
    return true;
}

/* Within a cluster, `verbatim run` strikes all its hosts. */
static struct vb_shape find_shape(const struct vb_options *options)
{
    const struct vb_cluster_board *board = options->is_for_cluster ? NULL : vb_cluster_board(false);
    struct vb_shape shape = board ? board->shape : vb_options_shape(options);

    shape.prefix[VB_NAME_PREFIX_MAX] = '\0';
    return shape;
}

static uint64_t choose_seed(const struct vb_options *options)
{
    const char *variable = getenv(vb_setting_table[VB_SETTING_SEED].variable);

    if (options->values[VB_SETTING_SEED] || (variable && *variable))
        return vb_options_value(options, VB_SETTING_SEED);
    return vb_seed_make();
}

static bool draw(const struct vb_options *options, struct vb_chaos_plan *plan)
{
    struct vb_chaos_terms terms = {
        find_shape(options),
        (unsigned)options->own[VB_OPTION_CHAOS_FAULTS] ?: VB_CHAOS_USUAL_FAULTS,
        options->own[VB_OPTION_CHAOS_TIME] ?: VB_CHAOS_USUAL_TIME,
    };

    if (terms.span < VB_CHAOS_LEAST_TIME) {
        vb_print("--chaos-time cannot be less than %g s", (double)VB_CHAOS_LEAST_TIME / VB_SECOND);
        return false;
    }
    terms.kinds = vb_chaos_kinds_parse(options->texts[VB_OPTION_CHAOS_KINDS], &terms.shape);
    if (!terms.kinds)
        return false;
    plan->schedule.seed = choose_seed(options);
    return vb_chaos_draw(&plan->schedule, &terms);
}

static bool read_file(const struct vb_options *options, struct vb_chaos_plan *plan)
{
    struct vb_shape shape = find_shape(options);
    struct vb_schedule_source source;

    if (!forbid(options, DRAWING_OPTIONS, "does not go with --chaos-file, which draws nothing") ||
        !vb_schedule_read(plan->file, &plan->schedule, &source))
        return false;
    for (unsigned i = 0; i < plan->schedule.faults.count; i++) {
        if (!vb_spec_check_place(&plan->schedule.faults.items[i], &shape))
            return false;
    }
    plan->schedules_in_file = source.schedule_count;
    if (!source.has_seed || options->values[VB_SETTING_SEED])
        plan->schedule.seed = choose_seed(options);
    return true;
}

/* A process keeps its own faults and the schedule's in one table. */
static bool check_room(const struct vb_options *options, const struct vb_chaos_plan *plan)
{
    unsigned count = plan->schedule.faults.count;

    if (count + options->faults.count <= VB_FAULTS_MAX)
        return true;
    vb_print("there can be at most %d faults, and the schedule has %u besides the %u of --fault",
             VB_FAULTS_MAX, count, options->faults.count);
    return false;
}

bool vb_chaos_plan(struct vb_options *options, struct vb_chaos_plan *plan)
{
    *plan = (struct vb_chaos_plan){.file = options->files[VB_OPTION_CHAOS_FILE]};
    if (!plan->file && !options->own[VB_OPTION_CHAOS])
        return forbid(options, VB_CHAOS_OPTIONS, "means nothing here without --chaos");
    if (!options->operands[0] &&
        !forbid(options, 1U << VB_OPTION_SHRINK, "needs a program that it can run again"))
        return false;
    if (!(plan->file ? read_file(options, plan) : draw(options, plan)) ||
        !check_room(options, plan))
        return false;
    snprintf(plan->seed, sizeof(plan->seed), "%" PRIu64, plan->schedule.seed);
    options->values[VB_SETTING_SEED] = plan->seed;
    return true;
}
