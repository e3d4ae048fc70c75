pages_observe = static_library('pages_observe', 'observe.c', dependencies: test_support)
pages_fixture = static_library('pages_fixture', 'fixture.c', dependencies: test_support)
mock_gpu_runtime = shared_module('cuda', 'mock_gpu_runtime.c')

foreach name : [
    'validation',
    'adoption',
    'freezing',
    'properties',
    'remapping',
    'children',
    'shared_files',
    'limits',
    'page_model',
]
    unit_tests += executable(
        'test_' + name,
        'test_' + name + '.c',
        c_args: '-DMOCK_GPU_RUNTIME="@0@"'.format(mock_gpu_runtime.full_path()),
        link_with: [pages_fixture, pages_observe, core_objects],
        link_depends: mock_gpu_runtime,
        dependencies: [test_support, cc.find_library('dl', required: false)],
    )
endforeach

device_tests += executable(
    'test_regions',
    'test_regions.c',
    link_with: pages_observe,
    dependencies: [test_support, system_rdma],
)

traits += {'pages/test_limits': ['shares'], 'pages/test_regions': ['shares', 'one host']}
