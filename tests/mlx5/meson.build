# The direct verbs. Each program sets the device itself.

mlx5_needs = [test_support, system_rdma, dependency('libmlx5')]
mlx5_fixture = static_library('mlx5_fixture', 'commands.c', 'devx.c', 'fixture.c', 'raw.c', dependencies: mlx5_needs)

foreach topic : [
    'capabilities',
    'dc',
    'devx',
    'formats',
    'habits',
    'limits',
    'mkeys',
    'raw_habits',
    'raw_queues',
    'raw_requests',
    'streams',
]
    program = executable(
        'test_' + topic,
        'test_@0@.c'.format(topic),
        link_with: mlx5_fixture,
        dependencies: mlx5_needs,
    )
    device_tests += program
    if topic == 'raw_requests'
        script_tests += {'module': 'mlx5.test_observers', 'needs': [program], 'sleeps': true}
    endif
endforeach

traits += {
    'mlx5/test_capabilities': ['shares', 'no data path'],
    'mlx5/test_dc': ['shares'],
    'mlx5/test_devx': ['shares', 'no data path', 'one host'],
    'mlx5/test_formats': ['shares', 'one host'],
    'mlx5/test_habits': ['shares', 'no data path', 'one host'],
    'mlx5/test_limits': ['shares', 'no data path', 'one host'],
    'mlx5/test_mkeys': ['shares', 'no data path'],
    'mlx5/test_raw_habits': ['sleeps', 'no data path', 'one host'],
    'mlx5/test_raw_queues': ['sleeps', 'no data path', 'one host'],
    'mlx5/test_raw_requests': ['shares', 'no data path'],
    'mlx5/test_streams': ['shares'],
}

script_tests += {'module': 'mlx5.test_programs', 'needs': [examples['direct_verbs']]}

# Only so that they are linted. test_fuzzing builds them with libFuzzer.
static_library('mlx5_fuzzers', 'fuzz_devx.c', 'fuzz_wqe.c', include_directories: test_includes)
script_tests += {'module': 'mlx5.test_fuzzing'}
