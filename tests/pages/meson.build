pages_observe = static_library('pages_observe', 'observe.c', dependencies: test_support)
pages_fixture = static_library('pages_fixture', 'fixture.c', dependencies: test_support)

foreach name : ['validation', 'adoption', 'freezing']
    unit_tests += executable(
        'test_' + name,
        'test_' + name + '.c',
        link_with: [pages_fixture, pages_observe, core_objects],
        dependencies: test_support,
    )
endforeach
