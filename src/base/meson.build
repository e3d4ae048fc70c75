base_sources = files(
    'barrier.c',
    'event_queue.c',
    'faults/lists.c',
    'faults/plan.c',
    'faults/spec.c',
    'faults/vocabulary.c',
    'fork.c',
    'lock.c',
    'random.c',
    'report.c',
    'run/caller.c',
    'run/holdings.c',
    'run/run.c',
    'settings.c',
    'table.c',
    'timer.c',
)
core_sources += base_sources
