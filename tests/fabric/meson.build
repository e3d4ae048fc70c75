if not libfabric.found()
    subdir_done()
endif

fabric_side = static_library('fabric_side', 'side.c', dependencies: [test_support, libfabric])

foreach name : ['messages', 'matching', 'memory', 'objects', 'addresses', 'failures', 'leniency']
    device_tests += executable(
        'test_' + name,
        'test_' + name + '.c',
        link_with: fabric_side,
        dependencies: [test_support, libfabric],
        export_dynamic: true,
    )
endforeach

traits += {
    'fabric/test_addresses': ['shares', 'no data path'],
    'fabric/test_leniency': ['shares', 'no data path', 'one host'],
    'fabric/test_matching': ['shares'],
    'fabric/test_objects': ['no data path'],
}

fabric_insides = executable(
    'test_insides',
    'test_insides.c',
    link_with: [fabric_side, core_objects],
    dependencies: [test_support, libfabric],
)
unit_tests += fabric_insides
thread_tests += fabric_insides

mpi = dependency('ompi-c', required: false)
if mpi.found()
    mpi_checks = executable('mpi_checks', 'mpi_checks.c', dependencies: mpi.as_system())
    script_tests += {'module': 'fabric.test_programs', 'needs': [mpi_checks], 'alone': true}
endif
