drop_ins += {
    'name': 'mlx5',
    'sources': files('refusals.c'),
    'soversion': 1,
    'symbols': meson.current_source_dir() / 'mlx5.map',
}
