# The provider's logic is part of the core library, and needs only libfabric's headers.
libfabric = dependency('libfabric', version: '>=1.11', required: false)
if not libfabric.found() or not cc.has_header('rdma/providers/fi_prov.h', dependencies: libfabric)
    libfabric = dependency('', required: false)
    subdir_done()
endif

core_sources += files(
    'address.c',
    'arithmetic.c',
    'atomic.c',
    'av.c',
    'buffers.c',
    'channel.c',
    'counter.c',
    'cq.c',
    'direct.c',
    'domain.c',
    'endpoint.c',
    'eq.c',
    'fabric.c',
    'fault.c',
    'gate.c',
    'index.c',
    'info.c',
    'match.c',
    'messages.c',
    'progress.c',
    'receive.c',
    'refusals.c',
    'region.c',
    'requester.c',
    'responder.c',
    'rma.c',
    'service.c',
    'wait.c',
)
provider_sources = files('provider.c')
