/*
 * The recorder of a run: a child of the command that lasts as long as any process of the run does.
 * It writes the lines that they cannot write to the log themselves, and at the end it removes the
 * record, even if the command was killed.
 */
#pragma once

#include <sys/types.h>

#include "cli/options.h"
#include "cli/records.h"

struct vb_recorder {
    struct vb_record_file file;
    pid_t pid;
    int lifeline; /* a socket, whose closing tells the recorder that the command has gone */
};

/* Begins a run, with its record. On failure it has said why. */
bool vb_recorder_start(struct vb_recorder *recorder, const struct vb_options *options);

/* Has the program killed if the command is. */
void vb_recorder_note_program(const struct vb_recorder *recorder, pid_t program);

/* For when no process of the run is left: returns once the log is whole and the record is gone. */
void vb_recorder_dismiss(struct vb_recorder *recorder);
