# The provider's logic is part of the core library, and needs only libfabric's headers.
libfabric = dependency('libfabric', required: get_option('libfabric'))
if not libfabric.found()
    subdir_done()
endif

trouble = ''
if libfabric.version().version_compare('<1.11')
    trouble = 'libfabric @0@ is too old: the provider needs 1.11 or later'.format(libfabric.version())
elif not cc.has_header('rdma/providers/fi_prov.h', dependencies: libfabric)
    trouble = 'libfabric was installed without <rdma/providers/fi_prov.h>, which the provider needs'
endif
if trouble != '' and get_option('libfabric').enabled()
    error(trouble)
elif trouble != ''
    warning(trouble + ', so it is left out')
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
    'devices.c',
    'detour.c',
    'direct.c',
    'domain.c',
    'endpoint.c',
    'eq.c',
    'fabric.c',
    'fault.c',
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
