core_sources += files(
    'connection.c',
    'initiator.c',
    'numbers.c',
    'target.c',
)
