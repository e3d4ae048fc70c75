core_sources += files(
    'backlog.c',
    'datagram.c',
    'datagram_sending.c',
    'frames.c',
    'lending.c',
    'outage.c',
    'replies.c',
    'requests.c',
    'responder.c',
    'retries.c',
    'service.c',
    'transmit.c',
)
