core_sources += files(
    'answers.c',
    'arming.c',
    'capacity.c',
    'disorder.c',
    'hooks.c',
    'reads.c',
    'receives.c',
    'regions.c',
    'relaxed.c',
    'sends.c',
    'waiting.c',
)
