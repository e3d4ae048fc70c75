# What the host's configuration does to a device: its interfaces, its limits and its hardware.

host_fixture = static_library('host_fixture', 'fixture.c', dependencies: [test_support, system_rdma])

foreach topic : ['gids', 'hotplug', 'interfaces', 'memlock']
    device_tests += executable(
        'test_' + topic,
        'test_@0@.c'.format(topic),
        link_with: [core, host_fixture, cm_fixture],
        dependencies: [test_support, system_rdma],
    )
endforeach

device_tests += executable(
    'test_port_down',
    'test_port_down.c',
    '../mlx5/fixture.c',
    link_with: core,
    dependencies: [test_support, system_rdma, dependency('libmlx5')],
)

if libfabric.found()
    device_tests += executable(
        'test_fabric_memlock',
        'test_fabric_memlock.c',
        link_with: fabric_side,
        dependencies: [test_support, libfabric],
    )
    run_options += {'test_fabric_memlock': ['--memlock']}
    traits += {'host/test_fabric_memlock': ['shares', 'no data path', 'one host']}
endif

network_tests += executable(
    'test_neighbours',
    'test_neighbours.c',
    link_with: [host_fixture, cm_fixture],
    dependencies: [test_support, system_rdma],
)
run_options += {'test_neighbours': ['--device', 'mlx5-roce']}

traits += {
    'host/test_gids': ['shares', 'one host'],
    'host/test_hotplug': ['shares', 'no data path', 'one host'],
    'host/test_interfaces': ['sleeps', 'one host'],
    'host/test_memlock': ['shares', 'no data path', 'one host'],
    'host/test_neighbours': ['sleeps'],
    'host/test_port_down': ['sleeps'],
}
