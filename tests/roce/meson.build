# The RoCE wire's own tests. The semantic ones, in verbs/ and cm/, run on it too.

# The mock borrows the core's packet code, and leaves the device to the preloaded copy.
roce_mock = static_library('roce_mock', 'mock.c', dependencies: [test_support, system_rdma])

foreach name : ['loss', 'manager', 'requester', 'responder', 'sharing']
    roce_tests += executable(
        'test_' + name,
        'test_@0@.c'.format(name),
        link_with: [roce_mock, cm_fixture, core_objects],
        dependencies: [test_support, system_rdma],
    )
endforeach

unit_tests += executable(
    'test_packets',
    'test_packets.c',
    link_with: core_objects,
    dependencies: test_support,
)

# Only so that they are linted. test_fuzzing builds them with libFuzzer.
static_library('roce_fuzzers', 'fuzz_mad.c', 'fuzz_packet.c', include_directories: includes)

script_tests += [
    {'module': 'roce.test_fuzzing'},
    {'module': 'roce.test_options'},
    {'module': 'roce.test_programs', 'needs': [naps]},
]

traits += {
    'roce/test_loss': ['shares'],
    'roce/test_manager': ['sleeps'],
    'roce/test_packets': ['shares'],
    'roce/test_requester': ['sleeps'],
    'roce/test_responder': ['sleeps'],
    'roce/test_sharing': ['shares'],
}
