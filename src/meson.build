# The folders name their sources. Every target is declared here, so that the build tree has them
# all in one folder.

core_sources = []
# Each has 'name' and 'sources', and may have 'soversion', 'symbols' (a version script), 'soname',
# 'c_args', 'needs' (names of earlier ones), 'core' (false if it does not call the core) and
# 'for_clusters' (true if only they preload it).
drop_ins = []
cli_sources = []

core_folders = ['base', 'memory', 'link', 'packet', 'adapter', 'queue', 'execute', 'region', 'wire', 'qp', 'raw', 'cm', 'observe', 'fabric']
foreach folder : core_folders + ['verbs', 'rdmacm', 'mlx5', 'efa', 'rpma', 'loader', 'cli']
    subdir(folder)
endforeach

base = static_library('base', base_sources, include_directories: includes)

# For tests of the insides.
core_objects = static_library(
    'core',
    core_sources,
    include_directories: includes,
    dependencies: [threads, libfabric.partial_dependency(compile_args: true, includes: true)],
)

core_symbols = files('core.map')

# It owns a thread, so it can never be unloaded.
core = shared_library(
    'verbatim',
    link_whole: core_objects,
    dependencies: threads,
    link_args: [
        '-Wl,-z,nodelete,-Bsymbolic',
        '-Wl,--version-script=' + meson.current_source_dir() / 'core.map',
    ],
    link_depends: core_symbols,
    soversion: 0,
    install: true,
    install_dir: private_libdir,
)

libraries = {'rpma': rpma_library}
foreach drop_in : drop_ins
    needed = drop_in.get('core', true) ? [core] : []
    foreach name : drop_in.get('needs', [])
        needed += libraries[name]
    endforeach
    options = {'link_args': [], 'link_depends': []}
    if 'symbols' in drop_in
        options = {
            'link_args': ['-Wl,--version-script=' + drop_in['symbols']],
            'link_depends': files(drop_in['symbols']),
        }
    endif
    if 'soversion' in drop_in
        options += {'soversion': drop_in['soversion']}
    endif
    if 'soname' in drop_in
        options += {'link_args': options['link_args'] + ['-Wl,-soname,' + drop_in['soname']]}
    endif
    libraries += {
        drop_in['name']: shared_library(
            drop_in['name'],
            drop_in['sources'],
            include_directories: includes,
            dependencies: threads,
            c_args: drop_in.get('c_args', []),
            link_with: needed,
            install: true,
            install_dir: private_libdir,
            install_rpath: '$ORIGIN',
            kwargs: options,
        ),
    }
endforeach

if libfabric.found()
    version_parts = meson.project_version().split('.')
    libraries += {
        'verbatim-fi': shared_module(
            'verbatim-fi',
            provider_sources,
            c_args: ['-DVB_VERSION_MAJOR=' + version_parts[0], '-DVB_VERSION_MINOR=' + version_parts[1]],
            include_directories: includes,
            dependencies: libfabric,
            link_with: core,
            install: true,
            install_dir: private_libdir,
            install_rpath: '$ORIGIN',
        ),
    }
endif

if cli_sources.length() > 0
    command = executable(
        'verbatim',
        cli_sources,
        include_directories: includes,
        dependencies: threads,
        link_with: core_objects,
        install: true,
    )
endif
