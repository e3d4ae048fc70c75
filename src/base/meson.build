base_sources = files(
    'barrier.c',
    'event_queue.c',
    'fork.c',
    'lock.c',
    'random.c',
    'report.c',
    'settings.c',
    'table.c',
    'timer.c',
)
core_sources += base_sources
