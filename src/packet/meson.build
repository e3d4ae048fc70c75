core_sources += files(
    'cm_address.c',
    'ethernet.c',
    'grh.c',
    'icrc.c',
    'mad.c',
    'packet.c',
)
