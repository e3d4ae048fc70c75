core_sources += files(
    'channel.c',
    'completion.c',
    'cq.c',
    'cq_formats.c',
    'cq_poll.c',
    'operations.c',
    'options.c',
    'receive_queue.c',
    'send_queue.c',
    'sge.c',
    'srq.c',
    'srq_offer.c',
)
