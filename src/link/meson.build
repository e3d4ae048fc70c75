core_sources += files(
    'descriptors.c',
    'link.c',
    'names.c',
    'progress.c',
    'receive.c',
    'send.c',
    'tally.c',
)
