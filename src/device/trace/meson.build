core_sources += files('file.c', 'management.c', 'packet.c', 'transport.c')
