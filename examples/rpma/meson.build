rpma_example_common = files('common.c')
rpma_example_includes = include_directories('.')
rpma_log_source = files('log.c')

foreach name : ['read', 'write', 'log']
    examples += {
        'rpma-' + name: executable(
            'rpma-' + name,
            [name + '.c', rpma_example_common],
            dependencies: our_librpma,
        ),
    }
endforeach
