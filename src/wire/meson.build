core_sources += files(
    'numbers.c',
    'path.c',
)

subdir('direct')
subdir('frame')
