guest_fixture = static_library('guest_fixture', 'fixture.c', dependencies: test_support)

foreach name : ['closing', 'exits', 'forks', 'refused_links', 'scheduling', 'teardown']
    device_tests += executable(
        'test_' + name,
        'test_@0@.c'.format(name),
        link_with: [guest_fixture, cm_fixture],
        dependencies: [test_support, system_rdma, dl, cc.find_library('util', required: false)],
    )
endforeach

if is_variable('fabric_side')
    device_tests += executable(
        'test_provider',
        'test_provider.c',
        link_with: [fabric_side, guest_fixture],
        dependencies: [test_support, libfabric],
    )
endif

unit_tests += executable(
    'test_fork_handlers',
    'test_fork_handlers.c',
    link_with: core_objects,
    dependencies: test_support,
)

script_tests += {
    'module': 'guest.test_daemons',
    'needs': [executable('daemon', 'daemon.c', dependencies: [test_support, system_rdma])],
}

traits += {
    'guest/test_closing': ['shares', 'no data path'],
    'guest/test_exits': ['shares', 'no data path'],
    'guest/test_fork_handlers': ['sleeps'],
    'guest/test_forks': ['shares', 'no data path'],
    'guest/test_provider': ['shares', 'no data path'],
    'guest/test_refused_links': ['sleeps', 'no data path'],
    'guest/test_scheduling': ['alone', 'no data path'],
    'guest/test_teardown': ['shares', 'no data path', 'one host'],
}
