core_sources += files(
    'channel.c',
    'initiator.c',
    'numbers.c',
    'target.c',
)
