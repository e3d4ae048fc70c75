core_sources += files(
    'directory.c',
    'numbers.c',
    'path.c',
    'requester.c',
    'responder.c',
    'stalls.c',
)

subdir('direct')
subdir('frame')
