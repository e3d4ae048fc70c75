# Built as a user would build them, against the system's libraries. The tests run them.
examples = {}

examples += {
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

subdir('rpma')
