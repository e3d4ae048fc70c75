core_sources += files(
    'maps.c',
    'proc.c',
    'share.c',
    'validate.c',
)
