core_sources += files(
    'file.c',
    'management.c',
    'transport.c',
)
