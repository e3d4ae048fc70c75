network_fixture = static_library(
    'network_fixture',
    'cables.c',
    'fixture.c',
    dependencies: [test_support, system_rdma],
)

foreach name : ['cables', 'outages', 'pairs', 'resets', 'senders', 'strangers', 'streams']
    has_mocks = name in ['pairs', 'strangers']
    network_tests += executable(
        'test_' + name,
        ['test_@0@.c'.format(name)] + (has_mocks ? ['mock_dialler.c', 'relay.c'] : []),
        # The mocks borrow the core's handshake, and leave the device to the preloaded copy.
        link_with: [network_fixture, cm_fixture] + (has_mocks ? [core_objects] : []),
        dependencies: [test_support, system_rdma],
    )
endforeach

unit_tests += executable(
    'test_boxes',
    'test_boxes.c',
    link_with: core_objects,
    dependencies: test_support,
)

# Only so that it is linted. test_fuzzing builds it with libFuzzer.
static_library('fuzz_parser', 'fuzz_parser.c', include_directories: includes)

script_tests += [
    {'module': 'network.test_fuzzing'},
    {'module': 'network.test_keys'},
    {
        'module': 'network.test_programs',
        'needs': [naps, without] + (is_variable('mpi_checks') ? [mpi_checks] : []),
    },
]

traits += {
    'network/test_boxes': ['shares'],
    'network/test_cables': ['sleeps'],
    'network/test_outages': ['sleeps'],
    'network/test_pairs': ['sleeps'],
    'network/test_strangers': ['sleeps'],
}
