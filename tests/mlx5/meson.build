# The direct verbs. Each program sets the device itself.

foreach topic : ['capabilities', 'dc', 'formats', 'habits', 'limits', 'streams']
    device_tests += executable(
        'test_' + topic,
        'test_@0@.c'.format(topic),
        'fixture.c',
        dependencies: [test_support, system_rdma, dependency('libmlx5')],
    )
endforeach

traits += {
    'mlx5/test_capabilities': ['shares', 'no data path'],
    'mlx5/test_dc': ['shares'],
    'mlx5/test_formats': ['shares', 'one host'],
    'mlx5/test_habits': ['shares', 'no data path', 'one host'],
    'mlx5/test_limits': ['shares', 'no data path', 'one host'],
    'mlx5/test_streams': ['shares'],
}

script_tests += {'module': 'mlx5.test_programs', 'needs': [examples['direct_verbs']]}
