rpma_fixture = static_library(
    'rpma_fixture',
    'fixture.c',
    dependencies: [test_support, our_librpma.partial_dependency(includes: true)],
)

foreach name : ['calls', 'refusals', 'durability']
    device_tests += executable(
        'test_rpma_' + name,
        'test_@0@.c'.format(name),
        link_with: rpma_fixture,
        dependencies: [test_support, our_librpma],
        export_dynamic: true,
    )
endforeach

device_tests += executable(
    'test_rpma_faults',
    ['test_faults.c', rpma_sources],
    c_args: '-DVB_RPMA_FAULT_POINTS',
    include_directories: rpma_includes,
    link_with: rpma_fixture,
    dependencies: [test_support, system_rdma],
)

rpma_examples = [examples['rpma-read'], examples['rpma-write'], examples['rpma-log']]
log_without_flush = executable(
    'log-no-flush',
    [rpma_example_sources['log'], 'no_flush.c'],
    link_args: '-Wl,--wrap=rpma_flush',
    dependencies: our_librpma,
)
script_tests += [
    {'module': 'rpma.test_examples', 'needs': rpma_examples},
    {'module': 'rpma.test_disks', 'needs': rpma_examples + log_without_flush},
]

if librpma.found()
    system_binaries = [
        executable('system-calls', 'test_calls.c', 'fixture.c', dependencies: [test_support, librpma]),
        executable('system-read', rpma_example_sources['read'], dependencies: librpma),
        executable('system-log', rpma_example_sources['log'], dependencies: librpma),
    ]
    script_tests += {'module': 'rpma.test_library', 'needs': rpma_examples + system_binaries}
endif

traits += {
    'rpma/test_rpma_calls': ['shares'],
    'rpma/test_rpma_refusals': ['shares', 'no data path'],
    'rpma/test_rpma_durability': ['sleeps', 'no data path'],
    'rpma/test_rpma_faults': ['shares', 'no data path'],
}
