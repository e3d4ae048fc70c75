core_sources += files(
    'address.c',
    'census.c',
    'context.c',
    'counters.c',
    'device.c',
    'pd.c',
    'personality.c',
    'port.c',
    'resources.c',
    'site.c',
    'traffic.c',
)
