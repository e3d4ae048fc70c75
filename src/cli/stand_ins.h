/*
 * Stand-ins for the files of suppressions, which a daemon that has given up root may not be able
 * to open. Each is a copy beside the run's record, with as secret a name.
 */
#pragma once

#include "cli/options.h"
#include "cli/records.h"

void vb_stand_ins_make(const struct vb_record_file *file, const struct vb_options *options);

/* Adds what was written to a stand-in to the file that it stood for. */
void vb_stand_ins_collect(void);
