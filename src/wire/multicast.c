#include "wire/multicast.h"

#include <errno.h>
#include <stdlib.h>

#include "base/users.h"

#define PROCESSES_MAX 512
#define BUCKETS 1024

/* Under the progress lock. */
static struct multicast {
    struct vb_claim *seat;
    uint32_t group_count;
    struct vb_list buckets[BUCKETS];
} multicast;

static pthread_mutex_t starting;

static void forget_groups(void)
{
    vb_disown(multicast);
    starting = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

static void lose_seat(void)
{
    multicast.seat = NULL;
}

struct vb_name vb_multicast_name(const union ibv_gid *gid)
{
    const uint64_t golden = UINT64_C(0x9e3779b97f4a7c15);
    uint64_t mixed =
        (be64toh(gid->global.subnet_prefix) * golden ^ be64toh(gid->global.interface_id)) * golden;

    return (struct vb_name){VB_SPACE_GROUPS, (uint16_t)((mixed >> 32) % BUCKETS)};
}

static struct vb_list *bucket_of(const union ibv_gid *gid)
{
    return &multicast.buckets[vb_multicast_name(gid).number];
}

static struct vb_group *find(const union ibv_gid *gid)
{
    vb_list_each (node, bucket_of(gid)) {
        struct vb_group *group = vb_container_of(node, struct vb_group, node);

        if (!memcmp(&group->gid, gid, sizeof(*gid)))
            return group;
    }
    return NULL;
}

const struct vb_group *vb_multicast_find(const union ibv_gid *gid)
{
    return find(gid);
}

static int take_seat(void)
{
    int error = EADDRINUSE;

    vb_progress_lock();
    for (uint16_t seat = 0; seat < PROCESSES_MAX && error == EADDRINUSE; seat++)
        error = vb_name_claim((struct vb_name){VB_SPACE_MULTICASTERS, seat}, &multicast.seat);
    vb_progress_unlock();
    if (error != EADDRINUSE)
        return error;
    return vb_refuse(ENOMEM, "%d processes on this host use multicast already, which is the limit",
                     PROCESSES_MAX);
}

/* Whoever sits down later does the same, and so finds us. */
static void meet_the_others(void)
{
    for (uint16_t seat = 0; seat < PROCESSES_MAX; seat++)
        vb_link_meet((struct vb_name){VB_SPACE_MULTICASTERS, seat});
    vb_links_seek_other_hosts();
}

int vb_multicast_start(void)
{
    int error = vb_progress_start();

    vb_on_fork(forget_groups);
    vb_on_stop(VB_STOP_MEMORY, lose_seat);
    pthread_mutex_lock(&starting);
    if (!error && !multicast.seat) {
        error = take_seat();
        if (!error)
            meet_the_others();
    }
    pthread_mutex_unlock(&starting);
    return error;
}

static uint32_t place_of(const struct vb_group *group, const struct vb_responder *member)
{
    uint32_t place = 0;

    while (place < group->count && group->members[place] != member)
        place++;
    return place;
}

static int create_group(const union ibv_gid *gid, struct vb_group **group)
{
    if (multicast.group_count == VB_MAX_MULTICAST_GROUPS)
        return vb_refuse(ENOMEM,
                         "ibv_attach_mcast was refused: the process is in %d groups, which is the "
                         "limit (max_mcast_grp)",
                         VB_MAX_MULTICAST_GROUPS);
    *group = calloc(1, sizeof(**group));
    if (!*group)
        return vb_refuse_memory("ibv_attach_mcast");
    (*group)->gid = *gid;
    multicast.group_count++;
    vb_list_append(bucket_of(gid), &(*group)->node);
    vb_name_show(vb_multicast_name(gid), true);
    return 0;
}

int vb_multicast_join(struct vb_responder *member, const union ibv_gid *gid)
{
    struct vb_group *group = find(gid);
    int error = group ? 0 : create_group(gid, &group);

    if (error || place_of(group, member) < group->count)
        return error;
    if (group->count == vb_personality()->limits.multicast_qps)
        return vb_refuse(
            ENOMEM,
            "ibv_attach_mcast was refused: the group has %u QPs of this process, which "
            "is the limit (max_mcast_qp_attach)",
            group->count);
    group->members[group->count++] = member;
    member->groups++;
    return 0;
}

static void leave(struct vb_responder *member, struct vb_group *group)
{
    uint32_t place = place_of(group, member);
    struct vb_list *bucket = bucket_of(&group->gid);

    if (place == group->count)
        return;
    group->members[place] = group->members[--group->count];
    member->groups--;
    if (group->count == 0) {
        vb_list_remove(bucket, &group->node);
        vb_name_show(vb_multicast_name(&group->gid), !vb_list_is_empty(bucket));
        multicast.group_count--;
        free(group);
    }
}

void vb_multicast_leave(struct vb_responder *member, const union ibv_gid *gid)
{
    struct vb_group *group = find(gid);

    if (group)
        leave(member, group);
}

void vb_multicast_leave_all(struct vb_responder *member)
{
    vb_progress_lock();
    for (uint32_t i = 0; i < BUCKETS; i++) {
        vb_list_each (node, &multicast.buckets[i])
            leave(member, vb_container_of(node, struct vb_group, node));
    }
    vb_progress_unlock();
}
