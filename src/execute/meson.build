core_sources += files(
    'datagram.c',
    'executor.c',
    'job.c',
    'payload.c',
    'qpc.c',
    'windows.c',
)

subdir('durability')
