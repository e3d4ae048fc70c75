drop_ins += {
    'name': 'efa',
    'sources': files('refusals.c'),
    'soversion': 1,
    'symbols': meson.current_source_dir() / 'efa.map',
}
