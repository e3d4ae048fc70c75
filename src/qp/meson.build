core_sources += files(
    'ah.c',
    'caps.c',
    'clients.c',
    'offer.c',
    'post.c',
    'qp.c',
    'sender.c',
    'state.c',
    'transitions.c',
    'vendor.c',
    'wires.c',
)

subdir('types')
