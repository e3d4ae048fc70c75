# `test_support` is the harness. A program that uses its verbs fixtures adds `system_rdma`.

support_library = static_library(
    'support',
    'across.c',
    'builders.c',
    'case.c',
    'check.c',
    'end.c',
    'explanation.c',
    'holdings.c',
    'hosts.c',
    'objects.c',
    'pair.c',
    'pattern.c',
    'process.c',
    'traffic.c',
    'transfer.c',
    'work.c',
    'xrc.c',
    c_args: '-DSANITIZED=@0@'.format(get_option('b_sanitize') == 'none' ? 0 : 1),
    include_directories: test_includes,
    dependencies: [cmocka, system_rdma],
)

test_support = declare_dependency(
    link_with: support_library,
    include_directories: test_includes,
    dependencies: [cmocka, threads],
)

unit_tests += executable('test_harness', 'test_harness.c', dependencies: [test_support, system_rdma])
