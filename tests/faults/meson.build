# Faults on demand, the checker, the sweep and the ways of looking inside.

needs = {
    'calls': [system_rdma, dependency('libmlx5')],
    'checker': system_rdma,
    'hazards': system_rdma,
    'links': system_rdma,
    'lost_messages': system_rdma,
    'moments': system_rdma,
    'requests': system_rdma,
    'stalls': system_rdma,
}
fixtures = {'calls': [cm_fixture, mlx5_fixture], 'links': cm_fixture, 'lost_messages': cm_fixture, 'moments': cm_fixture}
if libfabric.found()
    needs += {'fabric': libfabric, 'fabric_links': libfabric}
    fixtures += {'fabric': fabric_side, 'fabric_links': fabric_side}
endif

foreach topic, libraries : needs
    device_tests += executable(
        'test_' + topic,
        'test_@0@.c'.format(topic),
        link_with: [core, fixtures.get(topic, [])],
        dependencies: [test_support, libraries],
    )
endforeach

traits += {
    'faults/test_calls': ['shares', 'no data path', 'one host'],
    'faults/test_checker': ['sleeps', 'no data path', 'one host'],
    'faults/test_fabric': ['shares', 'no data path'],
    'faults/test_fabric_links': ['sleeps', 'no data path', 'one host'],
    'faults/test_hazards': ['sleeps', 'no data path', 'one host'],
    'faults/test_links': ['sleeps', 'no data path', 'one host'],
    'faults/test_lost_messages': ['sleeps', 'no data path'],
    'faults/test_moments': ['sleeps', 'no data path'],
    'faults/test_requests': ['sleeps', 'no data path'],
    'faults/test_stalls': ['sleeps', 'no data path'],
}

daemon = executable('daemon', 'daemon.c', dependencies: system_rdma)
puppet = executable('puppet', 'puppet.c', dependencies: [system_rdma, threads])
fragile = executable('fragile', 'fragile.c', dependencies: system_rdma)
traced = executable('traced', 'traced.c', dependencies: [test_support, system_rdma])
unpolled = executable('unpolled', 'unpolled.c', dependencies: [test_support, system_rdma])
stripped = shared_library(
    'stripped',
    'stripped.c',
    dependencies: system_rdma,
    gnu_symbol_visibility: 'default',
    link_args: '-s',
)
adopter = executable('adopter', 'adopter.c', link_with: stripped, dependencies: system_rdma)
examples_to_check = []
foreach name, example : examples
    examples_to_check += example
endforeach

script_tests += [
    {'module': 'faults.test_daemons', 'needs': [naps, daemon], 'sleeps': true},
    {'module': 'faults.test_injection', 'needs': [naps, puppet], 'sleeps': true},
    {'module': 'faults.test_failures_page', 'needs': [naps] + mistakes, 'sleeps': true},
    {'module': 'faults.test_inspecting', 'needs': [naps, unpolled], 'sleeps': true},
    {'module': 'faults.test_log', 'needs': [naps, daemon] + mistakes, 'sleeps': true},
    {'module': 'faults.test_mistakes', 'needs': mistakes, 'sleeps': true},
    {'module': 'faults.test_programs', 'needs': [naps] + examples_to_check, 'sleeps': true},
    {'module': 'faults.test_suppressions', 'needs': [adopter] + mistakes, 'sleeps': true},
    {'module': 'faults.test_report', 'needs': [naps] + mistakes, 'sleeps': true},
    {'module': 'faults.test_sweep', 'needs': [fragile], 'sleeps': true},
    {'module': 'faults.test_sweep_options', 'needs': [naps, daemon, fragile], 'sleeps': true},
    {'module': 'faults.test_trace', 'needs': [naps, traced]},
]
