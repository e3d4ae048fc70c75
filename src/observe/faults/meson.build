core_sources += files(
    'links.c',
    'moments.c',
    'orders.c',
    'packets.c',
    'replies.c',
    'requests.c',
)
