/*
 * Paths: the links that lead to other processes' queue pairs.
 *
 * A path may be used under any queue pair's lock. When its link is lost it is taken out of the
 * table, and freed once every queue pair that may know it has been locked and has let go of it.
 */
#pragma once

#include "adapter/site.h"
#include "qp/qp.h"

struct vb_path {
    struct vb_link *link;
    struct vb_site *site;      /* whose table it is in, if any */
    uint32_t fetch_window;     /* for `fetching`, beyond one response for each queue pair */
    _Atomic uint32_t fetching; /* bytes that its queue pairs have asked for */
    atomic_bool congested;     /* its ring has been full for so long that datagrams are dropped */
    enum vb_stats_route route;
    char *gathered; /* for a trace: the parts of a payload so far */
    pthread_mutex_t mutex;
    struct vb_list waiting; /* queue pairs that wait for room in its ring */
    struct vb_list members; /* those that have no other link; under the progress lock */
};

static inline struct vb_name vb_name_of_qp(uint32_t qp_number)
{
    return (struct vb_name){VB_SPACE_QP_BLOCKS, (uint16_t)vb_block_of(qp_number)};
}

/* Sets up the service that receives frames. Holds the progress lock. */
void vb_paths_serve(void);

/* The path to the holder of a block of QP or SRQ numbers if one is known, or NULL. */
struct vb_path *vb_path_find(struct vb_site *site, struct vb_name name);

/*
 * Both find or make one, under the progress lock, as vb_link_dial_at() does. On failure `why` gets
 * a clause.
 */
int vb_path_dial(struct vb_site *site, struct vb_name name, const struct vb_name *fallback,
                 struct vb_path **path, char why[VB_SENTENCE_MAX]);
int vb_path_dial_qp(struct vb_site *site, uint32_t qp_number, struct vb_path **path,
                    char why[VB_SENTENCE_MAX]);

/* Holds the progress lock. NULL if there is no memory. */
struct vb_path *vb_path_of(struct vb_link *link);

/*
 * Gives room for a frame and the link's lock, as vb_link_reserve() does. If there is none, the
 * queue pair is advanced when there is. Holds its lock, and the path is its requester's.
 */
void *vb_path_reserve(struct vb_qp *qp, uint32_t length);

/*
 * Files a queue pair by the links whose loss concerns it, after those may have changed. Holds the
 * progress lock. One of RC or UC that knows only its path's link is that path's member, and any
 * other roams.
 */
void vb_path_enrol(struct vb_qp *qp);
const struct vb_list *vb_roaming_qps(void);

static inline struct vb_qp *vb_qp_in_company(struct vb_node *node)
{
    return vb_container_of(node, struct vb_qp, in_company);
}

/* Makes a path, which may be NULL, the requester's. Holds the queue pair's lock, and for RC and UC
 * the progress lock. */
void vb_path_choose(struct vb_qp *qp, struct vb_path *path);
