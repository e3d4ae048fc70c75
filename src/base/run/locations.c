#include "base/run/locations.h"

#include <errno.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/fork.h"
#include "base/run/symbols.h"
#include "base/system.h"

#define FRAMES_PER_LOOKUP 16
#define HELPER_STACK (64 * VB_KIB)
#define OUTPUT_MAX (256 * VB_KIB)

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

/* Ours lie in the folder of the core. A sanitizer's wrappers are not the program's either. */
static bool is_ours(const char *path)
{
    const char *core = module_of((const char *)vb_locations_free + 1).path;

    return *path && ((*core && strncmp(path, core, (size_t)(last_name(core) - core)) == 0) ||
                     strstr(last_name(path), "san.so"));
}

/* The stack of a program or a thread begins there. */
static bool is_libc(const char *path)
{
    return strncmp(last_name(path), "libc.so", strlen("libc.so")) == 0;
}

struct workspace {
    struct vb_locations locations;
    bool is_whole; /* it has reached main */
    size_t used;   /* of `output`, which the locations point into */
    char output[OUTPUT_MAX];
    _Alignas(max_align_t) char stack[HELPER_STACK];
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
 * memory, whose own end sends no signal. Gives the output, which may be empty.
 */
static char *run_addr2line(char *const *arguments, struct workspace *workspace)
{
    struct errand errand = {arguments, vb_fd_make(memfd_create("places", MFD_CLOEXEC))};
    char *output = workspace->output + workspace->used;
    sigset_t all;
    sigset_t before;

    if (errand.output < 0)
        return output;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);

    pid_t helper =
        clone(spawn_and_wait, workspace->stack + HELPER_STACK, CLONE_VM | CLONE_VFORK, &errand);

    if (helper > 0)
        waitpid(helper, NULL, __WCLONE);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    vb_read_at(errand.output, output, OUTPUT_MAX - 1 - workspace->used, 0);
    vb_fd_close(errand.output);
    workspace->used = VB_MIN(workspace->used + strlen(output) + 1, OUTPUT_MAX - 1);
    return output;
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

/* Drops the parameters, and the suffix of a copy that the compiler has specialised. */
static char *plain_name(char *function)
{
    static const char anonymous[] = "(anonymous namespace)";
    static const char *const suffixes[] = {".cold", ".constprop.", ".isra.", ".lto_priv.",
                                           ".part."};
    char *end = function;

    while ((end = strchr(end, '(')) && strncmp(end, anonymous, strlen(anonymous)) == 0)
        end++;
    if (end)
        *end = '\0';
    for (size_t i = 0; i < VB_COUNT(suffixes); i++) {
        if ((end = strstr(function, suffixes[i])))
            *end = '\0';
    }
    return function;
}

/* Frames that follow each other in one file. */
struct lookup {
    char path[PATH_MAX];
    const char *module;
    uintptr_t offsets[FRAMES_PER_LOOKUP];
    unsigned count;
};

static void add(struct workspace *workspace, struct vb_location location)
{
    struct vb_locations *locations = &workspace->locations;

    if (workspace->is_whole || locations->count == VB_LOCATIONS_MAX)
        return;
    locations->items[locations->count++] = location;
    workspace->is_whole = location.function && strcmp(location.function, "main") == 0;
}

/* With no line, addr2line gives the nearest symbol: in a stripped file, another function's. */
static void add_answer(struct workspace *workspace, const struct lookup *lookup, uintptr_t offset,
                       char *function, char *place)
{
    struct vb_location location = {lookup->module, offset};

    *(strstr(place, " (discriminator") ?: place + strlen(place)) = '\0';
    if (!strchr(place, '?'))
        location.source = last_name(place);
    if (*function != '?' && (location.source || vb_symbol_covers(lookup->path, offset)))
        location.function = plain_name(function);
    if (workspace->locations.count || !location.function || !is_from_header(function, place))
        add(workspace, location);
}

/* Each address is followed by a function and a place, and more if that function was inlined. */
static void read_answers(struct workspace *workspace, const struct lookup *lookup, char *output)
{
    unsigned answered = 0;

    for (char *function, *place; (function = strsep(&output, "\n"));) {
        if (strncmp(function, "0x", 2) == 0 && answered < lookup->count)
            answered++;
        else if (answered && (place = strsep(&output, "\n")))
            add_answer(workspace, lookup, lookup->offsets[answered - 1], function, place);
    }
    for (; answered < lookup->count; answered++)
        add(workspace, (struct vb_location){lookup->module, lookup->offsets[answered]});
}

static void look_up(struct workspace *workspace, struct lookup *lookup, const char *path)
{
    char offsets[FRAMES_PER_LOOKUP][24];
    char *arguments[4 + FRAMES_PER_LOOKUP] = {"addr2line", "-afiCe", lookup->path};

    if (*path)
        snprintf(lookup->path, sizeof(lookup->path), "%s", path);
    else
        snprintf(lookup->path, sizeof(lookup->path), "/proc/%d/exe", getpid());
    lookup->module = *path ? last_name(path) : program_invocation_short_name;
    for (unsigned i = 0; i < lookup->count; i++) {
        snprintf(offsets[i], sizeof(offsets[i]), "%#lx", lookup->offsets[i]);
        arguments[3 + i] = offsets[i];
    }
    read_answers(workspace, lookup, run_addr2line(arguments, workspace));
}

static void fill(struct workspace *workspace, void *const *frames, unsigned count, unsigned enough)
{
    bool has_seen_ours = false;

    for (unsigned next = 0; next < count && frames[next] && !workspace->is_whole &&
                            workspace->locations.count < enough;) {
        const char *path = module_of(frames[next]).path;
        struct lookup lookup = {0};

        if (!path || (workspace->locations.count && is_libc(path)))
            return;
        for (; next < count && frames[next] && lookup.count < FRAMES_PER_LOOKUP; next++) {
            struct module module = module_of(frames[next]);

            if (module.path != path)
                break;
            lookup.offsets[lookup.count++] = module.address - module.bias;
        }
        if (is_ours(path))
            has_seen_ours = true;
        else if (has_seen_ours)
            look_up(workspace, &lookup, path);
    }
}

struct vb_locations *vb_locations_find(void *const *frames, unsigned count, unsigned enough)
{
    int saved_errno = errno;
    int cancelling;
    struct workspace *workspace =
        mmap(NULL, sizeof(*workspace), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (workspace != MAP_FAILED) {
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancelling);
        fill(workspace, frames, count, enough);
        pthread_setcancelstate(cancelling, NULL);
    }
    errno = saved_errno;
    return workspace == MAP_FAILED ? NULL : &workspace->locations;
}

void vb_locations_free(struct vb_locations *locations)
{
    if (locations)
        munmap(vb_container_of(locations, struct workspace, locations), sizeof(struct workspace));
}
