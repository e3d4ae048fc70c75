core_sources += files(
    'capacity.c',
    'disorder.c',
    'hooks.c',
    'receives.c',
    'regions.c',
    'sends.c',
)
