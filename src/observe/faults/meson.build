core_sources += files(
    'moments.c',
    'requests.c',
)
