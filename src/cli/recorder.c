#include "cli/recorder.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/fd.h"
#include "cli/cluster/processes.h"
#include "cli/stand_ins.h"

/* A process has no lock on the record while it is in the middle of an exec. */
#define EXEC_ALLOWANCE (100 * VB_MILLISECOND)

struct charge {
    const struct vb_record_file *file;
    int lifeline;
    int folder_fd;
    int log_fd;
    atomic_bool is_over;
};

static void *relay_lines(void *argument)
{
    struct charge *charge = argument;
    struct vb_relay *relay = &charge->file->record->relay;

    for (;;) {
        uint32_t seen = relay->bell;
        bool is_last = charge->is_over;

        vb_relay_drain(relay, charge->log_fd);
        if (is_last)
            return NULL;
        vb_relay_await(relay, seen);
    }
}

static void await_last_process(const struct vb_record_file *file)
{
    do {
        vb_record_await_unlocked(file, VB_RUN_LOCK_MEMBER);
        vb_sleep(EXEC_ALLOWANCE);
    } while (vb_record_is_locked(file, VB_RUN_LOCK_MEMBER));
}

/*
 * The command sends its program's pid, and 0 to dismiss the recorder. If the command goes without
 * that, its program must go too, and the kernel forgets to see to it once that changes its user.
 */
static bool await_dismissal(int lifeline)
{
    long program = -1;

    for (pid_t pid; recv(lifeline, &pid, sizeof(pid), MSG_WAITALL) == sizeof(pid);) {
        if (pid == 0)
            return true;
        program = syscall(SYS_pidfd_open, pid, 0);
    }
    syscall(SYS_pidfd_send_signal, program, SIGKILL, NULL, 0);
    return false;
}

static int serve(struct charge *charge)
{
    const int kept[] = {charge->file->fd, charge->lifeline, charge->folder_fd, charge->log_fd};
    pthread_t thread;

    setsid();
    vb_process_rename("verbatim-record");
    /* Whoever reads the command's output to its end must not have to wait for the recorder. */
    vb_process_close_all_but(kept, VB_COUNT(kept));

    bool relays = charge->log_fd >= 0 && pthread_create(&thread, NULL, relay_lines, charge) == 0;

    vb_record_folders_tidy();

    bool is_dismissed = await_dismissal(charge->lifeline);

    charge->file->record->has_ended = true;
    if (!is_dismissed)
        await_last_process(charge->file);
    charge->is_over = true;
    vb_relay_ring(&charge->file->record->relay);
    if (relays)
        pthread_join(thread, NULL);
    vb_stand_ins_collect();
    vb_record_unlink(charge->file);
    vb_record_folder_remove();
    return EXIT_SUCCESS;
}

/* The recorder takes no signal that it can block, from its first instruction on. */
static bool spawn(struct vb_recorder *recorder, struct charge *charge)
{
    sigset_t all;
    sigset_t usual;
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return false;
    recorder->lifeline = vb_fd_lift(ends[0]);
    charge->lifeline = vb_fd_lift(ends[1]);
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &usual);
    recorder->pid = fork();
    if (recorder->pid == 0) {
        close(recorder->lifeline);
        _exit(serve(charge));
    }
    sigprocmask(SIG_SETMASK, &usual, NULL);
    close(charge->lifeline);
    return recorder->pid > 0;
}

bool vb_recorder_start(struct vb_recorder *recorder, const struct vb_options *options)
{
    struct charge charge = {&recorder->file, .folder_fd = vb_record_folder_make(), options->log_fd};

    if (vb_record_create(&recorder->file, false)) {
        recorder->file.record->log_id = options->log_fd >= 0 ? vb_path_id(options->log_file) : 0;
        vb_stand_ins_make(&recorder->file, options);
        if (spawn(recorder, &charge))
            return true;
        vb_print("the recorder of the run could not be started: %m");
        vb_record_unlink(&recorder->file);
    }
    vb_record_folder_remove();
    return false;
}

static bool tell(const struct vb_recorder *recorder, pid_t pid)
{
    return send(recorder->lifeline, &pid, sizeof(pid), MSG_NOSIGNAL) == sizeof(pid);
}

void vb_recorder_note_program(const struct vb_recorder *recorder, pid_t program)
{
    tell(recorder, program);
}

void vb_recorder_dismiss(struct vb_recorder *recorder)
{
    struct vb_relay *relay = &recorder->file.record->relay;
    char byte;

    /* The read ends when the recorder does. */
    if (tell(recorder, 0) && read(recorder->lifeline, &byte, 1) == 0)
        waitpid(recorder->pid, NULL, 0);
    /* In case it was killed. */
    vb_record_unlink(&recorder->file);
    vb_record_folder_remove();

    uint32_t lost = relay->lost;

    if (lost)
        vb_print("%u line%s could not be written to the log", lost, vb_plural(lost));
}
