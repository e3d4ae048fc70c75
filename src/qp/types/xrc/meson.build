core_sources += files(
    'domain.c',
    'handle.c',
    'proxy.c',
    'sender.c',
    'srq.c',
    'target.c',
)
