#include "base/faults/plan.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/cluster.h"
#include "base/faults/board.h"
#include "base/fork.h"
#include "base/lock.h"
#include "base/random.h"
#include "base/run/caller.h"
#include "base/run/holdings.h"
#include "base/run/run.h"
#include "base/settings.h"

_Static_assert(VB_FAULTS_MAX == VB_RUN_FAULTS && VB_SPEC_MAX == VB_RUN_FAULT_TEXT,
               "the record of a run has room for every fault");

struct fault {
    bool is_live;
    struct vb_spec spec;
    uint64_t since;
    uint64_t order;  /* that injected it, or 0 */
    uint64_t salt;   /* of its draws */
    uint32_t serial; /* how many had been added with it */
    uint64_t seen;
    uint64_t fired;
    struct vb_allowance allowance;
};

enum readiness {
    UNREAD,
    IDLE, /* no call needs a look */
    BUSY,
};

atomic_bool vb_faults_on_verbs;
atomic_bool vb_faults_on_links;
atomic_bool vb_faults_on_fabric;
atomic_bool vb_faults_count_requests;

static struct {
    pthread_mutex_t mutex;
    _Atomic enum readiness readiness;
    bool has_read_variables;
    int error;
    atomic_bool has_faults_on_calls;
    _Atomic(void (*)(void)) look;
    uint64_t identity; /* of the process, in its draws */
    struct vb_shown_faults *shown;
    struct fault faults[VB_FAULTS_MAX];
    unsigned end;
    uint32_t additions;
} plan;

static void lock_plan(void)
{
    pthread_mutex_lock(&plan.mutex);
}

static void unlock_plan(void)
{
    pthread_mutex_unlock(&plan.mutex);
}

/* A child keeps the faults that were not injected, and counts from the start. */
static void start_over(void)
{
    plan.mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    plan.readiness = UNREAD;
    plan.shown = NULL;
    for (struct fault *fault = plan.faults; fault < plan.faults + plan.end; fault++) {
        fault->seen = fault->fired = 0;
        fault->is_live &= plan.has_read_variables && !fault->order; /* or it reads them again */
    }
}

__attribute__((constructor)) static void watch_forks(void)
{
    vb_on_fork(start_over);
}

static bool is_for_us(const struct fault *fault)
{
    const struct vb_when *when = &fault->spec.when;

    return fault->is_live && (!when->process || when->process == vb_run_ordinal()) &&
           (!when->host || (vb_cluster() && when->host == vb_cluster()->host));
}

/* For a port, for= is the length of each outage instead. */
static bool has_time_limit(const struct fault *fault)
{
    return fault->spec.when.lasting && fault->spec.result.target != VB_ON_PORT;
}

static bool is_spent(const struct fault *fault)
{
    const struct vb_when *when = &fault->spec.when;

    return (when->last && fault->seen >= when->last) ||
           (when->times && fault->fired >= when->times);
}

static uint64_t end_of(const struct fault *fault)
{
    const struct vb_spec *spec = &fault->spec;
    uint64_t begins = fault->since + spec->when.after;

    if (is_spent(fault) || vb_spec_is_instant(spec))
        return is_spent(fault) ? 0 : begins;
    return has_time_limit(fault) || (spec->when.lasting && vb_spec_is_timed(spec))
               ? begins + spec->when.lasting
               : UINT64_MAX;
}

/* Holds the lock. */
static void show_counts(const struct fault *fault)
{
    if (!plan.shown)
        return;
    plan.shown->items[fault - plan.faults].ends = end_of(fault);
    plan.shown->items[fault - plan.faults].fired = fault->fired;
}

/* Holds the lock. */
static void show_all(void)
{
    for (unsigned i = 0; plan.shown && i < plan.end; i++) {
        const struct fault *fault = &plan.faults[i];
        struct vb_shown_fault *shown = &plan.shown->items[i];

        snprintf(shown->text, sizeof(shown->text), "%s", is_for_us(fault) ? fault->spec.text : "");
        shown->order = fault->order;
        shown->begins = fault->since + fault->spec.when.after;
        show_counts(fault);
        plan.shown->end = plan.end;
    }
}

