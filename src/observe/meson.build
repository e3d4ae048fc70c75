core_sources += files(
    'fault_api.c',
    'observe.c',
)

subdir('check')
subdir('faults')
subdir('trace')
