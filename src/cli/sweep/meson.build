cli_sources += files(
    'attempt.c',
    'junit.c',
    'listing.c',
    'plan.c',
    'progress.c',
    'sweep.c',
    'verdict.c',
    'workers.c',
)
