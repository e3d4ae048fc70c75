spend = executable('spend', 'spend.c', dependencies: [test_support, system_rdma])
script_tests += {'module': 'costs.test_instructions', 'needs': [spend]}

configure_file(
    input: 'toolchain.in',
    output: 'toolchain',
    configuration: {
        'COMPILER': cc.get_id(),
        'RELEASE': cc.version().split('.')[0],
        'LEVEL': get_option('optimization'),
        'MACHINE': host_machine.cpu_family(),
    },
)
