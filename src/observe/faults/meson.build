core_sources += files(
    'links.c',
    'moments.c',
    'orders.c',
    'replies.c',
    'requests.c',
)
