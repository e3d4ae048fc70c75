# Built as a user would build them, against the system's libraries. The tests run them.
example_libraries = [dependency('libibverbs'), dependency('librdmacm')]
loopback = static_library('loopback', 'loopback.c', dependencies: example_libraries)

examples = {
    'test_fetch': executable(
        'test_fetch',
        'ci/test_fetch.c',
        'ci/fetch.c',
        include_directories: public_includes,
        link_with: [loopback, core],
        dependencies: example_libraries,
    ),
    'peer_memory': executable(
        'peer_memory',
        'peer_memory.c',
        include_directories: public_includes,
        link_with: core,
        dependencies: dependency('libibverbs'),
    ),
    'direct_verbs': executable(
        'direct_verbs',
        'direct_verbs.c',
        dependencies: [dependency('libibverbs'), dependency('libmlx5')],
    ),
}

subdir('mistakes')
subdir('rpma')
subdir('store')
