rpma_sources = files(
    'address.c',
    'conn.c',
    'conn_cfg.c',
    'conn_req.c',
    'cq.c',
    'ep.c',
    'flush.c',
    'log.c',
    'mappings.c',
    'mr.c',
    'mr_descriptor.c',
    'names.c',
    'peer.c',
    'peer_cfg.c',
    'queues.c',
    'srq.c',
    'srq_cfg.c',
    'transfers.c',
)
rpma_includes = include_directories('../../include/verbatim/rpma')
rpma_needs = [dependency('libibverbs'), dependency('librdmacm')]

# It is linked with the system's verbs and has a folder to itself, so that a program which asks for
# it stays on its real adapters. Nothing finds that folder unasked.
rpma_libdir = private_libdir / 'rpma'
rpma_library = shared_library(
    'rpma',
    rpma_sources,
    include_directories: [includes, rpma_includes],
    dependencies: rpma_needs,
    # Packing a request's fields into vectors only delays the device's reading of them.
    c_args: cc.get_supported_arguments('-fno-tree-slp-vectorize'),
    link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'rpma.map',
    link_depends: files('rpma.map'),
    soversion: 0,
    install: true,
    install_dir: rpma_libdir,
)

our_librpma = declare_dependency(
    link_with: rpma_library,
    include_directories: rpma_includes,
    dependencies: rpma_needs,
)

install_data('librpma.pc', install_dir: rpma_libdir / 'pkgconfig')
