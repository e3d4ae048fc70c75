# The Elastic Fabric Adapter. Each program sets the device itself.

foreach topic : ['limits', 'order', 'srd']
    device_tests += executable(
        'test_' + topic,
        'test_@0@.c'.format(topic),
        'fixture.c',
        link_with: core,
        dependencies: [test_support, system_rdma, dependency('libefa')],
    )
endforeach

traits += {
    'efa/test_limits': ['shares', 'no data path', 'one host'],
    'efa/test_order': ['shares', 'no data path'],
    'efa/test_srd': ['shares'],
}

script_tests += {'module': 'efa.test_programs', 'needs': [naps], 'sleeps': true}
