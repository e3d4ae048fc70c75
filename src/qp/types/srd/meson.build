core_sources += files(
    'connection.c',
    'receiving.c',
    'sending.c',
    'srd.c',
)
