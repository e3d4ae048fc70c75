core_sources += files(
    'arena.c',
)

subdir('pages')
