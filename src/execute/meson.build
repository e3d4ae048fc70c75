core_sources += files(
    'datagram.c',
    'executor.c',
    'job.c',
    'payload.c',
    'tagging.c',
    'qpc.c',
    'windows.c',
)

subdir('durability')
