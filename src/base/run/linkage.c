#include "base/run/linkage.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>

#include "base/compiler.h"

/* MPI and NCCL load their transports only when they start. */
static const char *const rdma_libraries[] = {
    "libibverbs.", "librdmacm.", "libfabric.", "librpma.",
    "libuct.",     "libmpi",     "libnccl.",   "libverbatim.",
};

static bool is_for_rdma(const char *library)
{
    for (size_t i = 0; i < VB_COUNT(rdma_libraries); i++) {
        if (strncmp(library, rdma_libraries[i], strlen(rdma_libraries[i])) == 0)
            return true;
    }
    return false;
}

static const ElfW(Dyn) * dynamic_section_of(const struct dl_phdr_info *object)
{
    for (unsigned i = 0; i < object->dlpi_phnum; i++) {
        if (object->dlpi_phdr[i].p_type == PT_DYNAMIC)
            return (const ElfW(Dyn) *)(object->dlpi_addr + object->dlpi_phdr[i].p_vaddr);
    }
    return NULL;
}

/* The loader relocates the entry only where the section is writable. */
static const char *strings_of(const struct dl_phdr_info *object, const ElfW(Dyn) * entry)
{
    while (entry->d_tag != DT_NULL && entry->d_tag != DT_STRTAB)
        entry++;

    ElfW(Addr) address = entry->d_un.d_ptr;

    return (const char *)(address < object->dlpi_addr ? object->dlpi_addr + address : address);
}

static int needs_rdma(struct dl_phdr_info *object, size_t size, void *core_path)
{
    const char *slash = strrchr(core_path, '/');
    const ElfW(Dyn) *dynamic = dynamic_section_of(object);

    if (!dynamic ||
        (slash && !strncmp(object->dlpi_name, core_path, (size_t)(slash + 1 - (char *)core_path))))
        return false;
    for (const ElfW(Dyn) *entry = dynamic; entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == DT_NEEDED &&
            is_for_rdma(strings_of(object, dynamic) + entry->d_un.d_val))
            return true;
    }
    return false;
}

bool vb_program_links_rdma(void)
{
    Dl_info core;

    return dladdr(rdma_libraries, &core) && dl_iterate_phdr(needs_rdma, (void *)core.dli_fname);
}
