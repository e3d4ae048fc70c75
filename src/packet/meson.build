core_sources += files(
    'cm_address.c',
    'mad.c',
    'packet.c',
)
