#include "region/peer_memory/allocation_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <verbatim/accelerator.h>

#include "base/fd.h"
#include "base/system.h"

#define PAGE VERBATIM_ACCELERATOR_PAGE_SIZE
/* Each costs a mapping in every process that uses it, and a region shares no more than this. */
#define MOST_STRETCHES 1024
#define SEALS (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)

static const char signature[16] = "verbatim-gpu v1";

struct trailer {
    char signature[16];
    struct vb_layout layout;
};

_Static_assert(sizeof(struct trailer) == 32, "shared layout");

static uint64_t count_stretches(struct vb_layout layout)
{
    return (layout.length - 1) / layout.stretch + 1;
}

static uint64_t trailer_offset(struct vb_layout layout)
{
    return count_stretches(layout) * layout.stretch;
}

struct vb_layout vb_layout_choose(uint64_t length, bool contiguous)
{
    return (struct vb_layout){length,
                              contiguous ? length : vb_round_up(length / MOST_STRETCHES, PAGE)};
}

struct verbatim_peer_run vb_layout_run(struct vb_layout layout, int fd, uint64_t at, uint64_t end)
{
    uint64_t place = count_stretches(layout) - 1 - at / layout.stretch;
    uint64_t inside = at % layout.stretch;

    return (struct verbatim_peer_run){place * layout.stretch + inside,
                                      VB_MIN(layout.stretch - inside, end - at), fd};
}

int vb_allocation_file_create(struct vb_layout layout, int *fd, char why[VB_SENTENCE_MAX])
{
    struct trailer trailer = {.layout = layout};
    size_t trailer_size = count_stretches(layout) > 1 ? sizeof(trailer) : 0;
    uint64_t size = trailer_offset(layout) + trailer_size;
    struct rlimit limit;

    /* Growing a file past the limit would raise SIGXFSZ. */
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur) {
        vb_because(why, "the limit on file size (ulimit -f) is %ju bytes",
                   (uintmax_t)limit.rlim_cur);
        return EFBIG;
    }
    memcpy(trailer.signature, signature, sizeof(signature));

    int made = vb_fd_make(memfd_create("verbatim-accelerator", MFD_CLOEXEC | MFD_ALLOW_SEALING));

    if (made >= 0 && ftruncate(made, (off_t)size) == 0 &&
        vb_write_at(made, &trailer, trailer_size, trailer_offset(layout)) &&
        fcntl(made, F_ADD_SEALS, SEALS) == 0) {
        *fd = made;
        return 0;
    }

    int error = errno;

    vb_because(why, "its memfd could not be made%s: %m",
               error == EMFILE ? " (each allocation counts against ulimit -n)" : "");
    vb_fd_close(made);
    return error;
}

void vb_allocation_file_discard(int fd, struct vb_layout layout)
{
    syscall(SYS_fallocate, fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (uint64_t)0,
            trailer_offset(layout));
}

bool vb_allocation_file_recognise(int fd, uint64_t size, struct vb_layout *layout)
{
    struct trailer trailer;

    if (size % PAGE != sizeof(trailer) ||
        !vb_read_at(fd, &trailer, sizeof(trailer), size - sizeof(trailer)) ||
        memcmp(trailer.signature, signature, sizeof(signature)) != 0)
        return false;

    uint64_t length = trailer.layout.length;

    /* Whoever has the descriptor can write to the trailer. */
    if (length == 0 || length > size || length % PAGE != 0 ||
        trailer.layout.stretch != vb_layout_choose(length, false).stretch ||
        trailer_offset(trailer.layout) + sizeof(trailer) != size)
        return false;
    *layout = trailer.layout;
    return true;
}
