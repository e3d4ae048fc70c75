mlx5_sources = files(
    'builder.c',
    'device.c',
    'devx/capabilities.c',
    'devx/commands.c',
    'devx/events.c',
    'devx/memory.c',
    'devx/qp.c',
    'devx/qp_states.c',
    'devx/queues.c',
    'mkeys.c',
    'objects.c',
    'queues.c',
    'refusals.c',
)

drop_ins += {
    'name': 'mlx5',
    'sources': mlx5_sources,
    'needs': ['ibverbs'],
    'soversion': 1,
    'symbols': meson.current_source_dir() / 'mlx5.map',
}
