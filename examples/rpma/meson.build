rpma_example_sources = {}

foreach name : ['read', 'write', 'log']
    sources = files(name + '.c', 'common.c')
    rpma_example_sources += {name: sources}
    examples += {'rpma-' + name: executable('rpma-' + name, sources, dependencies: our_librpma)}
endforeach
