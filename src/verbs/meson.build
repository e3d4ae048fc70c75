drop_ins += {
    'name': 'ibverbs',
    'sources': files(
        'buffers.c',
        'builder.c',
        'completions.c',
        'device.c',
        'kernel_structures.c',
        'memory.c',
        'names.c',
        'queries.c',
        'queues.c',
        'refusals.c',
    ),
    'soversion': 1,
    'symbols': meson.current_source_dir() / 'ibverbs.map',
}
