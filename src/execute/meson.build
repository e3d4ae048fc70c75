core_sources += files(
    'landing.c',
    'windows.c',
)

subdir('durability')
