#include "memory/guard.h"

#include <pthread.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fork.h"
#include "base/report.h"
#include "base/users.h"
#include "memory/dma_buf.h"

/* Threads that find every guard taken share this one, in turn. */
#define SPARE 0
/* A barrier interrupts other cores, so a lease that has been ended cannot be had for this long. */
#define LEASE_PAUSE (2 * VB_MILLISECOND)

_Atomic uint32_t vb_own_lease;
static _Atomic uint64_t own_lease_not_before;

VB_THREAD_LOCAL struct vb_guard *vb_own_guard;
VB_THREAD_LOCAL uint32_t vb_section_debts;

static struct registry {
    pthread_mutex_t mutex;
    pthread_mutex_t spare;
    struct vb_list peers;
    uint32_t owners_end;
} registry;

/* Where each thread keeps its vb_own_guard. Under the registry's mutex. */
static struct vb_guard **owners[VB_GUARD_COUNT];

static pthread_key_t at_thread_exit;
static bool have_key;

static struct vb_guard *own_table(void)
{
    return (struct vb_guard *)(vb_tables + VB_AT_GUARDS);
}

static void forget_guards(void)
{
    memset(owners, 0, registry.owners_end * sizeof(owners[0]));
    registry = (struct registry){0};
    vb_own_lease = false;
    vb_own_guard = NULL;
}

static void return_guard(void *place)
{
    struct vb_guard ***owner = place;

    pthread_mutex_lock(&registry.mutex);
    if (*owner == &vb_own_guard)
        *owner = NULL;
    vb_own_guard = NULL;
    pthread_mutex_unlock(&registry.mutex);
}

/* No thread is using the device, and each claims a guard in the new tables when it next does. */
static void take_guards_back(void)
{
    pthread_mutex_lock(&registry.mutex);
    for (uint32_t index = 0; index < registry.owners_end; index++) {
        if (owners[index]) {
            *owners[index] = NULL;
            owners[index] = NULL;
        }
    }
    pthread_mutex_unlock(&registry.mutex);
}

__attribute__((constructor)) static void prepare_guards(void)
{
    vb_on_fork(forget_guards);
    vb_on_stop(VB_STOP_MEMORY, take_guards_back);
    have_key = pthread_key_create(&at_thread_exit, return_guard) == 0;
}

VB_COLD struct vb_guard *vb_guard_claim(void)
{
    uint32_t index = SPARE + 1;

    pthread_mutex_lock(&registry.mutex);
    while (index < VB_GUARD_COUNT && owners[index])
        index++;
    if (index < VB_GUARD_COUNT && have_key &&
        pthread_setspecific(at_thread_exit, &owners[index]) == 0) {
        registry.owners_end = VB_MAX(registry.owners_end, index + 1);
        owners[index] = &vb_own_guard;
        vb_own_guard = &own_table()[index];
    } else {
        index = SPARE;
    }
    if (index >= vb_load_relaxed(&vb_presence()->guard_count))
        vb_store_relaxed(&vb_presence()->guard_count, index + 1);
    pthread_mutex_unlock(&registry.mutex);
    if (index == SPARE) {
        pthread_mutex_lock(&registry.spare);
        vb_section_debts |= VB_OWES_SPARE_GUARD;
    }
    return &own_table()[index];
}

VB_COLD void vb_section_close_in_debt(struct vb_section section)
{
    uint32_t debts = vb_section_debts;

    vb_section_debts = 0;
    /* While the section still keeps their descriptors open. */
    if (debts & VB_OWES_SYNC)
        vb_dma_bufs_end();
    vb_section_leave(&section);
    if (debts & VB_OWES_SPARE_GUARD)
        pthread_mutex_unlock(&registry.spare);
}

static VB_COLD void take_leases(const struct vb_presence *peer)
{
    uint64_t now = vb_now();

    if (!vb_barrier_works(VB_THIS_PROCESS) || !vb_barrier_works(VB_THIS_HOST))
        return;
    if (now >= vb_load_relaxed(&own_lease_not_before))
        atomic_store(&vb_own_lease, true);
    if (peer && now >= vb_load_relaxed(&vb_peers_lease_at(peer)->not_before))
        atomic_store(&vb_peers_lease_at(peer)->is_taken, true);
}

VB_NOINLINE void vb_section_fence(struct vb_guard *guard, const struct vb_presence *peer)
{
    /* Each peer of a thread that goes round many has its turn. */
    if (vb_unlikely(++guard->streak >= VB_STREAK_TO_LEASE)) {
        guard->streak = 0;
        take_leases(peer);
    }
    vb_fence(); /* pairs with the one in wait_for() */
}

