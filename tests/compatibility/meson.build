# What particular programs assume of an adapter, beyond the ABI and the manual pages.

foreach topic : ['adapter_habits', 'arming', 'netlink', 'port_counters', 'program_habits']
    device_tests += executable(
        'test_' + topic,
        'test_@0@.c'.format(topic),
        link_with: cm_fixture,
        dependencies: [test_support, system_rdma, cc.find_library('dl', required: false)],
    )
endforeach

traits += {'compatibility/test_netlink': ['shares', 'no data path', 'one host']}

plain_program = executable(
    'plain_program',
    'plain_program.c',
    dependencies: [test_support, system_rdma],
)
script_tests += {'module': 'compatibility.test_memcheck', 'needs': [plain_program]}

ucx = dependency('ucx', required: get_option('tests'), include_type: 'system')
mpi = dependency('ompi-c', required: get_option('tests'), include_type: 'system')

if ucx.found() and mpi.found()
    ucx_fence = executable('ucx_fence', 'ucx_fence.c', dependencies: ucx)
    ucx_programs = [
        ucx_fence,
        executable(
            'ucx_idle_worker',
            'ucx_idle_worker.c',
            dependencies: [ucx, system_rdma, dependency('libmlx5'), dependency('threads')],
        ),
        shared_module('ucx_tracer', 'ucx_tracer.c', dependencies: ucx, gnu_symbol_visibility: 'default'),
    ]
    script_tests += {
        'module': 'compatibility.test_ucx',
        'needs': [ucx_fence, executable('mpi_one_sided', 'mpi_one_sided.c', dependencies: mpi)],
    }
endif
