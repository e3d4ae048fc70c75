dl = cc.find_library('dl', required: false)
cm_fixture = static_library('cm_fixture', 'fixture.c', dependencies: [test_support, system_rdma])

foreach name : [
    'addresses',
    'connections',
    'datagrams',
    'endpoints',
    'events',
    'failures',
    'handshake',
    'roce',
    'scale',
    'sharing',
]
    device_tests += executable(
        'test_' + name,
        'test_@0@.c'.format(name),
        link_with: cm_fixture,
        dependencies: [test_support, system_rdma, dl],
    )
endforeach

run_options += {'test_roce': ['--device', 'roce']}

librpma = dependency('librpma', required: get_option('tests'))
if librpma.found()
    run_options += {'test_librpma': ['--rpma', 'system']}
    device_tests += executable(
        'test_librpma',
        'test_librpma.c',
        link_with: cm_fixture,
        dependencies: [test_support, system_rdma, librpma, dl],
    )
endif

unit_tests += executable(
    'test_protocol',
    'test_protocol.c',
    link_with: core_objects,
    dependencies: [test_support, system_rdma],
)

traits += {
    'cm/test_addresses': ['shares', 'no data path', 'one host'],
    'cm/test_connections': ['sleeps'],
    'cm/test_datagrams': ['sleeps'],
    'cm/test_events': ['sleeps', 'no data path', 'one host'],
    'cm/test_failures': ['sleeps'],
    'cm/test_handshake': ['shares', 'no data path', 'one host'],
    'cm/test_librpma': ['one host'],
    'cm/test_protocol': ['sleeps'],
    'cm/test_roce': ['shares', 'no data path', 'one host'],
    'cm/test_scale': ['shares'],
    'cm/test_sharing': ['shares', 'no data path'],
}

subdir('rsockets')
