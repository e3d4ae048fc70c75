# Several devices, with two ports each.

devices_fixture = static_library(
    'devices_fixture',
    'fixture.c',
    dependencies: [test_support, system_rdma],
)

needs = {'ports': system_rdma, 'port_faults': system_rdma, 'picking': system_rdma}
fixtures = {}
if libfabric.found()
    needs += {'fabric_domains': libfabric}
    fixtures += {'fabric_domains': [fabric_side]}
endif

foreach topic, libraries : needs
    device_tests += executable(
        'test_' + topic,
        'test_@0@.c'.format(topic),
        link_with: fixtures.get(topic, [core, devices_fixture, cm_fixture]),
        dependencies: [test_support, libraries],
    )
    run_options += {'test_' + topic: ['--devices', '3', '--ports', '2']}
    traits += {'devices/test_' + topic: ['shares', 'one host']}
endforeach

unit_tests += executable(
    'test_fault_places',
    'test_fault_places.c',
    link_with: core_objects,
    dependencies: test_support,
)
traits += {'devices/test_fault_places': ['sleeps']}

port_outage = executable(
    'port_outage',
    'port_outage.c',
    link_with: [core, devices_fixture],
    dependencies: [test_support, system_rdma],
)

script_tests += [
    {'module': 'devices.test_options'},
    {'module': 'devices.test_topology'},
    {'module': 'devices.test_programs', 'needs': [naps, port_outage]},
]