void vb_faults_show_in(struct vb_shown_faults *shown)
{
    lock_plan();
    plan.shown = shown;
    show_all();
    unlock_plan();
}

/* Programs post and poll through a table, which has to be changed for a fault to reach them. */
static bool is_in_tables_of_calls(const struct vb_subject *subject)
{
    return strncmp(subject->name, "ibv_po", 6) == 0;
}

static bool is_on_verbs(const struct vb_spec *spec)
{
    enum vb_target target = spec->result.target;

    if (target == VB_ON_CALL)
        return is_in_tables_of_calls(spec->subject);
    return target == VB_ON_REQUEST || target == VB_ON_RECEIVE || target == VB_ON_PACKET ||
           target >= VB_ON_PORT;
}

/* Follows a change of the faults. Holds the lock. */
static void take_stock(void)
{
    bool on_calls = false;
    bool on_verbs = false;
    bool on_links = false;
    bool on_fabric = false;
    bool count_requests = false;

    for (const struct fault *fault = plan.faults; fault < plan.faults + plan.end; fault++) {
        const struct vb_spec *spec = &fault->spec;

        if (!fault->is_live)
            continue;
        on_calls |= spec->result.target == VB_ON_CALL;
        on_verbs |= is_on_verbs(spec);
        on_links |= vb_spec_is_of_links(spec);
        on_fabric |= spec->result.target == VB_ON_FABRIC;
        count_requests |= spec->result.target >= VB_ON_PORT && !vb_spec_is_timed(spec);
    }
    plan.has_faults_on_calls = on_calls;
    vb_faults_on_verbs = on_verbs;
    vb_faults_on_links = on_links;
    vb_faults_on_fabric = on_fabric;
    vb_faults_count_requests = count_requests;
    if (plan.readiness != UNREAD)
        plan.readiness = on_calls || plan.error || vb_run_is_sweep() ? BUSY : IDLE;
    show_all();
}

/* An injected fault's place depends on what came before it, so its draws go by its text. */
static uint64_t salt_of_text(const char *text)
{
    uint64_t salt = 0;

    while (*text)
        salt = vb_mix(salt, (unsigned char)*text++);
    return salt;
}

/* Holds the lock. */
static int add(const struct vb_spec *spec, uint64_t order, unsigned *index)
{
    const struct vb_shape shape = vb_own_shape();

    if (!(order ? vb_spec_check_place : vb_spec_check_own)(spec, &shape))
        return EINVAL;
    for (*index = 0; *index < VB_FAULTS_MAX && plan.faults[*index].is_live;)
        ++*index;
    if (*index == VB_FAULTS_MAX) {
        vb_print("fault %s was refused: there can be at most %d", spec->text, VB_FAULTS_MAX);
        return ENOSPC;
    }
    vb_forks_exclude();
    plan.faults[*index] = (struct fault){
        true, *spec, vb_now(), order, order ? salt_of_text(spec->text) : *index, ++plan.additions};
    plan.end = VB_MAX(plan.end, *index + 1);
    vb_forks_admit();
    take_stock();
    return 0;
}

static int read_variables(void)
{
    const char *text = secure_getenv(vb_setting_table[VB_SETTING_FAULT].variable);
    const char *file = secure_getenv(vb_setting_table[VB_SETTING_FAULT_FILE].variable);

    if (!text && !file)
        return 0;

    struct vb_specs *specs = calloc(1, sizeof(*specs));
    bool is_good = specs && (!text || vb_specs_read(specs, text, "VERBATIM_FAULT")) &&
                   (!file || !*file || vb_specs_read_file(specs, file));

    for (unsigned i = 0, index; is_good && i < specs->count; i++)
        is_good = add(&specs->items[i], 0, &index) != EINVAL;
    free(specs);
    return is_good ? 0 : EINVAL;
}

