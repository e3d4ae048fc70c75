rsockets_fixture = static_library(
    'rsockets_fixture',
    'fixture.c',
    dependencies: [test_support, system_rdma],
)

foreach name : ['calls', 'datagrams', 'polling', 'strangers', 'streams']
    program = executable(
        'test_rsocket_' + name,
        'test_@0@.c'.format(name),
        link_with: [rsockets_fixture, cm_fixture, core],
        dependencies: [test_support, system_rdma, dl],
    )
    device_tests += program
    if name in ['datagrams', 'streams']
        roce_tests += program
    endif
endforeach

traits += {
    'rsockets/test_rsocket_calls': ['shares', 'no data path', 'one host'],
    'rsockets/test_rsocket_datagrams': ['sleeps', 'no data path'],
    'rsockets/test_rsocket_polling': ['sleeps', 'no data path', 'one host'],
    'rsockets/test_rsocket_strangers': ['shares', 'no data path', 'one host'],
    'rsockets/test_rsocket_streams': ['shares', 'no data path'],
}
