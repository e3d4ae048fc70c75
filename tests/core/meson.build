# Each program, and whether it has threads for ThreadSanitizer to watch.
foreach name, has_threads : {
    'event_queue': true,
    'fault_specs': false,
    'guards': true,
    'keys': false,
    'lock': true,
    'ready': true,
    'relay': false,
    'ring': true,
    'settings': false,
    'tally': false,
    'timers': true,
}
    program = executable(
        'test_' + name,
        'test_@0@.c'.format(name),
        link_with: core_objects,
        dependencies: test_support,
    )
    unit_tests += program
    thread_tests += has_threads ? [program] : []
endforeach

# These have the verbs front inside them, so that the harness reaches the same copy of the core.
mock_peer = static_library('mock_peer', 'mock_peer.c', dependencies: test_support)

foreach name, has_threads : {
    'backlog': true,
    'bad_peers': false,
    'interleavings': false,
    'loopback': true,
    'routes': true,
    'srq_claims': true,
    'tagged_pieces': false,
}
    program = executable(
        'test_' + name,
        'test_@0@.c'.format(name),
        objects: libraries['ibverbs'].extract_all_objects(recursive: false),
        link_with: [mock_peer, core_objects],
        dependencies: test_support,
    )
    unit_tests += program
    thread_tests += has_threads ? [program] : []
endforeach
