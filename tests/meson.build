# The system's own libraries: `verbatim run` must displace them, as it does for any program.
system_rdma = [dependency('libibverbs'), dependency('librdmacm')]
test_includes = [includes, include_directories('.')]

# Programs that test the insides, and are run as they are.
unit_tests = []
# Those of them that are also run under ThreadSanitizer.
thread_tests = []
# Programs that use public interfaces only, and are run under `verbatim run` on each route.
device_tests = []
# More options of `verbatim run` for some of those, by name.
run_options = {}
# Python modules, run in the plain build only. Each has 'module', and may have 'arguments', 'needs'
# (targets) and 'alone' (true if it needs every core, or the build folder, to itself).
script_tests = []

routes = ['auto', 'copy', 'message']

foreach folder : [
    'support',
    'core',
    'pages',
    'verbs',
    'cm',
    'fabric',
    'network',
    'mlx5',
    'peer_memory',
    'rpma',
    'compatibility',
    'cli',
    'programs',
    'middleware',
    'upstream',
    'tools',
]
    subdir(folder)
endforeach

test_variables = {'CMOCKA_MESSAGE_OUTPUT': 'TAP'}
variant = []
if sanitizer == 'thread'
    test_variables += {'TSAN_OPTIONS': 'halt_on_error=1'}
    variant = ['tsan']
    unit_tests = thread_tests
    device_tests = []
    script_tests = []
elif sanitizer != 'none'
    test_variables += {
        'ASAN_OPTIONS': 'halt_on_error=1',
        'UBSAN_OPTIONS': 'halt_on_error=1:print_stacktrace=1',
    }
    variant = ['asan']
    script_tests = []
endif

# Races between two peers show only when each has a core, so plain programs run one at a time. The
# second pass of the device tests looks for other faults, and shares the cores.
compiled_test = {'env': test_variables, 'timeout': 120}
fs = import('fs')
test_programs = unit_tests + device_tests + (sanitizer == 'thread' ? [] : product)

foreach program : unit_tests
    name = fs.name(fs.parent(program.full_path())) / program.name()
    test(
        '@0@ [@1@]'.format(name, variant.get(0, 'plain')),
        program,
        is_parallel: false,
        kwargs: compiled_test,
    )
endforeach

foreach program : device_tests
    name = fs.name(fs.parent(program.full_path())) / program.name()
    options = run_options.get(program.name(), [])
    foreach route : routes
        test(
            '@0@ [@1@]'.format(name, ','.join([route] + variant)),
            command,
            args: ['run', '--route', route, options, '--', program],
            depends: product,
            is_parallel: sanitizer != 'none',
            kwargs: compiled_test,
        )
    endforeach
endforeach

python = find_program('python3')
foreach script : script_tests
    arguments = script.get('arguments', [])
    test_programs += script.get('needs', [])
    test(
        ' '.join([script['module'].replace('.', '/')] + arguments),
        python,
        args: ['-m', 'tests.' + script['module']] + arguments,
        env: {'TEST_BUILD': meson.project_build_root()},
        workdir: meson.project_source_root(),
        depends: product + script.get('needs', []),
        timeout: 300,
        is_parallel: not script.get('alone', false),
    )
endforeach

alias_target('test-programs', core, test_programs)
