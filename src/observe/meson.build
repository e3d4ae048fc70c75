core_sources += files(
    'observe.c',
)

subdir('check')
subdir('faults')
subdir('trace')
