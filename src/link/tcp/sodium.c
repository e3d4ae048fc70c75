#include "link/tcp/sodium.h"

#include <dlfcn.h>
#include <pthread.h>

struct vb_sodium vb_sodium;

static char failure[VB_SENTENCE_MAX];

static bool find_functions(void *library)
{
    bool found = true;

#define FIND(name) found = found && (vb_sodium.name = dlsym(library, #name));
    VB_SODIUM_FUNCTIONS(FIND)
#undef FIND
    return found;
}

static void load(void)
{
    /* The functions that we use are the same in all of these. */
    static const char *const sonames[] = {"libsodium.so.26", "libsodium.so.23", "libsodium.so"};
    void *library = NULL;

    for (size_t i = 0; i < VB_COUNT(sonames) && !library; i++)
        library = dlopen(sonames[i], RTLD_NOW | RTLD_LOCAL);
    if (!library || !find_functions(library))
        vb_because(failure, "a key needs libsodium (Debian's libsodium23), which is missing: %s",
                   dlerror());
    else if (vb_sodium.sodium_init() < 0)
        vb_because(failure, "a key needs libsodium, which could not be initialised");
}

bool vb_sodium_load(char why[VB_SENTENCE_MAX])
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, load);
    return !failure[0] || vb_because(why, "%s", failure);
}
