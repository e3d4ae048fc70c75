open_mpi = dependency('ompi-c', required: get_option('tests'), include_type: 'system')

script_tests += {'module': 'middleware.test_preload', 'sleeps': true}

if open_mpi.found()
    mpi_exchange = executable('mpi_exchange', 'mpi_exchange.c', dependencies: open_mpi)

    foreach setting : [['ib', 'auto'], ['roce', 'message']]
        script_tests += {
            'module': 'middleware.test_middleware',
            'arguments': setting,
            'needs': [mpi_exchange, naps],
        }
    endforeach
    if is_variable('ucx_programs')
        script_tests += {'module': 'mlx5.test_ucx', 'needs': [mpi_exchange] + ucx_programs}
    endif
endif
