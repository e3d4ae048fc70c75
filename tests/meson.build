# The system's own libraries: `verbatim run` must displace them, as it does for any program.
system_rdma = [dependency('libibverbs'), dependency('librdmacm')]
test_includes = [includes, include_directories('.')]

# Programs that test the insides, and are run as they are.
unit_tests = []
# Those of them that are also run under ThreadSanitizer.
thread_tests = []
# Programs that use public interfaces only, and are run under `verbatim run` on each route, and in
# the plain build also between two hosts, on each wire.
device_tests = []
# Those that are run between two hosts alone.
network_tests = []
# And those that are run between two hosts that speak RoCE.
roce_tests = []
# More options of `verbatim run` for some of those, by name.
run_options = {}
# Python modules, run in the plain build only. Each has 'module', and may have 'arguments', 'needs'
# (targets), and 'alone' or 'sleeps' (true for the trait of that name).
script_tests = []
# How compiled programs may be scheduled: {'FOLDER/PROGRAM': [TRAIT...]}. Races between two peers
# show only when each has a core, so by default the plain build of a program runs alone. Sanitizers
# look for other faults, and their builds share the cores.
traits = {}
known_traits = [
    'shares', # it hunts no race, so its plain build shares the cores too
    'sleeps', # the same, and it mostly waits, so it is given no core of its own
    'alone', # it needs the machine to itself, under a sanitizer too
    'no data path', # the route makes little difference, so the sanitizers see only the first
    'one host', # its subject is not found between hosts
    'frames', # nor by RoCE
]

routes = ['auto', 'copy', 'message']

foreach folder : [
    'support',
    'core',
    'pages',
    'verbs',
    'cm',
    'fabric',
    'mlx5',
    'peer_memory',
    'rpma',
    'compatibility',
    'costs',
    'cli',
    'programs',
    'efa',
    'faults',
    'devices',
    'host',
    'middleware',
    'network',
    'roce',
    'cluster',
    'chaos',
    'guest',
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
    network_tests = []
    roce_tests = []
    script_tests = []
elif sanitizer != 'none'
    test_variables += {
        'ASAN_OPTIONS': 'halt_on_error=1',
        'UBSAN_OPTIONS': 'halt_on_error=1:print_stacktrace=1',
    }
    variant = ['asan']
    script_tests = []
endif

foreach name, its_traits : traits
    foreach trait : its_traits
        assert(trait in known_traits, '@0@ has the unknown trait "@1@"'.format(name, trait))
    endforeach
endforeach

fs = import('fs')
python = find_program('python3')
programs_by_kind = {
    'unit': unit_tests,
    'device': device_tests,
    'tcp': network_tests,
    'roce': roce_tests,
}
test_programs = sanitizer == 'thread' ? [] : product

foreach kind, programs : programs_by_kind
    test_programs += programs
    foreach program : programs
        name = fs.name(fs.parent(program.full_path())) / program.name()
        its_traits = traits.get(name, [])
        shares = sanitizer != 'none' or 'shares' in its_traits or 'sleeps' in its_traits
        options = {
            'env': test_variables,
            'timeout': 120,
            'is_parallel': shares and 'alone' not in its_traits,
            # ThreadSanitizer waits for a second at the end of each case.
            'suite': 'sleeps' in its_traits or sanitizer == 'thread' ? ['sleeps'] : [],
        }
        if kind == 'unit'
            test('@0@ [@1@]'.format(name, variant.get(0, 'plain')), program, kwargs: options)
            continue
        endif
        run = run_options.get(program.name(), []) + ['--', program]
        wires = []
        if kind != 'device'
            wires = [kind]
        elif sanitizer == 'none' and 'one host' not in its_traits
            by_roce = name.split('/')[0] in ['verbs', 'cm'] and 'frames' not in its_traits
            wires = by_roce ? ['tcp', 'roce'] : ['tcp']
        endif
        foreach wire : wires
            test(
                '@0@ [@1@]'.format(name, ','.join([wire] + variant)),
                python,
                args: ['-m', 'tools.on_two_hosts', wire, command] + run,
                workdir: meson.project_source_root(),
                depends: product,
                kwargs: options + (kind == 'device' ? {'is_parallel': 'alone' not in its_traits} : {}),
            )
        endforeach
        if kind != 'device'
            continue
        endif
        foreach route : sanitizer != 'none' and 'no data path' in its_traits ? [routes[0]] : routes
            test(
                '@0@ [@1@]'.format(name, ','.join([route] + variant)),
                command,
                args: ['run', '--route', route] + run,
                depends: product,
                kwargs: options,
            )
        endforeach
    endforeach
endforeach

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
        suite: script.get('sleeps', false) ? ['sleeps'] : [],
    )
endforeach

alias_target('test-programs', core, test_programs)
