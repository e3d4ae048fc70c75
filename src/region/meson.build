core_sources += files(
    'mailbox.c',
    'mkey.c',
    'mr.c',
)

subdir('peer_memory')
