drop_ins += {
    'name': 'efa',
    'sources': files('queries.c', 'queues.c', 'refusals.c'),
    'soversion': 1,
    'symbols': meson.current_source_dir() / 'efa.map',
}
