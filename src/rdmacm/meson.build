drop_ins += {
    'name': 'rdmacm',
    'sources': files(
        'addrinfo.c',
        'connection.c',
        'device.c',
        'endpoint.c',
        'event.c',
        'id.c',
        'multicast.c',
        'queues.c',
        'rsocket.c',
    ),
    'soversion': 1,
    'symbols': meson.current_source_dir() / 'rdmacm.map',
    'needs': ['ibverbs'],
}
