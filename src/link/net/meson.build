# Only its header is needed to build: see sodium.h.
cc.has_header('sodium.h', required: true)

# What a stranger's bytes can reach. The fuzzer builds these again.
parser_sources = files('cipher.c', 'handshake.c', 'inbox.c', 'sodium.c')

core_sources += parser_sources + files(
    'answer.c',
    'beacon.c',
    'dial.c',
    'door.c',
    'inheritance.c',
    'lobby.c',
    'network.c',
    'notes.c',
    'outbox.c',
    'polling.c',
    'receiving.c',
    'secret.c',
    'sending.c',
    'stream.c',
    'watch.c',
)