/* Its host, and its place among the processes there that have used the device. */
static uint64_t find_identity(void)
{
    unsigned host = vb_cluster() ? vb_cluster()->host : 0;
    struct vb_cluster_board *board = host ? vb_cluster_board(true) : NULL;

    return (uint64_t)host << 32 | (board ? ++board->process_counts[host - 1] : vb_run_ordinal());
}

static VB_COLD void start(void)
{
    int cancelling;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancelling);
    lock_plan();
    if (plan.readiness == UNREAD) {
        plan.error = plan.has_read_variables ? plan.error : read_variables();
        plan.has_read_variables = true;
        for (unsigned i = 0; i < plan.end; i++)
            plan.faults[i].since = vb_now();
        vb_run_join(vb_faults_report_unfired);
        plan.identity = find_identity();
        plan.readiness = BUSY;
        take_stock();
    }
    unlock_plan();
    if (vb_holdings_are_kept())
        vb_callers_prepare();
    pthread_setcancelstate(cancelling, NULL);
}

int vb_faults_start(void)
{
    if (vb_unlikely(plan.readiness == UNREAD))
        start();
    return plan.error;
}

void vb_faults_poll_with(void (*look)(void))
{
    plan.look = look;
}

void vb_faults_poll(void)
{
    void (*look)(void) = plan.look;

    if (look)
        look();
}

int vb_fault_add_injected(const struct vb_spec *spec, uint64_t order, unsigned *fault)
{
    lock_plan();

    int error = add(spec, order, fault);

    unlock_plan();
    return error;
}

int vb_fault_add(const struct vb_spec *spec, unsigned *fault)
{
    return vb_fault_add_injected(spec, 0, fault);
}

void vb_fault_remove(unsigned fault)
{
    lock_plan();
    plan.faults[fault].is_live = false;
    take_stock();
    unlock_plan();
}

uint64_t vb_fault_fired(unsigned fault)
{
    lock_plan();

    uint64_t fired = plan.faults[fault].fired;

    unlock_plan();
    return fired;
}

bool vb_fault_spec(unsigned fault, struct vb_spec *spec)
{
    lock_plan();

    bool exists = is_for_us(&plan.faults[fault]);

    if (exists)
        *spec = plan.faults[fault].spec;
    unlock_plan();
    return exists;
}

static bool is_in_its_time(const struct fault *fault, uint64_t now)
{
    const struct vb_when *when = &fault->spec.when;
    uint64_t age = now - fault->since;

    return age >= when->after && (!has_time_limit(fault) || age - when->after < when->lasting);
}

uint64_t vb_fault_began(unsigned fault)
{
    const struct fault *own = &plan.faults[fault];

    lock_plan();

    uint64_t began = is_in_its_time(own, vb_now()) ? own->since + own->spec.when.after : 0;

    unlock_plan();
    return began;
}

/* A pure function of the seed, so that no other draw or thread disturbs it. */
static bool is_unlucky(const struct fault *fault, uint64_t draw)
{
    uint64_t chance = fault->spec.when.chance;
    uint64_t stream = vb_mix(vb_mix(vb_seed(), plan.identity), fault->salt);

    return !chance || vb_mix(stream, draw) % VB_CERTAIN < chance;
}

bool vb_fault_is_unlucky(unsigned fault, uint64_t draw)
{
    lock_plan();

    bool strikes = plan.faults[fault].is_live && is_unlucky(&plan.faults[fault], draw);

    unlock_plan();
    return strikes;
}

/* Holds the lock. */
static void count(const struct fault *fault, enum vb_fault_count kind)
{
    if (!fault->order)
        vb_run_count_fault(fault->spec.text, kind);
    show_counts(fault);
}

/* Holds the lock. */
static uint64_t next_draw(const struct fault *fault, struct vb_draws *draws)
{
    for (unsigned i = 0; draws->additions != plan.additions && i < plan.end; i++) {
        if (plan.faults[i].serial > draws->additions)
            draws->counts[i] = 0;
    }
    draws->additions = plan.additions;
    return vb_draw_for(draws->place, ++draws->counts[fault - plan.faults]);
}

