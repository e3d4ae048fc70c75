core_sources += files(
    'address.c',
    'census.c',
    'context.c',
    'counters.c',
    'device.c',
    'observer.c',
    'pd.c',
    'personality.c',
    'port.c',
    'resources.c',
    'route.c',
    'traffic.c',
)
