foreach name, sources : {'schedule': schedule_sources, 'shrink': shrink_sources}
    unit_tests += executable(
        'test_' + name,
        'test_@0@.c'.format(name),
        sources,
        link_with: core_objects,
        dependencies: test_support,
    )
    traits += {'chaos/test_' + name: ['shares']}
endforeach

script_tests += [
    {'module': 'chaos.test_chaos', 'sleeps': true},
    {'module': 'chaos.test_store', 'needs': stores, 'sleeps': true},
]
