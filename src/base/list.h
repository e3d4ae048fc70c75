/* An intrusive doubly linked list. A zeroed list is empty, and a zeroed node is in no list. */
#pragma once

#include "base/compiler.h"

struct vb_node {
    struct vb_node *next;
    struct vb_node *previous;
    bool linked;
};

struct vb_list {
    struct vb_node *first;
    struct vb_node *last;
};

/* The body may remove `node`, but no other. */
#define vb_list_each(node, list)                                                                   \
    for (struct vb_node * (node) = (list)->first, *node##_next;                                    \
         (node) && (node##_next = (node)->next, true); (node) = node##_next)

static inline bool vb_list_is_empty(const struct vb_list *list)
{
    return list->first == NULL;
}

/* A NULL `previous` stands for the front. */
static inline void vb_list_insert_after(struct vb_list *list, struct vb_node *previous,
                                        struct vb_node *node)
{
    struct vb_node **forward = previous ? &previous->next : &list->first;

    *node = (struct vb_node){.next = *forward, .previous = previous, .linked = true};
    *(node->next ? &node->next->previous : &list->last) = node;
    *forward = node;
}

static inline void vb_list_append(struct vb_list *list, struct vb_node *node)
{
    vb_list_insert_after(list, list->last, node);
}

/* Does nothing for a node that is in no list. */
static inline void vb_list_remove(struct vb_list *list, struct vb_node *node)
{
    if (!node->linked)
        return;
    *(node->previous ? &node->previous->next : &list->first) = node->next;
    *(node->next ? &node->next->previous : &list->last) = node->previous;
    *node = (struct vb_node){0};
}

static inline struct vb_node *vb_list_take_first(struct vb_list *list)
{
    struct vb_node *node = list->first;

    if (node) {
        list->first = node->next;
        *(node->next ? &node->next->previous : &list->last) = NULL;
        *node = (struct vb_node){0};
    }
    return node;
}
