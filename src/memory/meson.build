core_sources += files(
    'arena.c',
    'copy.c',
    'guard.c',
    'key_faults.c',
    'keys.c',
    'pool.c',
    'queue_memory.c',
    'remote.c',
    'slab.c',
    'tables.c',
    'transfer.c',
    'views.c',
)

subdir('pages')
