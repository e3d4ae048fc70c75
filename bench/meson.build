bench_programs = [
    executable('floors', 'floors.c', include_directories: includes, dependencies: threads),
    executable(
        'footprint',
        'footprint.c',
        include_directories: includes,
        dependencies: dependency('libibverbs'),
    ),
    shared_module('sleepers', 'sleepers.c', dependencies: threads),
]

alias_target('bench-programs', product, bench_programs)
