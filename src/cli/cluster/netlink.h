/* Requests to the kernel's routing netlink, one at a time. */
#pragma once

#include <linux/rtnetlink.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct vb_nl_message {
    struct nlmsghdr header;
    char body[4096];
};

/* It stays with the network namespace that it was opened in. Gives -1 and errno on failure. */
int vb_nl_open(void);

/* `fixed` is the structure that the type begins with, such as an ifinfomsg. */
void vb_nl_begin(struct vb_nl_message *message, uint16_t type, uint16_t flags, const void *fixed,
                 size_t size);

struct rtattr *vb_nl_add(struct vb_nl_message *message, uint16_t type, const void *data,
                         size_t size);
void vb_nl_add_u32(struct vb_nl_message *message, uint16_t type, uint32_t value);
void vb_nl_add_text(struct vb_nl_message *message, uint16_t type, const char *text);

/* Makes all that was added after an attribute part of it. */
void vb_nl_end_nest(struct vb_nl_message *message, struct rtattr *nest);

/* Sends it, and replaces it with the answer. False and errno if the kernel refused. */
bool vb_nl_submit(int socket, struct vb_nl_message *message);

/* The data of an attribute in an answer that begins with `fixed_size` bytes, or NULL. */
const void *vb_nl_find(const struct vb_nl_message *message, size_t fixed_size, uint16_t type);
