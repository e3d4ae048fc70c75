#include "cli/cluster/netlink.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

int vb_nl_open(void)
{
    return socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
}

static char *end_of(struct vb_nl_message *message)
{
    return (char *)message + message->header.nlmsg_len;
}

void vb_nl_begin(struct vb_nl_message *message, uint16_t type, uint16_t flags, const void *fixed,
                 size_t size)
{
    /* A question has its answer, and an acknowledgement would be a second one. */
    uint16_t acknowledgement = type == RTM_GETLINK ? 0 : NLM_F_ACK;

    *message = (struct vb_nl_message){
        {(uint32_t)NLMSG_SPACE(size), type, NLM_F_REQUEST | acknowledgement | flags}};
    memcpy(message->body, fixed, size);
}

struct rtattr *vb_nl_add(struct vb_nl_message *message, uint16_t type, const void *data,
                         size_t size)
{
    struct rtattr *attribute = (struct rtattr *)end_of(message);

    *attribute = (struct rtattr){(uint16_t)RTA_LENGTH(size), type};
    if (size)
        memcpy(RTA_DATA(attribute), data, size);
    message->header.nlmsg_len += RTA_SPACE(size);
    return attribute;
}

void vb_nl_add_u32(struct vb_nl_message *message, uint16_t type, uint32_t value)
{
    vb_nl_add(message, type, &value, sizeof(value));
}

void vb_nl_add_text(struct vb_nl_message *message, uint16_t type, const char *text)
{
    vb_nl_add(message, type, text, strlen(text) + 1);
}

void vb_nl_end_nest(struct vb_nl_message *message, struct rtattr *nest)
{
    nest->rta_len = (uint16_t)(end_of(message) - (char *)nest);
}

bool vb_nl_submit(int socket, struct vb_nl_message *message)
{
    struct nlmsgerr answer;

    if (send(socket, message, message->header.nlmsg_len, 0) < 0 ||
        recv(socket, message, sizeof(*message), 0) < 0)
        return false;
    if (message->header.nlmsg_type != NLMSG_ERROR)
        return true;
    memcpy(&answer, message->body, sizeof(answer));
    errno = -answer.error;
    return answer.error == 0;
}

const void *vb_nl_find(const struct vb_nl_message *message, size_t fixed_size, uint16_t type)
{
    size_t length = message->header.nlmsg_len;
    long left = (long)(length < sizeof(*message) ? length : sizeof(*message)) -
                (long)NLMSG_SPACE(fixed_size);
    const struct rtattr *attribute = (const void *)(message->body + NLMSG_ALIGN(fixed_size));

    for (; RTA_OK(attribute, left); attribute = RTA_NEXT(attribute, left)) {
        if (attribute->rta_type == type)
            return RTA_DATA(attribute);
    }
    return NULL;
}
