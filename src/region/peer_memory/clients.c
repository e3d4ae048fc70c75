#include "region/peer_memory/clients.h"

#include <errno.h>

#include "base/barrier.h"
#include "base/fork.h"
#include "base/report.h"

/* A leaf: nothing is called under it. Not on the heap, pages of which a child may lack. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct verbatim_peer_client clients[VB_MAX_PEER_CLIENTS];
static _Atomic size_t slots_used;

static void lock_clients(void)
{
    pthread_mutex_lock(&mutex);
}

static void unlock_clients(void)
{
    pthread_mutex_unlock(&mutex);
}

static void forget_pins(void)
{
    static struct verbatim_peer_client inherited[VB_MAX_PEER_CLIENTS] __attribute__((used));

    /* As vb_disown() does, for leak checkers. */
    memcpy(inherited, clients, slots_used * sizeof(clients[0]));
    for (size_t i = 0; i < slots_used; i++) {
        clients[i].pins = (struct vb_list){0};
        clients[i].askers = 0;
    }
    mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

__attribute__((constructor)) static void prepare_for_forks(void)
{
    vb_on_fork(forget_pins);
}

/* Holds the mutex, and lets go of it while it waits. */
static void await_zero(const uint32_t *count)
{
    for (unsigned round = 0; *count;) {
        unlock_clients();
        vb_back_off(&round);
        lock_clients();
    }
}

static bool is_good_name(const char *name)
{
    size_t length = 0;

    while (name[length] >= ' ' && name[length] <= '~')
        length++;
    return length > 0 && length < sizeof(clients[0].name) && name[length] == '\0';
}

/* Holds the mutex. */
static struct verbatim_peer_client *find_vacancy(void)
{
    for (size_t i = 0; i < VB_COUNT(clients); i++) {
        if (clients[i].state == VB_CLIENT_VACANT) {
            slots_used = VB_MAX(slots_used, i + 1);
            return &clients[i];
        }
    }
    return NULL;
}

int verbatim_peer_client_register(const char *name, const struct verbatim_peer_ops *ops,
                                  void *context, struct verbatim_peer_client **client)
{
    char quoted[64];

    if (client)
        *client = NULL;
    if (!name || !ops || !client)
        return vb_refuse(EINVAL, "%s was refused: an argument is NULL", __func__);
    if (!ops->claim || !ops->pin || !ops->release)
        return vb_refuse(EINVAL, "%s was refused: a client needs claim, pin and release", __func__);
    if (!is_good_name(name))
        return vb_refuse(EINVAL, "%s was refused: %s is not 1 to %zu printable ASCII characters",
                         __func__, vb_quote(name, quoted, sizeof(quoted)),
                         sizeof(clients[0].name) - 1);
    lock_clients();

    struct verbatim_peer_client *made = find_vacancy();

    if (made) {
        vb_forks_exclude();
        *made = (struct verbatim_peer_client){
            .ops = *ops, .context = context, .state = VB_CLIENT_ACTIVE};
        vb_append(made->name, sizeof(made->name), "%s", name);
        vb_forks_admit();
    }
    unlock_clients();
    *client = made;
    return made ? 0
                : vb_refuse(ENOSPC, "%s was refused: there are %d clients, which is the limit",
                            __func__, VB_MAX_PEER_CLIENTS);
}

static int refuse_stranger(const void *client, const char *call)
{
    return vb_refuse(EINVAL, "%s was refused: %p is not a registered client", call, client);
}

/* Holds the mutex. */
static enum vb_client_state state_of(const struct verbatim_peer_client *client)
{
    uintptr_t offset = (uintptr_t)client - (uintptr_t)clients;

    return offset < sizeof(clients) && offset % sizeof(*client) == 0 ? client->state
                                                                     : VB_CLIENT_VACANT;
}

int vb_client_check(const struct verbatim_peer_client *client, const char *call)
{
    lock_clients();

    bool is_known = state_of(client) != VB_CLIENT_VACANT;

    unlock_clients();
    return is_known ? 0 : refuse_stranger(client, call);
}

/* Holds the mutex. Gives how many pins keep the client from leaving. */
static size_t leave(struct verbatim_peer_client *client)
{
    size_t pins = 0;

    if (vb_list_is_empty(&client->pins)) {
        client->state = VB_CLIENT_LEAVING;
        await_zero(&client->askers);
    }
    vb_list_each (node, &client->pins)
        pins++;
    client->state = pins ? VB_CLIENT_ACTIVE : VB_CLIENT_VACANT;
    return pins;
}

int verbatim_peer_client_unregister(struct verbatim_peer_client *client)
{
    lock_clients();

    bool is_active = state_of(client) == VB_CLIENT_ACTIVE;
    size_t pins = is_active ? leave(client) : 0;

    unlock_clients();
    if (!is_active)
        return refuse_stranger(client, __func__);
    if (pins)
        return vb_refuse(EBUSY,
                         "%s was refused: client \"%s\" still has %zu pin%s, for regions or for "
                         "verbatim_peer_pin",
                         __func__, client->name, pins, vb_plural(pins));
    return 0;
}

bool vb_clients_exist(void)
{
    return vb_load_relaxed(&slots_used) != 0;
}

/* Holds the mutex, and lets go of it while the client thinks. */
static bool ask(struct verbatim_peer_client *client, const struct vb_pin *pin)
{
    client->askers++;
    unlock_clients();

    bool claims = client->ops.claim(client->context, (const void *)pin->address, pin->length);

    lock_clients();
    client->askers--;
    return claims;
}

bool vb_clients_enlist(struct vb_pin *pin)
{
    lock_clients();
    for (size_t i = 0; i < slots_used && !pin->client; i++) {
        if (clients[i].state == VB_CLIENT_ACTIVE && ask(&clients[i], pin)) {
            pin->client = &clients[i];
            vb_list_append(&clients[i].pins, &pin->node);
        }
    }
    unlock_clients();
    return pin->client != NULL;
}

void vb_clients_delist(struct vb_pin *pin)
{
    lock_clients();
    await_zero(&pin->visitors);
    vb_list_remove(&pin->client->pins, &pin->node);
    unlock_clients();
}

static bool overlaps(const struct vb_pin *pin, uintptr_t address, size_t length)
{
    return pin->address >= address ? pin->address - address < length
                                   : length && address - pin->address < pin->length;
}

void vb_client_visit(struct verbatim_peer_client *client, uintptr_t address, size_t length,
                     void (*visit)(struct vb_pin *pin, void *context), void *context)
{
    lock_clients();
    /* A pin stays on the list while it has a visitor, so the walk can go on from it. */
    for (struct vb_node *node = client->pins.first; node; node = node->next) {
        struct vb_pin *pin = vb_container_of(node, struct vb_pin, node);

        if (!overlaps(pin, address, length))
            continue;
        pin->visitors++;
        unlock_clients();
        visit(pin, context);
        lock_clients();
        pin->visitors--;
    }
    unlock_clients();
}
