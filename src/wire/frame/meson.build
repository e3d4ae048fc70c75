core_sources += files(
    'datagram.c',
    'lending.c',
    'multicast.c',
    'replies.c',
    'requester.c',
    'responder.c',
)
