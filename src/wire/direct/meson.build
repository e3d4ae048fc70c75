core_sources += files(
    'direct.c',
    'formats.c',
    'notices.c',
)
