drop_ins += {
    'name': 'mlx5',
    'sources': files('builder.c', 'device.c', 'queues.c', 'refusals.c'),
    'needs': ['ibverbs'],
    'soversion': 1,
    'symbols': meson.current_source_dir() / 'mlx5.map',
}
