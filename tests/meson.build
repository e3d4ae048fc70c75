cmocka = dependency('cmocka', required: false, disabler: true)
# The system's own libraries: `verbatim run` must displace them, as it does for any program.
system_rdma = [dependency('libibverbs'), dependency('librdmacm')]
test_includes = [includes, include_directories('.')]

# Programs that test the insides, and are run as they are.
unit_tests = []
# Those of them that are also run under ThreadSanitizer.
thread_tests = []
# Programs that use public interfaces only, and are run under `verbatim run` on each route.
device_tests = []

foreach folder : ['support', 'core', 'pages', 'verbs', 'cm']
    subdir(folder)
endforeach
