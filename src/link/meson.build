core_sources += files(
    'backlog.c',
    'descriptors.c',
    'host.c',
    'interfaces.c',
    'link.c',
    'lock.c',
    'names.c',
    'rtnetlink.c',
    'service/claims.c',
    'service/departure.c',
    'service/dial.c',
    'service/thread.c',
    'shm/connection.c',
    'shm/dial.c',
    'shm/receiving.c',
    'shm/sending.c',
    'source.c',
    'tally.c',
)

subdir('tcp')
