#include "base/run/caller.h"

#include <errno.h>
#include <execinfo.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <sched.h>
#include <search.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/fork.h"
#include "base/system.h"

/* Our own libraries account for up to a dozen. */
#define FRAMES 20
#define LOOKED_UP 5
#define SHOWN 3
#define HELPER_STACK (64 * VB_KIB)
#define OUTPUT_MAX (64 * VB_KIB)

struct vb_caller {
    void *frames[FRAMES];
    _Atomic uint32_t topics;
};

static struct {
    pthread_mutex_t mutex;
    void *tree;
} callers;

static void forget_callers(void)
{
    vb_disown(callers);
}

void vb_callers_prepare(void)
{
    void *frame;

    vb_on_fork(forget_callers);
    backtrace(&frame, 1);
}

static int compare(const void *one, const void *other)
{
    return memcmp(one, other, FRAMES * sizeof(void *));
}

struct vb_caller *vb_caller(void)
{
    struct vb_caller *made = calloc(1, sizeof(*made));

    if (!made)
        return NULL;
    backtrace(made->frames, FRAMES);
    pthread_mutex_lock(&callers.mutex);

    struct vb_caller **place = tsearch(made, &callers.tree, compare);
    struct vb_caller *known = place ? *place : NULL;

    pthread_mutex_unlock(&callers.mutex);
    if (known != made)
        free(made);
    return known;
}

bool vb_caller_is_news(struct vb_caller *caller, unsigned topic)
{
    return !caller || !(atomic_fetch_or(&caller->topics, 1U << topic) & 1U << topic);
}

/*
 * The file that an address lies in. Its path is empty for the program, and NULL if there is none.
 */
struct module {
    uintptr_t address;
    const char *path;
    uintptr_t bias;
};

static int look_in(struct dl_phdr_info *info, size_t size, void *argument)
{
    struct module *module = argument;

    for (const ElfW(Phdr) *part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum;
         part++) {
        if (part->p_type == PT_LOAD &&
            module->address - info->dlpi_addr - part->p_vaddr < part->p_memsz)
            *module = (struct module){module->address, info->dlpi_name, info->dlpi_addr};
    }
    return module->path != NULL;
}

/* Not dladdr, whose lock a thread that is loading a library may hold while it waits for ours. */
static struct module module_of(const void *return_address)
{
    struct module module = {(uintptr_t)return_address - 1};

    /* A child would find the loader's list locked. */
    vb_forks_exclude();
    dl_iterate_phdr(look_in, &module);
    vb_forks_admit();
    return module;
}

static const char *last_name(const char *path)
{
    const char *slash = strrchr(path, '/');

    return slash ? slash + 1 : path;
}

/* Ours lie in the folder of the core. A sanitizer wraps backtrace(3), and so comes before them. */
static bool is_ours(const char *path)
{
    const char *core = module_of((const char *)vb_caller + 1).path;

    return *path && ((*core && strncmp(path, core, (size_t)(last_name(core) - core)) == 0) ||
                     strstr(last_name(path), "san.so"));
}

struct workspace {
    char stack[HELPER_STACK];
    char output[OUTPUT_MAX];
};

struct errand {
    char *const *arguments;
    int output;
};

static int spawn_and_wait(void *argument)
{
    static char *const no_variables[] = {NULL};
    const struct errand *errand = argument;
    pid_t child;

    /* The helper has a table of descriptors to itself. */
    dup2(errand->output, STDOUT_FILENO);
    vb_close(STDERR_FILENO);
    if (posix_spawnp(&child, errand->arguments[0], NULL, NULL, errand->arguments, no_variables) ==
        0)
        waitpid(child, NULL, 0);
    return 0;
}

/*
 * The program must get no SIGCHLD, nor a child to wait for. So the parent is a helper in our
 * memory, whose own end sends no signal. Nothing here allocates: the program may be exiting from a
 * signal handler that has interrupted malloc.
 */
static void run_addr2line(char *const *arguments, struct workspace *workspace)
{
    struct errand errand = {arguments, vb_fd_make(memfd_create("places", MFD_CLOEXEC))};
    sigset_t all;
    sigset_t before;

    if (errand.output < 0)
        return;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);

    pid_t helper =
        clone(spawn_and_wait, workspace->stack + HELPER_STACK, CLONE_VM | CLONE_VFORK, &errand);

    if (helper > 0)
        waitpid(helper, NULL, __WCLONE);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    vb_read_at(errand.output, workspace->output, OUTPUT_MAX - 1, 0);
    vb_fd_close(errand.output);
}

