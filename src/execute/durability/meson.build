core_sources += files(
    'failures.c',
    'storage.c',
    'syncs.c',
)
