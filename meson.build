project(
    'verbatim',
    'c',
    version: '0.1.0',
    license: 'BSD-3-Clause',
    meson_version: '>=0.61',
    default_options: ['c_std=gnu11', 'warning_level=2', 'optimization=2', 'debug=true'],
)

cc = meson.get_compiler('c')

add_project_arguments(
    '-D_GNU_SOURCE',
    '-DVB_VERSION="@0@"'.format(meson.project_version()),
    cc.get_supported_arguments(
        '-fno-semantic-interposition',
        '-Wformat=2',
        '-Wmissing-prototypes',
        '-Wshadow',
        '-Wstrict-prototypes',
        '-Wundef',
        '-Wvla',
        '-Wno-unused-parameter',
        '-Wno-missing-field-initializers',
    ),
    language: 'c',
)

sanitizer = get_option('b_sanitize')
if sanitizer != 'none'
    add_project_arguments(
        '-fno-sanitize-recover=all',
        '-fno-omit-frame-pointer',
        # TSan ignores fences, which can only add reports. gcc says so at every use.
        cc.get_supported_arguments('-Wno-tsan'),
        language: 'c',
    )
endif

# At -Og gcc cannot follow an output through an inline function. The lint's build at -O2 can.
if get_option('optimization') == 'g'
    add_project_arguments(cc.get_supported_arguments('-Wno-maybe-uninitialized'), language: 'c')
endif

# Upstream's headers give the layouts. Its libraries are never linked.
foreach header : ['infiniband/verbs.h', 'infiniband/mlx5dv.h', 'rdma/rdma_cma.h']
    if not cc.has_header(header)
        error('<@0@> is missing: install the headers of rdma-core 39 or later'.format(header))
    endif
endforeach
# The headers do not give their release, but this constant came with 39.
if not cc.has_header_symbol('infiniband/verbs.h', 'IBV_RATE_800_GBPS')
    error('the headers of rdma-core are too old: release 39 or later is needed')
endif

threads = dependency('threads')
public_includes = include_directories('include')
includes = [public_includes, include_directories('src')]

# The drop-in libraries must never shadow the system's for a program that did not ask.
private_libdir = 'lib' / 'verbatim'

subdir('src')

install_subdir('include/verbatim', install_dir: get_option('includedir'))
subdir('packaging')

product = [command, core, path_tree]
foreach name, library : libraries
    product += library
endforeach
alias_target('product', product)

subdir('examples')
subdir('bench')

cmocka = dependency('cmocka', required: get_option('tests'))
if cmocka.found()
    subdir('tests')
endif
