core_sources += files(
    'api.c',
    'moments.c',
    'requests.c',
    'stragglers.c',
)
