#include "devices/fixture.h"

#include <stdio.h>
#include <stdlib.h>

#define ADDRESS_GID 1

static int close_device(void *context)
{
    return ibv_close_device(context);
}

struct ibv_context *open_device_at(int index)
{
    int count;
    struct ibv_device **devices = ibv_get_device_list(&count);

    check(devices && index < count);

    struct ibv_context *context = ibv_open_device(devices[index]);

    ibv_free_device_list(devices);
    check(context);
    return keep(context, close_device);
}

struct ibv_port_attr query_port_at(struct ibv_context *context, uint8_t port)
{
    struct ibv_port_attr attr;

    check_equal(ibv_query_port(context, port, &attr), 0);
    return attr;
}

union ibv_gid gid_at(struct ibv_context *context, uint8_t port)
{
    union ibv_gid gid;

    check_equal(ibv_query_gid(context, port, ADDRESS_GID, &gid), 0);
    return gid;
}

void open_at(struct end *end, struct place place)
{
    if (!end->context)
        end->context = open_device_at(place.device);
    end->attr.port_num = place.port;
    end_open(end);
    end->card.lid = query_port_at(end->context, place.port).lid;
    end->card.gid = gid_at(end->context, place.port);
}

void aim_from_port(struct end *end, const struct card *remote)
{
    end_aim(end, remote);
    end->attr.ah_attr.port_num = end->attr.port_num;
    if (end->init.qp_type == IBV_QPT_UD)
        end->ah = keep_ah(ibv_create_ah(end->pd, &end->attr.ah_attr));
}

void reconnect(struct end *one, struct end *other)
{
    move_qp(one->qp, IBV_QPS_RESET);
    move_qp(other->qp, IBV_QPS_RESET);
    aim_from_port(one, &other->card);
    aim_from_port(other, &one->card);
    end_raise(one, IBV_QPS_RTS);
    end_raise(other, IBV_QPS_RTS);
}

void connect_at(struct end *one, struct place here, struct end *other, struct place there)
{
    open_at(one, here);
    open_at(other, there);
    reconnect(one, other);
}

uint64_t port_number_in(struct place place, const char *file)
{
    char text[128];

    snprintf(text, sizeof(text), "/sys/class/infiniband/vbt%d/ports/%u/%s", place.device,
             place.port, file);

    FILE *opened = fopen(text, "re");

    check(opened && fgets(text, sizeof(text), opened));
    fclose(opened);
    return strtoull(text, NULL, 0);
}
