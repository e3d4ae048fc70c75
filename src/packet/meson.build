core_sources += files(
    'cm_address.c',
    'grh.c',
    'mad.c',
    'packet.c',
)
