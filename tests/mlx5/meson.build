# The direct verbs. Each program sets the device itself.

foreach topic : ['capabilities', 'dc', 'formats', 'streams']
    device_tests += executable(
        'test_' + topic,
        'test_@0@.c'.format(topic),
        'fixture.c',
        dependencies: [test_support, system_rdma, dependency('libmlx5')],
    )
endforeach

script_tests += {'module': 'mlx5.test_programs', 'needs': [examples['direct_verbs']]}
