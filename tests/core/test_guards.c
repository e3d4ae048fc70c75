/* Guards and their leases, against the revocation of keys. */
#include <poll.h>

#include "base/clock.h"
#include "memory/guard.h"
#include "memory/keys.h"
#include "support/case.h"
#include "support/process.h"

#define DOMAIN 1

static const struct history {
    const char *name;
    unsigned streak;
    bool is_leased;
} histories[] = {
    {"at the first use", 1, false},
    {"under a lease", 2 * VB_STREAK_TO_LEASE, true},
};

/* Not atomic: whoever has revoked its key must have it to itself. */
static volatile uint64_t word;
static uint32_t key;

static void prepare_for(const struct history *history)
{
    vb_barriers_prepare();
    if (history->is_leased && !vb_barrier_works(VB_THIS_HOST))
        skip_case("the kernel does not offer membarrier");
    check_equal(vb_tables_open(), 0);
}

static void publish_word(void)
{
    struct vb_key_range range = {0, sizeof(word), (uintptr_t)&word, DOMAIN};

    check_equal(vb_key_create(&key), 0);
    vb_key_publish(key, &range, VB_LOCAL_WRITE | VB_KEY_REGION | VB_KEY_PLAIN);
}

static bool is_allowed(void)
{
    struct vb_access access = {key, DOMAIN, VB_KEY_LIVE | VB_LOCAL_WRITE, 0, sizeof(word)};
    uint64_t address;

    return vb_key_allows(vb_own_key(key), access, &address);
}

/* Holds `others` tokens of other things, and then the key's. */
static struct vb_section enter(unsigned others)
{
    struct vb_section section = vb_section_open();

    for (unsigned i = 0; i < others; i++)
        vb_section_add(&section, vb_token(vb_identity, VB_TOKEN_QUEUE_PAIR, i));
    vb_section_add(&section, vb_token(vb_identity, VB_TOKEN_KEY, key));
    vb_section_enter(&section);
    return section;
}

static bool use(unsigned others)
{
    struct vb_section section = enter(others);
    bool allowed = is_allowed();

    if (allowed) {
        vb_cpu_relax();
        word++;
    }
    vb_section_close(&section);
    return allowed;
}

static bool is_unheld(enum vb_token_kind kind, uint32_t number)
{
    return vb_guards_wait(kind, number, VB_MILLISECOND, "the test");
}

static atomic_bool is_inside;
static atomic_bool may_leave;

static void *linger(void *unused)
{
    const struct history *history = case_row();

    for (unsigned i = 1; i < history->streak; i++)
        check(use(VB_GUARD_TOKENS - 1));

    struct vb_section section = enter(VB_GUARD_TOKENS - 1);

    check_equal(vb_own_lease, history->is_leased);
    check(is_allowed());
    vb_store_relaxed(&is_inside, true);
    wait_until(!is_allowed() && vb_load_relaxed(&may_leave));
    poll(NULL, 0, WATCH_MS);
    word = UINT64_MAX;
    vb_section_close(&section);
    return NULL;
}

static void revocation_waits_for_an_access_that_has_begun(void)
{
    prepare_for(case_row());
    publish_word();

    pthread_t user = start_thread(linger, NULL);

    wait_until(vb_load_relaxed(&is_inside));
    check(!is_unheld(VB_TOKEN_KEY, key));
    check(!is_unheld(VB_TOKEN_QUEUE_PAIR, 0));
    check(is_unheld(VB_TOKEN_KEY, key + 1));
    check(is_unheld(VB_TOKEN_QUEUE_PAIR, key));
    vb_store_relaxed(&may_leave, true);
    vb_key_revoke(key, "the test");
    check_equal(word, UINT64_MAX);
    join_thread(user);
}

static _Atomic unsigned uses;

static void *use_until_refused(void *unused)
{
    for (unsigned count = 1; use(1); count++)
        vb_store_relaxed(&uses, count);
    return NULL;
}

static void nothing_is_touched_after_a_revocation(void)
{
    const struct history *history = case_row();

    prepare_for(history);
    for (int round = 0; round < 50; round++) {
        publish_word();
        uses = 0;

        pthread_t user = start_thread(use_until_refused, NULL);

        wait_until(vb_load_relaxed(&uses) >= history->streak &&
                   vb_load_relaxed(&vb_own_lease) >= history->is_leased);
        vb_key_revoke(key, "the test");
        word = 0;
        join_thread(user);
        check_equal(word, 0);
        vb_key_retire(key);
        vb_key_destroy(key);
    }
}

static bool streak_with_a_peer_earns_leases(void)
{
    for (unsigned i = 0; i < VB_STREAK_TO_LEASE; i++) {
        struct vb_section section = vb_section_open();

        vb_section_add(&section, vb_token(vb_identity, VB_TOKEN_KEY, i));
        vb_section_enter_with(&section, vb_presence());
        vb_section_close(&section);
    }
    return vb_own_lease && vb_peers_lease_at(vb_presence())->is_taken;
}

static void leases_outlast_a_change_of_keys_and_end_with_a_revocation(void)
{
    prepare_for(&histories[1]);
    publish_word();
    check(streak_with_a_peer_earns_leases());
    vb_guards_wait_here(VB_TOKEN_KEY, key, "the test");
    check(!vb_own_lease);
    check(vb_peers_lease_at(vb_presence())->is_taken);
    vb_key_revoke(key, "the test");
    check(!vb_peers_lease_at(vb_presence())->is_taken);
    wait_until(streak_with_a_peer_earns_leases());
}

static void *revoke_key(void *unused)
{
    vb_key_revoke(key, "the test");
    return NULL;
}

static void idle_lease_holds_nobody_up(void)
{
    prepare_for(&histories[1]);
    publish_word();
    for (unsigned i = 0; i < histories[1].streak; i++)
        check(use(0));
    join_thread(start_thread(revoke_key, NULL));
    check(!use(0));
}

static void *use_once(void *unused)
{
    check(use(0));
    return NULL;
}

static void finished_threads_give_their_guards_back(void)
{
    prepare_for(&histories[0]);
    publish_word();
    join_thread(start_thread(use_once, NULL));

    uint32_t count = vb_presence()->guard_count;

    for (int i = 0; i < 10; i++)
        join_thread(start_thread(use_once, NULL));
    check_equal(vb_presence()->guard_count, count);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(revocation_waits_for_an_access_that_has_begun, histories),
        CASE_FOR_EACH(nothing_is_touched_after_a_revocation, histories),
        CASE(leases_outlast_a_change_of_keys_and_end_with_a_revocation),
        CASE(idle_lease_holds_nobody_up),
        CASE(finished_threads_give_their_guards_back),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
