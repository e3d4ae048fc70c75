core_sources += files(
    'mailbox.c',
    'mr.c',
)

subdir('peer_memory')
