without = executable('without', 'without.c', include_directories: includes)

script_tests += [
    {'module': 'cli.test_command'},
    {'module': 'cli.test_doctor', 'needs': [without]},
    {'module': 'cli.test_install', 'alone': true},
    {'module': 'cli.test_paths'},
    {'module': 'cli.test_rdma_tool', 'sleeps': true},
    {'module': 'cli.test_symbols'},
    {'module': 'cli.test_vendors'},
    {'module': 'shipping.test_archives', 'needs': [without]},
    {'module': 'shipping.test_manual'},
]