/* Counts an occasion, and returns whether the conditions hold for it. `draws` may be NULL. */
static bool is_due(struct fault *fault, struct vb_draws *draws)
{
    const struct vb_when *when = &fault->spec.when;

    if (!is_in_its_time(fault, vb_now()))
        return false;

    uint64_t nth = ++fault->seen;
    uint64_t draw = draws ? next_draw(fault, draws) : nth;

    count(fault, VB_SEEN);
    return nth >= when->first && (!when->last || nth <= when->last) &&
           (!when->every || nth % when->every == 0) &&
           (!when->times || fault->fired < when->times) && is_unlucky(fault, draw);
}

__attribute__((format(printf, 2, 0))) static void strike(struct fault *fault, const char *format,
                                                         va_list values)
{
    char victim[VB_SENTENCE_MAX];

    fault->fired++;
    count(fault, VB_FIRED);
    vsnprintf(victim, sizeof(victim), format, values);
    if (fault->spec.when.chance && vb_spec_is_of_links(&fault->spec))
        vb_append(victim, sizeof(victim), " (with --seed %" PRIu64 ")", vb_seed());
    else if (fault->spec.when.chance)
        vb_append(victim, sizeof(victim),
                  " (number %" PRIu64 " of its kind, with --seed %" PRIu64 ")", fault->seen,
                  vb_seed());
    vb_explain_logged_as(VB_LOG_FAULT, fault->spec.text, &fault->allowance, "fault %s strikes %s",
                         fault->spec.text, victim);
}

static bool concerns(const struct fault *fault, const struct vb_occasion *occasion)
{
    const struct vb_spec *spec = &fault->spec;

    if (!is_for_us(fault) || spec->result.target != occasion->target ||
        (spec->result.needs & ~occasion->exposures) ||
        !vb_when_covers(&spec->when, occasion->device, occasion->port))
        return false;
    for (size_t i = 0; i < VB_COUNT(occasion->names) && occasion->names[i]; i++) {
        if (strcmp(spec->subject->name, occasion->names[i]) == 0)
            return true;
    }
    return false;
}

/* Delays add up. Of the other faults that are due, the first that was given strikes. */
struct vb_verdict vb_faults_judge(const struct vb_occasion *occasion, const char *format, ...)
{
    struct vb_verdict verdict = {0};

    lock_plan();
    for (unsigned i = 0; i < plan.end; i++) {
        struct fault *fault = &plan.faults[i];
        const struct vb_result *result = &fault->spec.result;
        uint64_t delay = verdict.microseconds + fault->spec.delay / VB_MICROSECOND;
        va_list values;

        if (!concerns(fault, occasion) || !is_due(fault, occasion->draws) ||
            (result->effect != VB_DELAY && verdict.effect))
            continue;
        if (result->effect == VB_DELAY)
            verdict.microseconds = (uint32_t)VB_MIN(delay, UINT32_MAX);
        else
            verdict = (struct vb_verdict){verdict.microseconds, (uint16_t)result->code,
                                          (uint8_t)result->effect, (uint8_t)i};
        va_start(values, format);
        strike(fault, format, values);
        va_end(values);
    }
    unlock_plan();
    return verdict;
}

/* The nanoseconds until its time begins or ends, or 0 if neither is to come. */
static uint64_t time_to_change(const struct fault *fault, uint64_t now)
{
    const struct vb_when *when = &fault->spec.when;
    uint64_t age = now - fault->since;

    if (age < when->after)
        return when->after - age;
    return has_time_limit(fault) && age - when->after < when->lasting
               ? when->lasting - (age - when->after)
               : 0;
}

bool vb_faults_may_strike(enum vb_target target, uint32_t device, uint32_t port,
                          uint64_t *changes_in)
{
    bool may_strike = false;

    *changes_in = 0;
    lock_plan();

    uint64_t now = vb_now();

    for (const struct fault *fault = plan.faults; fault < plan.faults + plan.end; fault++) {
        if (!is_for_us(fault) || fault->spec.result.target != target || is_spent(fault))
            continue;

        uint64_t wait = time_to_change(fault, now);

        if (wait && (!*changes_in || wait < *changes_in))
            *changes_in = wait;
        may_strike |= is_in_its_time(fault, now) && vb_when_covers(&fault->spec.when, device, port);
    }
    unlock_plan();
    return may_strike;
}

