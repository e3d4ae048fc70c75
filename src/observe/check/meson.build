core_sources += files(
    'capacity.c',
    'disorder.c',
    'receives.c',
    'regions.c',
    'sends.c',
)
