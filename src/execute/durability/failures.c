#include "execute/durability/failures.h"

#include "memory/keys.h"

#define MOST_FILES 256

static struct failures {
    struct failure {
        struct vb_stored_file file;
        uint64_t last_serial; /* of the keys that it taints */
        int error;
    } all[MOST_FILES];
    size_t count;
} failures;

void vb_sync_failure_note(struct vb_stored_file file, int error)
{
    size_t place = 0;

    while (place < failures.count && !vb_is_same_file(failures.all[place].file, file))
        place++;
    /* One failure of every file covers all that went before. */
    if (place == MOST_FILES) {
        file = (struct vb_stored_file){0};
        place = failures.count = 0;
    }
    failures.all[place] = (struct failure){file, vb_key_last_serial(), error};
    failures.count = VB_MAX(failures.count, place + 1);
}

int vb_sync_failure_find(struct vb_stored_file file, uint64_t key_serial)
{
    for (size_t i = 0; i < failures.count; i++) {
        const struct failure *failure = &failures.all[i];

        if (key_serial <= failure->last_serial && vb_may_be_same_file(failure->file, file))
            return failure->error;
    }
    return 0;
}

void vb_sync_failures_forget(void)
{
    failures.count = 0;
}
