# Only its header is needed to build: see sodium.h.
cc.has_header('sodium.h', required: true)

# What a stranger's bytes can reach. The fuzzer builds these again.
parser_sources = files('cipher.c', 'handshake.c', 'inbox.c', 'sodium.c')

core_sources += parser_sources + files(
    'answer.c',
    'beacon.c',
    'dial.c',
    'inheritance.c',
    'links.c',
    'listener.c',
    'network.c',
    'notes.c',
    'outbox.c',
    'pending.c',
    'polling.c',
    'receiving.c',
    'route.c',
    'secret.c',
    'sending.c',
    'silence.c',
    'stream.c',
)
