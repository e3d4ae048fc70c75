core_sources += files(
    'directory.c',
    'multicast.c',
    'numbers.c',
    'path.c',
    'requester.c',
    'responder.c',
    'retries.c',
    'stalls.c',
)

subdir('direct')
subdir('frame')
subdir('roce')
