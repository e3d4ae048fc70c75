memory_sources = files(
    'arena.c',
)
