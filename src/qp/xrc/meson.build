core_sources += files(
    'domain.c',
    'handle.c',
    'proxy.c',
    'target.c',
)