/* The mutex keeps a second revocation from going ahead while the barrier is still being made. */
static void end_leases(bool of_peers_too)
{
    struct vb_peers_lease *peers = vb_peers_lease_at(vb_presence());

    pthread_mutex_lock(&registry.mutex);

    bool was_own = vb_load_relaxed(&vb_own_lease) && atomic_exchange(&vb_own_lease, false);
    bool was_peers = of_peers_too && vb_load_relaxed(&peers->is_taken) &&
                     atomic_exchange(&peers->is_taken, false);

    if (was_own || was_peers)
        vb_barrier(was_peers ? VB_THIS_HOST : VB_THIS_PROCESS);
    if (was_own)
        vb_store_relaxed(&own_lease_not_before, vb_now() + LEASE_PAUSE);
    if (was_peers)
        vb_store_relaxed(&peers->not_before,
                         vb_barrier_works(VB_THIS_HOST) ? vb_now() + LEASE_PAUSE : VB_FOR_EVER);
    pthread_mutex_unlock(&registry.mutex);
}

void vb_guards_add_peer(struct vb_guards *guards)
{
    pthread_mutex_lock(&registry.mutex);
    vb_list_append(&registry.peers, &guards->node);
    pthread_mutex_unlock(&registry.mutex);
}

void vb_guards_remove_peer(struct vb_guards *guards)
{
    pthread_mutex_lock(&registry.mutex);
    vb_list_remove(&registry.peers, &guards->node);
    pthread_mutex_unlock(&registry.mutex);
}

static bool holds(const struct vb_guard *guard, uint64_t token)
{
    uint64_t count = vb_load_acquire(&guard->state) % VB_GUARD_SECTION;

    for (uint64_t i = 0; i < VB_MIN(count, VB_GUARD_TOKENS); i++) {
        if (vb_load_acquire(&guard->tokens[i]) == token)
            return true;
    }
    return false;
}

static bool any_holds(const struct vb_guards *guards, uint64_t token)
{
    uint32_t count = vb_load_relaxed(&guards->presence->guard_count);

    for (uint32_t i = 0; i < VB_MIN(count, VB_GUARD_COUNT); i++) {
        if (&guards->table[i] != vb_own_guard && holds(&guards->table[i], token))
            return true;
    }
    return false;
}

static bool find_holder(uint64_t token, bool among_peers, int *pid)
{
    struct vb_guards own = {.presence = vb_presence(), .table = own_table()};
    bool found = any_holds(&own, token);

    *pid = found ? getpid() : 0;
    pthread_mutex_lock(&registry.mutex);
    for (struct vb_node *node = registry.peers.first; among_peers && node && !found;
         node = node->next) {
        const struct vb_guards *peer = vb_container_of(node, struct vb_guards, node);

        found = any_holds(peer, token) && vb_is_alive(peer->presence);
        *pid = peer->pid;
    }
    pthread_mutex_unlock(&registry.mutex);
    return found;
}

static bool wait_for(enum vb_token_kind kind, uint32_t number, bool among_peers, uint64_t patience,
                     const char *call)
{
    uint64_t token = vb_token(vb_identity, kind, number);
    uint64_t start = 0;
    bool explained = false;
    unsigned round = 0;
    int pid;

    vb_fence(); /* pairs with the one in vb_section_fence() */
    end_leases(among_peers);
    /* Whoever finds a thing revoked stops asking for it, so its holders soon run out. */
    while (find_holder(token, among_peers, &pid)) {
        uint64_t now = vb_now();

        start = start ? start : now;
        if (now - start >= patience)
            return false;
        if (now - start >= VB_SECOND && !explained) {
            vb_explain("%s is waiting for process %d, which is in the middle of using %s %#x and "
                       "may be stopped",
                       call, pid, kind == VB_TOKEN_KEY ? "key" : "QP", number);
            explained = true;
        }
        vb_back_off(&round);
    }
    return true;
}

bool vb_guards_wait(enum vb_token_kind kind, uint32_t number, uint64_t patience, const char *call)
{
    return wait_for(kind, number, true, patience, call);
}

void vb_guards_wait_here(enum vb_token_kind kind, uint32_t number, const char *call)
{
    wait_for(kind, number, false, VB_FOR_EVER, call);
}

void vb_guards_wait_for_placing(void)
{
    uint32_t count = vb_load_relaxed(&vb_presence()->guard_count);
    unsigned round = 0;

    if (!vb_barrier_works(VB_THIS_PROCESS))
        return;
    vb_barrier(VB_THIS_PROCESS);
    for (struct vb_guard *guard = own_table(); guard < own_table() + count; guard++) {
        while (guard != vb_own_guard && vb_load_acquire(&guard->is_placing))
            vb_back_off(&round);
    }
}
