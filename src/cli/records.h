/* The command's side of a run's record: making its file and folder, and taking them away. */
#pragma once

#include "base/run/record.h"

struct vb_record_file {
    struct vb_run_record *record;
    struct vb_run_name name;
    int fd;
};

/*
 * Makes the folder for this command's records, unless that of an outer run will do. Returns a
 * descriptor that marks it as in use, or -1. Where /tmp cannot be written, records are memfds,
 * which other users cannot reach.
 */
int vb_record_folder_make(void);

/* Removes the folder with all that is in it, if this command made it. */
void vb_record_folder_remove(void);

/* Removes the user's folders that are no longer in use, as after a kill of a whole container. */
void vb_record_folders_tidy(void);

/* Makes a record, and names it in the variable. On failure it has said why. */
bool vb_record_create(struct vb_record_file *file, bool is_sweep);

/* Takes the file's name away. Its descriptor and mappings stay. */
void vb_record_unlink(const struct vb_record_file *file);

/* Undoes vb_record_create(), but for the mapping. */
void vb_record_close(const struct vb_record_file *file);

/* Whether any process has that lock. */
bool vb_record_is_locked(const struct vb_record_file *file, enum vb_run_lock byte);

/* Returns when no process has that lock. */
void vb_record_await_unlocked(const struct vb_record_file *file, enum vb_run_lock byte);
