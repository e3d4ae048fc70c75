pages_observe = static_library('pages_observe', 'circumstances.c', 'direct_io.c', 'observe.c', dependencies: test_support)
pages_fixture = static_library('pages_fixture', 'fixture.c', dependencies: test_support)
# The other hooks are left out, so that these programs can change their mappings unseen.
pages_hooks = static_library('pages_hooks', sleep_hooks, c_args: hook_arguments, include_directories: includes)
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
    'intervals',
]
    unit_tests += executable(
        'test_' + name,
        'test_' + name + '.c',
        c_args: '-DMOCK_GPU_RUNTIME="@0@"'.format(mock_gpu_runtime.full_path()),
        link_with: [pages_fixture, pages_observe, core_objects],
        link_whole: pages_hooks,
        link_depends: mock_gpu_runtime,
        dependencies: [test_support, cc.find_library('dl', required: false)],
    )
endforeach

pages_programs = []
foreach name : ['regions', 'pinning', 'pinning_model', 'harmless', 'caches']
    pages_programs += executable(
        'test_' + name,
        'test_' + name + '.c',
        c_args: '-DMOCK_GPU_RUNTIME="@0@"'.format(mock_gpu_runtime.full_path()),
        link_with: pages_observe,
        link_depends: mock_gpu_runtime,
        dependencies: [test_support, system_rdma, cc.find_library('dl', required: false)],
    )
endforeach
device_tests += pages_programs
script_tests += {'module': 'pages.test_allocators', 'needs': pages_programs}

traits += {
    'pages/test_limits': ['shares'],
    'pages/test_intervals': ['shares'],
    'pages/test_regions': ['shares', 'one host'],
    'pages/test_pinning_model': ['shares', 'no data path'],
    'pages/test_caches': ['no data path', 'one host'],
    'pages/test_harmless': ['no data path', 'one host'],
}
