/* The names of the connection manager's events, and their lines in the log. */
#include "cm/id.h"

#define NAME(type) [RDMA_CM_EVENT_##type] = "RDMA_CM_EVENT_" #type

const char *vb_cm_event_name(int type)
{
    static const char *const names[] = {
        NAME(ADDR_RESOLVED),     NAME(ADDR_ERROR),       NAME(ROUTE_RESOLVED), NAME(ROUTE_ERROR),
        NAME(CONNECT_REQUEST),   NAME(CONNECT_RESPONSE), NAME(CONNECT_ERROR),  NAME(UNREACHABLE),
        NAME(REJECTED),          NAME(ESTABLISHED),      NAME(DISCONNECTED),   NAME(DEVICE_REMOVAL),
        NAME(MULTICAST_JOIN),    NAME(MULTICAST_ERROR),  NAME(ADDR_CHANGE),    NAME(TIMEWAIT_EXIT),
        NAME(ADDRINFO_RESOLVED), NAME(ADDRINFO_ERROR),   NAME(USER),
    };

    return (unsigned)type < VB_COUNT(names) ? names[type] : "UNKNOWN EVENT";
}

void vb_cm_log_event(const struct vb_cm_id *id, struct vb_cm_event *event)
{
    const char *name = vb_cm_event_name((int)event->visible.event);
    char text[VB_SENTENCE_MAX] = "";

    if (event->is_logged || !vb_log_is_on())
        return;
    event->is_logged = true;
    if (id->terms.qp_number)
        vb_append(text, sizeof(text), "QP %#x: ", id->terms.qp_number);
    vb_append(text, sizeof(text), "%s", name);
    if (event->visible.status)
        vb_append(text, sizeof(text), " with status %d", event->visible.status);
    if (id->remote.family)
        vb_append(text, sizeof(text), ", for the peer %s", vb_cm_address_text(&id->remote));
    vb_log_sentence(VB_LOG_EVENT, name, text);
}
