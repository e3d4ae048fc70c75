# Every target is declared here, so that the build tree has them all in one folder.

subdir('base')
subdir('memory')

base = static_library('base', base_sources, include_directories: includes)

core_objects = static_library(
    'core',
    base_sources + memory_sources,
    include_directories: includes,
    dependencies: threads,
)
