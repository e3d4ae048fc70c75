# Its stand-ins for mmap, ioctl and the like must displace libc's in the core library too.
peer_fixtures = declare_dependency(
    link_whole: static_library(
        'peer_fixtures',
        'exporters.c',
        'memories.c',
        'mock_client.c',
        dependencies: [test_support, system_rdma],
    ),
    dependencies: test_support,
)

foreach topic : ['peer_traffic', 'revocation']
    device_tests += executable(
        'test_' + topic,
        'test_@0@.c'.format(topic),
        link_with: core,
        dependencies: [peer_fixtures, system_rdma],
        export_dynamic: true,
    )
endforeach

# No route changes what these see, so they have the verbs front inside them and run once.
foreach topic, has_threads : {
    'accelerator': false,
    'adapter_memory': false,
    'clients': false,
    'dma_buf': false,
    'peer_races': true,
}
    program = executable(
        'test_' + topic,
        'test_@0@.c'.format(topic),
        objects: libraries['ibverbs'].extract_all_objects(recursive: false),
        link_with: core_objects,
        dependencies: has_threads ? test_support : peer_fixtures,
    )
    unit_tests += program
    thread_tests += has_threads ? [program] : []
endforeach

# Only test_revocation and test_peer_races hunt races.
foreach topic : ['accelerator', 'adapter_memory', 'clients', 'dma_buf', 'peer_traffic']
    traits += {'peer_memory/test_' + topic: ['shares']}
endforeach

script_tests += {'module': 'peer_memory.test_example', 'needs': [examples['peer_memory']]}