bool vb_fault_strikes_again(struct vb_verdict verdict, uint64_t repetition)
{
    const struct fault *fault = &plan.faults[verdict.fault];
    const struct vb_when *when = &fault->spec.when;

    lock_plan();

    bool strikes = fault->is_live && fault->spec.result.effect == VB_DROP && !when->last &&
                   !when->every && !when->times && is_in_its_time(fault, vb_now()) &&
                   is_unlucky(fault, ~repetition);

    unlock_plan();
    return strikes;
}

uint64_t vb_faults_count_request(uint32_t device, uint32_t port, struct vb_draws *draws)
{
    uint64_t due = 0;

    lock_plan();
    for (unsigned i = 0; i < plan.end; i++) {
        struct fault *fault = &plan.faults[i];

        if (is_for_us(fault) && fault->spec.result.target >= VB_ON_PORT &&
            !vb_spec_is_timed(&fault->spec) && vb_when_covers(&fault->spec.when, device, port) &&
            is_due(fault, draws))
            due |= UINT64_C(1) << i;
    }
    unlock_plan();
    return due;
}

void vb_fault_note_strike(unsigned fault, const char *format, ...)
{
    va_list values;

    va_start(values, format);
    lock_plan();
    strike(&plan.faults[fault], format, values);
    unlock_plan();
    va_end(values);
}

static const struct vb_subject *subject_of(const char *call)
{
    const struct vb_subject *subject = vb_subjects;

    while (strcmp(subject->name, call) != 0)
        subject++;
    return subject;
}

static VB_NOINLINE int judge_call(const char *call, uint32_t device)
{
    if (vb_is_own_work())
        return 0;

    int error = vb_faults_start();

    if (!error)
        vb_faults_poll();
    if (error || plan.readiness == IDLE)
        return error;
    if (vb_run_is_sweep() && !(subject_of(call)->traits & VB_ON_DATA_PATH))
        vb_run_note_call((unsigned)(subject_of(call) - vb_subjects));
    if (!plan.has_faults_on_calls)
        return 0;

    struct vb_verdict verdict = vb_faults_judge(
        &(struct vb_occasion){VB_ON_CALL, {call}, .device = device}, "a call of %s", call);

    if (verdict.microseconds)
        vb_sleep(verdict.microseconds * VB_MICROSECOND);
    if (verdict.effect && vb_run_is_sweep())
        vb_run_note_strike(vb_caller_text(vb_caller()));
    return verdict.code;
}

int vb_inject_with_device(const char *call, uint32_t device)
{
    return vb_likely(plan.readiness == IDLE && !plan.look) ? 0 : judge_call(call, device);
}

int vb_inject(const char *call)
{
    return vb_inject_with_device(call, VB_NO_DEVICE);
}

void vb_fault_report_unfired(const struct vb_spec *spec, uint64_t occasions)
{
    if (vb_spec_is_timed(spec) || vb_spec_is_of_links(spec))
        vb_print_logged_as(
            VB_LOG_REPORT,
            "fault %s never fired: its time did not come, or found nothing to strike", spec->text);
    else
        vb_print_logged_as(VB_LOG_REPORT, "fault %s never fired: it had %" PRIu64 " occasion%s",
                           spec->text, occasions, vb_plural(occasions));
}

unsigned vb_faults_report_unfired(void)
{
    bool is_locked = vb_mutex_lock_at_exit(&plan.mutex);
    unsigned unfired = 0;

    for (const struct fault *fault = plan.faults; fault < plan.faults + plan.end; fault++) {
        if (!is_for_us(fault) || fault->order || fault->fired || vb_run_has_fault(fault->spec.text))
            continue;
        vb_fault_report_unfired(&fault->spec, fault->seen);
        unfired++;
    }
    if (is_locked)
        unlock_plan();
    return unfired;
}
