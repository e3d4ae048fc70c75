#include "base/run/symbols.h"

#include <fcntl.h>
#include <link.h>
#include <string.h>

#include "base/fd.h"
#include "base/system.h"

static bool table_covers(int fd, const ElfW(Shdr) * table, uintptr_t address)
{
    ElfW(Sym) symbols[128];
    uint64_t total = table->sh_size / sizeof(*symbols);

    for (uint64_t first = 0; first < total; first += VB_COUNT(symbols)) {
        size_t count = VB_MIN(total - first, VB_COUNT(symbols));

        if (!vb_read_at(fd, symbols, count * sizeof(*symbols),
                        table->sh_offset + first * sizeof(*symbols)))
            return false;
        for (const ElfW(Sym) *symbol = symbols; symbol < symbols + count; symbol++) {
            if (ELF64_ST_TYPE(symbol->st_info) == STT_FUNC && symbol->st_shndx != SHN_UNDEF &&
                address - symbol->st_value < symbol->st_size)
                return true;
        }
    }
    return false;
}

static bool file_covers(int fd, uintptr_t address)
{
    ElfW(Ehdr) header;
    ElfW(Shdr) section;

    if (!vb_read_at(fd, &header, sizeof(header), 0) || memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
        return false;
    for (size_t i = 0; i < header.e_shnum; i++) {
        if (!vb_read_at(fd, &section, sizeof(section), header.e_shoff + i * sizeof(section)))
            return false;
        if ((section.sh_type == SHT_SYMTAB || section.sh_type == SHT_DYNSYM) &&
            table_covers(fd, &section, address))
            return true;
    }
    return false;
}

bool vb_symbol_covers(const char *path, uintptr_t address)
{
    int fd = vb_fd_make(open(path, O_RDONLY | O_CLOEXEC));
    bool covers = fd >= 0 && file_covers(fd, address);

    vb_fd_close(fd);
    return covers;
}
