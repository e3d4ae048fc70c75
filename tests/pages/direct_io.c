#include "pages/direct_io.h"

#include <fcntl.h>
#include <stdlib.h>

#include "pages/observe.h"

int open_direct_file(size_t length, uint64_t seed)
{
    const char *folder = getenv("TEST_DISK");
    int file = open(folder ? folder : "/var/tmp", O_TMPFILE | O_RDWR | O_DIRECT, 0600);

    if (file < 0)
        return -1;

    uint8_t *pages = map_pattern(length, seed);

    check_equal(write(file, pages, length), length);
    check_equal(munmap(pages, length), 0);
    return file;
}

aio_context_t begin_direct_read(int file, void *buffer, size_t length)
{
    struct iocb read = {.aio_lio_opcode = IOCB_CMD_PREAD,
                        .aio_fildes = (uint32_t)file,
                        .aio_buf = (uintptr_t)buffer,
                        .aio_nbytes = length};
    aio_context_t context = 0;

    check_equal(syscall(SYS_io_setup, 1, &context), 0);
    check_equal(syscall(SYS_io_submit, context, 1L, &(struct iocb *){&read}), 1);
    return context;
}

void finish_direct_read(aio_context_t context, size_t length)
{
    struct io_event event;

    check_equal(syscall(SYS_io_getevents, context, 1L, 1L, &event, NULL), 1);
    check_equal(event.res, length);
    check_equal(syscall(SYS_io_destroy, context), 0);
}
