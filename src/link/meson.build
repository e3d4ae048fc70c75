core_sources += files(
    'departure.c',
    'descriptors.c',
    'far.c',
    'host.c',
    'link.c',
    'names.c',
    'progress.c',
    'receive.c',
    'send.c',
    'tally.c',
)

subdir('net')
