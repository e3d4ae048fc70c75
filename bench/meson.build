bench_programs = [
    executable('floors', 'floors.c', include_directories: includes, dependencies: threads),
    executable('socket_floor', 'socket_floor.c', include_directories: includes),
    executable('without', '../tests/cli/without.c', include_directories: includes),
    executable('puppet', '../tests/faults/puppet.c', include_directories: includes, dependencies: [dependency('libibverbs'), dependency('librdmacm')]),
    shared_module('sleepers', 'sleepers.c', dependencies: threads),
]

foreach name : ['direct_verbs', 'footprint', 'guest', 'patterns', 'scale', 'scaling']
    bench_programs += executable(
        name,
        [name + '.c', 'side.c'],
        include_directories: includes,
        dependencies: [dependency('libibverbs'), dependency('librdmacm'), dependency('libmlx5'), threads],
    )
endforeach

bench_programs += executable(
    'peer_memory',
    ['peer_memory.c', 'side.c'],
    include_directories: includes,
    link_with: core,
    dependencies: [dependency('libibverbs'), threads],
)

if libfabric.found()
    bench_programs += executable(
        'fabric_routes',
        'fabric_routes.c',
        include_directories: includes,
        dependencies: libfabric,
    )
endif

# Linked with the system's, so that one binary runs on both.
system_librpma = dependency('librpma', required: false)
if system_librpma.found()
    bench_programs += executable(
        'rpma',
        ['rpma.c', 'side.c'],
        include_directories: includes,
        dependencies: [system_librpma, threads],
    )
endif

alias_target('bench-programs', product, bench_programs)