/* Upstream's headers have calls of their own, which a program compiles in. */
static bool is_from_header(const char *function, const char *place)
{
    static const char *const prefixes[] = {"ibv_", "fi_", "rdma_post_", "rdma_reg_", "rdma_get_"};

    /* addr2line may give such a function the name of the file that included it. */
    for (size_t i = 0; i < VB_COUNT(prefixes); i++) {
        if (strncmp(function + strspn(function, "_"), prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    }
    return strstr(place, "/infiniband/") || strstr(place, "/rdma/rdma_verbs.h");
}

struct lookup {
    const char *module;
    uintptr_t offsets[LOOKED_UP];
    unsigned count;
};

/* Each address is followed by a function and a place, and more if that function was inlined. */
static void read_places(char *output, const struct lookup *lookup, char *text)
{
    char *function;
    char *place;
    unsigned frame = 0;
    unsigned shown = 0;

    while (shown < SHOWN && (function = strsep(&output, "\n"))) {
        if (strncmp(function, "0x", 2) == 0) {
            frame++;
            continue;
        }
        if (*function == '?' || frame - 1 >= lookup->count || !(place = strsep(&output, "\n")))
            return;
        function[strcspn(function, "(")] = '\0';
        *(strstr(place, " (discriminator") ?: place + strlen(place)) = '\0';
        if (!shown && is_from_header(function, place))
            continue;
        vb_append(text, VB_SENTENCE_MAX, "%s%s (", shown++ ? ", called from " : "", function);
        if (strchr(place, '?'))
            vb_append(text, VB_SENTENCE_MAX, "%s+%#lx)", lookup->module,
                      lookup->offsets[frame - 1]);
        else
            vb_append(text, VB_SENTENCE_MAX, "%s)", last_name(place));
        if (strcmp(function, "main") == 0)
            return;
    }
}

static void look_up(const char *path, const struct lookup *lookup, char *text)
{
    char file[PATH_MAX];
    char offsets[LOOKED_UP][24];
    char *arguments[4 + LOOKED_UP] = {"addr2line", "-afiCe", file};

    if (*path)
        snprintf(file, sizeof(file), "%s", path);
    else
        snprintf(file, sizeof(file), "/proc/%d/exe", getpid());
    for (unsigned i = 0; i < lookup->count; i++) {
        snprintf(offsets[i], sizeof(offsets[i]), "%#lx", lookup->offsets[i]);
        arguments[3 + i] = offsets[i];
    }

    struct workspace *workspace =
        mmap(NULL, sizeof(*workspace), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (workspace == MAP_FAILED)
        return;
    run_addr2line(arguments, workspace);
    read_places(workspace->output, lookup, text);
    munmap(workspace, sizeof(*workspace));
}

/* The frames of the first file that is not ours. */
static const char *choose_frames(const struct vb_caller *caller, struct lookup *lookup)
{
    const char *path = NULL;
    bool has_seen_ours = false;

    for (unsigned i = 0; i < FRAMES && caller->frames[i] && lookup->count < LOOKED_UP; i++) {
        struct module module = module_of(caller->frames[i]);

        if (!module.path || (path && module.path != path))
            break;
        has_seen_ours |= is_ours(module.path);
        if (is_ours(module.path) || !has_seen_ours)
            continue;
        path = module.path;
        lookup->offsets[lookup->count++] = module.address - module.bias;
    }
    return path;
}

struct vb_caller_text vb_caller_format(const struct vb_caller *caller)
{
    struct vb_caller_text result = {""};
    struct lookup lookup = {0};
    const char *path = caller ? choose_frames(caller, &lookup) : NULL;
    int saved_errno = errno;
    int cancelling;

    if (!path)
        return (struct vb_caller_text){"an unknown place"};
    lookup.module = *path ? last_name(path) : program_invocation_short_name;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancelling);
    look_up(path, &lookup, result.text);
    pthread_setcancelstate(cancelling, NULL);
    if (!*result.text)
        vb_append(result.text, sizeof(result.text), "%s+%#lx", lookup.module, lookup.offsets[0]);
    vb_make_printable(result.text);
    errno = saved_errno;
    return result;
}
