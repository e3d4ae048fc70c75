#include "qp/ah.h"

#include <errno.h>

#include "adapter/address_numbers.h"
#include "adapter/port_state.h"
#include "packet/grh.h"
#include "qp/qp.h"
#include "wire/multicast.h"

static int destroy(struct vb_object *object)
{
    return vb_ah_destroy(&vb_container_of(object, struct vb_ah, object)->ibv);
}

/* The terms of a queue pair say which ports of this host its PD has handles for. */
static void tell_neighbours(const struct vb_ah *ah)
{
    if (ah->route.host != &vb_this_host)
        return;
    vb_progress_lock();
    vb_qps_republish(ah->domain);
    vb_progress_unlock();
}

/* The adapter looks for the peer as the handle is made. */
static int take_number(struct vb_ah *ah)
{
    char why[VB_SENTENCE_MAX];
    bool is_first = false;

    if (!ah->route.host) {
        vb_route_describe_dead_end(&ah->route, &ah->attr, why);
        return vb_refuse(EINVAL, "ibv_create_ah was refused: %s", why);
    }

    int error = vb_ahn_hold(ah->domain, &ah->attr.grh.dgid, &is_first);

    if (is_first)
        tell_neighbours(ah);
    return error;
}

int vb_ah_create(struct ibv_pd *pd, const struct ibv_ah_attr *attr, struct ibv_ah **ah)
{
    const struct vb_device *device = vb_device_of(pd->context);

    vb_ports_catch_up();

    int error = vb_address_check(device, attr, "ibv_create_ah")
                    ?: vb_address_resolve(device, attr, "ibv_create_ah");

    if (!error && vb_address_is_multicast(attr))
        error = vb_multicast_start();
    if (error)
        return error;

    struct vb_ah *made = vb_object_new(struct vb_ah, pd->context, VB_KIND_AH, destroy);

    if (!made)
        return ENOMEM;
    made->ibv = (struct ibv_ah){pd->context, pd, made->object.handle};
    made->attr = *attr;
    made->route = vb_route_find(device, attr);
    made->domain = vb_pd_of(pd)->domain;
    if (vb_personality()->numbers_addresses && (error = take_number(made))) {
        vb_object_free(&made->object, made);
        return error;
    }
    vb_object_use_pd(&made->object, pd);
    *ah = &made->ibv;
    return 0;
}

int vb_ah_destroy(struct ibv_ah *ah)
{
    struct vb_ah *own = vb_ah_of(ah);
    int error = vb_object_check_open(&own->object, "ibv_destroy_ah");

    if (error)
        return error;
    if (vb_personality()->numbers_addresses && vb_ahn_release(own->domain, &own->attr.grh.dgid))
        tell_neighbours(own);
    vb_object_free(&own->object, own);
    return 0;
}

static int route_back(const struct vb_port *port, const void *grh, struct ibv_global_route *route)
{
    union ibv_gid own;

    if (!vb_grh_read(grh, route, &own))
        return vb_refuse(EPROTONOSUPPORT,
                         "ibv_init_ah_from_wc was refused: the 40 bytes that it was "
                         "given are neither a GRH nor an IPv4 header");

    if (port)
        route->sgid_index = vb_port_choose_gid(
            port, &own, vb_personality()->has_roce_v1 && !vb_grh_is_roce_v2(grh));
    return 0;
}

int vb_address_of_sender(struct ibv_context *context, uint8_t port, const struct ibv_wc *wc,
                         const struct ibv_grh *grh, struct ibv_ah_attr *attr)
{
    struct ibv_ah_attr found = {
        .dlid = wc->slid,
        .sl = wc->sl,
        .src_path_bits = wc->dlid_path_bits,
        .is_global = !!(wc->wc_flags & IBV_WC_GRH),
        .port_num = port,
    };
    int error =
        found.is_global ? route_back(vb_port_of(vb_device_of(context), port), grh, &found.grh) : 0;

    if (!error)
        *attr = found;
    return error;
}
