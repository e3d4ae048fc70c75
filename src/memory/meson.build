core_sources += files(
    'advice.c',
    'aperture.c',
    'arena.c',
    'copy.c',
    'device_addresses.c',
    'dma_buf.c',
    'gauges.c',
    'guard.c',
    'key_faults.c',
    'keys.c',
    'pool.c',
    'queue_memory.c',
    'relay.c',
    'remote.c',
    'slab.c',
    'tables.c',
    'transfer.c',
    'views.c',
)

subdir('pages')
